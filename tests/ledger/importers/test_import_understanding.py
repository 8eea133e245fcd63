"""A file that was not understood is refused with what was seen, and the summary shows how a file was read."""

import json

import pytest

from sourcekeep.ledger.base.times import iso
from support.histories import START, code_line, lines, rollout
from support.importing import outcome, records, turns

ASKED = "Where is my order?"
TOLD = "It is in Leiden."
CHAT = [{"role": "user", "content": ASKED}, {"role": "assistant", "content": TOLD}]
EXCHANGE = [("user", ASKED), ("assistant", TOLD)]


@pytest.mark.parametrize(
    ("content", "seen"),
    [
        ([{"role": "user", "content": "", "body": ASKED}], "1 of 1 messages would have no text"),
        ([{"role": "user", "content": {"words": ASKED}}], "would be JSON"),
        ([{"role": "user", "content": json.dumps([{"type": "text", "text": ASKED}])}], "would be JSON"),
        ([{"text": ASKED, "kind": "user"}, {"text": TOLD, "kind": "bot"}], "'kind' seems to say who speaks"),
        ([{"text": ASKED, "mine": True}, {"text": TOLD, "mine": False}], "'mine' seems to say who speaks"),
        ([{"text": ASKED}, {"text": TOLD, "bot": {"id": "B1"}}], "'bot.id' seems to say who speaks"),
        ([CHAT[0] | {"replies": [CHAT[1]]}], "the messages in 'replies[].content'"),
        ({"messages": CHAT[:1], "answer": TOLD}, "in 'answer', would reach no event"),
        ({"turns": [{"by": "Ann", "said": ASKED}]}, "JSON in no format that Sourcekeep knows"),
        (lines([code_line("1", None, "user", None) | {"words": ASKED}]), "makes no events of its text in 'words'"),
        (f"kind,text\nuser,{ASKED}\nbot,{TOLD}\n", "the column 'kind' seems to say who speaks"),
        (f"instruction,input,output\n{ASKED},,{TOLD}\n", "its column 'instruction' would reach no event"),
        ('inputs,outputs\n"{""q"": 1}",Here.\n', "'inputs' holds JSON"),
        ("Questions,Answers\n12,9\n", "'Questions' holds numbers"),
    ],
)
def test_a_misreading_is_refused_with_what_was_seen(content, seen):
    texts, (skip,) = outcome(content)
    assert texts == []
    assert seen in skip.reason
    assert "order" not in skip.reason and "Leiden" not in skip.reason


def test_choosing_the_format_turns_a_refusal_into_a_warning():
    warnings = []
    content = {"messages": CHAT[:1], "answer": TOLD}
    assert turns(content, format="openai", warn=warnings.append) == EXCHANGE[:1]
    assert warnings == ["file: the text in 'answer' reaches no event."]
    assert len(turns("kind,text\nuser,a\nbot,b\n", columns={"name": ""})) == 2


def test_bookkeeping_and_pasted_json_are_no_cause_for_doubt():
    warnings = []
    tools = [{"function": {"description": "Finds an order by its number. " * 50}}]
    pasted = {"role": "user", "content": '{"order": 17}'}
    content = {"title": "Where an order has got to", "tools": tools, "messages": [*CHAT, pasted]}
    assert turns(content, warn=warnings.append) == [*EXCHANGE, ("user", '{"order": 17}')]
    assert warnings == []
    assert len(turns([{"subject": "ann", "text": "Hi", "note": "It was said at the desk. " * 50}])) == 1


def test_a_little_text_that_reaches_no_event_is_named():
    warnings = []
    assert turns({"topic": "A very late order", "messages": CHAT}, warn=warnings.append) == EXCHANGE
    assert warnings == ["file: the text in 'topic' reaches no event."]


def test_a_session_in_which_nobody_spoke_is_no_error():
    assert outcome(lines(rollout(("turn_context", {"user_instructions": "Keep the answers short."})))) == ([], [])


@pytest.mark.parametrize("odd", [{"content": None, "body": ASKED}, {"content": [{"words": ASKED}]}])
def test_a_message_far_down_whose_text_is_not_found_is_named(odd):
    texts, (skip,) = outcome(lines([*CHAT * 501, {"role": "user", **odd}]))
    assert (len(texts), skip.where, "--map" in skip.reason) == (1002, "file:1003", True)


def test_an_error_names_no_field_that_the_file_lacks():
    assert turns({"history": CHAT}) == EXCHANGE
    _, (skip,) = outcome([{"conversations": [{"from": "human", "value": ASKED}, {"from": "Sam", "value": TOLD}]}])
    assert skip.reason.startswith("its speaker is not")


@pytest.mark.parametrize(
    ("content", "time"),
    [
        ({"createdAt": START * 1000, "updatedAt": START + 99, "messages": CHAT}, START),
        ({"date": iso(START), "request": {"messages": CHAT}}, START),
        ([message | {"ts": START} for message in CHAT], START),
        ({"time": 3.2, "created": "lately", "messages": CHAT}, None),
        ({"created_at": START, "chats": [{"messages": CHAT}]}, None),
        ({"created_at": START, "chats": [CHAT]}, None),
    ],
)
def test_an_undated_message_takes_its_chats_date_and_no_other(content, time):
    assert [(each.time, each.chat_time) for each in records(content)] == [(None, time)] * 2


@pytest.mark.parametrize(
    "header", ["Prompts,Replies", "Queries,Responses", "Q,A", "Customer message,Agent response", "message,reply"]
)
def test_ordinary_headings_for_a_question_and_its_answer(header):
    assert turns(f"{header}\n{ASKED},{TOLD}\n") == EXCHANGE
    assert turns(f"user,{header}\nu1,{ASKED},{TOLD}\n") == EXCHANGE


def test_a_dry_run_shows_the_format_the_roles_and_the_first_events(keep, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a.csv").write_text(f"Questions,Answers\n{ASKED},{TOLD}\n")
    (tmp_path / "in" / "b.json").write_text(json.dumps({"id": "c", "created_at": START, "messages": CHAT * 2}))
    command = "ingest", tmp_path / "in", "--subject", "ann"

    _, summary, _ = keep.run(*command, "--dry-run")
    assert "Format: csv, openai. Read by role: 3 user, 3 assistant." in summary
    assert f"2026-03-01T09:30:00Z ann/c user: {ASKED}" in summary

    preview = keep(*command, "--dry-run")["preview"]
    reply = keep(*command)
    assert (reply["formats"], reply["roles"]) == ({"csv": 2, "openai": 4}, {"user": 3, "assistant": 3})
    recorded = {(each["history"], each["role"], each["text"]) for each in keep("events")["events"]}
    assert len(preview) == 5
    assert {(each["history"], each["role"], each["text"]) for each in preview} == recorded
    assert reply["preview"] == keep(*command, "--dry-run")["preview"] == []
