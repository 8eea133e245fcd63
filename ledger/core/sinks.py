"""Sinks: places outside the ledger that hold items in plain text, and what a deletion needs of each.

The connectors in repair/ implement these types. They are defined here so that an erasure never has to import upward.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, TypeVar

from sourcekeep.errors import SourcekeepError
from sourcekeep.plugins import Concern, Narrowable, OutsideItem, Readable

_Opened = TypeVar("_Opened", bound=Readable)


class Unanswered(SourcekeepError):
    """A store outside the ledger did not answer. The message holds none of its content."""

    code = "unanswered"
    http_status = 503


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

    # Opens it for a purge, given whether all that it holds is an adopted store's own. Any failure, within the block
    # too, is raised as Unanswered.
    open: Callable[[bool], AbstractContextManager[Contents]]


@dataclass(frozen=True)
class Reach:
    """What one erasure can concern outside the ledger."""

    concern: Concern
    subjects: frozenset[bytes]  # the keyed hashes of the concern's subjects
    is_one_whole_subject: bool  # whether it takes all of one subject, and nothing of anyone else's
    epoch_before: int  # the tenant's
    epoch: int  # the one that the erasure begins


def narrowed(opened: _Opened, concern: Concern | None) -> _Opened:
    """Return a view of an open place that may leave out what is of no concern, or else the place itself."""
    if concern and isinstance(opened, Narrowable):
        return opened.narrowed(concern)
    return opened


def items_of(opened: Readable, concern: Concern | None) -> list[OutsideItem]:
    """Return those of an open place's items that a concern includes or, without a concern, all of them."""
    return [item for item in opened.held() if concern is None or concern.includes(item)]
