import asyncio
import operator
import time
from itertools import product
from typing import Annotated, TypedDict

import pytest

from sourcekeep import wrap_checkpointer, wrap_session
from sourcekeep.adapters import messages
from sourcekeep.capture import capture as capture_module

TURN = [("user", "Hi."), ("assistant", 'look({"q": 1})'), ("tool", "found"), ("assistant", "Done.")]
ORDER, NEW_ORDER, LOCKER = "My order is QX-7F3K.", "My order is NEW-1111.", "My locker is LK-5521."
CONFIG = {"configurable": {"thread_id": "t1", "user_id": "alice"}}
KINDS = ["add_messages", "nested", "plain", "delta", "snapshots", "transcript"]


@pytest.fixture(autouse=True)
def untraced(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")
    monkeypatch.setenv("OPENAI_AGENTS_DISABLE_TRACING", "1")
    monkeypatch.setenv("no_proxy", "127.0.0.1")


def state_of(kind):
    from langgraph.channels.delta import DeltaChannel
    from langgraph.channels.transcript import TranscriptChannel
    from langgraph.graph import add_messages

    def in_turn(state, writes):
        return add_messages(state or [], [message for write in writes for message in write])

    reducers = {"plain": operator.add, "delta": DeltaChannel(in_turn), "transcript": TranscriptChannel(list)}
    reducers["snapshots"] = DeltaChannel(in_turn, snapshot_frequency=3)
    return TypedDict("State", {"messages": Annotated[list, reducers.get(kind, add_messages)]})


def graph_of(saver, kind="add_messages"):
    from langchain_core.messages import AIMessage, ToolMessage
    from langgraph.graph import StateGraph

    state = state_of(kind)
    graph = StateGraph(state).add_sequence(
        [
            (
                "ask",
                lambda _: {"messages": [AIMessage("", tool_calls=[{"name": "look", "args": {"q": 1}, "id": "c"}])]},
            ),
            ("look", lambda _: {"messages": [ToolMessage("found", tool_call_id="c")]}),
            ("answer", lambda _: {"messages": [AIMessage("Done.")]}),
        ]
    )
    graph.set_entry_point("ask")
    if kind == "nested":
        graph = StateGraph(state).add_node("inner", graph.compile()).set_entry_point("inner")
    return graph.compile(checkpointer=saver)


@pytest.mark.parametrize("kind", KINDS)
def test_langgraph_captures_each_message_once_and_never_what_was_erased(served, kind):
    from langgraph.checkpoint.memory import InMemorySaver

    capture, saver = served.capture(), InMemorySaver()
    graph = graph_of(wrap_checkpointer(saver, capture), kind)
    graph.invoke({"messages": [("user", "Hi.")]}, CONFIG)
    asyncio.run(graph.ainvoke({"messages": [{"role": "user", "content": "Hi."}]}, CONFIG))
    assert capture.flush() and served.said("--subject", "alice", "--history", "t1") == TURN * 2
    if kind in ("add_messages", "nested", "transcript"):  # the others do not give every message a lasting id
        ids = [message.id for message in graph.get_state(CONFIG).values["messages"]]
        assert [each["id"] for each in served.keep("events")["events"]] == ids
    served.keep("erase", "--subject", "alice", "--yes")
    restarted = graph_of(wrap_checkpointer(saver, capture), kind)
    assert len(restarted.invoke({"messages": [("user", "Hi.")]}, CONFIG, durability="exit")["messages"]) == 12
    assert capture.flush() and served.said() == TURN and not capture.stats.refused + capture.stats.dropped


@pytest.mark.parametrize("late", ["a write", "a checkpoint"])
def test_langgraph_is_captured_in_the_order_of_its_steps_when_a_save_starts_late(served, monkeypatch, late):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.pregel._executor import BackgroundExecutor

    def is_late(save, args):
        if late == "a write":
            return save.__name__ == "put_writes" and "found" in str(args[1])
        return "put_checkpoint" in save.__name__ and args[4].get("source") == "input"

    def submit_late(executor, save, *args, **kwargs):
        def after_a_pause(*args, **kwargs):
            time.sleep(0.05)
            delayed.add(thread)
            return save(*args, **kwargs)

        return submit(executor, after_a_pause if is_late(save, args) else save, *args, **kwargs)

    submit = BackgroundExecutor.submit
    monkeypatch.setattr(BackgroundExecutor, "submit", submit_late)
    capture = served.capture()
    delayed = set()
    expected = {}
    for kind in KINDS:
        graph = graph_of(wrap_checkpointer(InMemorySaver(), capture), kind)
        for durability in ("async", "exit"):
            thread = f"{kind}-{durability}"
            config = {"configurable": {"thread_id": thread, "user_id": "alice"}}
            graph.invoke({"messages": [("user", "Hi.")]}, config, durability=durability)
            expected[thread] = TURN
    assert delayed >= {f"{kind}-async" for kind in KINDS}
    assert capture.flush()
    assert {thread: served.said("--history", thread) for thread in expected} == expected


def test_langgraph_captures_what_a_node_wrote_before_its_step_was_interrupted(served):
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import StateGraph
    from langgraph.types import Command, interrupt

    def compiled(kind, saver):
        graph = StateGraph(state_of(kind))
        graph.add_node("first", lambda _: {"messages": [("assistant", "Looking.")]})
        graph.add_node("second", lambda _: {"messages": [("assistant", interrupt("May I?"))]})
        graph.set_entry_point("first").set_entry_point("second")
        return graph.compile(checkpointer=wrap_checkpointer(saver, capture))

    capture = served.capture()
    expected = {}
    for kind, durability, restart in product(["add_messages", "delta", "snapshots"], ["async", "exit"], [False, True]):
        thread = f"{kind}-{durability}-{restart}"
        config = {"configurable": {"thread_id": thread, "user_id": "alice"}}
        saver = InMemorySaver()
        graph = compiled(kind, saver)
        graph.invoke({"messages": [("user", "Hi.")]}, config, durability=durability)
        if restart:
            graph = compiled(kind, saver)
        graph.invoke(Command(resume="Done."), config, durability=durability)
        expected[thread] = [("user", "Hi."), ("assistant", "Looking."), ("assistant", "Done.")]
    assert capture.flush()
    assert {thread: served.said("--history", thread) for thread in expected} == expected


def test_langgraph_runs_on_without_a_subject_and_guesses_none(served, monkeypatch, caplog):
    from langgraph.checkpoint.memory import InMemorySaver

    for name, value in served.environment().items():
        monkeypatch.setenv(name, value)
    served.keep("store", "add", "notes", "--kind", "notes")
    graph = graph_of(wrap_checkpointer(InMemorySaver()))
    with capture_module.shared() as capture:
        assert len(graph.invoke({"messages": "Hi."}, {"configurable": {"thread_id": "t"}})["messages"]) == 4
        assert capture.flush() and served.said() == [] and capture.stats.dropped == 4 and "user_id" in caplog.text
    assert "lost" in served.keep.verdict() and "lost" in served.keep.verdict("notes", "--subject", "anybody")


def rebuilt(served, capture):
    assert capture.flush() and not capture.stats.refused + capture.stats.dropped
    served.keep("repair", "notes", "--full", "--accept-loss")
    return sorted(served.keep.items())


def requested(served):
    return [(each["subject"], each["history"]) for each in served.keep("erasure-request", "list")["requests"]]


@pytest.mark.parametrize("awaited", [False, True])
def test_a_deleted_thread_leaves_every_view_at_once_and_awaits_erasure(served, awaited):
    from langgraph.checkpoint.memory import InMemorySaver

    capture, saver = served.capture(), InMemorySaver()
    graph = graph_of(wrap_checkpointer(saver, capture))
    graph.invoke({"messages": [("user", ORDER)]}, CONFIG)
    graph.invoke({"messages": [("user", LOCKER)]}, {"configurable": {"thread_id": "t2", "user_id": "alice"}})
    assert capture.flush()
    served.keep.build()

    restarted = wrap_checkpointer(saver, capture)
    asyncio.run(restarted.adelete_thread("t1")) if awaited else restarted.delete_thread("t1")
    assert capture.flush() and served.keep.items() == rebuilt(served, capture) == [LOCKER]
    assert requested(served) == [("alice", "t1")] and served.keep("drill", "notes")["passed"]

    graph_of(restarted).invoke({"messages": [("user", NEW_ORDER)]}, CONFIG)
    assert rebuilt(served, capture) == sorted([LOCKER, NEW_ORDER])


def test_an_edited_message_is_corrected_each_time_also_after_a_restart(served):
    from langchain_core.messages import HumanMessage
    from langgraph.checkpoint.memory import InMemorySaver

    capture, saver = served.capture(), InMemorySaver()
    served.keep("store", "add", "notes", "--kind", "notes")
    graph_of(wrap_checkpointer(saver, capture)).invoke({"messages": [HumanMessage(ORDER, id="m1")]}, CONFIG)
    for text, config in ((NEW_ORDER, CONFIG), (LOCKER, {"configurable": {"thread_id": "t1"}}), (ORDER, CONFIG)):
        graph_of(wrap_checkpointer(saver, capture)).update_state(config, {"messages": [HumanMessage(text, id="m1")]})
        assert rebuilt(served, capture) == [text]


def test_a_session_is_popped_and_cleared_after_a_restart(served):
    import agents

    capture, stored = served.capture(), agents.SQLiteSession("s1")
    served.keep("store", "add", "notes", "--kind", "notes")

    def restarted():
        return wrap_session(stored, capture, subject="alice")

    asyncio.run(restarted().add_items([{"role": "user", "content": text} for text in (ORDER, LOCKER)]))
    asyncio.run(restarted().pop_item())
    assert rebuilt(served, capture) == [ORDER] and requested(served) == []
    asyncio.run(restarted().clear_session())
    stored.close()
    assert capture.flush() and served.keep.items() == rebuilt(served, capture) == []
    assert requested(served) == [("alice", "s1")]


def test_the_agents_runner_is_captured_and_a_popped_item_is_corrected(served, server):
    import agents
    from openai import AsyncOpenAI

    def chat(body):
        call = {"id": "c", "type": "function", "function": {"name": "look", "arguments": '{"q": 1}'}}
        said = {"content": "Done."} if body["messages"][-1]["role"] == "tool" else {"tool_calls": [call]}
        return 200, {"id": "r", "choices": [{"index": 0, "message": {"role": "assistant", **said}}]}

    @agents.function_tool
    def look(q: int) -> str:
        return "found"

    async def story():
        async with AsyncOpenAI(base_url=f"{server.url}/v1", api_key="unused") as openai:
            agent = agents.Agent("a", model=agents.OpenAIChatCompletionsModel("scripted", openai), tools=[look])
            for _ in range(2):
                await agents.Runner.run(agent, "Hi.", session=wrap_session(stored, capture, subject="alice"))
        session = wrap_session(wrap_session(stored, capture, subject="alice"), capture, subject="alice")
        assert isinstance(session, agents.SQLiteSession) and len(await session.get_items()) == 8
        await session.pop_item()
        await session.clear_session()

    agents.set_tracing_disabled(True)
    server.chat, capture, stored = chat, served.capture(), agents.SQLiteSession("s1")
    asyncio.run(story())
    stored.close()
    assert capture.flush() and served.said("--history", "s1") == [*TURN, *TURN, ("system", "")]
    assert [at for at, each in enumerate(served.keep("events")["events"]) if each["corrected"]] == [7]


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ({"role": "developer", "content": "Obey."}, [("system", "Obey.")]),
        ({"role": "narrator", "content": "Later."}, [("system", "Later.")]),
        ({"type": "function_call_output", "output": [{"type": "input_text", "text": "42"}]}, [("tool", "42")]),
        ({"type": "web_search_call"}, [("tool", '{"type": "web_search_call"}')]),
        ({"type": "reasoning", "summary": []}, []),
        (
            {
                "role": "user",
                "content": [
                    {"type": "tool_result", "content": [{"type": "text", "text": "42"}]},
                    {"type": "image", "source": {}},
                    {"type": "text", "text": "Thanks."},
                ],
            },
            [("tool", "42"), ("user", "Thanks.")],
        ),
    ],
)
def test_only_the_person_speaks_as_the_user(message, expected):
    assert [(turn.role, turn.text) for turn in messages.turns(message)] == expected
