"""Requests that share a commit fare as each would alone."""

import asyncio
from unittest.mock import patch

import httpx2 as httpx
import pytest

from sourcekeep.errors import Denied, IntegrityFailure, NotFound, PolicyUnavailable, StorageFailure
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.ingest import admission, group_commit
from sourcekeep.ledger.ingest.group_commit import Append, append_all
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.policy.bundle import assemble
from sourcekeep.policy.decisions import Principal
from sourcekeep.policy.engines import EmbeddedEngine
from support.keep import event

on_both = pytest.mark.both_backends(vault=False)


def version(service):
    with service.ledger.read() as tx:
        return tx.version


def append(service, *events, role="agent", tenant="default", **more):
    records = (native.to_record("event", each, None, None) for each in events)
    return Append(Caller(Principal("token", tenant, (role,)), tenant), records, version(service), **more)


def counts(outcome):
    if isinstance(outcome, Exception):
        return type(outcome)
    return outcome.events, outcome.duplicates, outcome.not_kept, outcome.unreadable


def at_once(client, *requests):
    """The replies to (client, body) pairs that are all sent before any is answered."""

    async def send():
        async with httpx.AsyncClient(transport=httpx.ASGITransport(client.app), base_url="http://test") as http:
            posts = (http.post("/v1/events", json=body, headers=sender.headers) for sender, body in requests)
            return await asyncio.gather(*posts)

    return asyncio.run(send())


def statuses(client, *senders):
    body = {"events": [{"subject": "ann", "text": "Hello."}]}
    return [reply.status_code for reply in at_once(client, *((sender, body) for sender in senders))]


@on_both
def test_each_request_has_its_own_report_and_errors(keep, service):
    first = event("ann", "h", "1", "first")
    appends = [
        append(service, first),
        append(service, first, event("ann", "h", None, "no id")),
        append(service, event("ann", "h", "1", "other"), event("ann", "h", "2", "mended", corrects="1")),
        append(service, event("ann", "h", "3", "denied"), role="auditor"),
        append(service, event("ann", "h", "1", "elsewhere"), tenant="acme"),
        append(service, event("ann", "h", "4", "of another class"), retention="short"),
        append(service, event("bob", "h", "1", "not kept"), retention="none"),
        append(service, event("bob", "h", "2", "unknown class"), retention="absent"),
        append(service, event("bob", "i", "1", "before a bad one"), {"subject": "bob"}),
        append(service),
    ]
    before = version(service)
    assert list(map(counts, append_all(service.ledger, appends))) == [
        *((1, 0, 0, 0), (1, 1, 0, 0), (1, 0, 0, 1), Denied, (1, 0, 0, 0)),
        *((0, 0, 0, 1), (0, 0, 1, 0), NotFound, ValueError, (0, 0, 0, 0)),
    ]
    assert version(service) == before + 2  # the denial, and one commit
    assert service.ledger.journals[0].head().version == before + 2
    assert (keep.texts(), keep.texts("--tenant", "acme")) == (["first", "no id", "mended"], ["elsewhere"])
    keep("verify")


@pytest.mark.both_backends  # It leaves keys behind.
def test_a_request_that_fails_midway_neither_fails_nor_doubles_the_others(keep, service):
    real = admission.admit

    def failing(batch, submission, histories):
        admitted = real(batch, submission, histories)
        if submission.records[0].text == "poison":
            raise RuntimeError
        return admitted

    said = [("default", "one"), ("acme", "two"), ("acme", "poison"), ("default", "three")]
    appends = [append(service, event("ann", "h", None, text), tenant=tenant) for tenant, text in said]
    with patch.object(admission, "admit", failing):
        outcomes = append_all(service.ledger, appends)
    assert list(map(counts, outcomes)) == [(1, 0, 0, 0), (1, 0, 0, 0), RuntimeError, (1, 0, 0, 0)]
    assert (keep.texts(), keep.texts("--tenant", "acme")) == (["one", "three"], ["two"])
    keep("verify")


@on_both
def test_if_the_journal_fails_nobody_is_acknowledged_or_written_twice(keep, service):
    appends = [append(service, event("ann", "h", None, text)) for text in ("one", "two")]
    with patch.object(Journal, "catch_up", side_effect=StorageFailure("The disk is full.")):
        assert list(map(counts, append_all(service.ledger, appends))) == [StorageFailure] * 2
    assert keep.texts() == ["one", "two"]


@on_both
def test_an_erasure_wins_over_what_was_waiting_for_its_commit(keep, service):
    keep.ingest([event("ann", "h", "1", "old")])
    waiting = [
        append(service, event("ann", "new", None, "undated")),
        append(service, event("ann", "h", "2", "dated ahead", time=keep.time(60))),
        append(service, event("bob", "h", "1", "about her", also_about=["ann"])),
        append(service, event("bob", "h", "2", "his own")),
    ]
    keep("erase", "--subject", "ann", "--yes")
    later = [
        append(service, event("ann", "h", "3", "captured before", time=keep.time(-1))),
        append(service, event("ann", "h", "4", "she is back")),
    ]
    assert [each.events for each in append_all(service.ledger, waiting + later)] == [0, 0, 0, 1, 0, 1]
    assert keep.texts() == ["his own", "she is back"]


def test_a_history_comes_to_be_about_whoever_any_request_names(keep, service):
    said = [event("ann", "h", "1", "one", also_about=["bob"]), event("ann", "h", "2", "two")]
    append_all(service.ledger, [append(service, each) for each in said])
    assert keep("erase", "--subject", "bob", "--yes")["events"] == 2


def test_a_commit_is_bounded_and_holds_whole_requests(keep, service, monkeypatch):
    monkeypatch.setattr(group_commit, "_EVENTS_PER_COMMIT", 4)
    appends = [append(service, *[event("ann", "h", None, "x")] * size) for size in (2, 2, 5, 1)]
    before = version(service)
    assert [each.events for each in append_all(service.ledger, appends)] == [2, 2, 5, 1]
    assert version(service) == before + 3


@on_both
def test_requests_that_come_together_share_commits(keep, service, client):
    agent, auditor = client("agent"), client("auditor")
    requests = [(agent, {"events": [event("ann", "h", str(n), f"text {n}")]}) for n in range(30)]
    requests[7], requests[9] = (auditor, requests[7][1]), (agent, {"events": [event("ann", "h", "8", "clash")]})
    before = version(service)
    replies = at_once(client, *requests)
    assert sorted(reply.status_code for reply in replies) == [200] * 28 + [403, 409]
    assert version(service) - before < 10
    assert len(keep.texts()) == 28


@on_both
def test_a_revocation_an_expiry_and_a_new_policy_hold_for_the_next_request(keep, client):
    kept, revoked, brief = client("agent"), client("agent"), client("agent", options=["--expires", "1m"])
    assert statuses(client, kept, revoked, brief) == [200] * 3
    keep("token", "revoke", revoked.token_id)
    keep.advance(60)
    assert statuses(client, kept, revoked, brief) == [200, 401, 401]
    (keep.home / "policy").mkdir()
    (keep.home / "policy" / "own.rego").write_text(
        'package sourcekeep\ndeny contains "closed" if input.action == "events.append"\n'
    )
    keep.configure('[policy]\nfolder = "policy"')
    keep("policy", "apply", "--yes")
    assert statuses(client, kept, kept) == [403, 403]


def test_a_damaged_token_fails_no_other(keep, client):
    sound, damaged = client("agent"), client("agent", "operator")
    keep.sql("UPDATE tokens SET roles = '[' WHERE roles LIKE '%operator%'")
    assert statuses(client, sound, damaged) == [200, IntegrityFailure.http_status]


def test_a_stopped_opa_server_denies_the_next_request(keep, opa, service, client):
    agent = client("agent")
    keep.configure(f'[policy]\nopa_url = "{opa.url}"')
    assert statuses(client, agent, agent) == [200, 200]
    opa.stop()
    assert statuses(client, agent, agent) == [PolicyUnavailable.http_status] * 2
    opa.start()
    assert statuses(client, agent, agent) == [200, 200]
    assert len(keep.texts()) == 4


@pytest.mark.parametrize(
    ("condition", "asked"), [('input.action == "x"', 1), ("time.now_ns() > 0", 2), ('rand.intn("a", 2) == 1', 2)]
)
def test_only_answers_that_cannot_vary_are_kept(condition, asked):
    bundle = assemble({"own.rego": f'package sourcekeep\ndeny contains "no" if {condition}\n'})
    with patch.object(EmbeddedEngine, "_ask", autospec=True, side_effect=EmbeddedEngine._ask) as ask:
        engine = EmbeddedEngine(bundle)
        for _ in range(2):
            engine.evaluate("access", {"action": "y"})
    assert ask.call_count == asked
