"""Sinks: places outside the ledger that hold items in plain text, and what a deletion needs of each.

The connectors in repair/ implement these types. They are defined here so that an erasure never has to import upward.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol

from sourcekeep.errors import SourcekeepError
from sourcekeep.plugins import OutsideItem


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
