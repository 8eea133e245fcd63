"""The `events` command reads a page at a time, and still tells of everything that did not open."""

import pytest

from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.reading import opening
from support.keep import PEOPLE, event


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr("sourcekeep.ledger.reading.event_listing._STREAMED_EVENTS", 2)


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
    open_events = opening.open_events
    calls = iter(range(10))

    def fail_the_second_time(*arguments, **options):
        if next(calls):
            raise StorageFailure("The disk is gone.")
        return open_events(*arguments, **options)

    keep.ingest(PEOPLE)
    monkeypatch.setattr(opening, "open_events", fail_the_second_time)
    reply = keep("events", exit=1)
    assert (len(reply["events"]), reply["error"]["code"]) == (2, "storage")
