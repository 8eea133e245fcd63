import asyncio
import sys
import threading
from decimal import Decimal
from typing import TypedDict

import pytest
from langgraph.store.base import GetOp, PutOp
from langgraph.store.memory import InMemoryStore

from sourcekeep import wrap_store
from sourcekeep.errors import UsageError
from support.frameworks import frameworks_packages
from support.outside import wait_for

ALICE = ("memories", "alice")
ORDER, NEW_ORDER, TEA = "My order is QX-7F3K.", "My order is NEW-1111.", "I really like green tea."


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@pytest.fixture
def capture(served):
    return served.capture()


@pytest.fixture
def standing(served, capture):
    """Gives the subject and text of each event that no correction overrides."""

    def read():
        assert capture.flush()
        events = served.keep("events")["events"]
        return sorted((event["subject"], event["text"]) for event in events if event["text"] and not event["corrected"])

    return read


@pytest.mark.parametrize("prefix", ["", "a"], ids=["sync", "async"])
def test_only_the_last_value_of_each_key_stands_however_it_was_written(prefix, capture, standing):
    store = wrap_store(InMemoryStore(), capture)

    def call(method, *arguments, **options):
        result = getattr(store, prefix + method)(*arguments, **options)
        return asyncio.run(result) if prefix else result

    call("put", ALICE, "order", {"text": ORDER})
    call("put", namespace=ALICE, key="drink", value={"text": TEA})
    call("put", ALICE, "same-drink", {"text": TEA})
    call("put", ALICE, "order", {"text": NEW_ORDER})
    call("delete", ALICE, key="drink")
    assert standing() == [("alice", TEA), ("alice", NEW_ORDER)]

    bobby = ("memories", "bobby")
    ops = [GetOp(ALICE, "order"), PutOp(ALICE, "order", None), PutOp(bobby, "1", {"text": "Draft."})]
    found, *_ = call("batch", iter([*ops, PutOp(bobby, "1", {"text": ORDER})]))
    assert found.value == {"text": NEW_ORDER}
    assert standing() == [("alice", TEA), ("bobby", ORDER)]
    assert capture.stats.dropped == capture.stats.refused == 0


def test_a_restarted_agent_corrects_what_another_process_captured(served, capture, standing):
    bare = InMemoryStore()
    with served.capture(spool=served.keep.folder / "earlier") as earlier:
        for key, text in (("order", ORDER), ("drink", TEA), ("lost", "I live in Leiden.")):
            wrap_store(bare, earlier).put(ALICE, key, {"text": text})
    bare.delete(ALICE, "lost")

    store = wrap_store(bare, capture)
    store.put(ALICE, "order", {"text": NEW_ORDER})
    store.put(ALICE, "lost", {"text": "I live in Delft."})
    store.delete(ALICE, "drink")
    assert standing() == [("alice", "I live in Delft."), ("alice", NEW_ORDER)]


def test_a_put_that_is_delivered_twice_does_not_correct_itself(served, capture, standing):
    served.fault = "lost"
    wrap_store(InMemoryStore(), capture).put(ALICE, "order", {"text": ORDER})
    wait_for(lambda: served.answered["/v1/capture/batches"])
    served.fault = None
    assert standing() == [("alice", ORDER)]


def test_a_writer_that_is_overtaken_does_not_capture_its_value_last(capture, standing):
    has_read, may_go_on = threading.Event(), threading.Event()

    class Slow(InMemoryStore):
        def batch(self, ops):
            results = super().batch(ops)
            if results[0] and not has_read.is_set():
                has_read.set()
                may_go_on.wait(30)
            return results

    store = wrap_store(Slow(), capture)
    first = threading.Thread(target=store.put, args=(ALICE, "order", {"text": ORDER}))
    first.start()
    assert has_read.wait(30)
    store.put(ALICE, "order", {"text": NEW_ORDER})
    may_go_on.set()
    first.join()
    assert standing() == [("alice", NEW_ORDER)]


def test_the_record_has_the_whole_value_under_the_subject_that_it_names(served, capture, standing):
    store = wrap_store(InMemoryStore(), capture, subject_at=0)
    store.put(("alice", "notes"), "1", {"text": ORDER, "price": Decimal("1.50")})
    store.put(("shared",), "1", {"text": TEA, "user_id": "bobby"})
    assert standing() == [("alice", ORDER), ("bobby", TEA)]

    [event] = served.keep("events", "--subject", "alice", "--original")["events"]
    assert event["history"] == "store alice.notes"
    assert event["original"]["replay"]["put"] == store.get(("alice", "notes"), "1").dict() | {
        "value": {"text": ORDER, "price": "1.50"}
    }

    store.put(("shared",), "1", {"text": NEW_ORDER, "user_id": "carol"})
    assert standing() == [("alice", ORDER), ("carol", NEW_ORDER)]


def test_capture_raises_nothing_and_the_store_raises_what_it_would(capture, standing):
    from langgraph.store.base import InvalidNamespaceError

    store = wrap_store(InMemoryStore(), capture, subject_at=5)
    store.put(ALICE, "order", {"text": ORDER})
    assert store.get(ALICE, "order").value == {"text": ORDER}
    with pytest.raises(InvalidNamespaceError):
        store.put(("a.b",), "order", {"text": ORDER})
    assert standing() == [] and capture.stats.dropped == 1
    with pytest.raises(UsageError):
        wrap_store({}, capture)


def test_it_is_the_store_of_a_graph_whose_node_uses_langmems_tool(capture, standing, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(frameworks_packages())])
    from langgraph.graph import START, StateGraph
    from langmem import create_manage_memory_tool

    tool = create_manage_memory_tool(("memories", "{user_id}"))

    class State(TypedDict):
        call: dict
        reply: str

    builder = StateGraph(State).add_node("remember", lambda state: {"reply": tool.invoke(state["call"])})
    graph = builder.add_edge(START, "remember").compile(store=wrap_store(InMemoryStore(), capture))

    def manage(**call):
        return graph.invoke({"call": call}, {"configurable": {"user_id": "alice"}})["reply"].split()[-1]

    order, drink = manage(content=ORDER), manage(content=TEA)
    assert standing() == [("alice", TEA), ("alice", ORDER)]
    manage(action="update", id=order, content=NEW_ORDER)
    manage(action="delete", id=drink)
    assert standing() == [("alice", NEW_ORDER)]
