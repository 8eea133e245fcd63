"""A large import is read and sealed by other processes. It gives the same, and survives the death of any of them."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from sourcekeep.api.operations import ingesting
from sourcekeep.ledger.base import second_process
from sourcekeep.ledger.ingest import ingest, writing
from support.keep import event
from support.outside import wait_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="processes are looked up in /proc")


@pytest.fixture
def started(monkeypatch):
    """Takes every file for large, and lists the processes that are started."""
    processes, start = [], second_process._start
    monkeypatch.setattr(ingesting, "_LARGE_BYTES", 1)
    monkeypatch.setattr(writing, "_SEALED_AT_ONCE", 4)
    monkeypatch.setattr(second_process, "has_second_core", lambda: True)
    monkeypatch.setattr(second_process, "_start", lambda end: processes.append(start(end)) or processes[-1])
    return processes


def lines(count):
    return [event("ann", f"h{number % 3}", str(number), f"Line {number}.") for number in range(count)]


def is_running(process_id):
    try:
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(") ")[2][0] != "Z"
    except OSError:
        return False


def test_other_processes_give_what_one_does(keep, tmp_path, started, monkeypatch):
    folder = tmp_path / "export"
    folder.mkdir()
    (folder / "a.jsonl").write_text("\n".join([*map(json.dumps, lines(30)), "{broken", '{"subject": "ann"}']))
    (folder / "b.jsonl").write_text(json.dumps(event("bob", "h", None, "No id.", also_about=["ann"])))
    (folder / "c.jsonl").write_text(json.dumps(event("bob", "h", None, "No id.")))
    (folder / "d.csv").write_bytes("subject,history,text\ncy,h,Un café très agréable à côté\n".encode("cp1252"))
    (folder / "empty.jsonl").write_text("")
    (folder / "photo.png").write_bytes(b"\x89PNG\r\n\x1a\n" + bytes(100))

    def outcome(tenant):
        keep("token", "create", "--role", "agent", "--tenant", tenant)
        reply = keep.run("ingest", folder, "--tenant", tenant, "--encoding", "cp1252", "--json")
        stored = keep("events", "--tenant", tenant)["events"]
        return reply, [(each["subject"], each["history"], each["id"], each["text"]) for each in stored]

    apart = outcome("apart")
    monkeypatch.setattr(ingesting, "_LARGE_BYTES", 1 << 30)
    assert apart == outcome("alone")
    report = json.loads(apart[0][1])
    assert (report["events"], report["duplicates"], report["unreadable"]) == (32, 1, 2)
    assert "photo.png" in report["warnings"][-1]
    assert [process.returncode is None for process in started] == [False, False]
    assert keep("verify")["ok"]


def test_an_error_in_the_reading_process_is_shown_as_it_is(keep, started):
    status, _, message = keep.run("ingest", keep.file(lines(1)), "--format", "absent")
    assert (status, len(started)) == (2, 2)
    assert "'absent' is not a format" in message
    assert "for --format, write one of" in message


def test_a_path_that_names_an_open_file_means_the_same_in_the_reading_process(keep, started):
    with keep.file(lines(3)).open() as file:
        os.set_inheritable(file.fileno(), True)  # as a shell would have passed it
        assert keep("ingest", f"/dev/fd/{file.fileno()}")["events"] == 3


def test_if_the_sealing_process_is_killed_the_batches_before_stand(keep, started, monkeypatch):
    monkeypatch.setattr(ingest, "_BATCH_EVENTS", 10)
    path, write = keep.file(lines(30)), writing.write

    def kill_before_the_second_batch(tx, pending, *more):
        if pending.events[0][3] == "10":
            started[1].kill()
        write(tx, pending, *more)

    with monkeypatch.context() as patch:
        patch.setattr(writing, "write", kill_before_the_second_batch)
        status, _, message = keep.run("ingest", path)
    assert (status, "was killed" in message) == (1, True)
    assert not any(is_running(process.pid) for process in started)

    monkeypatch.setattr(ingesting, "_LARGE_BYTES", 1 << 30)
    again = keep("ingest", path)
    assert (again["events"], again["duplicates"]) == (20, 10)
    assert keep("verify")["ok"]


def test_a_killed_reading_process_is_not_taken_for_the_end_of_the_file(keep, started, monkeypatch):
    add = ingest.Ingest.add
    monkeypatch.setattr(ingest.Ingest, "add", lambda *given, **more: (started[0].kill(), add(*given, **more)))
    status, _, message = keep.run("ingest", keep.file(lines(5000)))  # more than the socket holds
    assert (status, "was killed" in message) == (1, True)


_PARENT = """
import time, busy
from sourcekeep.ledger.base import second_process
with second_process.running(busy.work, patience=60) as channel:
    print(channel.receive(), flush=True)
    time.sleep(60)
"""


def test_a_busy_process_does_not_outlive_a_parent_that_is_killed(tmp_path):
    (tmp_path / "busy.py").write_text("import os, time\ndef work(channel): channel.send(os.getpid()); time.sleep(60)")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join([str(tmp_path), *filter(None, sys.path)])}
    with subprocess.Popen([sys.executable, "-c", _PARENT], env=environment, stdout=subprocess.PIPE) as parent:
        child_id = int(parent.stdout.readline())
        assert is_running(child_id)
        parent.send_signal(signal.SIGKILL)
    wait_for(lambda: not is_running(child_id), 10)
