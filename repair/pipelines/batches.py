"""Arrange one subject's events as the batches that a pipeline is given. No I/O."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.histories.events import Event


class Shown(NamedTuple):
    """The events of one segment that a pipeline may be shown."""

    segment_id: int
    history: str
    events: list[Event]


@dataclass(frozen=True)
class Batch:
    """Events of one segment that a pipeline takes together. There is at least one."""

    segment_id: int
    history: str
    events: list[Event]
    options: dict[str, Any] = field(default_factory=dict)  # JSON: what capture recorded of the call that added them

    def as_json(self) -> dict[str, Any]:
        """Return the batch as the pipeline gets it."""
        events = [
            {"id": event.id, "role": event.role, "name": event.name, "text": event.text, "time": iso(event.time)}
            for event in self.events
        ]
        return {"history": self.history, "events": events, "options": self.options}


def arrange(shown: Iterable[Shown]) -> list[Batch]:
    """Return the batches of one subject's segments, in time order. An event that only takes another back is in none."""
    batches = []
    for segment in shown:
        events = [event for event in segment.events if event.text or not event.corrects]
        if events:
            batches.append(Batch(segment.segment_id, segment.history, events))
    return sorted(batches, key=lambda batch: (batch.events[0].time, batch.events[0].seq))
