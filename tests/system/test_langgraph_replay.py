"""A real LangGraph Store is lost, and comes back by replay and from the copy. LangMem runs in its own interpreter."""

import json
from datetime import UTC, datetime

from langgraph.store.memory import InMemoryStore
from langgraph.store.sqlite import SqliteStore

from sourcekeep import wrap_store
from support import pipelines
from support.frameworks import answer_langmem, frameworks_python, pipeline_settings
from support.keep import DAY, event

ORDER, NEW_ORDER, EMAIL = "My order is QX-7F3K.", "My order is NEW-1111.", "My email is marmot@example.org."
TEA, HOME, LOCKER = "I really like green tea.", "I live in Leiden.", "My locker is LK-5521."
ALICE, BOBBY = ("memories", "alice"), ("memories", "bobby")


def search(path, namespace, **wanted):
    """Return what the store's own search finds, without the marks that publishing adds to a value."""
    with SqliteStore.from_conn_string(str(path)) as store:
        store.setup()
        found = [item.dict() for item in store.search(namespace, filter=wanted)]
    for item in found:
        item["value"].pop("sourcekeep", None)
    return {item["key"]: item for item in found}


def test_a_lost_store_comes_back_both_ways_and_an_erased_user_neither_way(served, tmp_path):
    keep, capture = served.keep, served.capture()
    agent, replayed, restored = (tmp_path / f"{name}.db" for name in ("agent", "replayed", "restored"))
    with SqliteStore.from_conn_string(str(agent)) as bare:
        bare.setup()
        store = wrap_store(bare, capture)
        store.put(ALICE, "order", {"content": ORDER, "agent_id": "shop"})
        store.put(ALICE, "email", {"content": EMAIL, "agent_id": "shop"})
        store.put(ALICE, "profile", {"drinks": ["green tea"], "locker": 5521, "agent_id": "shop"})
        store.put(ALICE, "home", {"content": HOME, "agent_id": "travel"})
        store.put(BOBBY, "order", {"content": ORDER, "agent_id": "shop"})
        store.put(ALICE, "order", {"content": NEW_ORDER, "agent_id": "shop"})
        store.delete(ALICE, "email")
    assert capture.flush()
    original = search(agent, ALICE, agent_id="shop")
    assert original.keys() == {"order", "profile"}

    keep.configure('[pipelines.agent]\nentry = "langmem"')
    for path in (replayed, restored):
        keep.configure(f'[sinks.{path.stem}]\nkind = "langgraph"\npath = "{path}"\nclasses = ["standard"]')
    keep("store", "adopt", "agent", agent, "--pipeline", "agent", "--keep-copy")
    [fidelity] = [gate for gate in keep("drill", "agent")["gates"] if gate["name"] == "fidelity"]
    assert fidelity["value"] == 1 and keep.verdict("agent") == ("recoverable",)

    agent.unlink()
    keep("repair", "agent")
    keep("store", "publish", "agent", "--sink", "replayed")
    keep("store", "restore", "agent", "--sink", "restored")
    for path in (replayed, restored):
        assert search(path, ALICE, agent_id="shop") == original
        assert search(path, BOBBY).keys() == {"order"}

    keep("erase", "--subject", "bobby", "--yes", exit=None)
    for path in (replayed, restored):
        assert search(path, BOBBY) == {}
    keep("repair", "agent", "--accept-loss")
    keep("store", "publish", "agent", "--sink", "replayed")
    keep("store", "restore", "agent", "--sink", "restored")
    for path in (replayed, restored):
        assert search(path, BOBBY) == {}
        assert search(path, ALICE).keys() == {"order", "profile", "home"}


def test_a_put_that_arrives_after_its_deletion_does_not_come_back(served):
    keep, bare = served.keep, InMemoryStore()
    late = served.capture(spool=keep.folder / "late")
    served.fault = 503
    wrap_store(bare, late).put(ALICE, "order", {"content": ORDER})
    assert not late.close(timeout=0)
    served.fault = None

    with served.capture() as capture:
        wrap_store(bare, capture).delete(ALICE, "order")
        wrap_store(bare, capture).put(ALICE, "home", {"content": HOME})
    assert served.capture(spool=keep.folder / "late").flush() and ORDER in keep.texts()

    keep.configure('[pipelines.agent]\nentry = "langmem"')
    keep.build("notes", None, "--pipeline", "agent")
    assert keep.items() == [HOME]


def test_langmem_extracts_only_from_conversations_whose_memories_were_not_captured(served, server):
    keep, capture = served.keep, served.capture()
    last_month = keep.clock.now() - 30 * DAY
    keep.ingest(
        [
            event("alice", "before capture", "1", f"{HOME} {TEA}", time=last_month),
            event("alice", "today", "1", f"{ORDER} {EMAIL}"),
            event("bobby", "today", "1", LOCKER),
            event("bobby", "today", "2", "found", role="tool"),
        ]
    )
    store = wrap_store(InMemoryStore(), capture)
    for key, text in (("order", "Ordered QX-7F3K"), ("email", EMAIL), ("drink", TEA)):
        store.put(ALICE, key, {"kind": "Fact", "content": {"content": text}})
    store.delete(ALICE, "email")
    assert capture.flush()

    (keep.folder / "facts.py").write_text("import pydantic\nclass Fact(pydantic.BaseModel):\n    content: str\n")
    config = {
        "model": {"model": "anthropic:scripted", "temperature": 0.7},
        "instructions": "Keep every code.",
        "schemas": ["facts:Fact"],
        "namespace": ["memories", "{user_id}"],
        "index": {"embed": "openai:scripted", "dims": 64},
    }
    (keep.folder / "langmem.json").write_text(json.dumps(config))
    keep.configure(server.settings() + pipeline_settings("langmem", keep.folder / "langmem.json", frameworks_python()))
    answer_langmem(server)
    keep.build("notes", None, "--pipeline", "agent")

    assert pipelines.texts(keep) == sorted(["Ordered QX-7F3K", TEA, HOME, LOCKER])
    [home] = [item for item in pipelines.items(keep) if item["text"] == HOME]
    assert home["sources"] == [{"subject": "alice", "history": "before capture", "id": "1"}]
    assert home["metadata"]["namespace"] == list(ALICE)
    assert home["metadata"]["value"] == {"kind": "Fact", "content": {"content": HOME}}
    assert home["metadata"]["created_at"] == datetime.fromtimestamp(last_month, UTC).isoformat()
    chats = server.bodies("chat/completions")
    assert [(chat["temperature"], "Keep every code." in str(chat["messages"])) for chat in chats] == [(0.7, True)] * 2
