"""The values that pass between planning, building and staging."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.builders.items import Part, Parts
from sourcekeep.repair.builders.protocol import Forecast, Unit
from sourcekeep.repair.stores.masking import MASKED

Wanted = dict[int, int]  # by segment id, the mask of the events from which items should be derived


@dataclass(eq=False)
class Built:
    """What has been built of one segment, whole or so far."""

    segment: Segment
    covers: int  # the mask of the events that it is built from
    parts: Parts
    unit_keys: list[str]  # of all its units, built or not, in order
    reused_row: MemoryHeader | None = None  # the complete row that it started from, if there was one
    parts_to_embed: int = 0  # earlier parts that are used again, but return to `parts` only with new vectors
    withdrawn: bool = False  # whether its source was erased, expired or changed class after it was read
    answered_by: str | None = None  # the model that made the parts that were not reused
    pool: "Pool | None" = None  # if a pipeline builds it, together with the subject's other segments

    @property
    def complete(self) -> bool:
        """Whether every unit has been built."""
        return len(self.parts) >= len(self.unit_keys)

    @property
    def share_done(self) -> float:
        """How much of its work has been done. The part that counts what was masked takes none."""
        to_do = set(self.unit_keys) - {MASKED}
        return len(to_do & self.parts.keys()) / max(1, len(to_do))

    def parts_in_order(self) -> Parts:
        """Return the parts in the order of their units, whichever finished first."""
        return {key: self.parts[key] for key in self.unit_keys if key in self.parts}


@dataclass(frozen=True, eq=False)
class Pool:
    """One subject's segments, which a pipeline builds together. Each one's items may draw on all of them."""

    shown: list[Built]
    left_out: list[int]  # the ids of the subject's other segments


@dataclass(frozen=True)
class Task:
    """One piece of work: a unit of one segment or, for a pipeline, all of one subject's segments."""

    results: list[Built]  # Each gets one part from it.
    unit: Unit
    forecast: Forecast

    def is_withdrawn(self) -> bool:
        """Return whether any of its source may no longer be used."""
        return any(built.withdrawn for built in self.results)


class Made(NamedTuple):
    """What a task yielded."""

    parts: list[Part]  # one for each of its results
    tokens: int


class Divided(NamedTuple):
    """Some segments with the parts that could be used again, and the tasks that remain."""

    results: list[Built]
    tasks: list[Task]


class Output(Protocol):
    """Takes in the results of a build as they come."""

    def keep(self, results: list[Built]) -> None:
        """Take the segments that have grown since the last call, which may be none.

        This is called a few times a second, and once more when the build ends or fails.
        """


@dataclass
class Counts:
    """What a build has made, for its gates and for later estimates."""

    reused_parts: int = 0
    tally: Counter[str] = field(default_factory=Counter)  # of every part of the finished segments, new or reused
    new_tally: Counter[str] = field(default_factory=Counter)  # of the new parts alone
    forecast: Forecast = field(default_factory=Forecast)  # for the new parts

    def plus(self, other: "Counts") -> "Counts":
        """Return the counts of both builds together."""
        return Counts(
            reused_parts=self.reused_parts + other.reused_parts,
            tally=self.tally + other.tally,
            new_tally=self.new_tally + other.new_tally,
            forecast=self.forecast.plus(other.forecast),
        )
