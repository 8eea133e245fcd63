"""What is particular to each format."""

import csv
import json
import re

import pytest

from support.histories import (
    CALL,
    FOUND,
    RESULT,
    START,
    USE,
    announced,
    code_line,
    letta,
    lines,
    model_call,
    node,
    otlp,
    rollout,
    shown,
    span,
    text,
    tree,
)
from support.importing import outcome, records, turns
from support.outside import shared

# Histories, and the person's and the assistant's messages, where they differ from the counts in ORIGINS.tsv.
DIFFERENCES = {
    "claude-ai/osteele_rendering.json": (
        (1, 3, 6),
        "One reply is only a tool call. ORIGINS counts the flat text beside it, and we read blocks first.",
    ),
    "claude-code/agentsessions_small.jsonl": (
        (2, 3, 2),
        "A composite of two session ids. Lines that repeat a uuid and its text are one event, a queued prompt is the"
        " person's, and a '<synthetic>' reply is no model's.",
    ),
    "codex/agentsessions_small.jsonl": (
        (2, 1, 5),
        "A composite of two session ids. Its later prompts are a sub-agent's, and we read replies in all streams.",
    ),
}


def test_real_files_have_the_counts_of_their_origins(keep):
    with shared("ORIGINS.tsv").open() as table:
        rows = [row for row in csv.DictReader(table, delimiter="\t") if row["file"].startswith("histories/")]
    assert len(rows) == sum(path.is_file() for path in shared("histories").rglob("*"))
    found, expected = {}, {}
    for number, row in enumerate(rows):
        name = row["file"].removeprefix("histories/")
        reply = keep("ingest", shared(row["file"]), "--subject", f"s{number}", exit=int("truncated" in name))
        # ORIGINS counts the current thread, and no message that is only a tool call.
        events = [each for each in keep("events", "--subject", f"s{number}")["events"] if not each["branch"]]
        roles = [e["role"] for e in events if e["role"] != "assistant" or not re.match(r"[\w.-]+\(", e["text"])]
        found[name] = reply["histories"], roles.count("user"), roles.count("assistant")
        counts = tuple(int(row[key]) for key in ("conversations", "user_messages", "assistant_messages"))
        # An agent with no dialogue makes no history.
        expected[name] = DIFFERENCES[name][0] if name in DIFFERENCES else counts if any(counts[1:]) else (0, 0, 0)
    assert found == expected


@pytest.mark.parametrize(
    ("name", "histories", "events"),
    [
        ("locomo/locomo-half.json", 136, 2960),
        ("longmemeval/longmemeval_sample.json", 4, 48),
        ("sgd/dev_dialogues_003.json", 128, 1732),
    ],
)
def test_real_benchmarks(name, histories, events):
    found = records(shared(f"benchmarks/{name}").read_bytes())
    assert (len({each.history for each in found}), len(found)) == (histories, events)
    assert not [each for each in found if b"has_answer" in each.original or each.role == "system"]


def test_chatgpt_keeps_the_profile_tools_and_thinking_off_the_person():
    profile = node("p", "root", "user", "")
    profile["p"]["message"]["content"] = {"content_type": "user_editable_context", "user_profile": "A vet."}
    found = records(
        tree(
            profile,
            node("s", "p", "system", "", None),
            node("u", "s", "user", "Hi", None),
            node("t", "u", "assistant", "Hmm", kind="thoughts"),
            node("c", "t", "assistant", "print(6)", recipient="python"),
            node("r", "c", "tool", "6", metadata={"aggregate_result": {"code": "print(6)"}}),
            node("a", "r", "assistant", "Six. \ue200cite\ue202turn0search1\ue201"),
        )
    )
    expected = [("system", "A vet."), ("user", "Hi"), ("assistant", "python(print(6))"), ("tool", "6")]
    assert [(each.role, each.text) for each in found] == [*expected, ("assistant", "Six.")]
    assert (found[1].time, b"print" in found[3].original) == (START, False)


def test_branches_are_marked_and_a_change_of_branch_adds_only_what_is_new(keep):
    start = (
        node("q", "root", "user", "Question"),
        node("a", "q", "assistant", "First"),
        node("b", "q", "assistant", "Second"),
    )
    keep.ingest([tree(*start)], "--subject", "ann")
    assert [each["branch"] for each in keep("events")["events"]] == [None, "a", None]
    assert "assistant (branch a): First" in keep.run("events")[1]
    reply = keep.ingest([tree(*start, node("c", "a", "user", "Thanks"))], "--subject", "ann")
    assert (reply["events"], reply["duplicates"]) == (1, 3)


def test_an_index_gives_only_the_turns_of_the_current_thread(keep, server):
    keep.configure(server.settings())
    start = node("a", "root", "user", "My order is QX-7F3K."), node("b", "root", "user", "My order is NEW-1111.")
    keep.ingest([tree(*start)], "--subject", "ann")
    keep.build("index", "embeddings", "--embedder", "remote")
    assert keep.items("index") == ["My order is NEW-1111."]
    keep.ingest([tree(*start, node("c", "a", "user", "Thanks."))], "--subject", "ann")
    assert keep.items("index") == []
    keep("repair", "index")
    assert keep.items("index") == ["My order is QX-7F3K.", "Thanks."]


def test_a_chat_that_a_later_export_marks_do_not_remember_leaves_every_view_and_awaits_erasure(keep):
    chat = node("a", "root", "user", "My order is QX-7F3K.")
    other = tree(node("b", "root", "user", "My locker is LK-5521."), id="other")
    keep.ingest([tree(chat), other], "--subject", "ann")
    keep.build()
    later = [tree(chat, is_do_not_remember=True), other]
    assert keep.ingest(later, "--subject", "ann", "--dry-run")["warnings"] and len(keep.items()) == 2
    for warnings in (1, 0):
        assert len(keep.ingest(later, "--subject", "ann")["warnings"]) == warnings
        assert keep.items() == ["My locker is LK-5521."]
        keep("repair", "notes", "--full")
    assert [(each["subject"], each["history"]) for each in keep("erasure-request", "list")["requests"]] == [
        ("ann", "chat")
    ]


def test_do_not_remember_is_a_skip_by_policy(keep):
    private = tree(node("a", "root", "user", "Private"), is_do_not_remember=True, id="other")
    reply = keep.ingest([{"conversations": [private, tree(node("a", "root", "user", "Open"))]}], "--subject", "ann")
    assert (reply["not_kept"], keep.texts()) == (1, ["Open"])
    assert "is_do_not_remember" in reply["skipped"][0]["reason"]


def test_a_bad_conversation_or_a_cycle_costs_nothing_else():
    cycle = tree(node("a", "b", "user", "One"), node("b", "a", "user", "Two"), node("c", "absent", "user", "Three"))
    texts, skips = outcome([cycle, {"mapping": None}, tree(node("a", "root", "user", "Four"), id=9)])
    assert (sorted(texts), [skip.where for skip in skips]) == (["Four", "One", "Three", "Two"], ["file: record 2"])


def test_claude_ai_splits_a_message_and_marks_retries():
    def message(id, parent, sender, content, **more):
        return {"uuid": id, "parent_message_uuid": parent, "sender": sender, "content": content, **more}

    hidden = {"type": "injected_prompt_block", "text": "Hidden"}
    reply = [{"type": "thinking", "thinking": "Hmm"}, USE, RESULT, text("<antThinking>Hm</antThinking>There.")]
    messages = [
        message(
            "q",
            "00000000-0000-4000-8000-000000000000",
            "human",
            [text("Where?"), hidden],
            text="Where? Hidden",
            attachments=[{"file_name": "a.txt", "extracted_content": "Pasted"}],
        ),
        message("a", "q", "assistant", reply, text=f"There. {FOUND}"),
        message("b", "q", "assistant", [], text="Retry"),
    ]
    found = records({"uuid": "c", "current_leaf_message_uuid": "a", "chat_messages": messages})
    assert [(each.role, each.text, each.branch) for each in found] == [
        ("system", "Hidden", None),
        ("user", "Where?", None),
        ("tool", "Pasted", None),
        ("assistant", "There.\nfind({})", None),
        ("tool", FOUND, None),
        ("assistant", "Retry", "b"),
    ]
    for word in (b"Hidden", b"Where?", b"Pasted", b"There.", FOUND.encode()):
        assert sum(word in each.original for each in found) == 1


def test_claude_code_gives_the_person_only_what_they_typed():
    log = [
        code_line("1", None, "user", "Fix it\n<system-reminder>Be careful</system-reminder>"),
        code_line("2", "1", "assistant", [{"type": "thinking", "thinking": "Hmm"}]),
        code_line("3", "2", "user", [RESULT, text("And test it")], toolUseResult={"stdout": FOUND}),
        code_line("4", "3", "user", "Skill text", isMeta=True),
        code_line("5", "4", "user", "So far...", isCompactSummary=True),
        code_line("6", None, "user", "Search the tree", isSidechain=True, agentId="x"),
        code_line("7", "5", "user", [text("[Request interrupted by user]")]),
        code_line("8", "7", "user", "<command-name>/clear</command-name>\n  <command-args></command-args>"),
        code_line("9", "8", "user", "Done", origin={"kind": "task-notification"}),
        {"type": "attachment", "uuid": "10", "attachment": {"type": "queued_command", "prompt": "Quickly"}},
        code_line("1", "10", "user", "A reused id\u2028on one line"),
    ]
    found = records(lines(log))
    own = [each for each in found if each.role == "user"]
    assert [each.text for each in own] == ["Fix it", "And test it", "Quickly", "A reused id\u2028on one line"]
    assert not [each for each in own if re.search(b"careful|LEIDEN", each.original)]
    assert len({each.id for each in found}) == len(found) == 12
    assert [each.branch for each in found if each.branch] == ["agent-x"]


def test_claude_code_marks_what_a_rewind_abandons():
    steps = [("a", None, "assistant"), ("q", "a", "user"), ("r", "q", "assistant"), ("q2", "a", "user")]
    assert [each.branch for each in records(lines(code_line(*step, "x") for step in steps))] == [None, "q", "q", None]


def completed(role, words):
    item = {"type": "UserMessage" if role == "user" else "AgentMessage", "content": [text(words, "Text")]}
    return "event_msg", {"type": "item_completed", "item": item}


@pytest.mark.parametrize(
    "streams",
    [[shown], [announced], [completed], [shown, announced], [announced, shown], [shown, announced, completed]],
)
def test_codex_records_a_message_once_wherever_the_log_is_cut(streams):
    said = [("user", "go"), ("user", "go"), ("assistant", "ok"), ("assistant", "ok"), ("user", "go")]
    added = [shown("user", "<environment_context>x</environment_context>"), shown("user", "# AGENTS.md instructions")]
    compacted = "compacted", {"replacement_history": [shown("user", "go")[1]]}
    log = rollout(*added, *(write(*turn) for turn in said for write in streams), compacted)
    assert [turn for turn in turns(lines(log)) if turn[0] != "system"] == said
    whole = {(each.id, each.content) for each in records(lines(log))}
    for end in range(4, len(log)):
        assert {(each.id, each.content) for each in records(lines(log[:end]))} <= whole, end


def test_codex_early_rollouts_and_sub_agents():
    items = [shown("user", "go")[1], {"type": "function_call", "name": "ls", "arguments": "{}", "call_id": "c"}]
    expected = [("user", "go"), ("assistant", "ls({})")]
    assert turns({"session": {"id": "s"}, "items": items}) == expected
    assert (
        turns(lines([{"id": "s", "timestamp": "2025-05-01T00:00:00Z"}, {"record_type": "state"}, *items])) == expected
    )
    log = rollout(("session_meta", {"id": "sub", "source": {"subagent": "review"}}), announced("user", "Review it"))
    assert turns(lines(log)) == [("system", "Review it")]


def test_tool_results_are_found_in_a_file_that_began_as_plain_text():
    first = {"messages": [{"role": "user", "content": "Hi"}]}
    second = {
        "request": {"system": [text("Rules")], "messages": [{"role": "user", "content": [RESULT]}]},
        "response": {"role": "assistant", "content": [text("Here"), USE]},
    }
    expected = [("user", "Hi"), ("system", "Rules"), ("tool", FOUND), ("assistant", "Here\nfind({})")]
    assert turns(lines([first, second])) == expected


def test_chats_that_share_an_id_are_all_kept(keep):
    def chat(*texts):
        return {"id": 1, "conversations": [{"from": "human", "value": each} for each in texts]}

    for new in (4, 0):
        assert keep.ingest([chat("a"), chat("a", "b"), chat("a", "c")], "--subject", "ann")["events"] == new


def test_sharegpt_variants():
    call = {"from": "function_call", "value": '{"name": "find", "arguments": {"a": 1}}'}
    assert turns([{"conversations": [call]}]) == [("assistant", 'find({"a":1})')]
    spoken = [{"speaker": "Bot", "text": "Hello"}, {"speaker": "Customer", "text": "Hi"}]
    assert turns(lines(spoken)) == turns({"turns": spoken}) == [("assistant", "Hello"), ("user", "Hi")]


def test_langchain_as_the_library_writes_it():
    from langchain_core import load, messages

    chat = [
        messages.SystemMessage("Rules"),
        messages.ChatMessage("Hi", role="user"),
        messages.AIMessage([USE], tool_calls=[{"id": "c1", "name": "find", "args": {}}]),
        messages.ToolMessage(FOUND, tool_call_id="c1"),
        messages.RemoveMessage(id="1"),
        messages.AIMessageChunk("", additional_kwargs={"function_call": CALL["function"]}),
    ]
    call = "assistant", "find({})"
    for dump in (messages.messages_to_dict(chat), load.dumpd(chat), [each.model_dump() for each in chat]):
        assert turns(dump) == [("system", "Rules"), ("user", "Hi"), call, ("tool", FOUND), call]


EXCHANGE = [("user", "Hi"), ("assistant", "Hello")]
NUMBERED = {"gen_ai.prompt.0.role": "user", "gen_ai.prompt.0.content": "Hi", "gen_ai.completion.0.content": "Hello"}
INFERENCE = {
    "llm.input_messages.0.message.role": "user",
    "llm.input_messages.0.message.contents.0.message_content.type": "text",
    "llm.input_messages.0.message.contents.0.message_content.text": "Hi",
    "llm.output_messages.0.message.content": "Hello",
}
EVENTS = [
    {"name": "gen_ai.user.message", "attributes": {"content": '[{"text": "Hi"}]'}},
    {"name": "gen_ai.choice", "attributes": {"message": '[{"text": "Hello"}]'}},
]
TAGS = [{"key": key, "type": "string", "value": value} for key, value in NUMBERED.items()]
LOGS = [
    {"traceId": "t", "spanId": "s", "timeUnixNano": f"{START}000000000", "eventName": name, "body": body}
    for name, body in (
        ("gen_ai.user.message", {"kvlistValue": {"values": [{"key": "content", "value": {"stringValue": "Hi"}}]}}),
        ("gen_ai.choice", {"message": {"content": "Hello"}, "index": 0}),
    )
]


@pytest.mark.parametrize(
    "trace",
    [
        {"batches": otlp(span("a", 0, NUMBERED))["resourceSpans"]},
        [otlp(span("a", 0, INFERENCE))],
        {"data": [{"spans": [{"traceID": "t", "spanID": "a", "startTime": START * 10**6, "tags": TAGS}]}]},
        [{"trace_id": "t", "span_id": "a", "start_time": START * 10**9, "attributes": {}, "events": EVENTS}],
        {"resourceLogs": [{"scopeLogs": [{"logRecords": LOGS}]}]},
    ],
)
def test_otel_envelopes_and_conventions(trace):
    assert turns(trace) == EXCHANGE
    assert {each.time for each in records(trace)} == {START}


def test_otel_keeps_a_resend_and_gives_no_sub_agent_prompt_to_the_person():
    call = model_call(EXCHANGE[:1], EXCHANGE[1:])
    spans = [
        span("a", 0, call),
        span("wrapper", 0, call),
        span("sub", 2, model_call([("user", "Look it up")], []), parent="tool"),
        span("tool", 1, {"gen_ai.operation.name": "execute_tool", "user.id": "bob"}),
        span("b", 3, call, "t2"),
    ]
    assert turns(otlp(*spans)) == [*EXCHANGE, ("system", "Look it up"), *EXCHANGE]
    assert {each.subject for each in records(otlp(*spans), subject_field="user.id")} == {"bob"}


def test_otel_names_messages_that_were_cut_and_keeps_the_whole_ones():
    call = model_call([*EXCHANGE, ("user", "A long one")], [])
    texts, (skip,) = outcome(otlp(span("a", 0, call | {"gen_ai.input.messages": call["gen_ai.input.messages"][:-9]})))
    assert (texts, "length limit" in skip.reason) == (["Hi", "Hello"], True)


def test_letta_old_layout_encoded_twice_and_replies_in_content():
    agent = json.loads(letta(["Hi"]))["agents"][0]
    agent["messages"].append({"role": "user", "content": [text('{"type": "heartbeat"}')]})
    assert [role for role, _ in turns(json.dumps(json.dumps(agent | {"core_memory": []})))] == [
        "tool",
        "user",
        "assistant",
        "system",
    ]
    reply = {
        "role": "assistant",
        "content": [{"type": "reasoning", "reasoning": "Hm"}, text("Hello")],
        "tool_calls": [CALL],
    }
    assert turns({"agents": [{"messages": [reply]}], "blocks": []}) == [("assistant", "Hello\nfind({})")]
