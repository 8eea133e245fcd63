import hmac
import json
from base64 import b64encode
from contextlib import closing
from unittest.mock import patch

import pytest

from sourcekeep.api.operations import erasures
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.settings.wiring import Service
from support.keep import DAY, PEOPLE, codes, event
from support.models import echo


def gate(reply, name):
    return next(each for each in reply["gates"] if each["name"] == name)


@pytest.mark.both_backends(vault=False)
def test_a_drill_uses_no_cache_changes_nothing_and_signs_a_report_without_content(keep, server):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    calls = keep.build("notes", None, "--writer", "remote")["spent"]["model_calls"]
    rows = keep.sql("SELECT * FROM memory")
    reply = keep("drill", "notes")
    assert (reply["spent"]["model_calls"], keep.sql("SELECT * FROM memory")) == (calls, rows)
    assert not [word for word in ("QX-7F3K", "alice", "ticket") if word in json.dumps(reply)]
    keep("verify", "--receipt", keep.file([reply["report"]]), "--key", keep("checkpoint")["verifier_key"])
    keep("verify", "--receipt", keep.file([reply["report"] | {"passed": False}]), exit=7)


def test_declared_gates_bind_drills_and_repairs(built, server):
    built.configure(server.settings())
    built("store", "set", "notes", "--reader", "remote", "--min-answers", 0.9)
    server.write = lambda material: "I do not know."
    [reason] = built("drill", "notes", exit=6)["reasons"]
    assert reason["code"] == "gate_answers"
    assert reason["next_step"].endswith("sourcekeep store set notes --reader MODEL")
    built(
        "store", "set", "notes", "--unset", "reader", "--unset", "min-answers", "--min-coverage", 0.9, "--max-bytes", 30
    )
    assert codes(built("repair", "notes", "--full", exit=6)) == ["gate_coverage"]
    built("store", "set", "notes", "--unset", "max-bytes", "--max-latency-ms", 1e-6)
    assert codes(built("drill", "notes", exit=6)) == ["gate_latency_ms"]


@pytest.mark.both_backends(vault=False)
def test_users_probes_count_and_go_with_their_evidence(built):
    built("store", "set", "notes", "--min-coverage", 0.95)
    generated = gate(built("drill", "notes"), "coverage")["of"]
    both = [{"history": "ticket-one", "id": "1"}, {"history": "ticket-two", "id": "1"}]
    probes = [
        {"subject": "alice-s", "question": "Which order?", "answer": "qx-7f3k", "sources": both},
        {"subject": "bobby-s", "question": "Which pet?", "answer": "a ferret"},
    ]
    assert built("store", "probes", "notes", built.file(probes))["added"] == 2
    assert built.verdict() == ("unproven", "recipe_changed")
    assert gate(built("drill", "notes", exit=6), "coverage")["of"] == generated + 2
    built("erase", "--history", "ticket-two", "--yes")
    assert built("export", "--subject", "alice-s")["probes"] == []
    assert len(built("export", "--subject", "bobby-s")["probes"]) == 1
    built("erase", "--subject", "bobby-s", "--yes")
    built("drill", "notes")
    built("verify")


def test_an_answer_that_its_source_only_implies_counts_where_that_source_is_found(built):
    def coverage(question, answer):
        asked = {"subject": "bobby-s", "question": question, "answer": answer, "sources": ["2"]}
        built("store", "probes", "notes", built.file([asked]), "--replace")
        figures = gate(built("drill", "notes"), "coverage")["probes"]
        return next(figure["value"] for figure in figures if figure["kind"] == "own")

    assert coverage("In which country do I live?", "Burkina Faso") == 1
    assert coverage("Which pet?", "a ferret") == 0
    assert coverage("What is the code of the house that I live in?", "HX-20417") == 0


def test_a_sample_passes_only_if_the_whole_would_fit(keep, server):
    keep.configure(server.settings())
    keep.ingest([event("a", str(n), "1", f"My order is QX-{n}00.") for n in range(40)])
    whole = keep.build("notes", None, "--writer", "remote")["spent"]["tokens"]
    reply = keep("drill", "notes", "--sample", 4)
    assert (reply["sample"], reply["spent"]["model_calls"]) == ({"histories": 4, "of": 40}, 4)
    assert whole < reply["estimate"]["tokens"] < 1.5 * whole
    keep("store", "set", "notes", "--max-tokens", whole // 2)
    assert codes(keep("drill", "notes", "--sample", 4, exit=6)) == ["gate_tokens"]


@pytest.mark.both_backends(vault=False)
def test_refreshes_accept_the_named_losses_and_skip_when_idle(built, refresh):
    built("store", "set", "notes", "--refresh-every", "1h", "--accept", "erased")
    assert refresh() == 1
    built("erase", "--subject", "alice-s", "--yes")
    assert (refresh(), built.verdict()) == (2, ("recoverable",))


@pytest.mark.both_backends(vault=False)
def test_signed_webhooks_and_metrics_warn_once_and_are_retried(keep, server, service, client, monkeypatch):
    monkeypatch.setenv("SECRET", "whsec_" + b64encode(b"key").decode())
    keep.configure(server.settings() + f'[[webhooks]]\nurl = "{server.url}/hook"\nsecret_env = "SECRET"')
    keep.configure('[alerts]\nmax_backup_age = "forever"')
    keep.ingest(PEOPLE[:3], "--retention", "short")
    keep.ingest(PEOPLE[3:])
    keep.build("notes", None, "--writer", "remote", "--drill-every", "1d")
    service.follow_settings()

    def told(status=200):
        server.posts, server.hook = [], lambda body: (status, {})
        Scheduler(service, client.jobs).alert()
        for _, headers, raw in server.posts:
            signed = f"{headers['webhook-id']}.{headers['webhook-timestamp']}.".encode() + raw
            assert headers["webhook-signature"] == "v1," + b64encode(hmac.digest(b"key", signed, "sha256")).decode()
        return [json.loads(raw)["type"] for _, _, raw in server.posts]

    assert [told(500), told(), told()] == [["verdict.changed"], ["verdict.changed"], []]
    keep.advance(4 * DAY)
    assert told() == ["verdict.changed", "drill.overdue", "source.expiring"]
    server.write = lambda material: (400, {})
    keep("drill", "notes", exit=6)
    server.write = echo
    assert told() == ["verdict.changed", "drill.failed"]
    keep.advance(7 * DAY)
    assert told() == ["sweep.overdue", "verdict.changed", "drill.overdue"]
    metrics = client("operator").get("/metrics").text
    assert 'sourcekeep_verdict_reason{cause="policy",code="expired",store="notes",tenant="default"} 1.0' in metrics
    assert 'sourcekeep_sweep_overdue_seconds{tenant="default"} 86400.0' in metrics


def probe(subject, answer):
    return {"subject": subject, "question": "Which?", "answer": answer}


def test_an_erased_answer_does_not_return_as_a_probe(built):
    asked = built.file([probe("alice-s", "ZZ9PLU")])
    built("store", "probes", "notes", asked)
    built("erase", "--history", "ticket-two", "--yes")
    assert built("store", "probes", "notes", asked, exit=None)["added"] == 0
    assert built("export", "--subject", "alice-s")["probes"] == []


def test_probes_are_neither_lost_nor_kept_longer_by_later_commands(keep):
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.build("notes")
    keep.advance(5 * DAY)
    keep("store", "probes", "notes", keep.file([probe("bobby-s", "a ferret"), probe("alice-s", "QX-7F3K")]))
    keep.ingest([event("bobby-s", "later", "1", "Hello.")])
    keep("store", "set", "notes", "--subject", "alice-s")
    keep("store", "probes", "notes", keep.file([probe("alice-s", "marmot@example.org")]))
    keep("policy", "apply", "--yes")
    assert [len(keep("export", "--subject", each)["probes"]) for each in ("alice-s", "bobby-s")] == [2, 1]
    keep.advance(5 * DAY)
    assert keep("export", "--subject", "bobby-s")["probes"] == []


def test_small_talk_does_not_fail_the_gates_of_an_incremental_repair(built):
    built("store", "set", "notes", "--min-coverage", 0.5)
    built.ingest([event("alice-s", "bye", "1", "Thanks, bye.")])
    assert built("repair", "notes")["activated"]


def test_a_reader_that_policy_refuses_or_a_narrower_server_ends_the_proof(built, server):
    built.configure(server.settings(more="concurrency = 8"))
    server.write = lambda material: next(
        value
        for word, value in (("email", "marmot@example.org"), ("reservation", "ZZ9PLU"), ("", "no"))
        if word in material.partition("Question:")[2]
    )
    built("store", "set", "notes", "--reader", "remote", "--min-answers", 0.1)
    built("drill", "notes")
    assert built.verdict() == ("recoverable",)
    built.edit_settings("concurrency = 8", "concurrency = 1")
    assert built.verdict() == ("unproven", "recipe_changed")
    built.configure('[retention.local]\nsource = "10d"\nmodels = ["extractive"]')
    built.ingest([event("carla-s", "h", "1", "My order is CC-1.")], "--retention", "local")
    assert built.verdict()[:2] == ("unavailable", "policy_denied")


def test_a_reader_is_not_shown_what_was_erased_during_the_drill(built, server):
    built.configure(server.settings(more="concurrency = 1"))
    built("store", "set", "notes", "--reader", "remote")
    with closing(Service(built.place)) as service:

        def erase_all(material):
            for subject in ("alice-s", "bobby-s"):
                erasures.erase(call_as_owner(service), subject)
            return "no"

        server.write = erase_all
        built("drill", "notes", exit=None)
    assert len(server.seen) == 1


def test_a_history_that_leaves_the_scope_during_a_repair_is_left_out(keep):
    keep.ingest(PEOPLE, "--retention", "short")
    keep("store", "add", "notes", "--kind", "notes", "--retention", "short")

    def moving(*arguments):
        keep("histories", "set", "--subject", "alice-s", "--retention", "standard", "--yes")

    with patch("sourcekeep.repair.engine.loading.check_space", moving):
        assert keep("repair", "notes")["items"] == 2
