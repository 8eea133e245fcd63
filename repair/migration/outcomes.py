"""How one probe fared on each store of a migration, with each reader. What is saved holds no content and no name."""

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from typing import Literal

from typing_extensions import TypedDict  # before Python 3.12, pydantic refuses the one in typing

SideName = Literal["old", "new"]
Cell = tuple[SideName, SideName]  # the reader's side, and the store's
Loss = Literal["writing", "retrieval", "reading"]
# What a plan's sides are compared on:
# - directions: each reader on both stores, since the stores differ;
# - readers: the new reader against the old, since the stores are built alike;
# - retrieval: what search finds, since only the embedder changes and no reader was named.
JudgedOn = Literal["directions", "readers", "retrieval"]
SIDES: tuple[SideName, SideName] = ("old", "new")
CELLS: tuple[Cell, ...] = (("old", "old"), ("old", "new"), ("new", "old"), ("new", "new"))


@dataclass(frozen=True)
class Reading:
    """The result of one reader answering one probe from one store."""

    right: bool
    loss: Loss | None = None  # where a missed answer seems to have been lost


@dataclass
class Outcome:
    """Everything that was measured for one probe."""

    probe: str  # its id
    subject: Hashable
    history: Hashable
    tags: tuple[str, ...] = ()  # their ids
    covered: dict[SideName, bool] = field(default_factory=dict)  # by store: an item holds the answer
    retrieved: dict[SideName, bool] = field(default_factory=dict)  # by store: it is among the top hits
    by_vectors: dict[SideName, bool] = field(default_factory=dict)  # the same with no keywords, if that was measured
    readings: dict[Cell, Reading] = field(default_factory=dict)  # empty if there are no readers
    without_memory: dict[SideName, bool] = field(default_factory=dict)  # by reader: it is right with no store
    milliseconds: float = 0.0  # that the new side took to rank, and to answer if it has a reader
    usd: float = 0.0  # of the new side's answer

    def score(self, reader: SideName, store: SideName) -> int:
        """Return 1 if this reader answered rightly from this store, and otherwise 0."""
        return int(self.readings[reader, store].right)

    def success(self, side: SideName) -> int:
        """Return 1 if one side as a whole got the probe right. With no readers, it is enough to retrieve the answer."""
        if self.readings:
            return self.score(side, side)
        return int(self.retrieved[side])


class SavedOutcome(TypedDict):
    """As much of an outcome as the gates need, so that it can be judged again when other probes have gone."""

    probe: str
    history: int  # the same for all the probes of one history
    tags: list[str]
    right: list[bool]  # in the order of CELLS; empty if there are no readers
    without_memory: dict[SideName, bool]
    covered: dict[SideName, bool]
    retrieved: dict[SideName, bool]
    by_vectors: dict[SideName, bool]
    milliseconds: float
    usd: float


def to_saved(outcomes: Iterable[Outcome]) -> list[SavedOutcome]:
    """Return the outcomes of a run as they are saved, with a number in place of each history's name."""
    history_numbers: dict[Hashable, int] = {}
    saved = []
    for outcome in outcomes:
        saved_outcome = SavedOutcome(
            probe=outcome.probe,
            history=history_numbers.setdefault(outcome.history, len(history_numbers)),
            tags=list(outcome.tags),
            right=[outcome.readings[cell].right for cell in CELLS if outcome.readings],
            without_memory=outcome.without_memory,
            covered=outcome.covered,
            retrieved=outcome.retrieved,
            by_vectors=outcome.by_vectors,
            milliseconds=round(outcome.milliseconds, 1),
            usd=outcome.usd,
        )
        saved.append(saved_outcome)
    return saved


def from_saved(saved: SavedOutcome) -> Outcome:
    """Return an outcome from which the gates can be judged, but not the findings."""
    return Outcome(
        probe=saved["probe"],
        subject=None,
        history=saved["history"],
        tags=tuple(saved["tags"]),
        covered=saved["covered"],
        retrieved=saved["retrieved"],
        by_vectors=saved["by_vectors"],
        readings={cell: Reading(right) for cell, right in zip(CELLS, saved["right"], strict=False)},
        without_memory=saved["without_memory"],
        milliseconds=saved["milliseconds"],
        usd=saved["usd"],
    )


def locate_loss(*, covered: bool, in_prompt: bool, right_from_item: bool, right_from_event: bool) -> Loss:
    """Return the stage at which the answer to a missed probe seems to have been lost.

    It is reading only if the answer was in the prompt. `right_from_item` and `right_from_event` say whether the reader
    was right when it was handed the item that holds the answer, or the event that does.
    """
    # An item that the reader cannot use, although it can use the event, is badly written.
    if not covered or (right_from_event and not right_from_item):
        return "writing"
    if in_prompt:
        return "reading"
    return "retrieval"
