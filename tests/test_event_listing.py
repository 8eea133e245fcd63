"""The `events` command reads a page at a time, and still tells of everything that did not open."""

import tracemalloc
from contextlib import redirect_stdout
from unittest.mock import patch

import pytest

from sourcekeep.api.cli.main import run
from sourcekeep.api.wiring import Place
from sourcekeep.errors import StorageFailure
from support.keep import PEOPLE, event


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("sourcekeep.ledger.event_listing._STREAMED_EVENTS", 2)


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_memory_stays_under_the_size_of_the_events(keep, tmp_path, monkeypatch, options):
    monkeypatch.setattr("sourcekeep.ledger.event_listing.PAGE_BYTES", 1 << 19)
    keep.ingest([event("a", f"h{n // 10}", n, "x" * 50_000) for n in range(400)])
    keep("events", "--history", "h0")  # so that no import is measured
    printed = tmp_path / "printed"
    with printed.open("w") as out, redirect_stdout(out), patch.object(Place, "from_environment", lambda: keep.place):
        tracemalloc.start()
        try:
            assert run(["events", *options]) == 0
            _, peak = tracemalloc.get_traced_memory()
        finally:
            tracemalloc.stop()
    assert printed.stat().st_size > 20_000_000 > 2 * peak


def test_pages_keep_the_order_and_the_corrections_and_are_one_read(keep, small_pages):
    for record in (PEOPLE[0], PEOPLE[3], PEOPLE[2], PEOPLE[1]):
        keep.ingest([record])
    keep.advance(2 * 86400)
    keep.ingest([event("alice-s", "ticket-one", "3", "Wrong order.", corrects="1")])
    keep.ingest([event("stranger", "h", "1", "Elsewhere.")], "--tenant", "other")
    listed = keep("events")["events"]
    assert [each["text"] for each in listed[:4]] == [PEOPLE[n]["text"] for n in (0, 3, 2, 1)]
    assert [each["corrected"] for each in listed] == [True, False, False, False, False]
    assert len(keep("audit", "--action", "events.read")["entries"]) == 1
    assert len(keep.run("events", "--subject", "alice-s")[1].splitlines()) == 4


def test_a_row_that_is_gone_is_counted(keep, small_pages):
    keep.ingest(PEOPLE)
    keep.sql("DELETE FROM events WHERE seq = (SELECT min(seq) FROM events)")
    reply = keep("events", exit=7)
    assert (len(reply["events"]), reply["unreadable"]) == (4, 1)


def test_a_failure_half_way_still_gives_one_json_object(keep, small_pages, monkeypatch):
    from sourcekeep.ledger import reading

    open_events, calls = reading.open_events, iter(range(10))

    def fail_the_second_time(*arguments, **options):
        if next(calls):
            raise StorageFailure("The disk is gone.")
        return open_events(*arguments, **options)

    keep.ingest(PEOPLE)
    monkeypatch.setattr(reading, "open_events", fail_the_second_time)
    reply = keep("events", exit=1)
    assert (len(reply["events"]), reply["error"]["code"]) == (2, "storage")
