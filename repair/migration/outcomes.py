"""How one probe fared with each reader on each store of a migration. These values hold no content."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Literal

SideName = Literal["old", "new"]
Cell = tuple[SideName, SideName]  # the reader's side, and the store's
Loss = Literal["writing", "retrieval", "reading"]
SIDES: tuple[SideName, SideName] = ("old", "new")
CELLS: tuple[Cell, ...] = (("old", "old"), ("old", "new"), ("new", "old"), ("new", "new"))


@dataclass(frozen=True)
class Reading:
    """The result of one reader answering one probe from one store."""

    right: bool
    milliseconds: float = 0.0
    usd: float = 0.0
    loss: Loss | None = None  # where a missed answer seems to have been lost


@dataclass
class Outcome:
    """Everything that was measured for one probe."""

    subject: Hashable
    history: Hashable
    covered: dict[SideName, bool] = field(default_factory=dict)  # by store: an item holds the answer
    retrieved: dict[SideName, bool] = field(default_factory=dict)  # by store: it is among the top hits
    readings: dict[Cell, Reading] = field(default_factory=dict)
    without_memory: dict[SideName, bool] = field(default_factory=dict)  # by reader: it is right with no store

    def score(self, reader: SideName, store: SideName) -> int:
        """Return 1 if this reader answered rightly from this store, and otherwise 0."""
        return int(self.readings[reader, store].right)


def locate_loss(*, covered: bool, retrieved: bool, right_from_item: bool, right_from_event: bool) -> Loss:
    """Return the stage at which the answer to a missed probe seems to have been lost.

    `right_from_item` and `right_from_event` say whether the reader was right when it was handed the item that
    holds the answer, or the event that does.
    """
    if right_from_item:
        return "reading" if retrieved else "retrieval"
    # An item that the reader cannot use, although it can use the event, is badly written.
    if right_from_event or not covered:
        return "writing"
    return "reading"
