"""A frozen process, a frozen database or a full disk stops nothing for ever, and is named."""

import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from sourcekeep.api.jobs import job_operations, job_running
from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.job_threads import ThreadRunner
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations import rebuilding
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Stopped, StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.db import postgres_lease
from sourcekeep.policy.decisions import owner
from sourcekeep.repair.models.accounts import Account
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.repair.operations.repair_requests import RepairRequest
from sourcekeep.repair.upkeep import job_rows
from sourcekeep.results import Limits
from support.keep import PEOPLE, event
from support.models import echo
from support.outside import wait_for

on_postgresql = pytest.mark.parametrize("keep", ["postgresql"], indirect=True)
on_both = pytest.mark.parametrize("keep", ["sqlite", "postgresql"], indirect=True)
SHORT = {"HEARTBEAT_SECONDS": 0.1, "SUSPECT_SECONDS": 0.5, "LEASE_SECONDS": 2.0}
APPEND = {"events": [event("carol", "h", "1", "Hello.")]}
OWNER = Caller(owner("default"), "default")
MODEL = ModelSpec(name="m", backend="onnx", model="m")
# It takes a lock, says so, and goes on when it is given a line.
HOLDER = """
import sys
from pathlib import Path
from sourcekeep.api.settings.wiring import Place, Service
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.base import leases

vars(leases).update({short})
ledger = Service(Place(Path(sys.argv[1]), Path(sys.argv[2]))).ledger

def attempt(write):
    try:
        write()
        print("written")
    except StorageFailure:
        print("refused")

def in_database():
    with ledger.write() as tx:
        tx.raise_epoch("late")

def in_transaction():
    with ledger.write() as tx:
        tx.raise_epoch("late")
        print("holding", flush=True), input()

with ledger.locks.hold("sink.agent"), ledger.exclusive():
    attempt(in_transaction)
    attempt(in_database)
    attempt(lambda: ledger.keystore.set_mark("late", 1))
"""


@pytest.fixture(autouse=True)
def _short_leases(monkeypatch):
    for name, seconds in SHORT.items():
        monkeypatch.setattr(leases, name, seconds)
    monkeypatch.setattr(postgres_lease, "SILENCE_SECONDS", 2.0)


@contextmanager
def holder_of_the_writers_lock(keep):
    command = [sys.executable, "-c", HOLDER.format(short=SHORT), keep.home, keep.keys]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout.readline() == "holding\n"
            yield process
        finally:
            process.kill()


def wake(process):
    process.send_signal(signal.SIGCONT)
    return process.communicate("\n", timeout=60)[0].split()


def writes_check(http):
    return http.get("/readyz").json()["checks"]["writes"]


@pytest.mark.parametrize("keep", ["postgresql", "pgbouncer"], indirect=True)
def test_a_frozen_writer_loses_its_lock_and_can_write_nothing_when_it_wakes(keep, service, client):
    http = client("agent")
    with holder_of_the_writers_lock(keep) as holder:
        holder.send_signal(signal.SIGSTOP)
        wait_for(lambda: writes_check(http) == "storage")
        assert http.post("/v1/events", json=APPEND).json()["events"] == 1
        assert writes_check(http) == "ok"
        with pytest.raises(Busy), service.ledger.locks.hold("sink.agent", 0):  # a sink could not refuse a late write
            pass
        assert wake(holder) == ["refused"] * 3
    assert keep.sql("SELECT name FROM tenants WHERE name = 'late'") == []
    assert service.ledger.keystore.mark("late") == 0
    assert keep("verify")["ok"]


def test_on_sqlite_a_frozen_writer_is_named_and_nobody_waits_for_it(keep, client):
    http = client("agent")
    with holder_of_the_writers_lock(keep) as holder:
        holder.send_signal(signal.SIGSTOP)
        refused = http.post("/v1/events", json=APPEND)
        assert (refused.status_code, "stopped responding" in refused.text) == (503, True)
        assert writes_check(http) == "storage"
        assert wake(holder) == ["written"] * 3
    assert writes_check(http) == "ok"
    assert http.post("/v1/events", json=APPEND).json()["events"] == 1


@on_both
def test_a_living_holder_keeps_its_lock_for_longer_than_a_lease(keep, service):
    holding, order = threading.Event(), []

    def work_slowly():
        with service.ledger.write():
            holding.set()
            time.sleep(1.5 * leases.LEASE_SECONDS)
            order.append("slow")

    with closing(Service(keep.place)) as other:
        slow = threading.Thread(target=work_slowly)
        slow.start()
        assert holding.wait(60)
        with other.ledger.write():
            order.append("waiter")
        slow.join()
    assert order == ["slow", "waiter"]


@on_both
def test_even_the_wait_for_a_living_holder_ends(keep, service, monkeypatch):
    monkeypatch.setattr(leases, "LONGEST_WAIT_SECONDS", 0.2)
    with (
        closing(Service(keep.place)) as other,
        service.ledger.exclusive(),
        pytest.raises(StorageFailure, match="too long"),
        other.ledger.write(),
    ):
        pass


@pytest.fixture
def _short_waits(monkeypatch):
    """A wait that ignores its job's limit then fails the test soon."""
    monkeypatch.setattr(leases, "LONGEST_WAIT_SECONDS", 5.0)
    monkeypatch.setattr(leases, "GRACE_SECONDS", 0.1)


@on_both
@pytest.mark.usefixtures("_short_waits")
def test_a_job_waits_for_a_living_holder_only_until_its_time_limit(keep, service):
    keep.ingest(PEOPLE)
    keep("store", "add", "notes", "--kind", "notes", "--max-seconds", 0.2)
    with closing(Service(keep.place)) as other, ThreadPoolExecutor(2) as pool:
        # Another thread, another process, and a transaction that holds only the database's own lock.
        for holding in (service.ledger.write(), other.ledger.write(), other.ledger.unchecked(write=True)):
            with holding:
                repair = pool.submit(rebuilding.repair, call_as_owner(service), "notes", RepairRequest())
                drill = pool.submit(rebuilding.drill, call_as_owner(service), "notes")
                assert [reason.code for reason in repair.result(20).reasons] == ["max_seconds"]
                with pytest.raises(Stopped, match="time limit"):
                    drill.result(20)
    keep("store", "set", "notes", "--unset", "max-seconds")
    assert keep("repair", "notes")["activated"]


@pytest.mark.usefixtures("_short_waits")
def test_a_reservation_waits_for_the_database_only_until_the_time_limit(service):
    budget = Account(service.ledger, "jb_1").budget(Limits(max_seconds=0.3), threading.Event(), priced=True)
    with service.ledger.write(), pytest.raises(Stopped, match="time limit"), budget.reserve(MODEL, Usage(60, 40)):
        pass


def end_the_sessions_that_hold_locks(keep):
    """As the other processes do once the holder's lease has lapsed."""
    here = "(SELECT oid FROM pg_database WHERE datname = current_database())"
    keep.sql(f"SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory' AND database = {here}")


@on_postgresql
@pytest.mark.parametrize(("used", "charged"), [(10, 100), (130, 130)])
def test_a_late_worker_is_charged_what_it_spent_but_can_neither_reserve_nor_hand_back(keep, service, used, charged):
    def call(before_the_answer):
        with budget.reserve(MODEL, Usage(100, 0)) as reservation:
            before_the_answer(keep)
            reservation.used = Usage(used, 0)

    with service.ledger.locks.hold("job"), ThreadPoolExecutor(1) as pool:  # calls are made on threads of their own
        budget = Account(service.ledger, "jb_1").budget(Limits(), threading.Event(), priced=True)
        pool.submit(call, end_the_sessions_that_hold_locks).result()
        with pytest.raises(leases.LockLost):
            pool.submit(call, lambda keep: None).result()
        budget.close()
    assert keep.sql("SELECT tokens, model_calls FROM job_accounts") == [(charged, 1)]


@on_postgresql
def test_a_late_worker_leaves_the_progress_of_the_next_alone(keep, service, monkeypatch):
    keep("store", "add", "notes", "--kind", "notes")
    monkeypatch.setattr(ThreadRunner, "ensure", lambda self, job: None)
    job = Jobs(service).start(Order(OWNER, "repair", "notes")).id
    change, tried, newer = job_rows.change, threading.Event(), {"done": 9, "total": 10}

    def noted_change(*arguments, **values):
        try:
            return change(*arguments, **values)
        finally:
            if "progress" in values:
                tried.set()

    def wake_late(order, runtime, watch):
        end_the_sessions_that_hold_locks(keep)
        with ThreadPoolExecutor(1) as next_worker:
            next_worker.submit(change, service.ledger, job, progress=newer).result()
        watch.progress(1, 10)
        assert tried.wait(60)
        raise leases.LockLost

    monkeypatch.setattr(job_rows, "change", noted_change)
    monkeypatch.setattr(Order, "carry_out", wake_late)
    with pytest.raises(job_running.Unfinished):
        job_running.run(service, job, threading.Event(), durable=True)
    assert job_operations.get_job(call_as_owner(service), Jobs(service), job).progress == newer


@on_postgresql
def test_a_repair_that_meets_a_frozen_database_says_so_and_requests_are_refused(keep, postgres, server, client):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    http, asked, frozen = client("agent", "operator"), threading.Event(), threading.Event()
    server.write = lambda material: asked.set() or (frozen.wait(60) and echo(material))
    job = http.post("/v1/stores/notes/repairs").json()
    assert asked.wait(60)

    with postgres.frozen():
        frozen.set()
        refused = http.post("/v1/events", json=APPEND)
        assert (refused.status_code, "does not answer" in refused.text) == (503, True)
        assert http.get("/readyz").json()["checks"]["database"] == "storage"
        wait_for(lambda: not any(each.name.startswith("sourcekeep-worker") for each in threading.enumerate()))
        time.sleep(1)  # so that the job's first attempt to record its end fails too

    wait_for(lambda: http.get("/readyz").status_code == 200)
    client.jobs.attend()
    ended = wait_for(lambda: (now := http.get(f"/v1/jobs/{job['id']}").json())["result"] and now)
    assert (ended["state"], ended["result"]["error"]["code"]) == ("failed", "storage")
    assert http.post("/v1/events", json=APPEND).json()["events"] == 1


@contextmanager
def no_file_beyond(size):
    """Make the system refuse writes, much as it does on a full disk."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def test_a_server_whose_appends_fail_is_not_ready_until_one_would_work(keep, client):
    http = client("agent")
    with no_file_beyond(1024):
        statuses = http.post("/v1/events", json=APPEND).status_code, http.get("/readyz").status_code
    assert statuses == (503, 503)
    assert http.get("/readyz").status_code == 200
    assert http.post("/v1/events", json=APPEND).json()["events"] == 1
    assert keep("verify")["ok"]


@on_postgresql
def test_a_server_whose_database_has_no_room_is_not_ready_until_it_has(keep, client):
    http = client("agent")
    full = "BEGIN RAISE disk_full; END"
    keep.sql(f"CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS '{full}'")
    keep.sql("CREATE TRIGGER no_room BEFORE INSERT ON events EXECUTE FUNCTION no_room()")
    assert "disk is full" in http.post("/v1/events", json=APPEND).text
    assert writes_check(http) == "storage"
    keep.sql("DROP TRIGGER no_room ON events")
    assert writes_check(http) == "ok"


def test_a_full_disk_is_noticed_before_any_append_fails(keep, client, monkeypatch):
    http = client("agent")
    monkeypatch.setattr(shutil, "disk_usage", lambda folder: SimpleNamespace(free=0))
    assert writes_check(http) == "storage"
    assert "is full" in str(keep("doctor", exit=1))


@on_both
def test_a_backup_that_does_not_fit_names_its_own_disk_and_leaves_nothing(keep, tmp_path):
    keep.ingest([event("alice", f"h{n}", "1", "x" * 100_000) for n in range(60)])
    (elsewhere := tmp_path / "elsewhere").mkdir()
    with no_file_beyond(4 << 20):
        error = keep("backup", elsewhere / "backup", exit=1)["error"]
    assert f"The backup {elsewhere / 'backup'} could not be written" in error["message"]
    assert list(elsewhere.iterdir()) == []
