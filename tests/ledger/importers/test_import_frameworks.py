"""The Vercel AI SDK, smolagents and Hermes Agent."""

import json
import sqlite3
from contextlib import closing

import pytest

from sourcekeep.ledger.importers.formats import hermes, smolagents
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from support.importing import outcome, records, turns

pytestmark = pytest.mark.sqlite_only


def text(words):
    return {"type": "text", "text": words}


# The Vercel AI SDK

STEP = {"type": "step-start"}
QUESTION = {"id": "m1", "role": "user", "parts": [text("Is the ferry running?")]}
CALL = {"type": "tool-ferry", "toolCallId": "c1", "state": "input-available", "input": {"pier": "North"}}
RESULT = CALL | {"state": "output-available", "output": {"status": "fog"}}


def reply(*parts):
    return {"id": "m2", "role": "assistant", "parts": list(parts)}


def test_each_step_of_a_reply_is_followed_by_its_results_and_keeps_only_its_own_text():
    thinking = {"type": "reasoning", "text": "I should ask."}
    source = {"type": "source-url", "url": "https://ferry.example"}
    data = {"type": "data-map", "data": {"quay": 4}}
    read = records([QUESTION, reply(STEP, thinking, text("Let me see."), RESULT, STEP, source, text("It is."), data)])
    assert [(record.role, record.name, record.text) for record in read[1:]] == [
        ("assistant", None, 'Let me see.\nferry({"pier":"North"})'),
        ("tool", "ferry", '{"status":"fog"}'),
        ("assistant", None, "It is."),
        ("tool", "data-map", '{"quay":4}'),
    ]
    for words in (b"Let me see", b"North", b"fog", b"It is.", b"quay"):
        assert sum(words in record.original for record in read) == 1
    assert {record.format for record in read} == {"vercel"}


def test_a_reply_that_goes_on_after_its_tool_has_run_keeps_its_ids():
    before = records({"id": "chat", "messages": [QUESTION, reply(STEP, CALL)]})
    after = records({"id": "chat", "messages": [QUESTION, reply(STEP, RESULT, STEP, text("It is."))]})
    assert [(record.id, record.content) for record in after[:2]] == [(record.id, record.content) for record in before]
    assert len({record.id for record in after}) == 4


@pytest.mark.parametrize("has_parts", [True, False])
def test_version_4_is_read_though_its_first_message_looks_like_any_other(has_parts):
    invocation = {"state": "result", "toolCallId": "c1", "toolName": "ferry", "args": {}, "result": "fog"}
    message = {"id": "m2", "role": "assistant", "content": "Let me see.", "toolInvocations": [invocation]}
    if has_parts:
        message["parts"] = [text("Let me see."), {"type": "tool-invocation", "toolInvocation": invocation}]
    read = records([{"id": "m1", "role": "user", "content": "Hi."}, message])
    assert [record.text for record in read] == ["Hi.", "Let me see.\nferry({})", "fog"]
    assert b"fog" not in read[1].original


@pytest.mark.parametrize(
    ("fields", "result"),
    [
        ({"output": {"text": "fog", "knots": 7}}, '{"text":"fog","knots":7}'),
        ({"state": "output-denied", "approval": {"approved": False, "reason": "Too dear"}}, "[denied]\nToo dear"),
    ],
)
def test_all_that_came_of_a_call_is_its_result(fields, result):
    _, call, answer = records([QUESTION, reply(CALL | {"state": "output-available"} | fields)])
    assert (answer.role, answer.text) == ("tool", result)
    assert b"fog" not in call.original and b"dear" not in call.original


def test_a_tools_error_is_read_from_the_messages_that_a_model_is_sent():
    failed = {"type": "tool-result", "toolName": "ferry", "output": {"type": "error-text", "value": "No such pier"}}
    assert turns([QUESTION, {"role": "tool", "content": [failed]}])[1] == ("tool", "No such pier")


def test_words_in_a_part_of_an_unknown_kind_are_named():
    unknown = {"id": "m3", "role": "user", "parts": [{"type": "dictation", "text": "Is there a later one?"}]}
    _, [skip] = outcome([QUESTION, unknown])
    assert "would have no text" in skip.reason


def test_a_chat_of_text_alone_has_the_events_that_the_general_importer_gives_it():
    chat = [QUESTION, reply(text("It is."))]
    general = records(chat, format="openai")
    assert [(each.history, each.id, each.content) for each in records(chat)] == [
        (each.history, each.id, each.content) for each in general
    ]


# smolagents

TASK = {"task": "How deep is the lake?", "task_images": None}
INPUTS = [{"role": "user", "content": [text("New task:\nHow deep is the lake?")]}]


def action(**fields):
    empty = dict.fromkeys(["model_output", "observations", "error", "action_output", "tool_calls"])
    return empty | {"step_number": 1, "timing": {"start_time": 1748872805.0}, "model_input_messages": INPUTS} | fields


def test_plans_calls_errors_and_the_answer_are_read_from_the_result_of_a_run():
    call = {"id": "c", "type": "function", "function": {"name": "search", "arguments": {"q": "lake"}}}
    steps = [
        TASK,
        {"plan": "Search first.", "model_output_message": {}, "timing": {"start_time": 1748872800.0}},
        action(tool_calls=[call], error={"type": "AgentError", "message": "No network."}),
        action(action_output="About 40 metres."),
    ]
    read = records({"output": "About 40 metres.", "user": "bea", "steps": steps}, subject_field="user")
    assert [(record.role, record.text) for record in read] == [
        ("user", "How deep is the lake?"),
        ("assistant", "Search first."),
        ("assistant", 'search({"q":"lake"})'),
        ("tool", "No network."),
        ("assistant", "About 40 metres."),
    ]
    assert (read[0].subject, read[0].best_time) == ("bea", 1748872800)
    assert not any(b"How deep" in record.original for record in read[1:])


def test_a_call_that_failed_is_taken_from_the_models_message():
    call = {"id": "c1", "type": "function", "function": {"name": "sound", "arguments": {"lake": "Mare"}}}
    failed = action(tool_calls=[], model_output_message={"tool_calls": [call]}, error={"message": "No such lake"})
    assert turns([TASK, failed])[1:] == [("assistant", 'sound({"lake":"Mare"})'), ("tool", "No such lake")]


def test_what_smolagents_adds_to_a_task_or_a_plan_is_not_the_persons():
    added = "You have been provided with these additional arguments, that you can access:\n{'lake': 'Mare'}."
    task = f"How deep is the lake?\n{added}"
    assert turns([TASK | {"task": task}]) == [("system", added), ("user", "How deep is the lake?")]
    said = [f"New task:\n{task}", "Now go on and execute this plan."]
    read = turns([{"role": "user", "content": [text(words)]} for words in said])
    assert [words for role, words in read if role == "user"] == ["New task:\nHow deep is the lake?"]


def test_steps_without_times_stream():
    steps = (Value("file", action(timing=None, model_output="On."), None) for _ in range(2000))
    assert next(smolagents.read(steps, Options(subject="ann"))).text == TASK["task"]
    assert next(steps, None)


def test_older_steps_without_the_tasks_own_take_it_from_their_inputs():
    old = {"step": 1, "start_time": 1748872805.0, "model_output": "I look.", "observations": "40"}
    step = old | {"model_input_messages": INPUTS}
    assert turns([step, step]) == [("user", "How deep is the lake?"), *[("assistant", "I look."), ("tool", "40")] * 2]


def test_each_run_of_a_file_is_a_history_and_what_is_no_step_is_named():
    lines = [{"steps": [TASK | {"task": task}, action(model_output="I look.")]} for task in ("One?", "Two?")]
    assert len({record.history for record in records("\n".join(map(json.dumps, lines)))}) == 2
    texts, [skip] = outcome([TASK, {"remark": "Something else."}])
    assert texts == ["How deep is the lake?"]
    assert "no step" in skip.reason


def test_the_line_after_a_plan_and_a_tools_picture_are_not_the_persons():
    messages = [
        *INPUTS,
        {"role": "assistant", "content": [text("Search first.")]},
        {"role": "user", "content": [text("Now proceed and carry out this plan.")]},
        {"role": "tool-call", "content": [text("Calling tools:\n[]")]},
        {"role": "user", "content": [{"type": "image", "image": "AAAA"}]},
    ]
    assert [role for role, _ in turns(messages)] == ["user", "assistant", "system", "assistant", "tool"]


# Hermes Agent

SESSION = "20260506_101500_4be1c2"
BEGAN = 1778062500.0
SCHEMA = """
CREATE TABLE sessions (id TEXT PRIMARY KEY, source, user_id, model_config, parent_session_id, started_at, end_reason);
CREATE TABLE messages (
    id INTEGER PRIMARY KEY AUTOINCREMENT, session_id, role, content, tool_calls, tool_call_id, timestamp,
    active DEFAULT 1, compacted DEFAULT 0, display_identity
);
"""


def row(role, content, seconds, **fields):
    return {"session_id": SESSION, "role": role, "content": content, "timestamp": BEGAN + seconds} | fields


def state_db(path, rows, *other_sessions):
    sessions = [{"id": SESSION, "source": "telegram", "user_id": "4711", "started_at": BEGAN}, *other_sessions]
    path.unlink(missing_ok=True)
    with closing(sqlite3.connect(path)) as db, db:
        db.executescript(SCHEMA)
        for table, members in (("sessions", sessions), ("messages", rows)):
            for member in members:
                marks = ", ".join("?" * len(member))
                db.execute(f"INSERT INTO {table} ({', '.join(member)}) VALUES ({marks})", list(member.values()))
    return path.read_bytes()


def log(*messages):
    return {
        "session_id": SESSION,
        "platform": "cli",
        "session_start": "2026-05-06T10:15:00",
        "messages": list(messages),
    }


def test_rewound_rows_are_on_a_branch_and_compacted_ones_are_live_and_recorded_once(tmp_path):
    call = json.dumps([{"id": "c", "function": {"name": "read", "arguments": "{}"}}])
    summary = "[CONTEXT COMPACTION — REFERENCE ONLY] A book.\n\n--- END OF CONTEXT SUMMARY — respond below ---"
    rows = [
        row("session_meta", None, 0),
        row("user", "\0json:" + json.dumps([text("When is it due?")]), 1, active=0, compacted=1),
        row("assistant", None, 2, tool_calls=call, active=0, compacted=1, display_identity=b"\xff"),
        row("tool", "21 May", 3, tool_call_id="c", active=0),
        row("user", summary, 4),
        row("tool", "21 May", 3, tool_call_id="c"),
        row("user", "Renew it.", 5, active=0),
        row("user", "Yes.", 6),
        row("user", "Yes.", 7),
    ]
    read = records(state_db(tmp_path / "state.db", rows), subject=None)
    assert [(record.role, record.text, bool(record.branch)) for record in read] == [
        ("user", "When is it due?", False),
        ("assistant", "read({})", False),
        ("tool", "21 May", False),
        ("system", summary, False),
        ("user", "Renew it.", True),
        ("user", "Yes.", False),
        ("user", "Yes.", False),
    ]
    assert len({record.id for record in read}) == 7
    assert {(record.subject, record.history) for record in read} == {("4711", SESSION)}


def test_hermes_own_notes_are_split_from_the_persons_words():
    messages = [
        {"role": "user", "content": "[System note: The last turn was cut short.]\n\nGo on."},
        {"role": "user", "content": "[IMPORTANT: Background process p1 completed.]"},
        {"role": "user", "content": "[urgent] Call me."},
    ]
    read = records(log(*messages))
    assert [record.text for record in read if record.role == "user"] == ["Go on.", "[urgent] Call me."]
    assert [b"Go on" in record.original for record in read] == [False, True, False, False]


def test_a_delegates_prompt_is_not_the_persons_and_several_users_are_warned_of(tmp_path):
    delegate = {
        "id": "d",
        "source": "cli",
        "user_id": "9",
        "model_config": '{"_delegate_from": "x"}',
        "started_at": BEGAN,
    }
    rows = [row("user", "Find it.", 1), row("user", "Search the shelf.", 2, session_id="d")]
    warnings = []
    read = turns(state_db(tmp_path / "state.db", rows, delegate), warn=warnings.append)
    assert read == [("user", "Find it."), ("system", "Search the shelf.")]
    assert "--subject-field user_id" in warnings[0]


def test_a_session_is_recorded_once_from_its_database_its_logs_and_its_fork(keep, tmp_path):
    home = tmp_path / "hermes"
    (home / "sessions").mkdir(parents=True)
    rows = [row("user", "When is it due?", 1), row("assistant", "On 21 May.", 2)]
    in_fork = [each | {"session_id": "fork"} for each in [*rows, row("user", "When is it due?", 60)]]
    fork = {"id": "fork", "source": "cli", "parent_session_id": SESSION, "started_at": BEGAN + 30}
    state_db(home / "state.db", rows + in_fork, fork)
    plain = [{"role": each["role"], "content": each["content"]} for each in rows]
    (home / "sessions" / f"session_{SESSION}.json").write_text(json.dumps(log(*plain)))
    lines = [each | {"timestamp": "2026-05-06T10:15:09"} for each in [{"role": "session_meta"}, *plain]]
    (home / "sessions" / f"{SESSION}.jsonl").write_text("\n".join(map(json.dumps, lines)))

    assert keep("ingest", home, "--subject", "ann")["events"] == 3
    assert keep("ingest", home, "--subject", "ann")["events"] == 0
    assert len(keep("events", "--history", "fork")["events"]) == 1


def test_rows_that_are_written_again_with_new_ids_and_times_add_nothing(keep, tmp_path):
    path = tmp_path / "state.db"
    state_db(path, [row("user", "When is it due?", 1)])
    keep("ingest", path)
    state_db(path, [row("user", "When is it due?", 50, id=7), row("assistant", "On 21 May.", 51)])
    assert keep("ingest", path)["events"] == 1


def test_logs_and_exports_keep_the_events_that_the_general_importer_gives_them():
    rows = [row("user", "When is it due?", 1, id=41), row("assistant", "On 21 May.", 2, id=42)]
    export = {"id": SESSION, "source": "cli", "started_at": BEGAN, "end_reason": None, "messages": rows}
    for file in (export, log({"role": "user", "content": "Hi."}, {"role": "assistant", "content": "Hello."})):
        read = records(file)
        assert {record.format for record in read} == {"hermes"}
        assert [(each.history, each.id, each.content) for each in read] == [
            (each.history, each.id, each.content) for each in records(file, format="openai")
        ]


def test_a_gateways_log_over_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(hermes, "_MAX_LOG_BYTES", 100)
    texts, (skip,) = outcome([{"role": "session_meta"}, *[{"role": "user", "content": "Hello there."}] * 9])
    assert (texts, "read whole" in skip.reason) == ([], True)
