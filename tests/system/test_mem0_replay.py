"""A real mem0 loses its store, and gets it back by replay and from the copy."""

import json
import shutil
from datetime import UTC, datetime

import pytest

from sourcekeep import wrap_mem0
from support import pipelines
from support.frameworks import pipeline_settings
from support.keep import codes, event
from support.mem0s import answer_mem0, config_of, real_mem0

ORDER, NEW_ORDER, EMAIL = "My order is QX-7F3K.", "My order is NEW-1111.", "My email is marmot@example.org."
TEA, HOME, LOCKER = "I really like green tea.", "I live in Leiden.", "My locker is LK-5521."
OUR_FIELDS = ("source_ids", "source_histories", "history", "sourcekeep")


def declare(keep, server, config):
    """Name the pipeline `agent`, which reads this config."""
    path = keep.folder / "mem0.json"
    path.write_text(json.dumps(config))
    keep.configure(server.settings() + pipeline_settings("mem0", path))


def add_store(keep, server, config, *options):
    declare(keep, server, config)
    answer_mem0(server)
    keep("store", "add", "notes", "--kind", "notes", "--pipeline", "agent", *options)


def search(folder, server, user, **filters):
    """Return what mem0's own search finds in the store under `folder`, by text."""
    with real_mem0(folder, server) as memory:
        found = memory.search("order tea locker", filters={"user_id": user, **filters}, threshold=0)["results"]
    assert len(found) == len({hit["memory"] for hit in found})
    return {hit["memory"]: hit for hit in found}


def scopes_and_metadata(found):
    described = {}
    for text, hit in found.items():
        metadata = {key: value for key, value in hit["metadata"].items() if key not in OUR_FIELDS}
        described[text] = (hit["user_id"], hit.get("agent_id"), hit.get("run_id"), metadata)
    return described


def ids_and_dates(found):
    return {text: (hit["id"], hit["created_at"], hit["updated_at"]) for text, hit in found.items()}


def test_a_lost_store_comes_back_both_ways_and_an_erased_user_neither_way(served, server, tmp_path):
    keep, capture = served.keep, served.capture()
    agent, replayed, restored = (tmp_path / name for name in ("agent", "replayed", "restored"))
    with real_mem0(agent, server) as bare:
        memory = wrap_mem0(bare, capture)
        added = memory.add(f"{ORDER} {EMAIL} {TEA}", user_id="alice", agent_id="shop", metadata={"topic": "orders"})
        order, email, tea = (result["id"] for result in added["results"])
        memory.add(LOCKER, user_id="alice", agent_id="shop", run_id="r1", metadata={"topic": "lockers"})
        memory.add(HOME, user_id="alice", agent_id="travel")
        memory.add(ORDER, user_id="bobby", agent_id="shop", metadata={"topic": "orders"})
        memory.update(order, NEW_ORDER)
        memory.update(tea, metadata={"topic": "drinks"})
        memory.delete(email)
    assert capture.flush()
    original = search(agent, server, "alice", agent_id="shop")
    assert original.keys() == {NEW_ORDER, TEA, LOCKER}

    declare(keep, server, config_of(agent, server))
    for folder in (replayed, restored):
        place = f'kind = "qdrant"\npath = "{folder}/qdrant"\ncollection = "memories"'
        keep.configure(f'[sinks.{folder.name}]\n{place}\nembedder = "remote"\nclasses = ["standard"]')
    answer_mem0(server)
    keep("store", "adopt", "agent", agent / "qdrant", "--pipeline", "agent", "--keep-copy")
    [fidelity] = [gate for gate in keep("drill", "agent")["gates"] if gate["name"] == "fidelity"]
    assert fidelity["value"] == 1 and keep.verdict("agent") == ("recoverable",)

    shutil.rmtree(agent)
    keep("repair", "agent")
    keep("store", "publish", "agent", "--sink", "replayed")
    keep("store", "restore", "agent", "--sink", "restored")
    assert not agent.exists()

    for folder in (replayed, restored):
        found = search(folder, server, "alice", agent_id="shop")
        assert scopes_and_metadata(found) == scopes_and_metadata(original)
        assert search(folder, server, "alice", topic="drinks").keys() == {TEA}
        assert search(folder, server, "bobby").keys() == {ORDER}
    assert ids_and_dates(search(restored, server, "alice", agent_id="shop")) == ids_and_dates(original)
    by_replay = ids_and_dates(search(replayed, server, "alice"))
    assert all(by_replay[text] == ids_and_dates(original)[text] for text in (NEW_ORDER, TEA))
    [locker] = [said for said in keep("events")["events"] if said["text"] == LOCKER]
    assert datetime.fromisoformat(by_replay[LOCKER][1]) == datetime.fromisoformat(locker["time"])

    keep("erase", "--subject", "bobby", "--yes", exit=None)
    for folder in (replayed, restored):
        assert search(folder, server, "bobby") == {}
    keep("repair", "agent", "--accept-loss")
    keep("store", "publish", "agent", "--sink", "replayed")
    keep("store", "restore", "agent", "--sink", "restored")
    for folder in (replayed, restored):
        assert search(folder, server, "bobby") == {}
        assert search(folder, server, "alice").keys() == {NEW_ORDER, TEA, LOCKER, HOME}


def test_half_the_need_stops_a_replay_within_the_limit(served, server, tmp_path):
    keep, capture = served.keep, served.capture()
    with real_mem0(tmp_path, server) as bare:
        for number in range(12):
            wrap_mem0(bare, capture).add(f"My order is QX-{number}7K.", user_id=f"user-{number % 2}")
    assert capture.flush()
    limit, server.tokens = server.tokens // 2, 0

    add_store(keep, server, config_of(tmp_path, server), "--max-tokens", limit)
    assert codes(keep("repair", "notes", exit=6)) == ["max_tokens"]
    assert 0 < server.tokens <= limit


def test_each_add_is_made_again_as_it_was_whatever_provider_the_config_names(served, server, tmp_path):
    keep, capture = served.keep, served.capture()
    server.write = lambda prompt: "Step 1: open the locker."
    with real_mem0(tmp_path / "agent", server) as bare:
        memory = wrap_mem0(bare, capture)
        memory.add(ORDER, user_id="alice", prompt="Keep every code.", expiration_date="2100-01-02")
        memory.add({"role": "user", "name": "ann", "content": f"{TEA} {HOME}"}, user_id="alice", infer=False)
        memory.add(LOCKER, agent_id="shop", memory_type="procedural_memory")
        with pytest.raises(Exception, match="memory_type"):
            memory.add(EMAIL, user_id="alice", memory_type="no such type")
    assert capture.flush()

    never_opened = tmp_path / "never-opened"
    config = {
        "llm": {"provider": "anthropic", "config": {"model": "scripted", "temperature": 0.7, "api_key": "theirs"}},
        "embedder": {"provider": "ollama", "config": {"model": "scripted", "embedding_dims": 512}},
        "vector_store": {"provider": "chroma", "config": {"path": str(never_opened)}},
        "history_db_path": str(never_opened),
        "custom_instructions": "Leave out small talk.",
    }
    add_store(keep, server, config)
    server.posts.clear()
    keep("repair", "notes")

    metadata = {item["text"]: item["metadata"] for item in pipelines.items(keep)}
    assert metadata.keys() == {ORDER, EMAIL, f"{TEA} {HOME}", "Step 1: open the locker."}
    assert metadata[ORDER]["expiration_date"] == "2100-01-02"
    assert metadata[f"{TEA} {HOME}"]["actor_id"] == "ann"
    procedure = metadata["Step 1: open the locker."]
    assert procedure["memory_type"] == "procedural_memory" and "user_id" not in procedure

    chats = server.bodies("chat/completions")
    instructions = [chat["messages"][-1]["content"].partition("## Custom Instructions\n")[2] for chat in chats]
    assert [text.split("\n")[0] for text in instructions if text] == ["Keep every code.", "Leave out small talk."]
    assert {chat["temperature"] for chat in chats} == {0.7}
    assert not never_opened.exists()


def test_events_with_no_recorded_add_are_replayed_by_exchange_and_on_their_own_day(keep, server, tmp_path):
    day = datetime(2026, 3, 4, 10, tzinfo=UTC)
    history = "mem0 agent=shop"
    keep.ingest(
        [
            event("alice", history, "1", ORDER, time=day.timestamp()),
            event("alice", history, "2", "Noted.", time=day.timestamp(), role="assistant"),
            event("alice", history, "3", TEA, time=day.timestamp()),
            event("alice", history, "4", EMAIL, time=day.timestamp() + 60),
            event("alice", history, "5", "Has a new address", time=day.timestamp() + 90, corrects="4", mem0_id="m1"),
            event("alice", "an imported chat", "6", HOME, time=day.timestamp() + 120),
        ]
    )
    add_store(keep, server, config_of(tmp_path, server))
    keep("repair", "notes")

    items = {item["text"]: item for item in pipelines.items(keep)}
    cited = {text: [source["id"] for source in item["sources"]] for text, item in items.items()}
    assert cited == {ORDER: ["1", "2"], TEA: ["3"], "Has a new address": ["5"], HOME: ["6"]}
    assert [text for text, item in items.items() if item["metadata"].get("agent_id") != "shop"] == [HOME]
    assert items[ORDER]["metadata"]["created_at"] == day.isoformat()
    prompts = [chat["messages"][-1]["content"] for chat in server.bodies("chat/completions")]
    assert len(prompts) == 3 and all("## Observation Date\n2026-03-04" in prompt for prompt in prompts)


@pytest.mark.parametrize(
    ("entry", "config", "complaint"),
    [
        ("mem0", "llm: {provider: ollama}", "llm.config.model"),
        ("mem0", "llm: {api_key: 'sk-secret", "neither YAML nor JSON"),
        ("langmem", "model: scripted\nnamespace: [memories]", "one placeholder"),
        ("langmem", "model: scripted\ninstruction: Be brief.", "'instruction'"),
        ("graphiti", "graphiti: {entity_types: ['nowhere:Person']}", "cannot be imported"),
    ],
)
def test_a_config_that_cannot_be_replayed_is_refused_with_the_reason(keep, server, entry, config, complaint):
    path = keep.folder / "config.yaml"
    path.write_text(config)
    keep.configure(server.settings() + pipeline_settings(entry, path))
    keep.ingest([event("alice", "chat", "1", ORDER)])
    keep("store", "add", "notes", "--kind", "notes", "--pipeline", "agent")

    status, out, err = keep.run("repair", "notes")
    assert status != 0 and complaint in " ".join((out + err).split()) and "sk-secret" not in out + err
