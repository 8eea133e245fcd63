"""A frozen process, a frozen database or a full disk stops nothing for ever, and is named."""

import resource
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import closing, contextmanager
from types import SimpleNamespace

import pytest

from sourcekeep.api.wiring import Service
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger import leases, postgres_lease
from sourcekeep.ledger.locks import Busy
from support.keep import PEOPLE, event
from support.models import echo
from support.outside import wait_for

on_postgresql = pytest.mark.parametrize("keep", ["postgresql"], indirect=True)
on_both = pytest.mark.parametrize("keep", ["sqlite", "postgresql"], indirect=True)
SHORT = {"HEARTBEAT_SECONDS": 0.1, "SUSPECT_SECONDS": 0.5, "LEASE_SECONDS": 2.0}
APPEND = {"events": [event("carol", "h", "1", "Hello.")]}
# It takes a lock, says so, and goes on when it is given a line.
HOLDER = """
import sys
from pathlib import Path
from sourcekeep.api.wiring import Place, Service
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger import leases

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


@on_postgresql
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
