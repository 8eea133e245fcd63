"""Drills fall due when cron would run them."""

import pytest
from pydantic import ValidationError

from sourcekeep.ledger.base.times import iso, parse_time
from sourcekeep.repair.stores import schedules
from sourcekeep.repair.stores.options import StoreOptions
from support.keep import DAY

THURSDAY = parse_time("2026-01-01T00:00:00Z")


def next_days(options, count):
    """Return the month and the day of each of the next drills."""
    days = []
    time = THURSDAY
    for _ in range(count):
        time = schedules.next_drill(options, time)
        days.append(iso(time)[5:10])
    return days


@pytest.mark.parametrize(("cron", "days"), [("0 0 * * 0", 3), ("0 0 * * 7", 3), ("0 0 * * 1-2", 4), ("0 0 2 * mon", 1)])
def test_cron_counts_weekdays_as_cron_does(cron, days):
    assert schedules.next_drill(StoreOptions(drill_cron=cron), 0) == days * DAY  # from a Thursday


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 0 * * SUN-THU", ["01-04", "01-05", "01-06", "01-07", "01-08", "01-11"]),
        ("0 0 1 jan-dec/3 *", ["04-01", "07-01", "10-01", "01-01"]),
        ("0 0 * * mon-fri/2", ["01-02", "01-05", "01-07", "01-09"]),
        ("0 0 * * sat-sun", ["01-03", "01-04", "01-10"]),
        ("0 0 * * sun-sun", ["01-04", "01-11"]),
        ("0 0 * * mon#2", ["01-12", "02-09"]),
        ("0 0 last * *", ["01-31", "02-28"]),
        ("0 0 L * *", ["01-31", "02-28"]),
        ("0 0 3 * mon", ["01-03", "01-05", "01-12"]),  # either field of days
        ("0 0 */2 * mon", ["01-05", "01-19", "02-09"]),  # both, if one begins with a star
    ],
)
def test_an_expression_means_what_it_does_to_cron(cron, days):
    assert next_days(StoreOptions(drill_cron=cron), len(days)) == days
    assert next_days(StoreOptions.from_stored({"drill_cron": cron}), len(days)) == days


@pytest.mark.parametrize(
    "cron",
    [
        "",
        "nightly",
        "@daily",
        "0 0 * *",
        "0 0 0 * * *",
        "60 0 * * *",
        "0 0 * * fri-mon",
        "0 0 30 2 *",
        "0 0 */30 2 1#5",
    ],
)
def test_an_expression_that_is_malformed_or_never_fires_is_refused(cron):
    with pytest.raises(ValidationError, match="not a cron expression of five fields that ever fires"):
        StoreOptions(drill_cron=cron)


@pytest.mark.parametrize(
    ("cron", "days"),
    [
        ("0 0 * * mon;fri", ["01-05", "01-12"]),
        ("0 0 * * sat-0", ["01-03", "01-10"]),
        ("0 0 lastday * *", ["01-31", "02-28"]),
        ("0 0 * * 0-8/3", ["01-03", "01-04", "01-07"]),
        ("0 0 31 2 */2", ["02-01", "02-03", "02-05"]),
        ("0 0 \N{ARABIC-INDIC DIGIT THREE} * *", ["01-03", "02-03"]),
    ],
)
def test_what_only_the_first_release_accepted_is_refused_as_new_but_still_opens(cron, days):
    with pytest.raises(ValidationError):
        StoreOptions(drill_cron=cron)
    stored = StoreOptions.from_stored({"drill_cron": cron})
    assert next_days(stored, len(days)) == days
    assert next_days(stored.with_changes({"max_tokens": 5}), len(days)) == days


@pytest.mark.parametrize(
    ("options", "days"), [({}, 7), ({"drill_every": "2d"}, 4), ({"drill_cron": "0 0 * * mon"}, 11)]
)
def test_a_proof_lasts_for_two_turns_or_else_a_week(options, days):
    assert schedules.fresh_until(StoreOptions(**options), THURSDAY) == THURSDAY + days * DAY
