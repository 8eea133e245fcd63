"""What a connector must offer.

A connector is a module with one function, which opens a place and closes it when the block ends:

    def connect(location: Location, mode: Mode) -> AbstractContextManager[Readable]: ...

That is enough for a place that is only adopted. For a sink, the opened place must be a `Target`.

Receipts of erasure rest on what a connector reports, so it must keep these rules:

- A place that is missing, or that shows only some of its items, is a `PlaceError` and never an empty place. It may be
  on a disk that is not mounted, and still hold what was to be erased.
- In the mode "read" it changes nothing. Only in the mode "publish" does it create what is missing.
- It stores each published item's *marks*, and gives them back unchanged. They name the segments that the item came
  from, and are how a deletion finds it. An item without marks was written by someone else.
- A change is done when its method returns, since the caller reads the place back at once to confirm it.
- Every wait on a server must have a timeout, and no `PlaceError` may quote an item or a password.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, Protocol

from sourcekeep.ledger.core.sinks import Contents, OutsideItem

# Why a place is opened: to read an adopted store, to delete from a sink, or to publish to a sink.
Mode = Literal["read", "purge", "publish"]


class PlaceError(Exception):
    """A connector cannot use its place.

    `problem` ends a sentence that begins with the place's name, such as "has no such table". The user is shown that
    sentence and `next_step`. Any other exception is reported without its message, which might quote an item.
    """

    def __init__(self, problem: str, next_step: str | None = None):
        super().__init__(problem)
        self.next_step = next_step


@dataclass(frozen=True)
class Row:
    """An item on its way to a sink."""

    item: OutsideItem
    fact: tuple[str, str, str] | None = None  # subject, predicate and object
    vector: Sequence[float] | None = None  # None if the sink holds no vectors, or has this row already
    key: str = ""  # a short keyed hash of its subject and text, which stays the same from one publication to the next


class Readable(Protocol):
    """An open place that can be adopted."""

    def held(self) -> Iterator[OutsideItem]:
        """Yield every item in the place, whoever wrote it. An item that does not change keeps its id."""


class Target(Contents, Protocol):
    """An open sink.

    Deletion needs the two methods of the ledger's `Contents`: `held`, as in `Readable`, and `remove`, which deletes
    items by the ids that `held` gave. Publishing also needs the two below.
    """

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Make these rows the published items, in place of all that have marks. What others wrote stays.

        `dimensions` is the length of the rows' vectors, or 0 for a sink that holds none.
        """

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return the vectors of these items by id, leaving out those that have none.

        Publishing samples them to check that others' vectors are in the same space as ours.
        """
