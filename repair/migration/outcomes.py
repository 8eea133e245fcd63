"""How one probe fared with each reader on each store of a migration. What is saved holds no content and no name."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace
from typing import Literal

from typing_extensions import TypedDict  # before Python 3.12, pydantic refuses the one in typing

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

    probe: str  # its id
    subject: Hashable
    history: Hashable
    covered: dict[SideName, bool] = field(default_factory=dict)  # by store: an item holds the answer
    retrieved: dict[SideName, bool] = field(default_factory=dict)  # by store: it is among the top hits
    readings: dict[Cell, Reading] = field(default_factory=dict)
    without_memory: dict[SideName, bool] = field(default_factory=dict)  # by reader: it is right with no store

    def score(self, reader: SideName, store: SideName) -> int:
        """Return 1 if this reader answered rightly from this store, and otherwise 0."""
        return int(self.readings[reader, store].right)


class SavedOutcome(TypedDict):
    """As much of an outcome as the gates need, so that it can be judged again when other probes have gone."""

    probe: str
    history: int  # the same for all the probes of one history
    right: list[bool]  # in the order of CELLS
    right_without_memory: list[bool]  # in the order of SIDES
    # Of the new side:
    covered: bool
    retrieved: bool
    milliseconds: float
    usd: float


def to_saved(outcomes: Iterable[Outcome]) -> list[SavedOutcome]:
    """Return the outcomes of a run as they are saved, with a number in place of each history's name."""
    history_numbers: dict[Hashable, int] = {}
    saved = []
    for outcome in outcomes:
        new_reading = outcome.readings["new", "new"]
        saved_outcome = SavedOutcome(
            probe=outcome.probe,
            history=history_numbers.setdefault(outcome.history, len(history_numbers)),
            right=[outcome.readings[cell].right for cell in CELLS],
            right_without_memory=[outcome.without_memory[side] for side in SIDES],
            covered=outcome.covered["new"],
            retrieved=outcome.retrieved["new"],
            milliseconds=round(new_reading.milliseconds, 1),
            usd=new_reading.usd,
        )
        saved.append(saved_outcome)
    return saved


def from_saved(saved: SavedOutcome) -> Outcome:
    """Return an outcome from which the gates and the directions can be judged, but not the findings."""
    readings = {cell: Reading(right) for cell, right in zip(CELLS, saved["right"], strict=True)}
    readings["new", "new"] = replace(readings["new", "new"], milliseconds=saved["milliseconds"], usd=saved["usd"])
    return Outcome(
        probe=saved["probe"],
        subject=None,
        history=saved["history"],
        covered={"new": saved["covered"]},
        retrieved={"new": saved["retrieved"]},
        readings=readings,
        without_memory=dict(zip(SIDES, saved["right_without_memory"], strict=True)),
    )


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
