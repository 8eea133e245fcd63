"""What the server makes of deletions in an agent. Entries are sealed by hand, so that each has the time it needs."""

import json
from contextlib import closing

import pytest

from sourcekeep.api.operations import captured
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from sourcekeep.capture import envelopes
from support.keep import event

ORDER, EMAIL, TEA = "My order is QX-7F3K.", "My email is marmot@example.org.", "I really like green tea."
DAY = 86400


@pytest.fixture
def deliver(keep):

    def deliver(*entries, ago=0):
        plains = [json.dumps(entry | {"captured": keep.clock.now() - ago}).encode() for entry in entries]
        with closing(Service(keep.place)) as service:
            key = service.ledger.key_sets.get(0).pinned.capture("default").public_key()
            report = captured.take(
                call_as_owner(service, name="capture"), [envelopes.seal(key, plain) for plain in plains], None, None
            )
        assert not report.refused and not report.waiting

    return deliver


def said(keep, history, id, text, subject="alice", **more):
    return {"event": event(subject, history, id, text, time=keep.time(), **more)}


def forget(fact):
    return {"amendment": {"subject": "alice", "id": fact, "fact": fact}}


@pytest.mark.parametrize(("family", "left"), [("mem0", ["TICKET-1"]), (None, [])])
def test_deleting_many_histories_withdraws_what_was_captured_before_and_arrives_later(keep, deliver, family, left):
    def order(history, code, subject="alice"):
        return said(keep, history, code, f"My order is {code}.", subject)

    deliver({"erasure_request": {"subject": "alice", "id": "1", "deleted": True, "family": family}}, ago=10)
    deliver(order("mem0", "OLD-1"), order("mem0 run=r1", "OLD-2"), order("mem0x", "TICKET-1"), ago=20)
    deliver(order("mem0", "BOBBY-1", "bobby"), ago=20)
    deliver(order("mem0", "NEW-1"))
    keep.build()
    assert sorted(keep.items()) == [f"My order is {code}." for code in ["BOBBY-1", "NEW-1", *left]]


@pytest.mark.parametrize("clock", ["recorded", "event"])
@pytest.mark.parametrize("by", ["server", "agent"])
@pytest.mark.parametrize("moved", [False, True])
def test_a_restatement_expires_with_its_original(keep, deliver, clock, by, moved):
    keep.configure(f'[retention.brief]\nsource = "10d"\nminimum = "10d"\nclock = "{clock}"\n')
    first = said(keep, "chat", "1", f"{ORDER} {EMAIL}")
    deliver(first if moved else first | {"retention": "brief"})
    keep.advance(6 * DAY)
    restatement = forget(ORDER) if by == "server" else said(keep, "chat", "2", EMAIL, corrects="1", restates=True)
    deliver(restatement, said(keep, "chat", "3", TEA))
    if moved:
        keep("histories", "set", "--subject", "alice", "--retention", "brief", "--yes")
    keep.advance(4 * DAY - 1)
    assert keep.texts() == [f"{ORDER} {EMAIL}", EMAIL, TEA]
    keep.advance(1)
    assert keep.texts() == [TEA]
    keep("sweep")
    keep("verify")


def test_restatements_that_come_with_their_original_expire_with_it(keep, deliver):
    deliver(said(keep, "chat", "old", ORDER))
    keep.advance(100 * DAY)
    deliver(
        said(keep, "chat", "1", f"{EMAIL} {TEA}"),
        said(keep, "chat", "2", TEA, corrects="1", restates=True),
        said(keep, "chat", "3", "first", corrects="old", restates=True),
        said(keep, "chat", "4", "second", corrects="3", restates=True),
    )
    assert len(keep.texts()) == 5
    keep.advance(265 * DAY)
    assert keep.texts() == [f"{EMAIL} {TEA}", TEA]


def test_a_restatement_of_an_expired_event_is_never_readable(keep, deliver):
    keep.configure('[retention.brief]\nsource = "10d"\nmemory = "100d"\n')
    deliver(said(keep, "chat", "1", f"{ORDER} {EMAIL}") | {"retention": "brief"})
    keep.advance(11 * DAY)
    keep("sweep")
    deliver(said(keep, "chat", "2", EMAIL, corrects="1", restates=True))
    assert keep.texts() == []
    keep("sweep")
    assert keep.sql("SELECT count(*) FROM events") == [(0,)]
    keep("verify")


def erase_event(keep, id, *options):
    return keep("erase", "--subject", "alice", "--history", "chat", "--event", id, "--yes", *options)


@pytest.mark.parametrize("by", ["server", "agent"])
def test_erasing_an_event_takes_its_restatement(keep, deliver, by):
    deliver(said(keep, "chat", "1", f"{ORDER} {EMAIL}"), said(keep, "chat", "2", TEA))
    deliver(forget(ORDER) if by == "server" else said(keep, "chat", "3", EMAIL, corrects="1", restates=True))
    keep.build()
    assert EMAIL in keep.items()

    assert erase_event(keep, "1", "--dry-run")["events"] == 2
    receipt = erase_event(keep, "1")["receipt"]
    assert (receipt["status"], receipt["events"]) == ("complete", 2)
    assert keep.texts() == [TEA]
    assert EMAIL not in keep.items()
    keep("verify")


def test_erasing_an_event_follows_a_chain_of_restatements_but_spares_other_corrections(keep, deliver):
    deliver(
        said(keep, "chat", "1", f"{ORDER} {EMAIL}"),
        said(keep, "chat", "2", TEA),
        said(keep, "chat", "3", EMAIL, corrects="1", restates=True),
        said(keep, "chat", "4", "restates the neighbour", corrects="2", restates=True),
        said(keep, "chat", "5", "marmot", corrects="3", restates=True),
        said(keep, "chat", "6", "words of its own", corrects="1"),
        said(keep, "chat", "7", "of its own", corrects="6", restates=True),
    )
    assert erase_event(keep, "1")["events"] == 3
    assert keep.texts() == [TEA, "restates the neighbour", "words of its own", "of its own"]


def test_a_deferred_erasure_of_an_event_restricts_its_restatement_too(keep, deliver):
    deliver(said(keep, "chat", "1", f"{ORDER} {EMAIL}"), said(keep, "chat", "2", TEA), forget(ORDER))
    hold = keep("hold", "add", "--subject", "alice", "--reason", "case")["id"]
    assert erase_event(keep, "1", "--defer")["deferred"] == 2
    assert keep.texts() == [TEA]
    keep("hold", "release", hold)
    assert keep.texts("--purpose", "legal") == [TEA]


def test_erasing_an_expired_event_takes_the_orphans_of_its_restatement(keep, deliver):
    deliver(said(keep, "chat", "1", f"{ORDER} {EMAIL}") | {"retention": "remembered"})
    deliver(forget(ORDER))
    keep.build()
    keep.advance(11 * DAY)
    keep("sweep")
    assert keep.items() == [EMAIL]
    erase_event(keep, "1")
    assert keep.items() == []


def test_an_amendment_is_audited_as_a_read_of_everyone_whom_it_reaches(keep, deliver):
    deliver(said(keep, "chat", "1", ORDER, also_about=["bobby"]), said(keep, "chat", "1", TEA, "carol"))
    deliver(forget("Nobody said this."))

    def reads(subject):
        entries = keep("audit", "--subject", subject, "--action", "events.read")["entries"]
        return [entry["details"]["selector"] for entry in entries]

    assert (reads("alice"), reads("bobby"), reads("carol")) == (["amendment"], ["amendment"], [])
