"""Sinks: places outside the ledger that hold items in plain text, and what a deletion needs of each.

The connectors in repair/ implement these types. They are defined here so that an erasure never has to import upward.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Protocol

from sourcekeep.errors import SourcekeepError


class Unanswered(SourcekeepError):
    """A store outside the ledger did not answer. The message holds none of its content."""

    code = "unanswered"
    http_status = 503


@dataclass(frozen=True, slots=True)
class OutsideItem:
    """One item of a store outside the ledger, with what that store says of its origin."""

    id: str
    text: str
    subject: str | None = None
    history: str | None = None
    source_ids: tuple[str, ...] = ()  # the ids of the events that it cites
    time: float | None = None
    marks: tuple[str, ...] = ()  # one for each segment that it was derived from; none if someone else wrote it
    edited: bool = False  # whether it says that it was changed after it was written
    source_histories: tuple[str, ...] = ()  # the history of each source id, where they are known
    updated: float | None = None  # when it was last changed, if it says so
    # All else that the store keeps with it, as JSON, apart from its id, its text and its vector.
    metadata: Mapping[str, Any] = field(default_factory=dict, hash=False)


class Contents(Protocol):
    """The items of an open sink."""

    def held(self) -> Iterator[OutsideItem]:
        """Yield every item that the sink holds now."""

    def remove(self, ids: Collection[str]) -> None:
        """Delete the items that have these ids."""


@dataclass(frozen=True)
class Sink:
    """One sink that the settings name, and the way to open it."""

    name: str
    kind: str
    place: str  # where it is, without credentials
    tenant: str
    classes: tuple[str, ...]  # the retention classes that the settings let it hold
    open: Callable[[], AbstractContextManager[Contents]]  # Any failure, within the block too, is raised as Unanswered.
