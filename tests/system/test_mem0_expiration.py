"""A memory that has expired in a real mem0 comes back as live by no way."""

import json
import shutil

import pytest

from sourcekeep import wrap_mem0
from support.adopted import Memories
from support.frameworks import pipeline_settings
from support.keep import DAY, event
from support.mem0s import answer_mem0, config_of, real_mem0

ORDER, LOCKER, GATE = "My order is QX-7F3K.", "My locker is LK-5521.", "My gate is GT-9044."
CODE, EMAIL = "My code is CD-1188.", "My email is marmot@example.org."
PAST, FUTURE = "2020-01-02", "2100-01-02"


def add_sink(keep, name):
    (keep.folder / name).mkdir()
    place = f'kind = "qdrant"\npath = "{keep.folder / name}/qdrant"\ncollection = "memories"'
    keep.configure(f'[sinks.{name}]\n{place}\nembedder = "remote"\nclasses = ["standard"]')


def add_file_sink(keep, name):
    path = keep.folder / f"{name}.md"
    keep.configure(f'[sinks.{name}]\nkind = "markdown"\npath = "{path}"\nclasses = ["standard"]')
    return path


def dates_in(folder, server, **options):
    with real_mem0(folder, server) as memory:
        listed = memory.get_all(filters={"user_id": "alice"}, **options)["results"]
    return {each["memory"]: each.get("expiration_date") for each in listed}


def fidelity_of(drill):
    [gate] = [gate for gate in drill["gates"] if gate["name"] == "fidelity"]
    return gate["value"], gate["of"]


def test_every_way_back_keeps_the_dates_and_no_other_reader_gets_what_has_expired(served, server, tmp_path):
    keep, capture, agent = served.keep, served.capture(), tmp_path / "agent"
    with real_mem0(agent, server) as bare:
        memory = wrap_mem0(bare, capture)
        memory.add(ORDER, user_id="alice", expiration_date=FUTURE)
        with pytest.raises(ValueError, match="expiration_date"):
            memory.add(LOCKER, user_id="alice", expiration_date="yesterday")
        memory.add(LOCKER, user_id="alice", expiration_date=PAST)
        [gate] = memory.add(GATE, user_id="alice")["results"]
        [code] = memory.add(CODE, user_id="alice", expiration_date=PAST)["results"]
    assert capture.flush()
    (keep.folder / "mem0.json").write_text(json.dumps(config_of(agent, server)))
    keep.configure(server.settings() + pipeline_settings("mem0", keep.folder / "mem0.json"))
    keep("store", "adopt", "agent", agent / "qdrant", "--pipeline", "agent", "--keep-copy")

    with real_mem0(agent, server) as bare:  # The copy is older than these.
        wrap_mem0(bare, capture).update(gate["id"], expiration_date=PAST)
        wrap_mem0(bare, capture).update(code["id"], expiration_date=None)
    assert capture.flush()
    live, everything = dates_in(agent, server), dates_in(agent, server, show_expired=True)
    assert live == {ORDER: FUTURE, CODE: None} and everything == live | {LOCKER: PAST, GATE: PAST}
    shutil.rmtree(agent)

    answer_mem0(server)
    keep("repair", "agent")
    keep.build("notes")
    ways = {"replayed": ("publish", "agent"), "restored": ("restore", "agent"), "noted": ("publish", "notes")}
    for name, command in ways.items():
        add_sink(keep, name)
        keep("store", *command, "--sink", name)
        assert dates_in(keep.folder / name, server) == live, name
        assert dates_in(keep.folder / name, server, show_expired=True) == everything, name

        file = add_file_sink(keep, f"{name}-file")
        keep("store", *command, "--sink", f"{name}-file")
        assert {text for text in everything if text in file.read_text()} == live.keys(), name

    for store in ("agent", "notes"):
        hits = keep("search", store, "order locker gate code")["hits"]
        assert {hit["text"] for hit in hits} == live.keys()
        assert set(keep.items(store)) == everything.keys()


def test_an_expired_item_is_no_loss_and_need_not_come_back_but_an_erasure_counts_it(keep, server):
    keep.ingest([event("alice", "chat", "1", ORDER), event("bobby", "chat", "1", EMAIL)])
    today = keep.time()[:10]
    theirs = Memories(keep, server)
    theirs.add("alice", ORDER, expiration_date="whenever")  # mem0 shows a memory whose date it cannot read.
    theirs.add("bobby", LOCKER, expiration_date=today, source_ids=["never recorded"])
    keep("store", "adopt", "agent", theirs.path)
    assert fidelity_of(keep("drill", "agent", exit=6)) == (0.5, 2)
    assert "never_retained" in keep.verdict("agent")

    keep.advance(DAY)

    assert fidelity_of(keep("drill", "agent")) == (1, 1)
    assert keep.verdict("agent") == ("recoverable",)
    left = keep("erase", "--subject", "bobby", "--yes", exit=1)["adopted"]
    assert [(each["store"], each["items"]) for each in left] == [("agent", 1)]


def test_a_live_item_is_not_given_back_by_one_that_has_expired(keep, server):
    added = {"add": "a", "scope": {"user_id": "alice"}, "metadata": {"expiration_date": PAST}, "infer": True}
    keep.ingest([event("alice", "mem0", "1", ORDER), event("alice", "mem0", "2", LOCKER, replay=added)])
    theirs = Memories(keep, server)
    theirs.add_all([("alice", ORDER), ("alice", LOCKER)])
    keep("store", "adopt", "agent", theirs.path)
    assert fidelity_of(keep("drill", "agent", exit=6)) == (0.5, 2)
