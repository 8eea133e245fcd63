"""Compare two scores probe by probe: on all of a run's probes, and on those of each tag. Nothing here does I/O.

- On all the probes, a comparison passes only if its whole interval is within the allowed drop.
- A tag has too few probes for that, and has only to show no drop beyond what is allowed. If it does show one, it has
  failed where that is clear, and is otherwise inconclusive. Neither passes.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from sourcekeep.repair.migration import intervals
from sourcekeep.repair.migration.intervals import Estimate, Status
from sourcekeep.repair.migration.outcomes import JudgedOn, Outcome

Measure = Callable[[Outcome], float]
_LEAST_TO_FAIL_A_TAG = 5  # probes; fewer may all go the same way by chance


class _Pair(NamedTuple):
    baseline: Measure
    score: Measure


_PAIRS = {
    "forward": _Pair(lambda probe: probe.score("new", "new"), lambda probe: probe.score("new", "old")),
    "backward": _Pair(lambda probe: probe.score("old", "old"), lambda probe: probe.score("old", "new")),
    "quality": _Pair(lambda probe: probe.score("old", "old"), lambda probe: probe.score("new", "new")),
    "retrieval": _Pair(lambda probe: probe.retrieved["old"], lambda probe: probe.retrieved["new"]),
    "vector_retrieval": _Pair(lambda probe: probe.by_vectors["old"], lambda probe: probe.by_vectors["new"]),
}


@dataclass(frozen=True)
class Comparison:
    """A score against its baseline."""

    name: str  # that of its gate
    baseline: float
    score: float
    difference: Estimate  # the score less the baseline
    status: Status


def names(judged_on: JudgedOn, outcomes: Sequence[Outcome]) -> list[str]:
    """Return the comparisons that say what a change did, in the order in which a report leads with them."""
    if judged_on == "directions":
        return ["forward", "backward", "quality"]
    if judged_on == "readers":
        return ["quality"]
    if outcomes[0].by_vectors:
        return ["retrieval", "vector_retrieval"]
    return ["retrieval"]


def compare(name: str, outcomes: Sequence[Outcome], judge: Callable[[Estimate], Status]) -> Comparison:
    """Return one comparison on these outcomes, with the status that `judge` gives to its difference."""
    baseline, score = _PAIRS[name]
    difference = mean(outcomes, lambda outcome: score(outcome) - baseline(outcome))
    return Comparison(name, share(outcomes, baseline), share(outcomes, score), difference, judge(difference))


def status_of_tag(measured: Estimate, bound: float, probes: int) -> Status:
    """Judge what was measured on one tag's probes against the least that it may be."""
    if measured.value >= bound:
        return "passed"
    if measured.high < bound and probes >= _LEAST_TO_FAIL_A_TAG:
        return "failed"
    return "inconclusive"


def by_tag(outcomes: Sequence[Outcome]) -> dict[str, list[Outcome]]:
    """Return the outcomes of each tag, by its id. A probe counts towards all of its tags."""
    grouped = defaultdict(list)
    for outcome in outcomes:
        for tag in outcome.tags:
            grouped[tag].append(outcome)
    return dict(sorted(grouped.items()))


def mean(outcomes: Sequence[Outcome], measure: Measure) -> Estimate:
    """Return the mean of a measure over some outcomes, with its interval."""
    values = [measure(outcome) for outcome in outcomes]
    histories = [outcome.history for outcome in outcomes]
    return intervals.estimate(values, histories)


def share(outcomes: Sequence[Outcome], measure: Measure) -> float:
    """Return the mean of a measure over some outcomes, with no interval."""
    return round(sum(map(measure, outcomes)) / len(outcomes), 4)
