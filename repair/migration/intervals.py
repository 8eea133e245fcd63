"""Estimate a mean with a bootstrap interval, and compare the interval with a bound. Nothing here does I/O.

Probes of one history succeed and fail together, so histories are resampled, not probes. A difference is taken
probe by probe before that, which pairs it.
"""

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

Status = Literal["passed", "failed", "inconclusive"]
LEAST_HISTORIES = 10
_RESAMPLES = 4000
_RESAMPLES_AT_ONCE = 100  # All at once would take gigabytes for a store of many histories.
_TAIL = 0.05  # Each bound is one-sided at 95%, since each gate looks at only one.


@dataclass(frozen=True)
class Estimate:
    """A mean, with the lower and upper bounds of its interval."""

    value: float
    low: float
    high: float


def estimate(values: Sequence[float], histories: Sequence[Hashable]) -> Estimate:
    """Return the mean of the values, with its interval. `histories` says which history each value belongs to.

    The seed is fixed, so that the same outcomes always give the same result.
    """
    number_of_history: dict[Hashable, int] = {}
    for history in histories:
        number_of_history.setdefault(history, len(number_of_history))
    history_numbers = [number_of_history[history] for history in histories]
    sums = np.bincount(history_numbers, weights=np.asarray(values, float))
    sizes = np.bincount(history_numbers)

    rng = np.random.default_rng(0)
    resampled_means: list[float] = []
    for _ in range(_RESAMPLES // _RESAMPLES_AT_ONCE):
        samples = rng.integers(len(sums), size=(_RESAMPLES_AT_ONCE, len(sums)))
        resampled_means.extend(sums[samples].sum(axis=1) / sizes[samples].sum(axis=1))
    low, high = np.quantile(resampled_means, [_TAIL, 1 - _TAIL])
    mean = sums.sum() / sizes.sum()
    return Estimate(round(float(mean), 4), round(float(low), 4), round(float(high), 4))


def least_probes(max_drop: float) -> int:
    """Return how many probes it takes to rule out a drop of `max_drop`, but no fewer than 30 or more than 100.

    Where no probe differs, the interval has no width, however few there are. By the rule of three, n such probes
    leave room for a drop of 3/n.
    """
    drop = max(max_drop, 0.01)
    probes = math.ceil(3 / drop - 1e-9)  # A rounding error in the division must not add a probe.
    return min(100, max(30, probes))


def at_least(measured: Estimate, bound: float) -> Status:
    """Pass if the whole interval is at or above the bound, and fail if all of it is below."""
    if measured.low >= bound:
        return "passed"
    if measured.high < bound:
        return "failed"
    return "inconclusive"


def at_most(measured: Estimate, bound: float) -> Status:
    """Pass if the whole interval is at or below the bound, and fail if all of it is above."""
    if measured.high <= bound:
        return "passed"
    if measured.low > bound:
        return "failed"
    return "inconclusive"
