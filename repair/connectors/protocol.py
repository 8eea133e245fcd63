"""What publishing needs of a sink, beside what deletion needs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

from sourcekeep.ledger.core.sinks import Contents, Held


@dataclass(frozen=True)
class Row:
    """An item on its way to a sink."""

    item: Held
    fact: tuple[str, str, str] | None = None
    vector: Sequence[float] | None = None  # None also where the sink has the row already
    key: str = ""  # a short keyed hash of its subject and text, which stays the same from one publication to the next


class Target(Contents, Protocol):
    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Make these the published items. What others wrote stays."""

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]: ...
