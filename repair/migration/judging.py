"""Judge a run's outcomes against its plan. Nothing here does I/O.

- Forward is the new reader on the old store, against the new reader on the new store.
- Backward is the old reader on the new store, against the old reader on the old store. They are never averaged.
- A gate passes only if its whole interval does. One that the interval straddles, or that rests on too few probes
  or histories, is inconclusive, which does not pass.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from sourcekeep.repair.migration import intervals
from sourcekeep.repair.migration.intervals import Estimate, Status
from sourcekeep.repair.migration.outcomes import CELLS, SIDES, Cell, Loss, Outcome, SideName
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.results import Spend

_REPAIRED_SHARE = 0.9  # A history counts as repaired when it reaches this share of its old score.
_RECOVERY_SHARES = (0.9, 0.95, 0.99)


@dataclass(frozen=True)
class Gate:
    """One condition of a migration: what was measured, the bound that it had to keep, and whether it did."""

    name: str
    status: Status
    value: float | None = None
    low: float | None = None
    high: float | None = None
    at_least: float | None = None
    at_most: float | None = None

    @property
    def passed(self) -> bool:
        """Whether the gate passed. An inconclusive gate has not."""
        return self.status == "passed"


@dataclass(frozen=True)
class Direction:
    """A reader's score on its own store (the baseline) and on the other side's (the inherited one)."""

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
    """The measurements that a report shows beside its gates."""

    probes: int
    histories: int
    scores: dict[str, Estimate]  # such as new_reader_old_store and old_reader_no_memory
    stores: dict[str, dict[str, float]]  # by side: coverage, retrieval_misses
    loss: dict[str, dict[str, int]]  # by cell: missed probes, by where they seem to have been lost
    recovery: list[Recovery]
    transfer_continuity: dict[str, float | None]  # over the old system's score: on the inherited and rebuilt store


class Judge:
    """Turns the outcomes of a run's probes into scores, gates and findings. There must be at least one outcome."""

    def __init__(self, outcomes: Sequence[Outcome], thresholds: Thresholds):
        self._outcomes = outcomes
        self._thresholds = thresholds
        self._by_history: dict[Hashable, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            self._by_history[outcome.history].append(outcome)
        self._conclusive = not too_few_probes(len(outcomes), len(self._by_history), thresholds)

    def score(self, reader: SideName, store: SideName) -> Estimate:
        """Return the share of probes that this reader answered rightly from this store."""
        return self._mean(lambda outcome: outcome.score(reader, store))

    def direction(self, reader: SideName, store: SideName) -> Direction:
        """Compare the reader's score on `store` with its score on its own store."""
        baseline = self.score(reader, reader).value
        inherited = self.score(reader, store).value
        difference = self._difference((reader, store), baseline=(reader, reader))
        gate = self._no_drop_gate("direction", difference)
        return Direction(
            baseline=baseline,
            inherited=inherited,
            passed=gate.passed,
            status=gate.status,
            difference=difference,
            retained=_ratio(inherited, baseline),
        )

    def gates(self) -> list[Gate]:
        """Return every gate that the outcomes decide, in the order in which a report lists them."""
        thresholds = self._thresholds
        forward = self._difference(("new", "old"), baseline=("new", "new"))
        backward = self._difference(("old", "new"), baseline=("old", "old"))
        quality = self._difference(("new", "new"), baseline=("old", "old"))

        readings = [outcome.readings["new", "new"] for outcome in self._outcomes]
        latencies = sorted(reading.milliseconds for reading in readings)
        p95_latency = latencies[int(0.95 * (len(latencies) - 1))]
        mean_usd = sum(reading.usd for reading in readings) / len(readings)
        return [
            self._no_drop_gate("forward", forward),
            self._no_drop_gate("backward", backward),
            self._no_drop_gate("quality", quality),
            self._minimum_gate("old_baseline", self.score("old", "old"), thresholds.min_baseline),
            self._minimum_gate("new_baseline", self.score("new", "new"), thresholds.min_baseline),
            self._minimum_gate("old_lift", self._lift("old"), thresholds.min_lift),
            self._minimum_gate("new_lift", self._lift("new"), thresholds.min_lift),
            self._minimum_gate("coverage", self._coverage("new"), thresholds.min_coverage),
            self._maximum_gate("retrieval_misses", self._retrieval_misses("new"), thresholds.max_misses),
            self._minimum_gate("repair_success", self._repair_success(), thresholds.min_repair_success),
            _limit_gate("latency_ms", round(p95_latency, 1), thresholds.max_latency_ms),
            _limit_gate("answer_usd", round(mean_usd, 9), thresholds.max_answer_usd),
        ]

    def findings(self, rebuild: Spend, sizes: Mapping[str, int]) -> Findings:
        """Return the measurements for the report.

        `rebuild` is what the new store cost. `sizes` has the size of each probed subject, in recorded order.
        """
        scores = {}
        losses = {}
        for reader, store in CELLS:
            name = f"{reader}_reader_{store}_store"
            scores[name] = self.score(reader, store)
            losses[name] = self._count_losses(reader, store)

        stores: dict[str, dict[str, float]] = {}
        for side in SIDES:
            scores[f"{side}_reader_no_memory"] = self._score_without_memory(side)
            stores[side] = {
                "coverage": self._coverage(side).value,
                "retrieval_misses": self._retrieval_misses(side).value,
            }

        old_score = scores["old_reader_old_store"].value
        return Findings(
            probes=len(self._outcomes),
            histories=len(self._by_history),
            scores=scores,
            stores=stores,
            loss=losses,
            recovery=[self._recovery(share, rebuild, sizes) for share in _RECOVERY_SHARES],
            transfer_continuity={
                "inherited": _ratio(scores["new_reader_old_store"].value, old_score),
                "rebuilt": _ratio(scores["new_reader_new_store"].value, old_score),
            },
        )

    def _difference(self, cell: Cell, baseline: Cell) -> Estimate:
        return self._mean(lambda outcome: outcome.score(*cell) - outcome.score(*baseline))

    def _score_without_memory(self, reader: SideName) -> Estimate:
        return self._mean(lambda outcome: outcome.without_memory[reader])

    def _lift(self, side: SideName) -> Estimate:
        """Return how much better a side's reader does with its store than with no memory."""
        return self._mean(lambda outcome: outcome.score(side, side) - outcome.without_memory[side])

    def _coverage(self, store: SideName) -> Estimate:
        return self._mean(lambda outcome: outcome.covered[store])

    def _retrieval_misses(self, store: SideName) -> Estimate:
        return self._mean(lambda outcome: not outcome.retrieved[store])

    def _count_losses(self, reader: SideName, store: SideName) -> dict[str, int]:
        counts = Counter(outcome.readings[reader, store].loss for outcome in self._outcomes)
        return {stage: counts[stage] for stage in get_args(Loss)}

    def _repair_success(self) -> Estimate:
        """Return the share of histories on which the new system reaches most of the old one's score."""
        repaired = []
        for outcomes in self._by_history.values():
            new_score = sum(outcome.score("new", "new") for outcome in outcomes)
            old_score = sum(outcome.score("old", "old") for outcome in outcomes)
            repaired.append(new_score >= _REPAIRED_SHARE * old_score)
        return intervals.estimate(repaired, histories=list(self._by_history))

    def _recovery(self, share: float, rebuild: Spend, sizes: Mapping[str, int]) -> Recovery:
        """Start from the old store, and count subjects as rebuilt until the new reader reaches the target."""
        score = 0
        gain_by_subject: Counter[Hashable] = Counter()
        for outcome in self._outcomes:
            inherited = outcome.score("new", "old")
            score += inherited
            gain_by_subject[outcome.subject] += outcome.score("new", "new") - inherited
        target = share * (score + gain_by_subject.total())

        rebuilt_size = 0
        for subject, size in sizes.items():
            if score >= target:
                break
            score += gain_by_subject[subject]
            rebuilt_size += size
        rebuilt_share = rebuilt_size / max(1, sum(sizes.values()))
        return Recovery(share, rebuilt=round(rebuilt_share, 4), spend=Spend().plus(rebuild, rebuilt_share))

    def _mean(self, measure: Callable[[Outcome], float]) -> Estimate:
        values = [measure(outcome) for outcome in self._outcomes]
        histories = [outcome.history for outcome in self._outcomes]
        return intervals.estimate(values, histories)

    def _no_drop_gate(self, name: str, difference: Estimate) -> Gate:
        lowest = 0.0 - self._thresholds.max_drop  # Plain negation would show no allowed drop as -0.0.
        return self._minimum_gate(name, difference, lowest)

    def _minimum_gate(self, name: str, measured: Estimate, bound: float) -> Gate:
        status: Status = "inconclusive"
        if self._conclusive:
            status = intervals.at_least(measured, bound)
        return Gate(name, status, measured.value, measured.low, measured.high, at_least=bound)

    def _maximum_gate(self, name: str, measured: Estimate, bound: float) -> Gate:
        status: Status = "inconclusive"
        if self._conclusive:
            status = intervals.at_most(measured, bound)
        return Gate(name, status, measured.value, measured.low, measured.high, at_most=bound)


def too_few_probes(probes: int, histories: int, thresholds: Thresholds) -> str | None:
    """Return a warning if this many probes, over this many histories, cannot pass or fail a gate."""
    least_probes = intervals.least_probes(thresholds.max_drop)
    if probes >= least_probes and histories >= intervals.LEAST_HISTORIES:
        return None
    return (
        f"{probes} probes over {histories} histories are too few to settle anything: it takes at least "
        f"{least_probes} over {intervals.LEAST_HISTORIES}."
    )


def yes_no_gate(name: str, passed: bool) -> Gate:
    """Return the gate for a condition that is simply met or not, with nothing to measure."""
    if passed:
        return Gate(name, "passed")
    return Gate(name, "failed")


def _limit_gate(name: str, value: float, limit: float | None) -> Gate:
    """Return the gate for a figure that has no interval. With no limit, it passes."""
    if limit is None or value <= limit:
        return Gate(name, "passed", value, at_most=limit)
    return Gate(name, "failed", value, at_most=limit)


def _ratio(value: float, base: float) -> float | None:
    if not base:
        return None
    return round(value / base, 4)
