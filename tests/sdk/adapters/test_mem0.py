import asyncio
import inspect
from datetime import date

import pytest

from sourcekeep import wrap_mem0
from support.keep import event
from support.mem0s import real_mem0

ORDER, EMAIL, TEA = "My order is QX-7F3K.", "My email is marmot@example.org.", "I really like green tea."


class Agent:
    """Drives a wrapped Memory or AsyncMemory, and rebuilds from what was captured."""

    def __init__(self, memory, served):
        self.capture, self.keep, self.bare = served.capture(), served.keep, memory
        self.memory = wrap_mem0(memory, self.capture)
        self.keep("store", "add", "notes", "--kind", "notes")

    def __call__(self, method, *arguments, **options):
        result = getattr(self.memory, method)(*arguments, **options)
        return asyncio.run(result) if inspect.iscoroutine(result) else result

    def add(self, messages, **options):
        return [each["id"] for each in self("add", messages, **options or {"user_id": "alice"})["results"]]

    def rebuilt(self):
        assert self.capture.flush() and not self.capture.stats.refused + self.capture.stats.dropped
        self.keep("repair", "notes", "--full", "--accept-loss")
        return sorted(self.keep.items())


@pytest.fixture
def agent(request, tmp_path, server, served):
    with real_mem0(tmp_path / "mem0", server, asynchronous=getattr(request, "param", False)) as memory:
        yield Agent(memory, served)


both = pytest.mark.parametrize("agent", [False, True], ids=["sync", "async"], indirect=True)


@both
def test_add_is_captured_and_memories_cite_their_events(agent, served):
    metadata = {"topic": "orders"}
    messages = [
        {"role": "system", "content": "Be brief."},
        {"role": "user", "content": ORDER},
        {"role": "tool", "content": "shipped"},
    ]
    agent.add(messages, user_id="alice", run_id="r1", metadata=metadata)
    assert agent.capture.flush() and metadata == {"topic": "orders"} and isinstance(agent.memory, type(agent.bare))
    assert served.said("--subject", "alice") == [(each["role"], each["content"]) for each in messages]
    [found] = agent("search", "order", filters={"user_id": "alice"})["results"]
    assert found["metadata"] == metadata | {"source_ids": [each["id"] for each in agent.keep("events")["events"]]}


@both
def test_a_rebuild_keeps_updates_and_deletes_and_the_other_memories_of_their_event(agent):
    reply = {"role": "assistant", "content": "Noted, order QX-7F3K."}
    order, email, tea = agent.add([{"role": "user", "content": f"{ORDER} {EMAIL} {TEA}"}, reply])
    agent.add(ORDER, user_id="bobby")
    agent("update", order, "My order is NEW-1111.")
    assert agent.rebuilt() == sorted(["My order is NEW-1111.", EMAIL, TEA, ORDER])
    agent("update", memory_id=order, text="My order is NEW-2222.")
    agent("update", tea, metadata={"mood": "calm"})
    before = len(agent.keep.texts())
    agent("delete", email)
    assert agent.rebuilt() == sorted(["My order is NEW-2222.", TEA, ORDER])
    assert "marmot" not in str(agent.keep("events", "--original")["events"][before:])
    standing = {each["id"]: each["text"] for each in agent.keep("events")["events"] if not each["corrected"]}
    for memory in agent("search", "green tea order", filters={"user_id": "alice"}, threshold=0)["results"]:
        assert [standing.pop(source) for source in memory["metadata"]["source_ids"]] == [memory["memory"]]
    assert TEA not in standing.values()
    assert agent.keep("drill", "notes")["passed"] and agent.keep.verdict() == ("recoverable",)


def test_corrections_reach_graphs_and_indexes(agent, server):
    order, _ = agent.add(f"{ORDER} {EMAIL}")
    agent("delete", order)
    assert agent.capture.flush()
    agent.keep.configure(server.settings())
    agent.keep.build("kg")
    agent.keep.build("embeddings", None, "--embedder", "remote")
    for store in ("kg", "embeddings"):
        items = agent.keep.items(store)
        assert all(items) and "marmot" in str(items) and "QX-7F3K" not in str(items)


def test_a_memory_with_no_recorded_source(agent):
    first, second = (each["id"] for each in agent.bare.add(f"{ORDER} {EMAIL}", user_id="alice")["results"])
    agent("delete", second)
    agent("update", first, "My order is NEW-1111.")
    assert agent.rebuilt() == ["My order is NEW-1111."]
    agent("update", first, "My order is NEW-2222.")
    assert agent.rebuilt() == ["My order is NEW-2222."]


def test_restating_does_not_bring_back_what_was_erased(agent):
    order, _ = agent.add(f"{ORDER} {EMAIL}")
    assert agent.capture.flush()
    agent.keep("erase", "--subject", "alice", "--yes")
    agent("update", order, "My order is NEW-1111.")
    assert agent.rebuilt() == agent.keep.texts() == ["My order is NEW-1111."]


def test_a_failure_of_mem0_keeps_the_history_once_and_corrects_nothing(agent, server):
    working, server.write = server.write, lambda prompt: (400, {})
    with pytest.raises(Exception, match="LLM"):
        agent.add(ORDER)
    server.write = working
    [order] = agent.add(ORDER)
    with pytest.raises(ValueError, match="not found"):
        agent("delete", "00000000-0000-4000-8000-000000000000")
    assert agent.rebuilt() == agent.keep.texts() == [ORDER]
    agent("delete", order)
    assert agent.rebuilt() == []


@both
def test_delete_all_files_requests_no_wider_than_itself(agent):
    agent.add(ORDER, user_id="alice", run_id="r1")
    agent.add(EMAIL, user_id="alice", run_id="r2")
    agent.add(TEA, user_id="bobby")
    agent("delete_all", run_id="r1", user_id="alice")
    agent("delete_all", "bobby")
    assert agent.rebuilt() == [EMAIL]
    requests = agent.keep("erasure-request", "list")["requests"]
    assert [(each["subject"], each["history"]) for each in requests] == [("alice", "mem0 run=r1"), ("bobby", None)]
    for request in requests:
        agent.keep("erasure-request", "carry-out", request["id"], "--yes")
    assert agent.keep.texts() == [EMAIL]


@both
def test_reset_takes_what_mem0_held_out_of_every_view_and_nothing_else(agent):
    agent.add(ORDER, user_id="alice")
    agent.add(EMAIL, user_id="bobby", run_id="r1")
    agent.capture.record(TEA, subject="alice", history="a ticket")
    assert agent.rebuilt() == sorted([ORDER, EMAIL, TEA])
    agent("reset")
    assert agent.capture.flush() and agent.keep.items() == agent.rebuilt() == [TEA]
    requests = agent.keep("erasure-request", "list")["requests"]
    assert sorted((each["subject"], each["history"]) for each in requests) == [
        ("alice", "mem0"),
        ("bobby", "mem0 run=r1"),
    ]


def test_deleting_a_memory_without_source_ids_takes_that_fact_alone_and_erases_nothing_unreviewed(agent, served):
    agent.keep.ingest([event("alice", "old chat", "1", f"{ORDER} {EMAIL}"), event("bobby", "chat", "1", ORDER)])
    order, _ = (each["id"] for each in agent.bare.add(f"{ORDER} {EMAIL}", user_id="alice")["results"])
    agent.capture = served.capture(served.token("agent", "privacy"), erase_at_once=True)
    wrap_mem0(agent.bare, agent.capture).delete(order)
    assert agent.rebuilt() == sorted([EMAIL, ORDER]) and agent.keep.items("notes", "--subject", "alice") == [EMAIL]
    [request] = agent.keep("erasure-request", "list")["requests"]
    assert (request["subject"], request["history"], request["state"]) == ("alice", "old chat", "open")


def test_a_deleted_fact_does_not_come_back_from_another_add_that_repeats_it(agent):
    [order] = agent.add(ORDER)
    agent.add(f"{TEA} {ORDER}")
    agent("delete", order)
    assert agent.rebuilt() == [TEA]


def test_delete_all_erases_at_once_only_if_that_takes_nothing_else(agent, served):
    agent.capture = served.capture(served.token("agent", "privacy"), erase_at_once=True)
    agent.memory = wrap_mem0(agent.bare, agent.capture)
    agent.add(ORDER, user_id="alice")
    agent.add(EMAIL, user_id="bobby")
    agent.capture.record(TEA, subject="alice", history="a ticket")
    agent("delete_all", "alice")
    agent("delete_all", "bobby")
    assert agent.rebuilt() == [TEA] and agent.keep.texts() == [ORDER, TEA]
    assert [each["subject"] for each in agent.keep("erasure-request", "list")["requests"]] == ["alice"]


def recorded(agent):
    """Return the text and the options for replay of each event that has text and that no correction overrides."""
    assert agent.capture.flush()
    events = [each for each in agent.keep("events", "--original")["events"] if each["text"] and not each["corrected"]]
    return [(each["text"], each["original"]["replay"]) for each in events]


@both
def test_the_events_of_an_add_share_its_id_and_hold_its_arguments(agent):
    said = [{"role": "user", "content": ORDER}, {"role": "assistant", "content": "Noted."}]
    agent.add(said, user_id="alice", agent_id="shop", prompt="Keep codes.", metadata={"topic": "orders"})
    agent.add(TEA, agent_id="shop", infer=False, expiration_date=date(2100, 1, 2))
    (_, first), (_, second), (_, third) = recorded(agent)
    assert first == second and first.pop("add") != third.pop("add")
    assert first == {
        "scope": {"user_id": "alice", "agent_id": "shop"},
        "metadata": {"topic": "orders"},
        "infer": True,
        "prompt": "Keep codes.",
    }
    assert third == {"scope": {"agent_id": "shop"}, "metadata": {"expiration_date": "2100-01-02"}, "infer": False}


def test_erasing_a_message_leaves_no_quote_of_it_in_the_other_records_of_its_add(agent):
    said = [{"role": "user", "content": EMAIL}, {"role": "assistant", "content": "yes"}]
    metadata = {"asked": {"text": EMAIL}, "when": "yesterday"}
    agent.add(said, user_id="alice", metadata=metadata, prompt=f"They said: {EMAIL}")
    (_, first), (_, second) = recorded(agent)
    assert first["metadata"] == metadata and second["metadata"] == {"when": "yesterday"}

    first_id = agent.keep("events")["events"][0]["id"]
    agent.keep("erase", "--history", "mem0", "--event", first_id, "--yes")
    assert "marmot" not in str(agent.keep("events", "--original"))


def test_a_change_of_metadata_restates_the_memory_and_does_not_bring_back_what_was_erased(agent):
    order, tea = agent.add(f"{ORDER} {TEA}", user_id="alice", metadata={"topic": "orders"})
    agent("update", tea, metadata={"topic": "drinks"})
    topics = {text: (options["memory"], options["metadata"]["topic"]) for text, options in recorded(agent)}
    assert topics == {ORDER: (order, "orders"), TEA: (tea, "drinks")}

    agent.keep("erase", "--subject", "alice", "--yes")
    agent("update", tea, metadata={"topic": "teas"})
    assert recorded(agent) == []


def test_what_the_server_leaves_of_a_message_keeps_the_arguments_of_its_add(agent):
    [order] = agent.add(ORDER)
    agent.add(f"{TEA} {ORDER}", user_id="alice", metadata={"topic": "drinks"})
    agent("delete", order)
    [(text, options)] = recorded(agent)
    assert text == TEA and options["metadata"] == {"topic": "drinks"}
