"""The session logs of Cursor, Copilot CLI and OpenClaw."""

import json
import sqlite3
from contextlib import closing
from datetime import datetime

import pytest
import zstandard

from sourcekeep.ledger.histories.event_records import is_abandoned
from sourcekeep.ledger.importers.formats import openclaw
from support.importing import outcome, records, turns

pytestmark = pytest.mark.sqlite_only

CHAT = "d41d4e81-0000-4000-8000-3f605d031000"


def log(*lines):
    return "".join(json.dumps(line) + "\n" for line in lines)


def holders(text, read):
    """Return the role of each record whose original has this text."""
    return [record.role for record in read if text.encode() in record.original]


def cursor(role, text):
    return {"role": role, "message": {"content": [{"type": "text", "text": text}]}}


def query(text):
    return cursor("user", f"<user_query>\n{text}\n</user_query>")


@pytest.mark.parametrize(
    ("text", "typed", "added"),
    [
        ("<user_query>\nUse </user_query> here.\n</user_query>", "Use </user_query> here.", None),
        ("<attached_files>\nA = 1\n</attached_files>\n<user_query>\nWhy?\n</user_query>", "Why?", "A = 1"),
        ("What does <b>this</b> do?", "What does <b>this</b> do?", None),
        ("<available_subagent_types>\nexplore\n</available_subagent_types>", None, "explore"),
        ("<user_query>Briefly inform the user about the task result.</user_query>", None, "Briefly"),
    ],
)
def test_cursor_gives_the_person_only_what_was_typed(text, typed, added):
    read = records(log(cursor("user", text), {"type": "turn_ended", "status": "success"}))
    assert {record.role: record.text for record in read}.get("user") == typed
    if added:
        assert holders(added, read) == ["system"]


def test_cursor_dates_a_turn_by_its_prompt_and_drops_hidden_thinking():
    stamped = "<timestamp>Monday, Sep 14, 2026, 8:46 PM (UTC+5:30)</timestamp>\n<user_query>\nHi\n</user_query>"
    read = records(
        log(cursor("user", stamped), cursor("assistant", "[REDACTED]"), cursor("assistant", "Hey\n\n[REDACTED]"))
    )
    time = datetime.fromisoformat("2026-09-14T15:16Z").timestamp()
    assert [(record.text, record.best_time) for record in read] == [("Hi", time), ("Hey", time)]


def test_cursor_sub_agents_join_the_chat_that_the_file_names(keep, tmp_path):
    folder = tmp_path / ".cursor/projects/shop/agent-transcripts" / CHAT
    (folder / "subagents").mkdir(parents=True)
    (folder / f"{CHAT}.jsonl").write_text(log(query("Fix it."), cursor("assistant", "Done.")))
    (folder / "subagents/a1.jsonl").write_text(log(query("Find the bug."), cursor("assistant", "Line 4.")))
    (folder.parents[1] / "worker.log").write_text("The worker has started.\n")
    keep("ingest", tmp_path / ".cursor", "--subject", "ann")
    assert {
        (event["history"], event["role"], event["text"], event["branch"]) for event in keep("events")["events"]
    } == {
        (CHAT, "user", "Fix it.", None),
        (CHAT, "assistant", "Done.", None),
        (CHAT, "system", "<user_query>\nFind the bug.\n</user_query>", "agent-a1"),
        (CHAT, "assistant", "Line 4.", "agent-a1"),
    }


def copilot(*events):
    lines = [("session.start", {"sessionId": CHAT, "startTime": "2026-06-18T13:00:00Z"}), *events]
    return log(*({"type": kind, "data": data, "id": f"e{number}"} for number, (kind, data) in enumerate(lines)))


@pytest.mark.parametrize(
    ("kind", "data", "expected"),
    [
        ("user.message", {"content": "Hi", "source": "user"}, [("user", "Hi")]),
        ("user.message", {"content": "Use pytest.", "source": "skill-tests"}, [("system", "Use pytest.")]),
        ("user.message", {"content": "Go on.", "isAutopilotContinuation": True}, [("system", "Go on.")]),
        ("user.message", {"content": "", "attachments": [{"path": "a.png"}]}, [("user", "[file]")]),
        ("assistant.message", {"content": "", "reasoningText": "Hm.", "toolRequests": None}, []),
        ("assistant.reasoning", {"content": "Hm."}, []),
        ("model.message", {"content": "A title"}, []),
        ("tool.execution_start", {"toolCallId": "c", "toolName": "ls", "arguments": {}}, [("assistant", "ls({})")]),
        ("tool.execution_complete", {"success": False, "error": {"message": "Denied."}}, [("tool", "Denied.")]),
        ("session.compaction_complete", {"summaryContent": "So far."}, [("system", "So far.")]),
        ("session.error", {"message": "No quota."}, [("system", "No quota.")]),
        ("later.invention", {"content": "New text."}, [("system", "New text.")]),
    ],
)
def test_what_a_copilot_event_says(kind, data, expected):
    assert turns(copilot(("user.message", {"content": "Begin."}), (kind, data)))[1:] == expected


def test_copilot_records_a_call_once_and_keeps_sub_agents_apart():
    read = records(
        copilot(
            ("assistant.message", {"toolRequests": [{"toolCallId": "c", "name": "task", "arguments": {}}]}),
            ("tool.execution_start", {"toolCallId": "c", "toolName": "task", "arguments": {}}),
            ("user.message", {"content": "Look around.", "parentToolCallId": "c"}),
            ("tool.execution_complete", {"toolCallId": "c", "result": {"content": "Nothing."}}),
        )
    )
    assert [(record.role, record.name, record.text, record.branch) for record in read] == [
        ("assistant", None, "task({})", None),
        ("system", None, "Look around.", "agent-c"),
        ("tool", "task", "Nothing.", None),
    ]
    start = datetime.fromisoformat("2026-06-18T13:00Z").timestamp()
    assert {(record.history, record.best_time) for record in read} == {(CHAT, start)}


HEADER = {"type": "session", "version": 3, "id": CHAT, "timestamp": "2026-03-12T07:00:00Z", "cwd": "/"}


def claw(id, parent, text, role="user", **more):
    message = {"role": role, "content": [{"type": "text", "text": text}], "timestamp": 1_773_298_860_000} | more
    return {"type": "message", "id": id, "parentId": parent, "message": message}


SENDER = '{\n  "sender": "Ann"\n}'


@pytest.mark.parametrize(
    "text",
    [
        f"Conversation info (untrusted metadata):\n```json\n{SENDER}\n```\n\n[Thu 2026-03-12 07:01 UTC] Is it wet?",
        f"Sender: ⟦openclaw:ctx⟧\n```json\n{SENDER}\n```\n\nIs it wet?",
        "[Telegram Ann id:42 +2m 2026-03-12 07:01 UTC] Is it wet?\n[message_id: 7]",
        "System: [2026-03-12 07:00:10 UTC] Exec completed for Ann\n\nIs it wet?",
        "<relevant-memories>\n- Ann cycles.\n</relevant-memories>\n\nIs it wet?",
        "[Chat messages since your last reply]\nAnn: hi\n\n[Current message - respond to this]\nIs it wet?",
    ],
)
def test_openclaw_keeps_the_gateways_text_apart(text):
    read = records(log(HEADER, claw("q", None, text)))
    assert [record.text for record in read if record.role == "user"] == ["Is it wet?"]
    assert (holders("Ann", read), holders("wet", read)) == (["system"], ["user"])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (claw("q", None, "[Note] System: down?"), ("user", "[Note] System: down?")),
        (claw("q", None, "Read HEARTBEAT.md if it exists."), ("system", "Read HEARTBEAT.md if it exists.")),
        (claw("q", None, "Report.", provenance={"kind": "inter_session"}), ("system", "Report.")),
        (
            claw("a", None, "<think>Hm.</think><final>[[reply_to_current]] Yes.</final>", "assistant"),
            ("assistant", "Yes."),
        ),
        (claw("a", None, "", "assistant", errorMessage="Overloaded."), ("system", "Overloaded.")),
        (claw("a", None, "", "bashExecution", command="ls", output="a.txt"), ("tool", "$ ls\na.txt")),
        ({"type": "compaction", "id": "s", "summary": "So far."}, ("system", "So far.")),
    ],
)
def test_what_an_openclaw_entry_says(line, expected):
    assert turns(log(HEADER, line)) == [expected]


@pytest.mark.parametrize(
    ("more", "aside"),
    [
        pytest.param([claw("s", "a", "Again.")], {"r"}, id="edited"),
        pytest.param([{"type": "leaf", "id": "l", "parentId": "r", "targetId": "q"}], {"a", "r"}, id="rewound"),
        pytest.param([claw("n", None, "A note.", "assistant"), claw("s", "n", "On.")], set(), id="note without parent"),
        pytest.param([claw("s", "lost", "On.")], set(), id="lost line"),
        pytest.param(
            [claw("n", "r", "By the way.") | {"appendMode": "side"}, claw("s", "n", "On.")], {"n"}, id="aside"
        ),
    ],
)
def test_openclaw_follows_its_tree(more, aside):
    read = records(log(HEADER, claw("q", None, "Hi"), claw("a", "q", "Yes?", "assistant"), claw("r", "a", "So"), *more))
    assert {record.id for record in read if record.branch} == aside


def test_a_long_openclaw_log_stays_one_thread_across_windows(monkeypatch):
    monkeypatch.setattr(openclaw, "_WINDOW_BYTES", 2000)
    read = records(log(HEADER, *(claw(f"m{number}", f"m{number - 1}", "Hi") for number in range(20))))
    assert [record.branch for record in read] == [None] * 20


def test_an_openclaw_trajectory_is_refused():
    line = {"traceSchema": "openclaw-trajectory", "data": {"messagesSnapshot": [{"role": "user", "content": "Hi"}]}}
    texts, [skip] = outcome(log(line, line))
    assert texts == []
    assert "trajectories" in skip.reason


def ingest(keep, path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(content)
    return keep("ingest", path, "--subject", "ann")["events"]


def not_abandoned(keep):
    return [event["text"] for event in keep("events")["events"] if not is_abandoned(event["branch"])]


def test_a_rewritten_cursor_transcript_abandons_only_what_was_edited(keep, tmp_path):
    main = tmp_path / CHAT / f"{CHAT}.jsonl"
    ingest(keep, main, log(query("Fix it."), query("In Perl."), cursor("assistant", "Done.")))
    ingest(keep, main.parent / "subagents/a1.jsonl", log(cursor("assistant", "Line 4.")))
    assert ingest(keep, main, log(query("Fix it."), query("In Go."))) == 1
    assert not_abandoned(keep) == ["Fix it.", "Line 4.", "In Go."]


def test_a_copilot_rewind_cuts_the_file_and_the_thread(keep, tmp_path):
    for last in ("In Perl.", "In Go."):
        content = copilot(("user.message", {"content": "Fix it."}), ("user.message", {"content": last}))
        ingest(keep, tmp_path / "events.jsonl", content.replace('"e2"', json.dumps(last)))
    assert not_abandoned(keep) == ["Fix it.", "In Go."]


def test_an_openclaw_fork_does_not_bring_back_its_erased_parent(keep, tmp_path):
    opening = claw("q", None, "I am ill.")
    ingest(keep, tmp_path / "parent.jsonl", log(HEADER, opening))
    keep("erase", "--subject", "ann", "--history", CHAT, "--yes")
    fork = HEADER | {"id": "fork", "parentSession": "parent.jsonl"}
    ingest(keep, tmp_path / "fork.jsonl", log(fork, opening, claw("r", "q", "Go on.", timestamp=1_773_399_999_000)))
    assert not_abandoned(keep) == ["Go on."]


@pytest.mark.parametrize(
    "content",
    [
        log({"type": "turn_ended", "status": "success"}),
        copilot(("session.info", {"message": "You are logged in now."})),
    ],
)
def test_a_session_in_which_nobody_spoke_is_no_error(content):
    assert records(content) == []


def test_openclaw_reads_a_result_inside_a_block_of_its_own():
    block = {"type": "toolResult", "id": "c1", "name": "ls", "content": "rota.txt", "text": "rota.txt"}
    message = {"role": "toolResult", "toolName": "ls", "content": [block], "timestamp": 1771923603000}
    assert turns([{"type": "message", "id": "m1", "parentId": None, "message": message}]) == [("tool", "rota.txt")]


def openclaw_database(path, lines):
    """Write a session's lines as rows, of which every other one is compressed."""
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("CREATE TABLE transcript_events (session_id, seq, event_json, event_zstd, created_at)")
        database.execute("CREATE TABLE session_transcript_cold_archives (session_id)")
        for seq, line in enumerate(map(json.dumps, lines)):
            payload = (None, zstandard.compress(line.encode())) if seq % 2 else (line, None)
            database.execute("INSERT INTO transcript_events VALUES (?, ?, ?, ?, 0)", (CHAT, seq, *payload))
    return path


def test_openclaws_database_gives_the_events_of_its_logs(keep, tmp_path):
    lines = [HEADER, *(claw(f"m{n}", f"m{n - 1}" if n else None, f"Note {n}") for n in range(120))]
    (tmp_path / "agent").mkdir()
    openclaw_database(tmp_path / "agent/openclaw-agent.sqlite", lines)
    assert keep("ingest", tmp_path / "agent", "--subject", "ann")["events"] == 120
    assert keep.ingest(lines, "--subject", "ann")["duplicates"] == 120


def test_what_cannot_be_read_of_openclaws_database_is_named(tmp_path):
    path = openclaw_database(tmp_path / "agent.sqlite", [HEADER, claw("a", None, "One"), claw("b", "a", "Two")])
    with closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE transcript_events SET event_zstd = x'0102030405060708' WHERE seq = 1")
        database.execute("INSERT INTO session_transcript_cold_archives VALUES ('older')")
    texts, (damaged, archived) = outcome(path.read_bytes())
    assert (texts, damaged.where) == (["Two"], "file: session 1, row 1")
    assert "has archived" in archived.reason


def test_cursors_plain_text_transcript_is_refused_as_what_it_is():
    content = "user:\n<user_query>\nAdd oat milk, please.\n</user_query>\n\nassistant:\nIt is on the list.\n"
    _, (skip,) = outcome(content, name=f"agent-transcripts/{CHAT}.txt")
    assert "Cursor's older transcripts" in skip.reason


def test_a_copilot_call_that_is_logged_before_its_message_comes_once():
    call = {"toolCallId": "c", "arguments": {}}
    asked = ("assistant.message", {"content": "I look.", "toolRequests": [call | {"name": "ls"}]})
    logged = copilot(
        ("user.message", {"content": "Go."}), ("tool.execution_start", call | {"toolName": "ls"}), asked, asked
    )
    assert [text for _, text in turns(logged)] == ["Go.", "ls({})", "I look.", "I look.\nls({})"]


def test_cursors_lines_may_have_other_fields_unless_those_would_be_lost():
    line = {"role": "user", "message": {"content": [{"type": "text", "text": "Is it open?"}]}}
    [record] = records([line | {"model": "auto", "metadata": {"mode": "ask"}}])
    assert (record.format, record.role, record.text) == ("cursor", "user", "Is it open?")
    for lost in ({"conversation": {"id": "c1"}}, {"note": "It was said at the desk."}):
        assert outcome([line | lost])[0] == []
