import logging
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import closing
from datetime import UTC, datetime

import pytest

from sourcekeep import Capture, errors
from sourcekeep.client.connection import Channel, Connection, Request
from support.outside import wait_for


def ready(served, token=None, **options):
    """A capture that knows the server's key."""
    capture = served.capture(token, **options)
    assert capture.flush()
    return capture


def spooled(served, suffix="batch"):
    return [line for path in served.spool.rglob(f"*.{suffix}") for line in path.read_text().split()]


def agent_process(served, script, first=""):
    head = "import multiprocessing, os, signal, time, sourcekeep\ncapture = sourcekeep.Capture()\n"
    command = [sys.executable, "-W", "ignore", "-c", first + head + script]
    return subprocess.run(command, env=os.environ | served.environment(), timeout=90).returncode


def test_threads_share_a_capture_and_each_keeps_its_order(served):
    capture = served.capture()

    def talk(who):
        for number in range(300):
            capture.record(str(number), subject=who)

    threads = [threading.Thread(target=talk, args=(who,)) for who in "abcd"]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    wait_for(lambda: capture.stats.delivered == 1200)  # with no flush
    assert all(served.keep.texts("--subject", who) == list(map(str, range(300))) for who in "abcd")


def test_an_outage_loses_nothing_repeats_nothing_and_leaves_nothing_readable(served, caplog):
    caplog.set_level(logging.DEBUG)
    capture = ready(served)
    served.fault = 503
    for text in ("marmot", "marmot", "walrus"):
        capture.record(text, subject="alice-s", history="ticket-one")
    capture.request_erasure("bobby-s")
    for served.fault in (200, 401, 403, 404, 429, 500, 503, "lost"):
        enough = served.faults + 2
        wait_for(lambda: not capture.flush(0.05) and served.faults >= enough)  # noqa: B023
        assert capture.stats.last_error and len(spooled(served)) == 4
    paths = [served.spool, *served.spool.rglob("*")]
    assert not [path for path in paths if path.stat().st_mode & 0o077]
    at_rest = caplog.text + "".join(str(p.relative_to(served.spool)) + p.read_text() for p in paths if p.is_file())
    assert not [word for word in ("marmot", "alice-s", "ticket-one", served.agent) if word in at_rest]
    served.fault = None
    assert capture.flush()
    assert served.keep.texts() == ["marmot", "marmot", "walrus"]
    assert len(served.keep("erasure-request", "list")["requests"]) == 1
    assert not spooled(served) + spooled(served, "refused")


def test_a_server_that_hangs_keeps_nothing_off_the_disk(served):
    key = served.keep("capture-key")["key"]
    with socket.create_server(("127.0.0.1", 0)) as silent:
        capture = Capture(f"http://127.0.0.1:{silent.getsockname()[1]}", "any", spool=served.spool, key=key)
        capture.record("x", subject="a")
        silent.settimeout(60)
        with silent.accept()[0]:  # The first is on its way, and gets no answer.
            capture.record("x", subject="a")
            assert (len(spooled(served)), len(spooled(served, "open"))) == (1, 1)
            assert not capture.close(0.1)
    assert served.capture().flush() and served.keep.texts() == ["x", "x"]


def test_without_a_spool_entries_wait_in_bounded_memory_and_get_no_id(served, caplog):
    served.fault = 503
    capture, doomed = served.capture(max_spool_bytes=10, max_buffer_bytes=2000), served.capture(max_spool_bytes=10)
    assert {capture.record("x" * 200, subject="a") for _ in range(20)} == {None}
    kept = capture.stats.buffered
    assert 0 < kept < 10 and capture.stats.dropped == 20 - kept
    doomed.record("y", subject="a")
    assert not doomed.close(0.1) and doomed.stats.dropped == 1 and "the spool cannot be written" in caplog.text
    served.fault = None
    assert capture.flush() and len(served.keep.texts()) == kept


@pytest.mark.parametrize("ending", ["SIGTERM", "SIGKILL"])
@pytest.mark.parametrize("token_has_key", [True, False])
def test_what_got_an_id_outlives_its_process_with_a_new_spool_and_the_server_down(served, ending, token_has_key):
    if not token_has_key:
        served.agent = "_".join(served.agent.split("_")[:3])
    served.fault = 503
    script = f"""
assert all([capture.record(f"marmot {{number}}", subject="a") for number in range(50)])
assert capture.request_erasure("b")
os.kill(os.getpid(), signal.{ending})
time.sleep(30)"""
    assert agent_process(served, script) == -getattr(signal, ending)
    assert "marmot" not in "".join(path.read_text() for path in served.spool.rglob("*") if path.is_file())
    served.fault = None
    assert served.capture().flush() and served.keep.texts() == [f"marmot {number}" for number in range(50)]
    assert len(served.keep("erasure-request", "list")["requests"]) == 1


def test_a_backlog_of_many_files_goes_in_few_requests(served):
    served.fault = 503
    for number in range(20):
        with served.capture() as capture:
            capture.record(str(number), subject="a")
            capture.close(0)
    assert len([*served.spool.rglob("*.batch"), *served.spool.rglob("*.open")]) == 20
    served.fault = None
    assert served.capture().flush() and served.keep.texts() == list(map(str, range(20)))
    assert served.answered["/v1/capture/batches"] <= 2


@pytest.mark.parametrize("fault", [{"role": "narrator"}, {"extra": {"value": object()}}], ids=["refused", "dropped"])
def test_an_entry_that_is_not_taken_shows_in_its_subjects_verdict(served, fault):
    keep, capture = served.keep, served.capture()
    capture.record("My order is QX-7F3K.", subject="a")
    capture.record("My order is BB-20931.", subject="b")
    assert capture.flush()
    keep.build()
    keep("drill", "notes")
    capture.record("My locker is LK-5521.", subject="a", **fault)
    assert capture.flush() and capture.stats.refused + capture.stats.dropped == 1
    assert keep.verdict() == keep.verdict("notes", "--subject", "a") == ("unavailable", "lost")
    assert keep.verdict("notes", "--subject", "b") == ("recoverable",) and keep("verify")["ok"]
    keep("repair", "notes", "--accept-loss")
    keep("drill", "notes")
    assert keep.verdict() == ("recoverable",)


def test_a_refused_entry_that_is_taken_after_all_leaves_no_gap(served):
    served.keep.configure("[limits]\nmax_event_bytes = 2000")
    served.keep("store", "add", "notes", "--kind", "notes")
    capture = served.capture()
    capture.record("My order is QX-7F3K.", subject="a")
    capture.record("x" * 3000, subject="a")
    assert capture.flush() and "lost" in served.keep.verdict()
    served.keep.edit_settings("max_event_bytes = 2000", "")
    for path in served.spool.rglob("*.refused"):
        path.rename(path.with_suffix(".batch"))
    assert capture.flush() and "lost" not in served.keep.verdict()


def test_a_spool_that_is_full_or_unwritable_does_not_stop_delivery(served):
    (served.keep.folder / "file").touch()
    for options in ({"spool": served.keep.folder / "file" / "spool"}, {"max_spool_bytes": 10}):
        capture = served.capture(**options)
        capture.record("x", subject="a")
        assert capture.flush() and capture.stats.delivered == 1


def test_a_killed_process_leaves_a_spool_that_two_others_deliver_once(served):
    ready(served).close()  # which caches the key
    served.fault = 503
    script = """
for number in range(1200): capture.record(str(number), subject="a")
while capture.stats.buffered: time.sleep(0.01)
os.kill(os.getpid(), signal.SIGKILL)"""
    assert agent_process(served, script) == -9
    served.fault = None
    first, second = served.capture(), served.capture(served.token("agent"))
    assert first.flush() and second.flush()
    assert served.keep.texts() == list(map(str, range(1200)))


def test_exit_and_forks_deliver_each_event_once(served):
    script = """
capture.record("before", subject="a")
child = multiprocessing.get_context("fork").Process(target=lambda: capture.record("worker", subject="a"))
child.start(), child.join()
if pid := os.fork(): os.waitpid(pid, 0)
capture.record("parent" if pid else "child", subject="a")"""
    assert agent_process(served, script) == 0
    assert sorted(served.keep.texts()) == ["before", "child", "parent", "worker"]


@pytest.mark.parametrize("fault", [None, 503])
def test_the_background_threads_import_nothing_that_a_fork_could_interrupt(served, fault):
    served.fault = fault
    script = f"""
capture.record("x", subject="a")
assert capture.flush({0.5 if fault else 30}) == {fault is None}
assert not imported, imported"""
    watch = """import sys, threading
imported = []
def note(name, details):
    if name == "import" and threading.current_thread().name == "sourcekeep-capture":
        imported.append(details[0])
sys.addaudithook(note)
"""
    assert agent_process(served, script, watch) == 0


@pytest.mark.parametrize("clock_ahead", [0, 3600])
def test_what_was_captured_before_an_erasure_stays_gone(served, monkeypatch, clock_ahead):
    for module in ("capture", "recorder", "delivery"):
        monkeypatch.setattr(f"sourcekeep.capture.{module}._now", lambda: time.time() + clock_ahead)
    capture = ready(served)
    served.fault = 503
    capture.record("old", subject="a")
    capture.record("dated ahead", subject="a", time=datetime(2099, 1, 1, tzinfo=UTC))
    capture.record("of a too", subject="b", also_about=["a"])
    assert not capture.flush(1)  # a fast clock is known only to within a request's delay
    served.keep("erase", "--subject", "a", "--yes")
    capture.record("afresh", subject="a")
    served.fault = None
    assert capture.flush() and served.keep.texts() == ["afresh"] and capture.stats.skipped == 3


def test_bad_entries_are_set_aside_and_the_rest_go_on(served, caplog):
    served.keep.configure("[limits]\nmax_request_bytes = 6000\nmax_event_bytes = 2000")
    capture = ready(served)
    for text, more in [
        ("first", {"id": "alice-1"}),
        ("conflict", {"id": "alice-1"}),
        ("x", {"role": "narrator"}),
        ("x", {"time": "whenever"}),
        ("x" * 3000, {}),
        ("x" * 3_000_000, {}),
        (None, {}),
        ("x", {"extra": {"value": object()}}),
        ("x", {"subject": " "}),
        *[("cut \ud83d", {})] * 30,
    ]:
        capture.record(text, **{"subject": "a", **more})
    assert capture.flush()
    assert served.keep.texts() == ["first", *["cut \ufffd"] * 30]
    assert (capture.stats.refused, capture.stats.dropped, len(spooled(served, "refused"))) == (5, 3, 5)
    assert "max_request_bytes" in caplog.text and "other content" in caplog.text and "alice" not in caplog.text
    served.keep.edit_settings("max_request_bytes = 6000\nmax_event_bytes = 2000", "")
    for path in served.spool.rglob("*.refused"):
        path.rename(path.with_suffix(".batch"))
    (path.parent / "0.batch").write_bytes(b"damaged\xff\n")
    assert capture.flush() and len(served.keep.texts()) == 33 and len(spooled(served, "refused")) == 4


def test_denied_entries_wait_for_a_token_that_may_send_them(served):
    tied = served.capture(served.token("agent", options=["--subject", "a"]))
    for subject in "aba":
        tied.record(subject, subject=subject)
    assert not tied.flush() and "tied to one subject" in tied.stats.last_error
    assert served.keep.texts() == ["a", "a"] and len(spooled(served)) == 1
    assert served.capture().flush() and served.keep.texts() == ["a", "a", "b"]


def test_entries_are_bound_to_their_tenant_and_outlast_a_rotation(served):
    other = served.token("agent", options=["--tenant", "other"])
    misled = served.capture(other, key=served.keep("capture-key")["key"])
    misled.record("x", subject="a")
    wait_for(lambda: not misled.flush(0.2) and "another ledger or tenant" in str(misled.stats.last_error))
    misled.close()
    with closing(Channel(Connection(served.url, other), 30)) as channel:
        reply = channel.send(Request("POST", "capture/batches", {"entries": spooled(served)}))
    assert len(reply["refused"]) == 1 and not served.keep.texts("--tenant", "other")
    served.keep("keys", "rotate")
    assert served.capture().flush() and served.keep.texts() == ["x"]
    with pytest.raises(errors.UsageError):
        served.capture(key="x25519:" + "00" * 32)


def test_a_correction_finds_its_history_and_waits_for_its_event(served):
    first, second = ready(served), ready(served, spool=served.keep.folder / "second")
    second.record("new", subject="a", corrects="e1")
    assert not second.flush()
    first.record("old", subject="a", history="chat", id="e1")
    assert first.flush() and second.flush()
    events = served.keep("events", "--history", "chat")["events"]
    assert [(each["text"], each["corrected"]) for each in events] == [("old", True), ("new", False)]
    served.fault = 503
    second.record("newer", subject="a", corrects="e1")
    wait_for(lambda: not second.stats.buffered)
    served.keep("erase", "--history", "chat", "--yes")
    served.fault = None
    assert second.flush() and served.keep.texts() == []


def test_a_retention_class_is_applied_once_the_server_has_it(served):
    capture = served.capture(retention="brief")
    capture.record("x", subject="a")
    assert not capture.flush()
    served.keep.configure('[retention.brief]\nsource = "1d"')
    assert capture.flush() and served.keep("histories")["histories"][0]["retention"] == "brief"
