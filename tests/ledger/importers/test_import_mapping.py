"""--map reads JSON of any shape."""

import json
import re
import shlex

import pytest

from sourcekeep.ledger.importers import json_cutting
from support.histories import START, lines
from support.importing import outcome, records, turns

ASKED = "Where is my order?"
TOLD = "It is in Leiden."
EXCHANGE = [("user", ASKED), ("assistant", TOLD)]
LOG = [{"id": 1, "by": "customer", "said": {"plain": ASKED}}, {"id": 2, "by": "agent", "said": {"plain": TOLD}}]
OF_A_MESSAGE = {"role": "by", "text": "said.plain"}


def ticket(name, owner, log=LOG):
    return {"id": name, "owner": {"login": owner}, "opened": START, "log": log}


def test_a_refusal_suggests_the_flags_that_read_the_file(keep):
    file = keep.file(json.dumps({"tickets": [ticket("t-1", "ann"), ticket("t-2", "bob")]}).encode())
    reason = keep("ingest", file, "--subject", "ann", exit=1)["skipped"][0]["reason"]
    flags = [*shlex.split(re.search("This may read it: (.*) --dry-run", reason)[1]), "--map", "subject=owner.login"]

    assert keep("ingest", file, *flags)["formats"] == {"mapped": 4}
    events = keep("events", "--subject", "bob", "--original")["events"]
    assert [(each["role"], each["text"]) for each in events] == EXCHANGE
    assert [each["original"] for each in events] == LOG
    assert {(each["history"], each["time"]) for each in events} == {("t-2", "2026-03-01T09:30:00Z")}
    assert keep("ingest", file, *flags)["events"] == 0


def test_a_wrong_flag_is_a_usage_error(keep):
    for wrong in (
        ["--map", "text"],
        ["--map", "words=a"],
        ["--map", "text=a["],
        ["--map", "text=a", "--format", "csv"],
    ):
        assert keep.ingest(b"{}", *wrong, exit=2)["error"]["next_step"]


@pytest.mark.parametrize(
    ("content", "messages"),
    [
        (LOG, "@"),
        (LOG, "[*]"),
        (lines(LOG), "@"),
        (lines({"entry": each} for each in LOG), "entry"),
        (lines([{"kind": "start"}, *LOG]), "[?by]"),
        ([ticket("t", "ann")], "log"),
        ([ticket("t", "ann")], "[].log[]"),
        ({"nodes": {"a": LOG[0], "b": LOG[1]}}, "nodes.*"),
        ({"top": [LOG[0] | {"below": [LOG[1]]}]}, "top[].[@, below]"),
    ],
)
def test_messages_are_found_in_any_layout(content, messages):
    found = records(content, mapping=OF_A_MESSAGE | {"messages": messages})
    assert [(each.role, each.text) for each in found] == EXCHANGE
    assert len({each.history for each in found}) == 1
    assert [json.loads(each.original) for each in found] == LOG


@pytest.mark.parametrize("whole_bytes", [100, 16 << 20])
def test_a_mapping_means_the_same_when_the_file_streams(monkeypatch, whole_bytes):
    monkeypatch.setattr(json_cutting, "MAX_WHOLE_BYTES", whole_bytes)
    monkeypatch.setattr(json_cutting, "_CHUNK", 50)
    content = json.dumps({"data": [ticket("a", "ann"), ticket("b", "bob")]}, indent=1)
    mapping = OF_A_MESSAGE | {"messages": "data[].log[]", "history": "id", "subject": "owner.login", "id": "id"}
    found = [(each.subject, each.history, each.id) for each in records(content, mapping=mapping)]
    assert found == [("ann", "a", "1"), ("ann", "a", "2"), ("bob", "b", "1"), ("bob", "b", "2")]


def test_speakers_get_their_roles_from_the_flag_and_are_never_guessed():
    log = [{"who": "Ann", "text": ASKED}, {"who": "Sam", "text": TOLD}]
    texts, (skip,) = outcome(log, mapping={"role": "who"})
    assert (texts, "--role" in skip.reason) == ([ASKED], True)
    found = records(log, mapping={"role": "who"}, roles={"sam": "assistant"})
    assert [(each.role, each.name) for each in found] == [("user", "Ann"), ("assistant", "Sam")]

    switched = [{"mine": True, "text": ASKED}, {"mine": False, "text": TOLD}]
    assert turns(switched, mapping={"role": "mine"}, roles={"true": "user", "false": "assistant"}) == EXCHANGE


def test_a_question_with_its_answer_gets_a_suggestion_too():
    content = lines(
        [{"session": "s", "question": ASKED, "answer": TOLD}, {"session": "s", "question": "Ah", "answer": "Yes"}]
    )
    _, (skip,) = outcome(content)
    words = shlex.split(re.search("This may read it: (.*) --dry-run", skip.reason)[1])
    found = records(content, mapping=dict(word.split("=", 1) for word in words[1::2]))
    assert [(each.role, each.text) for each in found] == [*EXCHANGE, ("user", "Ah"), ("assistant", "Yes")]
    assert ({each.history for each in found}, len({each.id for each in found})) == ({"s"}, 4)
    assert b"Leiden" not in found[0].original


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        ({"messages": "turns"}, "--map messages=turns finds nothing"),
        ({"messages": "log[].by"}, "not JSON objects"),
        ({"messages": "log[?hidden]"}, "--map makes no events"),
        ({"text": "body"}, "--map text=body finds nothing"),
        ({"text": "said"}, "data of an unknown kind"),
        ({"text": "abs(said.plain)"}, "cannot be applied"),
        ({"history": "ticket"}, "--map history=ticket finds nothing"),
        ({"time": "when"}, "--map time=when finds nothing"),
    ],
)
def test_an_expression_that_misses_is_named(wrong, cause):
    texts, (skip,) = outcome(ticket("t", "ann", LOG[:1]), mapping=OF_A_MESSAGE | {"messages": "log"} | wrong)
    assert (texts, cause in skip.reason, "order" in skip.reason) == ([], True, False)
