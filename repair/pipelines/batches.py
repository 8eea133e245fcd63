"""Arrange one subject's events as the batches that a pipeline is given. No I/O.

A batch lies in one segment. It is one captured `add`, or one captured memory or write to a store, or else a run of
events of which capture recorded nothing. adapters/replay_options.py says what the options of each kind hold.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from sourcekeep.adapters import mem0_store, replay_options
from sourcekeep.adapters.replay_options import Remembered, Scope
from sourcekeep.ledger.base import credentials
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

    def with_options_masked(self) -> "Batch":
        """Return the batch without any credential in its options, which may hold a prompt, metadata or a value."""
        return replace(self, options=credentials.mask_json(self.options, found=[]))

    def as_json(self) -> dict[str, Any]:
        """Return the batch as the pipeline gets it."""
        events = [
            {"id": event.id, "role": event.role, "name": event.name, "text": event.text, "time": iso(event.time)}
            for event in self.events
        ]
        return {"history": self.history, "events": events, "options": self.options}


def arrange(shown: Iterable[Shown], subject: str) -> list[Batch]:
    """Return the batches of one subject's segments, in time order. An event that only takes another back is in none."""
    batches = []
    for segment in shown:
        batches += _batches_of(segment, subject)
    return sorted(batches, key=lambda batch: (batch.events[0].time, batch.events[0].seq))


def _batches_of(segment: Shown, subject: str) -> list[Batch]:
    scope = mem0_store.scope_at(mem0_store.Place(subject, segment.history))
    batches = []
    adds: dict[str, Batch] = {}  # by id, since the events of concurrent calls are interleaved
    unrecorded: Batch | None = None  # the run that the next event without options joins
    for event in segment.events:
        options = _options_of(event, scope)
        if not event.text and "removed" not in options:
            continue

        if options.get("add") in adds:
            _join_add(adds[options["add"]], event, options)
        elif options:
            batch = Batch(segment.segment_id, segment.history, [event], options)
            batches.append(batch)
            if "add" in options:
                adds[options["add"]] = batch
            unrecorded = None
        elif unrecorded:
            unrecorded.events.append(event)
        else:
            unrecorded = Batch(segment.segment_id, segment.history, [event])
            batches.append(unrecorded)
            if scope:
                unrecorded.options["scope"] = scope
    return batches


def _join_add(batch: Batch, event: Event, options: dict[str, Any]) -> None:
    """Add an event to its add's batch, with the prompt and the metadata that were recorded with that event alone."""
    batch.events.append(event)
    metadata = batch.options["metadata"] | options["metadata"]
    batch.options.update(options, metadata=metadata)


def _options_of(event: Event, scope: Scope | None) -> dict[str, Any]:
    """Return what capture recorded with an event. `scope` is that of its history, if that is one of mem0's."""
    options = replay_options.in_record(event.original)
    if options:
        return dict(options)
    if scope and (memory_id := _memory_id_alone(event)):
        return dict(Remembered(memory=memory_id, scope=scope, metadata={}))
    return {}


def _memory_id_alone(event: Event) -> str | None:
    """Return the id of the memory that an event states, if it was captured by a release that recorded no more."""
    if b'"mem0_id"' not in event.original:
        return None
    record = json.loads(event.original)
    if isinstance(record, dict) and isinstance(record.get("mem0_id"), str):
        return str(record["mem0_id"])
    return None
