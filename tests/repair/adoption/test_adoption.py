import json
import sqlite3
import uuid
from contextlib import closing

import pytest
from qdrant_client import QdrantClient, models

from support.keep import PEOPLE, event
from support.outside import shared

MEMORIES = [
    {"data": "Has the order QX-7F3K", "user_id": "alice-s", "source_ids": ["1", "2"]},
    {"data": "Lives in Ouagadougou", "user_id": "bobby-s"},
]
STRANGER = {"data": "Keeps wombats", "user_id": "carol-s"}


def vmig(keep, memories, path=None):
    path = path or keep.file([])
    records = (
        {"id": m["data"], "text": m["data"], "metadata": m | {"source_ids": json.dumps(m.get("source_ids", []))}}
        for m in memories
    )
    path.write_text(
        "".join(
            json.dumps(record | {"vex_version": "1.0.0", "created_at": record["metadata"].get("created_at")}) + "\n"
            for record in records
        )
    )
    return path


def counts(reply):
    return [reply["adopted"][name] for name in ("linked_by_id", "linked_by_scope", "source_deleted", "no_source")]


@pytest.fixture(params=["qdrant", "pgvector", "vmig"])
def place(request, keep):
    memories = [*MEMORIES, STRANGER]
    if request.param == "vmig":
        return [vmig(keep, memories)]
    if request.param == "qdrant":
        with closing(QdrantClient(path=str(keep.folder / "q"))) as client:
            for name in ("mem0", "mem0migrations"):
                client.create_collection(name, models.VectorParams(size=1, distance="Cosine"))
            client.upsert("mem0", [models.PointStruct(id=n, vector=[1], payload=m) for n, m in enumerate(memories)])
        return [keep.folder / "q"]
    postgres, table = request.getfixturevalue("postgres"), f"t{uuid.uuid4().hex}"
    postgres.sql("CREATE EXTENSION IF NOT EXISTS vector")
    postgres.sql(f"CREATE TABLE {table} (id serial, embedding vector(1), document text, cmetadata json)")
    for memory in memories:
        postgres.sql(f"INSERT INTO {table} VALUES (DEFAULT, '[1]', %s, %s)", memory["data"], json.dumps(memory))
    return [postgres.url, "--table", table]


def verdict_after_reading(keep):
    keep("store", "read", "theirs")
    return keep.verdict("theirs")


def test_items_are_linked_by_id_or_scope_and_one_without_source_is_never_retained(keep, place):
    keep.ingest(PEOPLE)
    assert counts(keep("store", "adopt", "theirs", *place, "--kind", "notes")) == [1, 1, 0, 1]
    links = keep("store", "links", "theirs")["items"]
    assert [(each["link"], len(each["sources"])) for each in links] == [("id", 2), ("scope", 0), ("none", 0)]
    keep("store", "set", "theirs", "--min-fidelity", 0.6)
    assert keep("drill", "theirs")["live"]["items"] == 3
    assert keep.verdict("theirs") == ("unavailable", "never_retained")
    assert keep.verdict("theirs", "--subject", "alice-s") == ("recoverable",)
    keep.ingest([event("carol-s", "h", "1", "I keep wombats.")])
    assert verdict_after_reading(keep) == ("recoverable",)
    assert not [word for word in (b"wombats", b"carol", str(place[0]).encode()) if word in keep.bytes_at_rest()]


def test_the_verdict_follows_the_store_and_outlives_it(keep):
    keep.ingest(PEOPLE)
    path = vmig(keep, MEMORIES)
    before = path.read_bytes()
    keep("store", "adopt", "theirs", path, "--kind", "notes")
    assert keep.verdict("theirs") == ("unproven", "never_drilled", "not_compared")
    keep("drill", "theirs")
    assert keep.verdict("theirs") == ("recoverable",) and path.read_bytes() == before
    path.unlink()
    keep("store", "read", "theirs", exit=1)
    assert keep("recoverable", "theirs")["live"]["missing"] == 2
    vmig(keep, [*MEMORIES, {**MEMORIES[0], "data": "Cites what was never captured", "source_ids": ["1", "9"]}], path)
    assert verdict_after_reading(keep) == ("unavailable", "never_retained")
    vmig(keep, MEMORIES, path)
    assert verdict_after_reading(keep) == ("unavailable", "never_retained")
    keep("repair", "theirs", exit=4)
    assert keep("repair", "theirs", "--accept-loss")["accepted_losses"] == [{"reason": "never_retained", "events": 1}]
    assert keep.verdict("theirs") == ("recoverable",) and len(keep.items("theirs")) == 5
    vmig(keep, [*MEMORIES, STRANGER], path)
    assert verdict_after_reading(keep) == ("unavailable", "never_retained")
    keep("store", "remove", "theirs")
    keep("verify")


def test_what_was_erased_before_the_adoption_counts_and_is_not_shown(keep):
    keep.ingest(PEOPLE)
    keep("erase", "--subject", "alice-s", "--yes")
    assert counts(keep("store", "adopt", "theirs", vmig(keep, MEMORIES))) == [0, 1, 1, 0]
    assert keep.verdict("theirs")[:2] == ("unavailable", "erased")
    assert [each["text"] for each in keep("store", "links", "theirs")["items"]] == [None, "Lives in Ouagadougou"]


def test_an_item_older_than_all_of_its_subjects_events_did_not_come_from_them(keep):
    keep.ingest([event("bobby-s", "h", "1", "Hello.", time="2026-05-01"), event("carol-s", "h", "1", "Undated.")])
    old = [{**memory, "created_at": "2025-01-01T10:00:00-08:00"} for memory in (MEMORIES[1], STRANGER)]
    assert counts(keep("store", "adopt", "theirs", vmig(keep, old))) == [0, 1, 0, 1]


def test_a_mem0_history_is_replayed(keep):
    with closing(sqlite3.connect(keep.folder / "history.db")) as db, db:
        db.execute("CREATE TABLE history (memory_id, old_memory, new_memory, event)")
        rows = [
            (1, None, "Tea", "ADD"),
            (2, None, "Oslo", "ADD"),
            (1, "Tea", "Milk", "UPDATE"),
            (2, "", None, "DELETE"),
        ]
        db.executemany("INSERT INTO history VALUES (?, ?, ?, ?)", rows)
    keep.ingest(PEOPLE)
    keep("store", "adopt", "theirs", keep.folder, "--subject", "alice-s")
    assert [each["text"] for each in keep("store", "links", "theirs", "--subject", "alice-s")["items"]] == ["Milk"]
    assert keep("store", "links", "theirs", "--subject", "bobby-s")["items"] == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize(
    ("text", "kind", "expected"),
    [
        ("---\nname: x\n---\n# Notes\n\n- Café at 9\n\n1. Vegan\n---\n", "notes", ["Café at 9", "Vegan"]),
        (
            '{"type":"entity","name":"A","observations":["Café"]}{"type":"relation","from":"A","to":"B","relationType":"r"}',
            "kg",
            ["A: Café", "A r B"],
        ),
    ],
)
def test_files_as_people_save_them(keep, encoding, text, kind, expected):
    adopted = keep("store", "adopt", "theirs", keep.file(text.replace("\n", "\r\n").encode(encoding)))
    assert (adopted["kind"], counts(adopted)) == (kind, [0, 0, 0, 2])
    assert [each["text"] for each in keep("store", "links", "theirs")["items"]] == expected


@pytest.mark.parametrize(("name", "items"), [("mcp-memory/kg_example.jsonl", 12), ("mem0/navis_history.db", 58)])
def test_real_stores(keep, name, items):
    assert keep("store", "adopt", "theirs", shared(f"memory-stores/{name}"))["adopted"]["no_source"] == items
    assert keep.verdict("theirs")[:2] == ("unavailable", "never_retained")


def test_what_is_no_store_is_refused_and_nothing_is_added(keep):
    assert "sourcekeep ingest" in keep("store", "adopt", "a", keep.file(PEOPLE), exit=1)["error"]["next_step"]
    keep("store", "adopt", "a", keep.folder / "absent", exit=1)
    keep("store", "adopt", "a", keep.database, exit=1)
    keep("store", "adopt", "a", keep.file(b'{"type":"entity","name":"A"}\n{"type":'), exit=1)
    keep("store", "adopt", "a", "postgresql://127.0.0.1:1/x", exit=2)
    assert keep("store", "list")["stores"] == []


def test_a_request_can_name_only_its_own_tenants_places(keep, client):
    keep.configure(f'[adoptable.old]\nkind = "vmig"\npath = "{vmig(keep, MEMORIES)}"')
    body = {"name": "theirs", "place": "old"}
    assert client("operator", options=["--tenant", "other"]).post("/v1/adoptions", json=body).status_code == 404
    assert client("operator").post("/v1/adoptions", json=body | {"place": "/etc/hosts"}).status_code == 422
    assert client("operator").post("/v1/adoptions", json=body).json()["adopted"]["items"] == 2


def test_an_item_is_linked_only_within_the_history_that_it_names(keep):
    keep.ingest(PEOPLE)
    items = [
        {"data": "a", "user_id": "alice-s", "history": "never-recorded"},
        {"data": "b", "history": "never-recorded", "source_ids": ["1"]},
        {"data": "c", "history": "ticket-two", "source_ids": ["1"]},
        {"data": "d", "history": "ticket-two"},
    ]
    keep("store", "adopt", "theirs", vmig(keep, items))
    assert [each["link"] for each in keep("store", "links", "theirs")["items"]] == ["none", "none", "id", "scope"]
