import statistics
from types import SimpleNamespace

import pytest

from sourcekeep.repair.operations import drill_plans


def margin_of(efforts):
    """Return the margin for histories of one segment each, all of the same size."""
    segments = {number: SimpleNamespace(history=number) for number in range(len(efforts))}
    surveyed = SimpleNamespace(segments=segments, size=lambda segment_ids: 100)
    return drill_plans.margin(surveyed, dict(enumerate(efforts)), whole_subjects=False)


@pytest.mark.parametrize(("histories", "published_t"), [(2, 6.314), (4, 2.353), (10, 1.833), (30, 1.699)])
def test_a_samples_margin_is_the_one_sided_bound_of_students_t(histories, published_t):
    efforts = [10, 190] * (histories // 2)
    relative_error = statistics.stdev(efforts) / histories**0.5 / statistics.fmean(efforts)
    assert margin_of(efforts) - 1 == pytest.approx(published_t * relative_error, rel=0.01)


def test_a_sample_without_spread_still_has_a_margin():
    assert margin_of([100, 100, 100]) == 1.1
    assert margin_of([100]) == 2.0
