"""Watched folders: what is read and when, and how a failure shows."""

import json
import logging
import os
import random
import re
import shlex
import shutil
import sqlite3
import time
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import pytest

from sourcekeep.api.health import conditions, metrics, webhooks
from sourcekeep.api.operations import watching
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.scheduler.failure_log import FailureLog
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.scheduler.watches import Watcher
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting, Denied, NotFound
from sourcekeep.ledger.importers.watching import changed_files, log_ends, resuming
from support import agent_logs
from support.agent_logs import BEGAN, SHOP, as_bytes, claude_code, prompt
from support.importing import records


class Watched:
    """A watched folder. Nothing is kept in memory between looks, so each is as one after a restart."""

    def __init__(self, keep, service, folder):
        self.keep, self.service, self.folder = keep, service, folder
        self.log = folder / "session.jsonl"
        self.opened = []

    def append(self, content):
        with self.log.open("ab") as log:
            log.write(content)

    def look(self, **options):
        self.opened = []
        self.service.follow_settings()
        return watching.look(call_as_owner(self.service), "agent", **options)

    def findings(self):
        return [check for check in self.keep("doctor", exit=None)["checks"] if check["name"] == "watch"]


@pytest.fixture
def watched(keep, service, tmp_path, monkeypatch):
    (folder := tmp_path / "ada-lovelace").mkdir()
    keep.configure(f'[watch.agent]\npath = "{folder}"\nby_project = true\nsubject = "me"')
    watched = Watched(keep, service, folder)
    plain_open = Path.open

    def counting_open(path, mode="r", *arguments, **options):
        if mode == "rb" and folder in path.parents:
            watched.opened.append(path.name)
        return plain_open(path, mode, *arguments, **options)

    monkeypatch.setattr(Path, "open", counting_open)
    return watched


def let_rest(path):
    os.utime(path, (time.time() - 120,) * 2)


def recorded(keep, tenant):
    """All that is known of each event, in order, apart from when it was recorded."""
    events = keep("events", "--original", "--tenant", tenant)["events"]
    for event in events:
        event["id"] = re.sub(r"result-.*", "result", event["id"])  # The rest of it is keyed for the tenant.
    fields = ("subject", "history", "id", "role", "name", "text", "original")
    abandoned = keep.sql("SELECT abandoned FROM segments WHERE tenant = ? ORDER BY id", tenant)
    return [[event.get(field) for field in fields] for event in events], abandoned


@pytest.mark.parametrize("write", [*agent_logs.RESUMABLE, agent_logs.native_without_ids])
def test_a_log_that_grows_in_any_pieces_gives_the_events_of_one_import(watched, keep, write, monkeypatch):
    monkeypatch.setattr(resuming, "_EXCERPT_BYTES", (300, 1500, 5000))
    whole = as_bytes(write(12))
    cuts = sorted(random.Random(7).sample(range(len(whole)), 8))
    for start, end in zip([0, *cuts], [*cuts, len(whole)], strict=True):
        watched.append(whole[start:end])
        assert watched.look().unreadable == 0
    keep("ingest", watched.log, "--by-project", "--subject", "me", "--tenant", "once")
    events, abandoned = recorded(keep, "default")
    assert len(events) >= 24
    assert (events, abandoned) == recorded(keep, "once")


@pytest.mark.parametrize("write", agent_logs.RESUMABLE)
def test_only_the_end_of_a_long_log_is_parsed(watched, keep, write, monkeypatch):
    before, after = as_bytes(write(200)), as_bytes(write(201))
    watched.append(before)
    watched.look()
    watched.append(after.removeprefix(before))
    monkeypatch.setattr(changed_files, "Reader", Mock(side_effect=AssertionError("It reads the whole log.")))
    monkeypatch.setattr(resuming, "_EXCERPT_BYTES", resuming._EXCERPT_BYTES[:1])
    assert watched.look().unreadable == 0
    assert keep.sql("SELECT count(*) FROM events")[0][0] == len(records(after))


def test_a_line_of_codex_waits_for_the_one_that_says_who_typed_it(watched, keep):
    lines = agent_logs.codex(1)
    watched.append(as_bytes(lines[:3]))
    watched.look()
    watched.append(as_bytes(lines[3:]))
    assert watched.look().unreadable == 0
    assert [event["role"] for event in keep("events")["events"]][:2] == ["system", "user"]


def test_a_repeated_prompt_is_not_taken_for_the_one_in_the_prompt_history(watched, keep):
    keep.ingest(
        [{"display": prompt(2), "timestamp": (BEGAN + 8) * 1000, "project": SHOP, "sessionId": "s-1"}], "--by-project"
    )
    lines = claude_code(33)
    watched.append(as_bytes(lines[:-4]))
    watched.look()
    watched.append(as_bytes(lines[-4:]))
    watched.look()
    assert keep.texts().count(prompt(2)) == 11


def test_a_last_row_without_a_line_break_waits_until_its_table_is_at_rest(watched, keep, monkeypatch):
    table = watched.folder / "chat.csv"
    table.write_text("history,role,text\nh,user,Hello there.\nh,user,My order is QX")
    watched.look()
    assert keep.texts() == ["Hello there."]
    monkeypatch.setattr(changed_files, "_REST_SECONDS", 0)
    watched.look()
    assert keep.texts() == ["Hello there.", "My order is QX"]


@pytest.mark.both_backends(vault=False)
def test_an_idle_look_opens_no_file_and_a_deleted_one_takes_nothing(watched, keep):
    watched.append(as_bytes(claude_code(1)) + b'{"type": "user", "mess')
    (watched.folder / "MEMORY.md").write_text("# Notes\n\n- The shop opens in May.\n")
    assert watched.look()[1:] == (2, 0, "")
    assert len(watched.opened) == 2
    watched.look(retry=True)
    assert watched.opened == []
    assert b"session.jsonl" not in keep.bytes_at_rest()

    watched.log.unlink()
    assert watched.look().files == 1
    assert len(keep.texts()) == 4 and keep.sql("SELECT count(*) FROM watched_files") == [(1,)]


@pytest.mark.parametrize(
    "change", ["replaced", "truncated", "rewritten", "rewritten as it grows", "rewritten and longer"]
)
def test_a_log_that_did_not_just_grow_is_read_again(watched, keep, change, monkeypatch):
    monkeypatch.setattr(resuming, "_EXCERPT_BYTES", (1500,))
    old = as_bytes(claude_code(20))
    watched.append(old)
    watched.look()
    in_the_middle = old.replace(b'"u8-3"', b'"w8-3"')
    if change == "replaced":
        (other := watched.folder.parent / "other").write_bytes(in_the_middle + b"\n")
        other.replace(watched.log)
    elif change == "truncated":
        watched.log.write_bytes(in_the_middle[:-1000].rpartition(b"\n")[0])
    elif change == "rewritten":
        watched.log.write_bytes(in_the_middle)
        let_rest(watched.log)
    elif change == "rewritten as it grows":
        watched.log.write_bytes(as_bytes(claude_code(21)).replace(b'"u8-3"', b'"w8-3"'))
    else:
        watched.log.write_bytes(as_bytes(claude_code(21)).replace(b'"u8-3"', b'"w8-3-x"'))
    watched.look()
    assert any(event["id"].startswith("w8-3") for event in keep("events")["events"])


def test_changes_in_the_log_of_a_database_are_noticed(watched):
    with closing(sqlite3.connect(watched.folder / "state.db", isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE numbers (n)")
        let_rest(watched.folder / "state.db")
        assert watched.look().files == 1
        watched.look()
        assert watched.opened == []
        database.execute("INSERT INTO numbers VALUES (1)")
        watched.look()
        assert set(watched.opened) == {"state.db"}


def test_erased_text_never_comes_back(watched, keep):
    lines = claude_code(21)
    watched.append(as_bytes(lines[:-4]))
    watched.look()
    keep("erase", "--subject", SHOP, "--yes")
    keep.advance(10)
    watched.append(as_bytes(line | {"timestamp": keep.time()} for line in lines[-4:]))
    watched.look()
    assert len(keep.texts()) == 4
    shutil.copy(watched.log, watched.folder / "copy.jsonl")
    let_rest(watched.log)
    assert watched.look().unreadable == 0
    assert len(watched.opened) == 2 and len(keep.texts()) == 4


def test_what_a_restore_loses_is_read_again(watched, keep, tmp_path):
    watched.append(as_bytes(claude_code(1)))
    watched.look()
    keep("backup", tmp_path / "backup")
    watched.append(as_bytes(claude_code(2)[5:]))
    watched.look()
    watched.service.close()
    keep("restore", tmp_path / "backup", "--yes", exit=None)
    assert len(keep.texts()) == 4
    with closing(Service(keep.place)) as watched.service:
        watched.look()
    assert len(keep.texts()) == 8


def test_failures_show_everywhere_and_only_doctor_names_paths(watched, keep, service, caplog):
    def look_and_report():
        service.follow_settings()
        Watcher(service, FailureLog(), lambda: False).look_at_due()
        alerts = webhooks.current_alerts(conditions.observe(call_as_owner(service)))
        [state] = [alert.state for alert in alerts if alert.type == "watch.failed"]
        exposition = metrics.exposition(call_as_owner(service)).decode()
        assert "lovelace" not in json.dumps(state) + exposition + caplog.text
        assert f'sourcekeep_watch_failed{{tenant="default",watch="agent"}} {float(bool(state))}' in exposition
        return state

    caplog.set_level(logging.INFO, "sourcekeep")
    watched.folder.rmdir()
    assert look_and_report() == {"watches": [{"name": "agent", "error": "not_found", "unreadable": 0}]}
    [finding] = watched.findings()
    assert finding["status"] == "error" and str(watched.folder) in finding["message"]

    watched.folder.mkdir()
    (chat := watched.folder / "lovelace.txt").write_text("User: is this a transcript?\n")
    let_rest(chat)
    watched.append(as_bytes(claude_code(1)) + b"{cut\n")
    watched.append(as_bytes(claude_code(2)[5:]))
    assert look_and_report() == {"watches": [{"name": "agent", "error": None, "unreadable": 2}]}
    assert len(keep.texts()) == 8 and "The watch agent cannot read 2" in caplog.text
    unread, partly_read, _ = watched.findings()
    assert (unread["status"], partly_read["status"]) == ("error", "warning") and str(chat) in unread["message"]
    command = shlex.split(partly_read["fix"].partition("sourcekeep ")[2])
    assert keep(*command, exit=1)["skipped"][0]["where"] == f"{watched.log}:6"

    keep.configure('exclude = ["*.txt"]')
    watched.log.write_bytes(as_bytes(claude_code(2)))
    assert look_and_report() == {}
    assert [finding["status"] for finding in watched.findings()] == ["ok"]
    keep.advance(3600)
    assert "has not looked" in watched.findings()[0]["message"]


def test_doctor_names_the_watch_of_a_closed_tenant(watched, keep):
    keep("tenant", "close", "default", "--yes")
    [finding] = watched.findings()
    assert finding["status"] == "error" and "its tenant was closed" in finding["message"]


def test_a_webhook_is_told_of_a_missing_folder_before_anything_is_recorded(watched, keep, service, monkeypatch):
    monkeypatch.setenv("SECRET", "c2VjcmV0")
    monkeypatch.setattr(webhooks.httpx, "post", post := Mock())
    keep.configure('[[webhooks]]\nurl = "http://127.0.0.1:1/"\nsecret_env = "SECRET"')
    watched.folder.rmdir()
    with pytest.raises(NotFound):
        watched.look()
    Scheduler(service, Mock()).alert()
    assert json.loads(post.call_args.kwargs["content"])["type"] == "watch.failed"


def test_a_file_that_cannot_be_opened_is_tried_at_every_look(watched, keep, monkeypatch):
    watched.append(as_bytes(claude_code(1)))
    with monkeypatch.context() as patched:
        patched.setattr(log_ends, "is_log", Mock(side_effect=PermissionError(13, "Permission denied")))
        assert watched.look().unreadable == 1
    assert watched.look().unreadable == 0 and prompt(0) in keep.texts()


def test_a_refused_file_keeps_out_no_other_and_is_tried_again(watched, keep):
    watched.append(as_bytes(claude_code(1)))
    (watched.folder / "z.jsonl").write_bytes(as_bytes(agent_logs.native(1)))
    shop = watched.service.ledger.keys.subject("default", SHOP).hex()
    keep.force_rego({"mine.rego": f'package sourcekeep\ndeny contains "not that one" if input.subject == "{shop}"'})
    with pytest.raises(Denied):
        watched.look()
    assert keep.sql("SELECT count(*) FROM events") == [(2,)]
    keep.force_rego({})
    assert watched.look().unreadable == 1
    assert watched.look(retry=True).unreadable == 0 and prompt(0) in keep.texts()


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ('path = "logs"\nformat = "nonesuch"', "is not a format"),
        ('path = "logs"\nretention = "nonesuch"', "no retention class"),
        ('path = "logs"\nby_project = true\nsubject_field = "user"', "each say whose"),
        ('path = ".."', "Sourcekeep's own files"),
    ],
)
def test_a_server_does_not_start_with_a_watch_that_cannot_work(keep, service, setting, complaint):
    keep.configure(f"[watch.bad]\n{setting}")
    service.follow_settings()
    with pytest.raises(BadSetting, match=complaint):
        Scheduler(service, Mock())
