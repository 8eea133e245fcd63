"""Import what LangGraph's own checkpointers have saved."""

import gzip
import json
import operator
import sqlite3
import sys
import zipfile
from contextlib import closing, contextmanager
from typing import Annotated, TypedDict

import ormsgpack
import pytest

from sourcekeep import wrap_checkpointer
from support.importing import everything, outcome, records, turns

pytestmark = pytest.mark.sqlite_only

TURN = [("user", "Hi."), ("assistant", 'look({"q": "é"})'), ("tool", "found"), ("assistant", "Done.")]
KINDS = ["add_messages", "nested", "plain", "delta", "snapshots"]
HELLO = {"messages": [("user", "Hi.")]}


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def path(tmp_path):
    (tmp_path / "agent").mkdir()
    return tmp_path / "agent" / "checkpoints.db"


@contextmanager
def saver_at(place):
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    kind = PostgresSaver if isinstance(place, str) else SqliteSaver
    with kind.from_conn_string(str(place)) as saver:
        saver.setup()
        yield saver


def graph_of(saver, kind="add_messages", channel="messages"):
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.channels.delta import DeltaChannel
    from langgraph.graph import StateGraph, add_messages

    def in_turn(state, writes):
        return add_messages(state or [], [message for write in writes for message in write])

    reducers = {"plain": operator.add, "delta": DeltaChannel(in_turn)}
    reducers["snapshots"] = DeltaChannel(in_turn, snapshot_frequency=3)
    state = TypedDict("State", {channel: Annotated[list, reducers.get(kind, add_messages)]})
    call = {"name": "look", "args": {"q": "é"}, "id": "c"}
    steps = [
        ("ask", lambda _: {channel: [AIMessage("", tool_calls=[call])]}),
        ("look", lambda _: {channel: [ToolMessage("found", tool_call_id="c")]}),
        ("answer", lambda _: {channel: [AIMessage("Done.")]}),
    ]
    graph = StateGraph(state).add_sequence(steps).set_entry_point("ask")
    if kind == "nested":
        graph = StateGraph(state).add_node("inner", graph.compile()).set_entry_point("inner")
    return graph.compile(checkpointer=saver)


def config(thread="t1", user="alice"):
    return {"configurable": {"thread_id": thread, "user_id": user}}


def edit_first_message(graph, thread):
    first = graph.get_state(config(thread)).values["messages"][0]
    graph.update_state(config(thread), {"messages": [first.model_copy(update={"content": "Hello."})]})


def said(keep, *options):
    return [(event["role"], event["text"]) for event in keep("events", *options)["events"]]


@pytest.mark.parametrize("database", ["sqlite", "postgresql"])
def test_what_is_both_captured_and_imported_is_recorded_once(served, path, request, database):
    place = path if database == "sqlite" else request.getfixturevalue("postgres").new_database()
    capture = served.capture()
    with saver_at(place) as saver:
        for kind in KINDS:
            graph_of(saver, kind).invoke(HELLO, config(kind))  # This turn is from before capture began.
            graph = graph_of(wrap_checkpointer(saver, capture), kind)
            graph.invoke({"messages": [{"role": "user", "content": "Hi."}]}, config(kind))
            graph.invoke(HELLO, config(kind), durability="exit")
        graph = graph_of(wrap_checkpointer(saver, capture))
        graph.invoke(HELLO, config("edited"))
        edit_first_message(graph, "edited")
        assert capture.flush()

        report = served.keep("ingest", place)

    assert (report["events"], report["duplicates"]) == (4 * len(KINDS), 8 * len(KINDS) + 5)
    for kind in KINDS:
        assert served.said("--subject", "alice", "--history", kind) == TURN * 3
    assert served.keep("ingest", place)["events"] == 0


def test_capture_that_is_delivered_after_the_import_is_not_refused(served, path):
    served.fault = 503
    capture = served.capture()
    with saver_at(path) as saver:
        graph = graph_of(wrap_checkpointer(saver, capture))
        graph.invoke(HELLO, config())
        edit_first_message(graph, "t1")
    assert served.keep("ingest", path)["events"] == 5

    served.fault = None
    assert capture.flush()
    assert capture.stats.refused == 0
    assert served.said() == [*TURN, ("user", "Hello.")]


def test_what_was_erased_stays_gone_though_later_checkpoints_repeat_it(served, path):
    keep = served.keep  # It has the real clock, by which LangGraph dates its checkpoints.
    with saver_at(path) as saver:
        graph_of(saver).invoke(HELLO, config())
        keep("ingest", path)
        keep("erase", "--subject", "alice", "--yes")
        graph_of(saver).invoke({"messages": [("user", "I am back.")]}, config())
        keep("ingest", path)
        assert said(keep) == [("user", "I am back."), *TURN[1:]]

        saver.conn.execute("DELETE FROM checkpoints WHERE checkpoint_id < (SELECT max(checkpoint_id) FROM checkpoints)")
        saver.conn.commit()
        assert keep("ingest", path)["events"] == 0


@pytest.mark.parametrize("kind", ["add_messages", "nested", "delta"])
def test_a_fork_leaves_the_old_turn_on_a_branch(path, kind):
    with saver_at(path) as saver:
        graph = graph_of(saver, kind)
        graph.invoke(HELLO, config())
        fork = config()["configurable"] | graph.get_state(config()).config["configurable"]
        graph.invoke({"messages": [("user", "To Leiden.")]}, config())
        graph.invoke({"messages": [("user", "To Delft.")]}, {"configurable": fork})
    read = records(path.read_bytes(), subject=None)
    assert [record.text for record in read if record.role == "user" and not record.branch] == ["Hi.", "To Delft."]
    assert [(record.role, record.text) for record in read if record.branch] == [("user", "To Leiden."), *TURN[1:]]


def test_trimmed_messages_are_kept_and_dated_by_their_first_checkpoint(path):
    from langchain_core.messages import RemoveMessage

    with saver_at(path) as saver:
        graph = graph_of(saver)
        messages = graph.invoke(HELLO, config())["messages"]
        graph.update_state(config(), {"messages": [RemoveMessage(messages[0].id)]})
    read = records(path.read_bytes())
    assert [(record.id, record.branch) for record in read] == [(message.id, None) for message in messages]
    assert [record.time for record in read] == sorted({record.time for record in read})


def test_the_subject_is_the_runs_user_or_else_what_the_options_say(path):
    with saver_at(path) as saver:
        graph_of(saver).invoke(HELLO, config("a"))
        graph_of(saver).invoke(HELLO, {"configurable": {"thread_id": "b", "customer": 17}})

    def subjects(**options):
        return {record.history: record.subject for record in records(path.read_bytes(), **options)}

    warnings = []
    assert subjects(warn=warnings.append) == {"a": "alice", "b": "ann"}
    assert "not the one in --subject" in warnings[0]
    assert subjects(subject_field="customer") == {"a": "ann", "b": "17"}
    texts, [skip] = outcome(path.read_bytes(), subject=None)
    assert len(texts) == 4
    assert "name no 'user_id'" in skip.reason


def test_another_channel_is_read_and_a_thread_without_messages_is_named(path):
    from langgraph.graph import StateGraph

    counter = StateGraph(TypedDict("State", {"topic": str})).add_node("step", lambda _: {}).set_entry_point("step")
    with saver_at(path) as saver:
        graph_of(saver, channel="dialogue").invoke({"dialogue": [("user", "Hi.")]}, config("a"))
        counter.compile(checkpointer=saver).invoke({"topic": "ferries"}, config("b"))
        graph_of(saver, "plain").invoke({"messages": ["Who says this?"]}, config("c"))
    texts, skips = outcome(path.read_bytes())
    assert texts == [text for _, text in TURN + TURN[1:]]
    assert "no messages in its state (topic)" in skips[0].reason
    assert "do not show who speaks" in skips[1].reason


def database_with(path, encoding, blob):
    with saver_at(path) as saver:
        row = ("t1", "", "c1", None, encoding, blob, b"{}")
        saver.conn.execute("INSERT INTO checkpoints VALUES (?, ?, ?, ?, ?, ?, ?)", row)
        saver.conn.commit()
    return path.read_bytes()


def checkpoint_of(*messages):
    return {"ts": "2025-03-01T10:00:00Z", "channel_versions": {"messages": 1}, "channel_values": {"messages": messages}}


def test_no_class_that_the_data_names_is_imported(path, monkeypatch):
    (path.parent / "agent_messages.py").write_text("class Note: ...")
    monkeypatch.syspath_prepend(path.parent)
    fields = {"type": "human", "content": "Hi.", "id": "m1", "additional_kwargs": {"raw": b"\xff"}}
    message = ormsgpack.Ext(5, ormsgpack.packb(["agent_messages", "Note", fields, "model_validate_json"]))
    assert turns(database_with(path, "msgpack", ormsgpack.packb(checkpoint_of(message)))) == [("user", "Hi.")]
    assert "agent_messages" not in sys.modules


def test_the_json_of_langgraph_js_is_read_and_each_original_has_only_its_own_text(path):
    def saved(name, **fields):
        return {"lc": 1, "type": "constructor", "id": ["langchain_core", "messages", name], "kwargs": fields}

    blocks = [{"type": "tool_result", "content": "found"}, {"type": "text", "text": "Thanks."}]
    checkpoint = checkpoint_of(
        saved("AIMessageChunk", content="Hi.", id="a"), saved("HumanMessage", content=blocks, id="b")
    )
    read = records(database_with(path, "json", json.dumps(checkpoint)))
    assert [(each.id, each.role, each.text) for each in read] == [
        ("a", "assistant", "Hi."),
        ("b", "tool", "found"),
        ("b#1", "user", "Thanks."),
    ]
    assert b"found" not in read[2].original
    assert {(each.time, each.chat_time) for each in read} == {(None, 1740823200)}


@pytest.mark.parametrize(
    ("encoding", "cause"), [("pickle", "pickled"), ("msgpack+aes", "encrypted"), ("msgpack", "not valid MessagePack")]
)
def test_a_checkpoint_that_cannot_be_decoded_is_named(path, encoding, cause):
    [skip] = everything(database_with(path, encoding, b"\xc1"))
    assert cause in skip.reason


def test_a_database_in_use_is_read_with_its_log_and_an_archive_says_that_the_log_was_not(keep, path, tmp_path):
    with saver_at(path) as saver:
        graph_of(saver).invoke(HELLO, config())
        before = path.read_bytes()
        assert keep("ingest", path.parent)["events"] == 4
        assert path.read_bytes() == before

        with zipfile.ZipFile(tmp_path / "agent.zip", "w") as archive:
            for file in path.parent.iterdir():
                archive.write(file, file.name)
    [skip] = keep("ingest", tmp_path / "agent.zip", exit=1)["skipped"]
    assert "latest changes of a SQLite database" in skip["reason"]

    (tmp_path / "packed.gz").write_bytes(gzip.compress(path.read_bytes()))
    assert keep("ingest", tmp_path / "packed.gz")["duplicates"] == 4


def test_what_is_not_a_checkpointers_database_is_refused(path, monkeypatch):
    whole = database_with(path, "json", json.dumps(checkpoint_of(["user", "Hi."])))
    other = path.with_name("other.db")
    with closing(sqlite3.connect(other)) as db:
        db.execute("CREATE TABLE checkpoints (name)")

    assert "without the tables" in everything(other.read_bytes())[0].reason
    assert "damaged" in everything(whole[:5000])[0].reason
    assert "format 'openai'" in everything(whole, format="openai")[0].reason
    assert "no SQLite database" in everything([{"role": "user", "content": "Hi."}], format="langgraph")[0].reason
    monkeypatch.setattr("sourcekeep.ledger.importers.databases.MAX_PIPED_BYTES", 5000)
    assert "file of its own" in everything(whole)[0].reason


def test_a_postgresql_database_that_cannot_be_read_is_named_without_its_password(keep, postgres):
    url = postgres.new_database()
    secret = f"{'&' if '?' in url else '?'}password=hunter2"
    missing = f"{url}{secret}&dbname=absent"
    reports = [keep("ingest", url + secret, exit=1), keep("ingest", missing, exit=1)]
    assert "without the tables" in reports[0]["skipped"][0]["reason"]
    assert "does not exist" in reports[1]["skipped"][0]["reason"]
    assert "hunter2" not in str(reports)
