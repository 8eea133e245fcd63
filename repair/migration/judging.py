"""Judge a run's outcomes against its plan. Nothing here does I/O.

- Forward is the new reader on the old store, against the new reader on the new store.
- Backward is the old reader on the new store, against the old reader on the old store. They are never averaged.
- Quality is the new reader on the new store, against the old reader on the old store.
- With no readers, retrieval from the new store is held against retrieval from the old.
- A gate passes only if its whole interval does. One that the interval straddles, or that rests on too few probes
  or histories, is inconclusive, which does not pass. comparisons.py has the rule for a tag.
"""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import get_args

from sourcekeep.repair.migration import comparisons, intervals
from sourcekeep.repair.migration.comparisons import Comparison, Measure
from sourcekeep.repair.migration.intervals import Estimate, Status
from sourcekeep.repair.migration.outcomes import CELLS, SIDES, JudgedOn, Loss, Outcome, SideName
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.results import Spend

_REPAIRED_SHARE = 0.9  # A history counts as repaired when it reaches this share of its old score.
_RECOVERY_SHARES = (0.9, 0.95, 0.99)
_WORST_FIRST = ("failed", "inconclusive", "passed")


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
class TagResult:
    """How the probes that have one tag fared."""

    tag: str  # its id
    probes: int
    status: Status  # the worst of its comparisons'
    comparisons: list[Comparison]
    loss: dict[str, int] | None  # the new side's misses, by where they seem to have been lost; None in a cutover


@dataclass(frozen=True)
class Recovery:
    """What it takes to bring the new reader to a share of its baseline, rebuilding subjects in recorded order."""

    share: float
    rebuilt: float  # of the store, by size
    spend: Spend


@dataclass(frozen=True)
class Findings:
    """The measurements that a report shows beside its gates. With no readers, those of readers are empty."""

    probes: int
    histories: int
    scores: dict[str, Estimate]  # such as new_reader_old_store and old_reader_no_memory
    stores: dict[str, dict[str, float]]  # by side: coverage, retrieval_misses
    loss: dict[str, dict[str, int]]  # by cell: missed probes, by where they seem to have been lost
    recovery: list[Recovery]
    transfer_continuity: dict[str, float | None]  # over the old system's score: on the inherited and rebuilt store


class Judge:
    """Turns the outcomes of a run's probes into scores, gates and findings. There must be at least one outcome."""

    def __init__(self, outcomes: Sequence[Outcome], thresholds: Thresholds, judged_on: JudgedOn):
        self._outcomes = outcomes
        self._thresholds = thresholds
        self._judged_on = judged_on
        self._has_readers = judged_on != "retrieval"
        self._by_history: dict[Hashable, list[Outcome]] = defaultdict(list)
        for outcome in outcomes:
            self._by_history[outcome.history].append(outcome)
        self._conclusive = not too_few_probes(len(outcomes), len(self._by_history), thresholds)
        self._lowest_difference = 0.0 - thresholds.max_drop  # Plain negation would show no allowed drop as -0.0.

    def leading(self) -> list[Comparison]:
        """Return the comparisons that say what the change did, the most telling first."""
        return [self._compare(name) for name in comparisons.names(self._judged_on, self._outcomes)]

    def direction(self, name: str) -> Direction | None:
        """Return the direction `forward` or `backward`, or None if there are no readers."""
        if not self._has_readers:
            return None
        compared = self._compare(name)
        return Direction(
            baseline=compared.baseline,
            inherited=compared.score,
            passed=compared.status == "passed",
            status=compared.status,
            difference=compared.difference,
            retained=_ratio(compared.score, compared.baseline),
        )

    def tags(self, *, with_losses: bool) -> list[TagResult]:
        """Return a result for each tag, the worst first. Saved outcomes do not say where an answer was lost."""
        results = []
        for tag, tagged in comparisons.by_tag(self._outcomes).items():
            compared = self._compare_tag(tagged)
            status = min((comparison.status for comparison in compared), key=_WORST_FIRST.index)
            loss = None
            if with_losses:
                loss = _count_losses(map(_loss_of_new_side, tagged))
            results.append(TagResult(tag, len(tagged), status, compared, loss))
        return sorted(results, key=lambda result: _WORST_FIRST.index(result.status))

    def gates(self) -> list[Gate]:
        """Return every gate that all the outcomes decide together, in the order in which a report lists them."""
        thresholds = self._thresholds
        compared = self.leading()
        if self._judged_on == "readers":  # These can fail only if the same recipe now builds another store.
            compared += [self._compare("forward"), self._compare("backward")]
        gates = [self._minimum_gate(each.name, each.difference, self._lowest_difference) for each in compared]

        if self._has_readers:
            gates += [
                self._minimum_gate("old_baseline", self._score("old", "old"), thresholds.min_baseline),
                self._minimum_gate("new_baseline", self._score("new", "new"), thresholds.min_baseline),
                self._minimum_gate("old_lift", self._lift("old"), thresholds.min_lift),
                self._minimum_gate("new_lift", self._lift("new"), thresholds.min_lift),
            ]

        latencies = sorted(outcome.milliseconds for outcome in self._outcomes)
        p95_latency = latencies[int(0.95 * (len(latencies) - 1))]
        gates += [
            self._minimum_gate("coverage", self._coverage("new"), thresholds.min_coverage),
            self._maximum_gate("retrieval_misses", self._retrieval_misses("new"), thresholds.max_misses),
            self._minimum_gate("repair_success", self._repair_success(), thresholds.min_repair_success),
            _limit_gate("latency_ms", round(p95_latency, 1), thresholds.max_latency_ms),
        ]

        if self._has_readers:
            mean_usd = sum(outcome.usd for outcome in self._outcomes) / len(self._outcomes)
            gates.append(_limit_gate("answer_usd", round(mean_usd, 9), thresholds.max_answer_usd))
        return gates

    def findings(self, rebuild: Spend, sizes: Mapping[str, int]) -> Findings:
        """Return the measurements for the report.

        `rebuild` is what the new store cost. `sizes` has the size of each probed subject, in recorded order.
        """
        stores: dict[str, dict[str, float]] = {}
        for side in SIDES:
            stores[side] = {
                "coverage": self._coverage(side).value,
                "retrieval_misses": self._retrieval_misses(side).value,
            }
        of_stores = Findings(
            probes=len(self._outcomes),
            histories=len(self._by_history),
            scores={},
            stores=stores,
            loss={},
            recovery=[],
            transfer_continuity={},
        )
        if not self._has_readers:
            return of_stores

        scores = {}
        losses = {}
        for reader, store in CELLS:
            name = f"{reader}_reader_{store}_store"
            scores[name] = self._score(reader, store)
            losses[name] = _count_losses(outcome.readings[reader, store].loss for outcome in self._outcomes)
        for side in SIDES:
            scores[f"{side}_reader_no_memory"] = self._score_without_memory(side)

        old_score = scores["old_reader_old_store"].value
        return replace(
            of_stores,
            scores=scores,
            loss=losses,
            recovery=[self._recovery(share, rebuild, sizes) for share in _RECOVERY_SHARES],
            transfer_continuity={
                "inherited": _ratio(scores["new_reader_old_store"].value, old_score),
                "rebuilt": _ratio(scores["new_reader_new_store"].value, old_score),
            },
        )

    def _compare(self, name: str) -> Comparison:
        def judge(difference: Estimate) -> Status:
            return self._minimum_gate(name, difference, self._lowest_difference).status

        return comparisons.compare(name, self._outcomes, judge)

    def _compare_tag(self, tagged: list[Outcome]) -> list[Comparison]:
        def judge(difference: Estimate) -> Status:
            if not self._conclusive:
                return "inconclusive"
            return comparisons.status_of_tag(difference, -self._thresholds.allowed_tag_drop, len(tagged))

        return [comparisons.compare(name, tagged, judge) for name in comparisons.names(self._judged_on, tagged)]

    def _score(self, reader: SideName, store: SideName) -> Estimate:
        return self._mean(lambda outcome: outcome.score(reader, store))

    def _score_without_memory(self, reader: SideName) -> Estimate:
        return self._mean(lambda outcome: outcome.without_memory[reader])

    def _lift(self, side: SideName) -> Estimate:
        """Return how much better a side's reader does with its store than with no memory."""
        return self._mean(lambda outcome: outcome.score(side, side) - outcome.without_memory[side])

    def _coverage(self, store: SideName) -> Estimate:
        return self._mean(lambda outcome: outcome.covered[store])

    def _retrieval_misses(self, store: SideName) -> Estimate:
        return self._mean(lambda outcome: not outcome.retrieved[store])

    def _repair_success(self) -> Estimate:
        """Return the share of histories on which the new system reaches most of the old one's score."""
        repaired = []
        for outcomes in self._by_history.values():
            new_score = sum(outcome.success("new") for outcome in outcomes)
            old_score = sum(outcome.success("old") for outcome in outcomes)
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

    def _mean(self, measure: Measure) -> Estimate:
        return comparisons.mean(self._outcomes, measure)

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


def _loss_of_new_side(outcome: Outcome) -> Loss | None:
    """Return where the new side as a whole lost a probe's answer, or None if it did not."""
    if outcome.readings:
        return outcome.readings["new", "new"].loss
    if outcome.retrieved["new"]:
        return None
    return "retrieval" if outcome.covered["new"] else "writing"


def _count_losses(losses: Iterable[Loss | None]) -> dict[str, int]:
    counts = Counter(losses)
    return {stage: counts[stage] for stage in get_args(Loss)}


def _ratio(value: float, base: float) -> float | None:
    if not base:
        return None
    return round(value / base, 4)
