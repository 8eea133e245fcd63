"""Qdrant, pgvector and Chroma, against real mem0."""

import json
import sqlite3
import uuid
from contextlib import closing
from dataclasses import replace

import pytest

from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.plugins import OutsideItem, Row
from sourcekeep.repair.connectors.detection import locate
from sourcekeep.repair.connectors.locations import Location
from support.keep import PEOPLE
from support.mem0s import DIMENSIONS

pytestmark = pytest.mark.sqlite_only
KINDS = ["qdrant", "pgvector", "chroma", "chroma-folder"]
AWKWARD = {"nested": {"a": [1, None]}, "none": None, "empty": [], "mixed": [1, "b"], "#tag": "x", "n": 2, "f": 1.0}


def new_item(text, subject="ada", **more):
    return OutsideItem(str(uuid.uuid4()), text, subject, **more)


def rows_of(items, server):
    return [Row(item, vector=server.vector(item.text)) for item in items]


def put(place, items, server, **settings):
    with place.open("publish", **settings) as target:
        target.put(rows_of(items, server), DIMENSIONS)


def found(memory, **filters):
    results = memory.search("order", filters=filters, threshold=0)["results"]
    return sorted((hit["id"], hit["memory"], hit["created_at"], hit["updated_at"], hit["metadata"]) for hit in results)


@pytest.mark.parametrize(
    ("source", "destination"),
    [("qdrant", "qdrant"), ("qdrant", "pgvector"), ("pgvector", "chroma"), ("chroma", "chroma-folder")],
)
def test_mem0_finds_the_same_memories_after_they_are_put_in_an_empty_place(mem0_place, server, source, destination):
    old, new = mem0_place(source), mem0_place(destination)
    with old.mem0() as memory:
        added = memory.add("My order is A1. My order is B2.", user_id="ada", agent_id="shop", metadata={"topic": "x"})
        memory.update(added["results"][0]["id"], "My order is C3.")
        memory.add("My order is D4.", user_id="ada", agent_id="other")
        memory.add("Every order is free.", agent_id="shop", infer=False)
        before = found(memory, user_id="ada", agent_id="shop", topic="x")
    items = old.held()
    assert sorted(item.subject for item in items) == ["ada", "ada", "ada", "shop"]
    assert [item.text for item in items if item.updated > item.time] == ["My order is C3."]

    put(new, items, server)

    assert new.held() == items
    with new.mem0() as memory:
        assert found(memory, user_id="ada", agent_id="shop", topic="x") == before
    assert len(before) == 2


@pytest.mark.parametrize("kind", KINDS)
def test_put_replaces_an_item_whole_and_leaves_the_others(mem0_place, server, kind):
    place = mem0_place(kind)
    first = new_item("Tea'); DROP TABLE x; --", time=1_700_000_000.5, metadata={"old": "field"})
    other = new_item("Coffee", metadata={"user_id": "ada", **AWKWARD})
    put(place, [first, other], server)
    held = {item.id: item for item in place.held()}
    assert held[first.id].metadata == {
        "old": "field",
        "user_id": "ada",
        "created_at": "2023-11-14T22:13:20.500000+00:00",
    }

    put(place, [replace(first, text="Milk", time=None, metadata={})], server)

    after = {item.id: (item.text, item.metadata) for item in place.held()}
    assert after == {first.id: ("Milk", {"user_id": "ada"}), other.id: ("Coffee", other.metadata)}


@pytest.mark.parametrize("kind", KINDS)
def test_put_writes_nothing_if_the_place_cannot_take_the_size_or_an_id(mem0_place, server, kind):
    place = mem0_place(kind)
    put(place, [new_item("Tea")], server)
    with pytest.raises(Unanswered, match="3 dimensions"), place.open("publish") as target:
        target.put([Row(new_item("Milk"), vector=[1, 0, 0])], 3)
    bad_id = "" if kind.startswith("chroma") else "secret note"
    with pytest.raises(Unanswered, match="1 of the items") as refusal:
        put(place, [new_item("Milk"), OutsideItem(bad_id, "Juice")], server)
    assert "secret" not in refusal.value.message
    assert [item.text for item in place.held()] == ["Tea"]


@pytest.mark.parametrize("kind", KINDS)
def test_a_published_rows_metadata_overrides_the_defaults_but_not_its_marks(mem0_place, server, kind):
    place = mem0_place(kind)
    metadata = {
        "agent_id": "shop",
        "created_at": "2024-01-01T00:00:00+00:00",
        "data": "x",
        "sourcekeep": [],
        "source_ids": 9,
    }
    item = new_item("Tea", "shop", time=1.8e9, marks=("1.0.0",), source_ids=("e1",), metadata=metadata)
    stale = new_item("Stale", marks=("1.0.0",))
    theirs = new_item("Theirs")
    put(place, [theirs], server)
    with place.open("publish") as target:
        target.switch(rows_of([replace(item, text="Earlier"), stale], server), DIMENSIONS)
        target.switch(rows_of([item], server), DIMENSIONS)
        target.switch([Row(item)], DIMENSIONS)
        assert len(target.vectors([theirs.id])[theirs.id]) == DIMENSIONS

    held = {each.id: each for each in place.held()}
    assert held.keys() == {item.id, theirs.id}
    published = held[item.id]
    assert (published.text, published.marks, published.source_ids) == ("Tea", ("1.0.0",), ("e1",))
    assert (published.subject, published.time, published.edited) == ("shop", 1_704_067_200, False)
    assert "user_id" not in published.metadata


def test_a_table_of_another_layout_is_put_where_mem0_finds_it(mem0_place, postgres, server):
    table = f"t{uuid.uuid4().hex}"
    postgres.sql(f"CREATE TABLE {table} (id serial, subject text, document text, cmetadata jsonb)")
    postgres.sql(f"INSERT INTO {table} VALUES (7, 'ada', 'My order is A1.', %s)", json.dumps({"topic": "x"}))
    with Location(kind="pgvector", url=postgres.url, table=table).open("read", "It") as opened:
        items = list(opened.held())
    place = mem0_place("pgvector")

    put(place, items, server)

    with place.mem0() as memory:
        assert [hit[:2] for hit in found(memory, user_id="ada", topic="x")] == [("7", "My order is A1.")]


def test_chroma_keeps_the_text_as_the_document_where_langchain_did(mem0_place, chroma, server):
    old, new = mem0_place("chroma"), mem0_place("chroma")
    columns = {"ids": ["a", "b"], "documents": ["Tea", "Milk"], "metadatas": [{"user_id": "ada", "data": "x"}, None]}
    with chroma.client() as client:
        collection = client.create_collection(old.settings["collection"], embedding_function=None)
        collection.add(**columns, embeddings=[server.vector("Tea"), server.vector("Milk")])
        items = old.held()
        assert [(item.text, item.subject) for item in items] == [("Tea", "ada"), ("Milk", None)]

        put(new, items, server, layout="langchain")
        restored = client.get_collection(new.settings["collection"], embedding_function=None).get()
        assert {name: restored[name] for name in columns} == columns

        note = new_item("Juice", marks=("1.0.0",))
        with old.open("publish") as target:
            target.switch(rows_of([note], server), DIMENSIONS)
        assert collection.get(note.id)["documents"] == ["Juice"]


@pytest.mark.parametrize("kind", ["qdrant", "chroma-folder"])
def test_adoption_detects_a_folder_and_names_its_collection(mem0_place, server, kind):
    place = mem0_place(kind)
    put(place, [new_item("Tea")], server)
    (place.folder / "store" / "history.db").touch()
    location = locate(place.settings["path"], None, None, None)
    assert (location.kind, location.collection) == (place.settings["kind"], place.settings["collection"])


def test_a_chroma_url_is_not_taken_for_qdrant_and_a_missing_collection_is_not_empty(mem0_place, chroma, server):
    place = mem0_place("chroma")
    with pytest.raises(Unanswered, match="no such collection"):
        place.held("purge")
    put(place, [new_item("Tea")], server)
    with locate(chroma.url, "chroma", None, place.settings["collection"]).open("read", "It") as opened:
        assert [item.text for item in opened.held()] == ["Tea"]


def count_rows(history_db, table):
    with closing(sqlite3.connect(history_db)) as db:
        return db.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize("kind", KINDS)
def test_an_erasure_reaches_what_mem0_keeps_beside_the_memories(built, mem0_place, server, kind):
    place = mem0_place(kind)
    with place.mem0() as memory:
        added = memory.add("I ride a gondola. I own a zeppelin.", user_id="alice-s", agent_id="a&b=c")["results"]
        memory.update(added[0]["id"], "I ride a funicular.")
        memory.delete(added[1]["id"])
        memory.add("I keep an axolotl.", user_id="alice-s")
        bobs = memory.add("I sail a catamaran.", user_id="bobby-s")["results"][0]["id"]
    built.configure(f'{server.settings()}[sinks.out]\n{place.as_toml()}embedder = "remote"\nclasses = ["standard"]')
    assert built("store", "publish", "notes", "--sink", "out")["others"] == 3
    assert b"zeppelin" in place.history_db.read_bytes()

    built("erase", "--subject", "alice-s", "--yes")

    assert {item.subject for item in place.held("purge")} == {"bobby-s"}
    files = [place.history_db, *place.folder.glob("store/chroma.sqlite3*")]
    left = b"".join(path.read_bytes() for path in files)
    for secret in ("gondola", "zeppelin", "funicular", "axolotl", "alice-s", PEOPLE[0]["text"]):
        assert secret.encode() not in left, secret
    assert count_rows(place.history_db, "messages") == 1
    with place.mem0() as memory:
        assert [change["new_memory"] for change in memory.history(bobs)] == ["I sail a catamaran."]
        assert memory.entity_store.list(filters={"user_id": "alice-s"})[0] == []
        assert len(memory.entity_store.list(filters={"user_id": "bobby-s"})[0]) == 1
        assert len(found(memory, user_id="bobby-s")) == 3


def test_an_erasure_takes_the_log_of_a_person_who_has_nothing_else_left(built, mem0_place, server):
    place = mem0_place("qdrant")
    with place.mem0() as memory:
        memory.add("I own a zeppelin.", user_id="carol", infer=False)
        memory.delete_all(user_id="carol")
    built.configure(f'{server.settings()}[sinks.out]\n{place.as_toml()}embedder = "remote"\nclasses = ["standard"]')
    built("store", "publish", "notes", "--sink", "out")
    built.ingest([{**PEOPLE[0], "subject": "carol"}])

    built("erase", "--subject", "carol", "--yes")

    assert b"zeppelin" not in place.history_db.read_bytes()


def test_a_memory_takes_its_own_leftovers_and_those_of_memories_that_were_lost(mem0_place):
    place = mem0_place("qdrant")
    with place.mem0() as memory:
        added = memory.add("I ride a gondola. I sold a gondola. I own a zeppelin.", user_id="ada")["results"]
        lost = memory.add("I keep an axolotl.", user_id="ada", infer=False)["results"][0]
        memory.vector_store.delete(lost["id"])

    with place.open("purge") as target:
        target.remove([added[0]["id"], added[2]["id"]])

    with place.mem0() as memory:
        entities = memory.entity_store.list(filters={"user_id": "ada"})[0]
        assert [entity.payload["data"] for entity in entities] == ["gondola"]
        assert len(memory.history(added[1]["id"])) == 1
    assert (count_rows(place.history_db, "history"), count_rows(place.history_db, "messages")) == (1, 0)


def test_a_history_db_that_is_named_must_be_there_and_an_empty_name_leaves_it_alone(mem0_place):
    place = mem0_place("qdrant")
    with place.mem0() as memory:
        memory_id = memory.add("I own a zeppelin.", user_id="ada")["results"][0]["id"]
    with pytest.raises(Unanswered, match="has no history"), place.open("purge", history_db=str(place.folder / "gone")):
        pass
    with place.open("purge", history_db="") as target:
        target.remove([memory_id])
    assert count_rows(place.history_db, "history") == 1
