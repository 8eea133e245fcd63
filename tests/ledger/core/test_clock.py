"""A clock that the ledger doubts does no lasting harm."""

import shutil
from pathlib import Path

import psutil
import pytest

from sourcekeep.api.scheduler.scheduler import Scheduler
from support.keep import DAY, PEOPLE, event
from support.outside import missing, wait_for


def new_events(keep, subject="alice-s", offset=0):
    return [event(subject, "later", "1", "My order is LL-7007.", time=keep.time(offset))]


def reboot(keep, after):
    keep.advance(after)
    keep.clock.reboot()


@pytest.mark.parametrize("rebooted", [False, True])
def test_an_erasure_under_a_false_clock_does_not_swallow_the_persons_new_events(built, client, rebooted):
    if rebooted:
        reboot(built, 60)
    built.clock.error = 100 * DAY
    assert built("erase", "--subject", "alice-s", "--yes")["receipt"]["requested"] < built.time(-99 * DAY)
    built.clock.error = 0
    built.advance(60)
    assert client("agent").post("/v1/events", json={"events": new_events(built)}).json()["events"] == 1


def test_deadlines_tokens_and_drills_take_the_ledgers_time(keep):
    keep("store", "add", "notes", "--kind", "notes")
    keep.clock.error = 100 * DAY
    keep.ingest(PEOPLE)
    expires = keep("token", "create", "--role", "agent", "--expires", "1d")["expires"]
    keep("drill", "notes")
    assert keep("recoverable", "notes", exit=3)["next_step"].endswith("--trust-clock")
    keep.clock.error = 0
    assert (keep("histories")["histories"][0]["source_deadline"], expires) == (keep.time(365 * DAY), keep.time(DAY))
    assert keep.verdict() == ("recoverable",)
    keep.advance(8 * DAY)
    assert keep.verdict() == ("unproven", "drill_stale")


@pytest.mark.parametrize(("error", "direction"), [(2 * DAY, "ahead"), (-3600, "behind")])
def test_doctor_and_a_metric_name_the_doubt(built, client, error, direction):
    built.clock.error = error
    [check] = [check for check in built("doctor")["checks"] if check["name"] == "clock"]
    assert check["status"] == "warning"
    assert direction in check["message"]
    assert f'clock_jump_seconds{{tenant="default"}} {error:.1f}' in client("operator").get("/metrics").text


def test_a_search_two_days_ahead_expires_nothing_for_good(keep):
    keep.configure('[retention.daily]\nsource = "1d"')
    keep.ingest(PEOPLE, "--retention", "daily")
    keep.build("notes", None, "--accept", "expired")
    keep.clock.error = 2 * DAY
    assert keep("search", "notes", "order")["hits"] == []
    keep("sweep", exit=5)
    keep("repair", "notes", exit=None)
    keep.clock.error = 0
    assert (len(keep.texts()), len(keep.items()), keep.verdict()) == (5, 5, ("recoverable",))


def test_a_clock_an_hour_back_shows_nothing_that_has_expired(keep):
    keep.ingest(PEOPLE, "--retention", "short")
    keep.advance(10 * DAY + 60)
    keep.clock.error = -3600
    assert keep.texts() == []


@pytest.mark.parametrize("retention", ["short", "dated"])
def test_what_was_done_after_a_long_sleep_gets_its_true_time_once_the_clock_is_confirmed(built, retention):
    reboot(built, 20 * DAY)
    built.ingest(new_events(built, "carol-s"), "--retention", retention)
    built("erase", "--subject", "alice-s", "--yes")
    from_before_the_erasure = new_events(built, offset=-DAY)
    assert built.ingest(from_before_the_erasure)["events"] == 0
    assert built("sweep", "--trust-clock")["events"] == 0
    assert built("histories", "--subject", "carol-s")["histories"][0]["source_deadline"] == built.time(10 * DAY)
    assert built.ingest(from_before_the_erasure)["events"] == 0
    assert built("verify")["ok"]


def test_a_short_sleep_needs_no_confirmation(keep):
    keep.ingest(PEOPLE, "--retention", "short")
    for _ in range(4):
        reboot(keep, 2.6 * DAY)
        swept = keep("sweep")["events"]
    assert swept == 5


def test_a_clock_that_was_confirmed_by_mistake_can_be_taken_back(built, service, client):
    built("store", "set", "notes", "--drill-every", "1d")
    built.clock.error = 100 * DAY
    built("sweep", "--trust-clock")
    built("drill", "notes")
    built("erase", "--subject", "carol-s", "--yes")
    built.clock.error = 0
    built("sweep", "--trust-clock")
    assert built.verdict() == ("unproven", "drill_stale")
    assert "proves nothing" in str(built("doctor"))
    built.advance(1)
    assert built.ingest(new_events(built, "carol-s"))["events"] == 1
    Scheduler(service, client.jobs).start_due()
    wait_for(lambda: built.verdict() == ("recoverable",))


def test_the_server_goes_on_through_a_jump_of_ten_years_and_back(real, tmp_path):
    library = next(Path("/usr/lib").glob("*/faketime/libfaketimeMT.so.1"), None) or missing("libfaketime is absent")
    offset = tmp_path / "faketime"

    def set_clock(text):
        offset.with_suffix(".new").write_text(text)
        shutil.move(offset.with_suffix(".new"), offset)

    def one_more_drill():
        before = real.sql("SELECT count(*) FROM runs")
        wait_for(lambda: real.sql("SELECT count(*) FROM runs") != before)

    real.configure('[retention.brief]\nsource = "1s"\n[retention.kept]\nsource = "forever"\n[sweep]\nevery = "1s"')
    real.ingest(PEOPLE, "--retention", "kept")
    real.build("notes", None, "--drill-every", "1s")
    set_clock("+0")
    faked = {"LD_PRELOAD": library, "FAKETIME_TIMESTAMP_FILE": offset, "FAKETIME_CACHE_DURATION": 1}
    faked |= {"FAKETIME_DONT_FAKE_MONOTONIC": 1, "FAKETIME_FORCE_MONOTONIC_FIX": 0}  # or Python's own waits break
    with real.serving("privacy", **faked) as http:
        one_more_drill()
        set_clock("+10y")
        wait_for(lambda: http.get("/v1/holds").status_code == 401)  # its token has expired, by that clock
        one_more_drill()
        assert psutil.Process(real.server.pid).memory_info().rss < 500 << 20
        set_clock("+0")
        wait_for(lambda: http.get("/v1/holds").status_code == 200)
        one_more_drill()
        real.ingest([event("c", "h", "1", "x")], "--retention", "brief")
        wait_for(lambda: real("receipt", "list")["receipts"])
    assert len(real.texts()) == 5
