"""Judge a run's outcomes against its plan. Pure functions.

- Forward is the new reader on the old store, against the new reader on the new store.
- Backward is the old reader on the new store, against the old reader on the old store. They are never averaged.
- A gate passes only if its whole interval does. One that the interval straddles, or that rests on too few probes
  or histories, is inconclusive, which does not pass.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass

from sourcekeep.repair.migration import intervals
from sourcekeep.repair.migration.intervals import Estimate, Status
from sourcekeep.repair.migration.outcomes import CELLS, SIDES, Outcome, SideName
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.repair.models.budget import Spend

_REPAIRED = 0.9  # of a history's old baseline
_RECOVERY_SHARES = (0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Gate:
    name: str
    status: Status
    value: float | None = None
    low: float | None = None
    high: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def passed(self) -> bool:
        return self.status == "passed"


@dataclass(frozen=True)
class Direction:
    baseline: float | None = None
    inherited: float | None = None
    passed: bool = False
    status: Status = "inconclusive"
    difference: Estimate | None = None  # inherited less baseline
    retained: float | None = None  # inherited over baseline


@dataclass(frozen=True)
class Recovery:
    """What it takes to bring the new reader to a share of its baseline, rebuilding subjects in recorded order."""

    share: float
    rebuilt: float  # of the store, by size
    spend: Spend


@dataclass(frozen=True)
class Findings:
    probes: int
    histories: int
    scores: dict[str, Estimate]  # such as new_reader_old_store and old_reader_no_memory
    stores: dict[str, dict[str, float]]  # by side: coverage, retrieval_misses
    loss: dict[str, dict[str, int]]  # by cell: missed probes, by where they seem to have been lost
    recovery: list[Recovery]
    transfer_continuity: dict[str, float | None]  # over the old system's score: on the inherited and rebuilt store


class Judge:
    def __init__(self, outcomes: Sequence[Outcome], thresholds: Thresholds):
        self._outcomes, self._thresholds = outcomes, thresholds
        self._by_history: dict[Hashable, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            self._by_history[outcome.history].append(outcome)
        self.enough = enough(len(outcomes), len(self._by_history), thresholds)

    def direction(self, reader: SideName, store: SideName) -> Direction:
        baseline, inherited = self.score(reader, reader).value, self.score(reader, store).value
        difference = self._mean(lambda each: each.score(reader, store) - each.score(reader, reader))
        status = self._at_least("", difference, -self._thresholds.max_drop).status
        return Direction(baseline, inherited, status == "passed", status, difference, _ratio(inherited, baseline))

    def gates(self) -> list[Gate]:
        wanted, new = self._thresholds, [each.readings["new", "new"] for each in self._outcomes]
        forward, backward = self.direction("new", "old").difference, self.direction("old", "new").difference
        assert forward and backward
        overall = self._mean(lambda each: each.score("new", "new") - each.score("old", "old"))
        slowest = sorted(reading.milliseconds for reading in new)[int(0.95 * (len(new) - 1))]
        return [
            self._at_least("forward", forward, -wanted.max_drop),
            self._at_least("backward", backward, -wanted.max_drop),
            self._at_least("quality", overall, -wanted.max_drop),
            self._at_least("old_baseline", self.score("old", "old"), wanted.min_baseline),
            self._at_least("new_baseline", self.score("new", "new"), wanted.min_baseline),
            *(self._at_least(f"{side}_lift", self._lift(side), wanted.min_lift) for side in SIDES),
            self._at_least("coverage", self._mean(lambda each: each.covered["new"]), wanted.min_coverage),
            self._at_most("retrieval_misses", self._mean(lambda each: not each.retrieved["new"]), wanted.max_misses),
            self._at_least("repair_success", self._repaired(), wanted.min_repair_success),
            _limit("latency_ms", round(slowest, 1), wanted.max_latency_ms),
            _limit("answer_usd", round(sum(reading.usd for reading in new) / len(new), 9), wanted.max_answer_usd),
        ]

    def findings(self, rebuild: Spend, sizes: Mapping[Hashable, int]) -> Findings:
        """`sizes` are those of the probed subjects, in recorded order."""
        scores = {_called(*cell): self.score(*cell) for cell in CELLS}
        stores = {}
        for side in SIDES:
            scores[f"{side}_reader_no_memory"] = self._of([each.without_memory[side] for each in self._outcomes])
            stores[str(side)] = {
                "coverage": self._of([each.covered[side] for each in self._outcomes]).value,
                "retrieval_misses": self._of([not each.retrieved[side] for each in self._outcomes]).value,
            }
        before = self.score("old", "old").value
        return Findings(
            len(self._outcomes),
            len(self._by_history),
            scores,
            stores,
            {_called(*cell): self._loss(*cell) for cell in CELLS},
            [self._recovery(share, rebuild, sizes) for share in _RECOVERY_SHARES],
            {name: _ratio(self.score("new", store).value, before) for name, store in _AFTER.items()},
        )

    def score(self, reader: SideName, store: SideName) -> Estimate:
        return self._mean(lambda each: each.score(reader, store))

    def _lift(self, side: SideName) -> Estimate:
        return self._mean(lambda each: each.score(side, side) - each.without_memory[side])

    def _loss(self, reader: SideName, store: SideName) -> dict[str, int]:
        counts = Counter(str(each.readings[reader, store].loss) for each in self._outcomes)
        return {name: counts[name] for name in ("writing", "retrieval", "reading")}

    def _repaired(self) -> Estimate:
        """The share of histories on which the new system reaches most of the old one's score."""
        repaired = [
            sum(each.score("new", "new") for each in group)
            >= _REPAIRED * sum(each.score("old", "old") for each in group)
            for group in self._by_history.values()
        ]
        return intervals.estimate(repaired, range(len(repaired)))

    def _recovery(self, share: float, rebuild: Spend, sizes: Mapping[Hashable, int]) -> Recovery:
        gains: Counter[Hashable] = Counter()
        for each in self._outcomes:
            gains[each.subject] += each.score("new", "new") - each.score("new", "old")
        score, rebuilt = sum(each.score("new", "old") for each in self._outcomes), 0
        wanted = share * (score + gains.total())
        for subject, size in sizes.items():
            if score >= wanted:
                break
            score, rebuilt = score + gains[subject], rebuilt + size
        part = rebuilt / max(1, sum(sizes.values()))
        return Recovery(share, round(part, 4), Spend().plus(rebuild, part))

    def _mean(self, measure: Callable[[Outcome], float]) -> Estimate:
        return self._of(list(map(measure, self._outcomes)))

    def _of(self, values: Sequence[float]) -> Estimate:
        return intervals.estimate(values, [each.history for each in self._outcomes])

    def _at_least(self, name: str, found: Estimate, bound: float) -> Gate:
        status = intervals.at_least(found, bound) if self.enough else "inconclusive"
        return Gate(name, status, found.value, found.low, found.high, at_least=bound + 0.0)

    def _at_most(self, name: str, found: Estimate, bound: float) -> Gate:
        status = intervals.at_most(found, bound) if self.enough else "inconclusive"
        return Gate(name, status, found.value, found.low, found.high, at_most=bound)


_AFTER: dict[str, SideName] = {"inherited": "old", "rebuilt": "new"}


def enough(probes: int, histories: int, thresholds: Thresholds) -> bool:
    return probes >= intervals.least_probes(thresholds.max_drop) and histories >= intervals.LEAST_HISTORIES


def check(name: str, passed: bool) -> Gate:
    return Gate(name, "passed" if passed else "failed")


def _limit(name: str, value: float, limit: float | None) -> Gate:
    return Gate(name, "passed" if limit is None or value <= limit else "failed", value, at_most=limit)


def _called(reader: SideName, store: SideName) -> str:
    return f"{reader}_reader_{store}_store"


def _ratio(value: float, base: float) -> float | None:
    return round(value / base, 4) if base else None
