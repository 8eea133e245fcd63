"""The connector for LangGraph's Store, against its own SqliteStore and PostgresStore."""

import sqlite3
import uuid
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from sourcekeep.adapters.store_values import subject_of, text_of
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.plugins import OutsideItem, Row
from sourcekeep.repair.connectors.detection import locate
from sourcekeep.repair.connectors.locations import SinkSpec

pytestmark = pytest.mark.sqlite_only
DIMENSIONS = 64
ADA = ("memories", "ada")


class WithoutExtensions(sqlite3.Connection):
    """For a Python that cannot load sqlite-vec, this gives LangGraph the one function of it that a search calls."""

    def enable_load_extension(self, enabled):
        pass

    def load_extension(self, path):
        self.create_function("vec_distance_cosine", 2, cosine_distance)


def cosine_distance(first, second):
    first, second = np.frombuffer(first, np.float32), np.frombuffer(second, np.float32)
    return float(1 - first @ second / np.linalg.norm(first) / np.linalg.norm(second))


@contextmanager
def sqlite_store(path, index):
    can_load = hasattr(sqlite3.Connection, "enable_load_extension")
    factory = sqlite3.Connection if can_load else WithoutExtensions
    with closing(sqlite3.connect(path, isolation_level=None, factory=factory)) as db:
        yield SqliteStore(db, index=index)


class StorePlace:
    """A new database, which both Sourcekeep and LangGraph can open."""

    def __init__(self, request, backend):
        self._server = request.getfixturevalue("server")
        if backend == "sqlite":
            self._open_store, self.field = sqlite_store, "path"
            self.where = str(request.getfixturevalue("tmp_path") / f"{uuid.uuid4().hex}.db")
        else:
            self._open_store, self.field = PostgresStore.from_conn_string, "url"
            self.where = request.getfixturevalue("postgres").new_database()

    def open(self, mode, **settings):
        return SinkSpec(kind="langgraph", **{self.field: self.where}, **settings).open(mode, "It")

    def held(self, mode="read", **settings):
        with self.open(mode, **settings) as opened:
            return list(opened.held())

    @contextmanager
    def store(self, fields=("content",)):
        def embed(texts):
            return [self._server.vector(text) for text in texts]

        index = {"dims": DIMENSIONS, "embed": embed, "fields": list(fields)}
        index["text_fields"] = index["fields"]  # SqliteStore reads them under this name.
        with self._open_store(self.where, index=index) as store:
            store.setup()
            yield store

    def vector_rows(self):
        with self.store() as store:
            return store.conn.execute("SELECT prefix, key, field_name FROM store_vectors").fetchall()


@pytest.fixture(params=["sqlite", "postgres"])
def new_place(request):
    return lambda: StorePlace(request, request.param)


def test_the_store_gives_the_same_items_after_they_are_put_in_an_empty_database(new_place, server):
    old, new = new_place(), new_place()
    with old.store() as store:
        store.put(ADA, "k'1?", {"content": "Likes green tea", "topic": "drink", "source_ids": ["e1"]})
        store.put(ADA, "k2", {"kind": "Memory", "content": {"content": "Owns a zeppelin"}}, ttl=60)
        store.put(("profiles", "bob"), "me", {"name": "Bob", "age": 7})
        before = [item.dict() for item in (store.get(ADA, "k'1?"), store.get(("profiles", "bob"), "me"))]
    items = old.held()
    assert [(item.subject, item.text, item.source_ids) for item in items] == [
        ("ada", "Likes green tea", ("e1",)),
        ("ada", "Owns a zeppelin", ()),
        ("bob", '{"age":7,"name":"Bob"}', ()),
    ]
    assert items[1].metadata["ttl_minutes"] == 60

    with new.open("publish") as target:
        target.put([Row(item, vector=server.vector(item.text)) for item in items], DIMENSIONS)

    assert new.held() == items
    with new.store() as store:
        assert [item.dict() for item in (store.get(ADA, "k'1?"), store.get(("profiles", "bob"), "me"))] == before
        best = store.search(ADA, query="owns a zeppelin")[0]
        assert (best.key, round(best.score, 2)) == ("k2", 1)
        assert [hit.key for hit in store.search(ADA, filter={"topic": "drink"})] == ["k'1?"]


def test_put_keeps_old_dates_and_writes_nothing_that_the_store_cannot_take(new_place):
    place = new_place()
    dates = {"created_at": "2021-02-03T04:05:06.789012+00:00", "updated_at": "2022-01-01T00:00:00+00:00"}
    item = OutsideItem(
        "x", "Tea", metadata={"namespace": ["ada", "notes"], "key": "k", "value": {"text": "Tea"}, **dates}
    )
    with place.store() as store:
        store.put(ADA, "theirs", {"content": "Milk"})
    with pytest.raises(Unanswered, match="3 dimensions"), place.open("publish") as target:
        target.put([Row(item, vector=[1, 0, 0])], 3)
    with pytest.raises(Unanswered, match="namespace"), place.open("publish") as target:
        target.put([Row(item), Row(replace(item, metadata=item.metadata | {"namespace": ["a.b"]}))], 0)
    assert len(place.held()) == 1

    with place.open("publish") as target:
        target.put([Row(item)], 0)

    restored, theirs = place.held(subject_at=0)
    assert (restored.metadata, restored.subject, theirs.text) == (item.metadata, "ada", "Milk")


def test_a_published_row_goes_to_its_own_key_or_else_under_its_subject(new_place):
    place = new_place()
    dated = {"namespace": ["profiles", "ada"], "key": "me", "value": {"age": 7}, "created_at": "2021-01-01T00:00:00Z"}
    profile = OutsideItem("p", '{"age":7}', "ada", marks=("1.0.0",), source_ids=("e1",), metadata=dated)
    earlier = replace(profile, id="e", metadata=dated | {"value": {"age": 6}, "created_at": "2020-01-01T00:00:00Z"})
    note = OutsideItem("n", "Tea", "ada@example.org", marks=("2.0.0",), time=1.7e9)
    with place.open("publish") as target:
        target.switch([Row(profile), Row(earlier), Row(note)], 0)

    assert [(item.id, item.text, item.subject, item.marks, item.time) for item in place.held()] == [
        ("n", "Tea", "ada@example.org", ("2.0.0",), 1.7e9),
        ("p", '{"age":7}', "ada", ("1.0.0",), 1_609_459_200),
    ]
    with place.store() as store:
        assert store.get(("memories", "ada@example_org"), "n").value["content"] == "Tea"
        assert store.get(("profiles", "ada"), "me").value["age"] == 7
        store.put(ADA, "theirs", {"content": "Milk"})
    with place.open("publish") as target:
        target.switch([Row(note)], 0)
    assert sorted(item.text for item in place.held()) == ["Milk", "Tea"]


def test_an_expired_entry_is_not_adopted_but_is_purged(new_place):
    place = new_place()
    with place.store() as store:
        store.put(ADA, "old", {"content": "Tea"}, ttl=-5)
    assert place.held() == []
    assert [item.text for item in place.held("purge")] == ["Tea"]


@pytest.mark.parametrize("fields", [["content"], ["$"]])
def test_a_sink_is_searched_by_meaning_and_an_erasure_takes_its_vectors_too(built, new_place, server, fields):
    place = new_place()
    with place.store(fields) as store:
        store.put(("memories", "alice-s"), "kept", {"content": "Rides a gondola"})
        store.put(("memories", "alice-s"), "deleted", {"content": "Owns a zeppelin"})
        store.delete(("memories", "alice-s"), "deleted")
    sink = f'kind = "langgraph"\n{place.field} = "{place.where}"\nembedder = "remote"\nclasses = ["standard"]'
    built.configure(f"{server.settings()}[sinks.out]\n{sink}")
    assert built("store", "publish", "notes", "--sink", "out")["items"] == 5
    with place.store(fields) as store:
        assert "Ouagadougou" in store.search(("memories", "bobby-s"), query="I live in")[0].value["content"]

    built("erase", "--subject", "alice-s", "--yes")

    assert {item.subject for item in place.held("purge")} == {"bobby-s"}
    vectors = place.vector_rows()
    assert len(vectors) == 2 and "alice" not in str(vectors) and fields[0] in str(vectors)
    if place.field == "path":
        left = Path(place.where).read_bytes()
        assert not [word for word in (b"gondola", b"zeppelin", b"alice-s", b"QX-7F3K") if word in left]


def test_a_store_is_found_by_its_tables_or_its_format_and_is_never_taken_for_empty(new_place):
    place = new_place()
    with pytest.raises(Unanswered):
        place.held("purge")
    with place.store() as store:
        store.put(ADA, "k", {"content": "Tea"})
    format = "langgraph" if place.field == "url" else None
    with locate(place.where, format, None, None).open("read", "It") as opened:
        assert [item.text for item in opened.held()] == ["Tea"]


def test_a_values_user_id_comes_before_its_namespace_and_its_content_before_its_text():
    assert subject_of(ADA, {"user_id": 7}) == "7"
    assert subject_of(ADA, {}, subject_at=5) is None
    assert text_of({"text": "second", "content": "first"}) == "first"
    assert text_of({"content": {"a": 1}, "memory": "third"}) == "third"
