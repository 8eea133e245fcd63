"""Jobs, budgets and logs that several processes share, without Temporal."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from unittest.mock import patch

import pytest

from sourcekeep.api.jobs import job_operations, job_running
from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.job_threads import ThreadRunner
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Stopped, StorageFailure
from sourcekeep.ledger.access import tokens
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.policy.decisions import owner
from sourcekeep.repair.models.accounts import Account
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.upkeep import job_rows
from sourcekeep.results import Limits
from support.keep import PEOPLE, codes, event
from support.models import echo
from support.outside import free_port, wait_for

OWNER = Caller(owner("default"), "default")
PRICED = ModelSpec(name="m", backend="onnx", model="m", usd_per_million_input=1e3, usd_per_million_output=1e3)


def budget(service, limits):
    return Account(service.ledger, "jb_1").budget(limits, threading.Event(), priced=True)


@pytest.fixture
def queue(service, monkeypatch):
    """Queues a job that nobody runs until the test does."""
    monkeypatch.setattr(ThreadRunner, "ensure", lambda self, job: None)
    return lambda operation, caller=OWNER, **arguments: (
        Jobs(service).start(Order(caller, operation, "notes", arguments)).id
    )


def attempt(service, job, stopping=None):
    job_running.run(service, job, stopping or threading.Event(), durable=True)
    return job_operations.get_job(call_as_owner(service), Jobs(service), job).result


def stop_a_worker(service, server, job, after):
    """Its last call stays unanswered."""
    stopping, before = threading.Event(), len(server.seen)
    server.write = lambda said: echo(said) if len(server.seen) - before <= after else stopping.set() or server.hang()
    with pytest.raises(job_running.Unfinished):
        attempt(service, job, stopping)
    server.write = echo


@pytest.fixture
def remote(keep, server, service):
    keep.configure(server.settings(more="concurrency = 1\nmax_output_tokens = 64"))
    keep.ingest([event(f"s{n}", "h", "1", f"My order is QX-{n}7K.") for n in range(10)])
    keep("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    service.follow_settings()
    return keep


@pytest.mark.parametrize("limits", [Limits(max_tokens=5000), Limits(max_usd=5.0)])
def test_workers_together_never_pass_a_limit_and_the_last_can_use_what_is_left(service, limits):
    budgets, used = [budget(service, limits) for _ in range(3)], []

    def spend(each):
        with suppress(Stopped):
            for _ in range(1000):
                with each.reserve(PRICED, Usage(60, 40)) as reservation:
                    used.append(50)
                    reservation.used = Usage(40, 10)

    with ThreadPoolExecutor(12) as pool:
        list(pool.map(spend, budgets * 4))
    spend(last := budget(service, limits))
    assert (last.spent().tokens, last.spent().usd, last.spent().model_calls) == (sum(used), 4.95, 99)


def test_a_dead_workers_reservation_and_time_stay_charged_to_the_first_step(keep, service):
    held = budget(service, Limits(150)).reserve(PRICED, Usage(60, 40))
    held.__enter__()
    keep.advance(100)
    account = Account(service.ledger, "jb_1")
    first, later = (account.budget(Limits(150), threading.Event(), priced=True) for _ in range(2))
    with pytest.raises(Stopped, match="token limit"), first.reserve(PRICED, Usage(60, 40)):
        pass
    with later.reserve(PRICED, Usage(60, 40)):
        assert (first.spent().tokens, later.spent().tokens, first.spent().seconds >= 100) == (100, 100, True)
    with pytest.raises(Stopped, match="time limit"):
        budget(service, Limits(max_seconds=99)).check_time()


def test_a_resumed_repair_is_from_scratch_and_forecasts_like_an_unbroken_one(remote, server, service, queue):
    stop_a_worker(service, server, job := queue("repair"), after=4)
    result = attempt(service, job)
    assert (result["from_scratch"], result["segments_built"], len(server.seen)) == (True, 10, 11)
    assert result["spent"]["tokens"] > server.tokens and remote.verdict() == ("recoverable",)
    assert attempt(service, queue("repair"))["from_scratch"] is False
    assert remote("repair", "notes", "--full")["from_scratch"]
    assert (
        len({json.loads(report)["forecast"] for (report,) in remote.sql("SELECT report FROM runs WHERE from_scratch")})
        == 1
    )


@pytest.mark.parametrize("kind", ["notes", "kg", "embeddings"])
def test_a_repair_in_shares_reports_and_holds_what_an_ordinary_one_does(keep, server, service, queue, kind):
    keep.configure(server.settings())
    service.follow_settings()
    options = ["--embedder", "remote"] if kind == "embeddings" else ["--min-coverage", "0.5"]
    for name in ("notes", "plain"):
        keep("store", "add", name, "--kind", kind, *options)
    for ids in (range(40), range(40, 43)):
        keep.ingest([event(f"s{n % 5}", f"h{n}", "1", f"My order is QX-{n}7K.") for n in ids])
        shared, plain = json.loads(json.dumps(attempt(service, queue("repair")))), keep("repair", "plain")
        same = ("activated", "from_scratch", "items", "segments_built", "coverage")
        assert [shared[name] for name in same] == [plain[name] for name in same] and shared["items"]
        assert [(g["name"], g["passed"]) for g in shared["gates"]] == [(g["name"], g["passed"]) for g in plain["gates"]]
        assert keep.items("notes") == keep.items("plain")


@pytest.mark.parametrize("first", [True, False])
def test_a_job_proves_nothing_if_another_repair_paid_for_part(remote, server, service, queue, first):
    job = queue("repair")
    if not first:
        stop_a_worker(service, server, job, after=2)
    before = len(server.seen)
    server.write = lambda said: echo(said) if len(server.seen) - before <= 3 else (400, {})
    remote("repair", "notes", exit=6)
    server.write = echo
    result = attempt(service, job)
    assert (result["activated"], result["from_scratch"], remote.verdict()[0]) == (True, False, "unproven")


def test_a_job_proves_nothing_if_it_finishes_a_segment_that_another_began(keep, server, service, queue):
    keep.configure(server.settings(more="concurrency = 1\nmax_output_tokens = 64\ncontext_tokens = 1024"))
    keep.ingest([event("a", "h", str(n), f"My order is QX-{n}7K. " + "Some more words. " * 20) for n in range(8)])
    keep("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    server.write = lambda said: echo(said)[:22] if len(server.seen) <= 1 else (400, {})
    assert not attempt(service, queue("repair"))["activated"]
    server.write = lambda said: echo(said)[:22]
    result = attempt(service, queue("repair"))
    assert (result["activated"], result["from_scratch"], keep.verdict()[0]) == (True, False, "unproven")


@pytest.mark.parametrize("then", ["resumed", "cancelled", "abandoned"])
def test_a_repair_that_activated_has_succeeded_though_its_worker_died(built, service, queue, then):
    job, jobs = queue("repair", full=True), Jobs(service)
    with patch.object(job_rows, "end", side_effect=StorageFailure("It is down.")), pytest.raises(StorageFailure):
        job_running.run(service, job, threading.Event(), durable=then != "abandoned")
    if then == "resumed":
        attempt(service, job)
    elif then == "cancelled":
        job_operations.cancel_job(call_as_owner(service), jobs, job)
    else:
        with service.ledger.unchecked() as tx:
            row = job_rows.find(tx, "default", job)
        job_rows.end_if_abandoned(service.ledger, row, "interrupted")
    ended = job_operations.get_job(call_as_owner(service), jobs, job)
    assert (ended.state, ended.result["generation"], ended.result["segments_built"]) == ("succeeded", 2, 3)
    assert built.sql("SELECT max(number) FROM generations") == [(2,)]


def test_a_drill_that_runs_out_after_an_interruption_changes_no_verdict(remote, server, service, queue):
    remote("repair", "notes")
    stop_a_worker(service, server, job := queue("drill"), after=4)
    remote.advance(3600)
    assert (codes(attempt(service, job)), remote.verdict()) == (["interrupted"], ("recoverable",))


def test_a_resumed_migration_counts_its_earlier_attempt(remote, server, service, queue):
    remote("repair", "notes")
    remote("migrate", "plan", "m", "--store=notes", "--old-reader=remote", "--new-reader=remote")
    server.tokens = 0
    stop_a_worker(service, server, job := queue("migration.run", name="m"), after=14)
    assert attempt(service, job)["spent"]["tokens"] > server.tokens


def test_a_job_is_not_run_for_a_revoked_token_a_changed_row_or_a_restored_one(built, service, queue):
    made = built("token", "create", "--role=operator")
    caller = Caller(tokens.authenticate_all(service.ledger, [made["token"]])[0].principal, "default")
    assert attempt(service, queue("drill", caller))["report"]["principal"] == made["id"]
    job = queue("drill", caller)
    built("token", "revoke", made["id"])
    assert attempt(service, job)["error"]["code"] == "unauthenticated"
    job = queue("repair", accept_loss=False)
    built.sql("UPDATE jobs SET request = replace(request, 'false', 'true')")
    assert attempt(service, job)["error"]["code"] == "conflict"
    job = queue("repair")
    built("backup", built.folder / "backup")
    built("restore", built.folder / "backup", "--yes")
    with closing(Service(built.place)) as restored:
        assert attempt(restored, job)["error"]["code"] == "conflict"


def test_a_replica_interrupts_a_dead_replicas_job_and_not_a_living_ones(real, server):
    real.configure(server.settings())
    real.ingest(PEOPLE)
    real("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    server.write = server.hang
    with real.serving("operator") as http:
        first = real.start("serve", "--port", 0)
        try:
            path = http.post(f"{first.stdout.readline().split()[-1]}/v1/stores/notes/repairs").headers["location"]
            wait_for(lambda: server.seen)
            with closing(Service(real.place)) as service:
                Jobs(service).attend()
            assert http.get(path).json()["state"] == "running"
        finally:
            first.kill()
            first.communicate()
        again = http.post("/v1/stores/notes/repairs", headers={"x-request-id": "trace-7"})
        assert (again.status_code, http.get(path).json()["state"]) == (202, "interrupted")
        odd = http.get("/v1/alice-s?subject=alice-s", headers={"x-request-id": "no spaces"})
        wait_for(lambda: http.get(again.headers["location"]).json()["state"] == "running")
    lines = [json.loads(line) for line in real.server_log.splitlines()]
    traced = [line.get("route") or line["message"] for line in lines if line.get("request_id") == "trace-7"]
    assert sorted(traced) == ["/v1/stores/{name}/repairs", "The repair began", "The repair ended: interrupted"]
    principals = {line["principal"] for line in lines if line.get("route") == "/v1/stores/{name}/repairs"}
    assert [(each,) for each in principals] == real.sql("SELECT id FROM tokens")
    assert odd.headers["x-request-id"] in real.server_log and "alice" not in real.server_log
    assert "no spaces" not in real.server_log


def test_a_worker_says_what_it_lacks(keep):
    assert "[temporal]" in keep("worker", exit=1)["error"]["next_step"]
    keep.configure('[temporal]\naddress = "http://localhost"')
    assert "127.0.0.1:7233" in keep("worker", exit=1)["error"]["message"]
    keep.edit_settings("http://localhost", f"127.0.0.1:{free_port()}")
    assert keep("worker", exit=1)["error"]["code"] == "unreachable"
    assert [c["name"] for c in keep("doctor", exit=1)["checks"] if c["status"] == "error"] == ["temporal"]
