"""Sinks: places outside the ledger that hold items in plain text, and what a deletion needs of each."""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from sourcekeep.errors import SourcekeepError


class Unanswered(SourcekeepError):
    """A store outside the ledger did not answer. The message holds none of its content."""

    code = "unanswered"
    http_status = 503


@dataclass(frozen=True, slots=True)
class Held:
    """One item of a store outside the ledger."""

    id: str
    text: str
    subject: str | None = None
    history: str | None = None
    source_ids: tuple[str, ...] = ()
    time: float | None = None
    marks: tuple[str, ...] = ()  # the segments that it was derived from; none, if someone else wrote it
    edited: bool = False  # whether it says that it was changed after it was written
    source_histories: tuple[str, ...] = ()  # of each source id, where they are known


class Contents(Protocol):
    def held(self) -> Iterator[Held]: ...

    def remove(self, ids: Collection[str]) -> None: ...


@dataclass(frozen=True)
class Sink:
    name: str
    kind: str
    place: str  # where it is, without credentials
    tenant: str
    classes: tuple[str, ...]  # the retention classes that the settings let it hold
    open: Callable[[], AbstractContextManager[Contents]]  # any failure, within the block too, is Unanswered
