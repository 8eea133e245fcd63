"""A segment's masks give each event exactly one fate."""

from dataclasses import replace

import pytest

from sourcekeep.ledger.histories.segment_state import Segment, mask_of, positions

DEADLINE = 100
SEGMENT = Segment(
    id=1,
    tenant="default",
    subject=b"subject",
    history=b"history",
    name=b"name",
    retention="default",
    terms="",
    events=5,
    erased=mask_of([0]),
    restricted=mask_of([1]),
    lost=1,
    source_deadline=DEADLINE,
)


@pytest.mark.parametrize(
    ("now", "retained", "deleted", "gone"),
    [
        (DEADLINE - 1, [2, 3], [0, 1], {"erased": 1, "restricted": 1, "lost": 1}),
        (DEADLINE, [], [0, 1, 2, 3, 4], {"erased": 1, "restricted": 1, "lost": 1, "expired": 2}),
    ],
)
def test_an_event_is_retained_or_gone_for_its_first_reason(now, retained, deleted, gone):
    assert list(positions(SEGMENT.retained(now))) == retained
    assert [position for position in range(5) if SEGMENT.is_retained(position, now)] == retained
    assert list(positions(SEGMENT.deleted(now))) == deleted
    assert SEGMENT.retained(now).bit_count() == len(retained)
    assert SEGMENT.stored.bit_count() == 3
    assert SEGMENT.gone(now) == gone


def test_a_lost_event_that_was_recorded_again_is_not_gone():
    segment = replace(SEGMENT, replaced=mask_of([4]))
    assert segment.is_replaced(4)
    assert "lost" not in segment.gone(DEADLINE - 1)


def test_events_that_were_never_retained_do_not_count_as_erased():
    segment = replace(SEGMENT, never_retained=True, source_kept=False, restricted=0, lost=0)
    assert segment.gone(DEADLINE - 1) == {"never_retained": 5}
