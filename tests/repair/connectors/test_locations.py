"""A place's settings, and whether two of them name one place."""

import json

import pytest
from pydantic import ValidationError

from sourcekeep.repair.connectors.locations import Location, SinkSpec


def table(url, name="memories"):
    return Location(kind="pgvector", url=url, table=name)


def test_a_path_is_the_same_place_through_a_link_and_with_its_collection_unnamed(tmp_path):
    (tmp_path / "real").mkdir()
    (tmp_path / "link").symlink_to("real")
    sink = SinkSpec(kind="qdrant", path=tmp_path / "real", collection="mem0")
    assert Location(kind="qdrant", path=tmp_path / "real" / ".." / "link").is_same_place(sink)
    assert not Location(kind="qdrant", path=tmp_path / "link", collection="other").is_same_place(sink)
    assert not Location(kind="qdrant", path=tmp_path / "lost").is_same_place(sink)
    assert not Location(kind="chroma", path=tmp_path / "real").is_same_place(sink)


def test_a_url_is_the_same_place_with_other_credentials_or_spelling():
    place = table("postgresql://a:secret@localhost/agent?sslmode=require")
    assert place.is_same_place(table("postgres://b@127.0.0.1:5432/agent", "public.memories"))
    assert not place.is_same_place(table("postgresql://localhost:5433/agent"))
    assert not place.is_same_place(table("postgresql://localhost/other"))
    assert not place.is_same_place(table("postgresql://localhost/agent", "other"))


def test_a_store_of_langgraphs_needs_vectors_only_if_the_sink_names_an_embedder():
    assert not SinkSpec(kind="langgraph", path="x").holds_vectors
    assert SinkSpec(kind="langgraph", path="x", embedder="minilm").holds_vectors
    assert SinkSpec(kind="langgraph", path="x").keeps_ids
    assert not SinkSpec(kind="markdown", path="x").keeps_ids


def test_a_connectors_own_path_is_taken_from_home_and_survives_being_stored(tmp_path):
    location = Location(kind="qdrant", path="store", history_db="history.db").within(tmp_path)
    stored = Location(**location.model_dump(mode="json"))
    assert stored.settings == {"history_db": tmp_path / "history.db"}


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"kind": "langgraph", "subject_at": "last"}, "subject_at must be a whole number"),
        ({"kind": "markdown", "subject_at": 0}, "subject_at: unknown name"),
        ({"kind": "chroma", "collection": "c", "layout": "other"}, "layout must be one of mem0, langchain"),
        ({"kind": "chroma"}, "needs a collection"),
        ({"kind": "markdown", "table": "t"}, "has no table"),
        ({"kind": "vmig"}, "kind must be one of chroma, "),
    ],
)
def test_a_wrong_setting_is_named(settings, complaint):
    with pytest.raises(ValidationError, match=complaint):
        SinkSpec(path="x", **settings)


def test_a_vex_record_keeps_its_metadata(tmp_path):
    record = {"id": 1, "text": "Tea", "vex_version": "1.0.0", "namespace": "n", "metadata": {"agent_id": "shop"}}
    path = tmp_path / "notes.vmig.jsonl"
    path.write_text(f"# a comment\n\n{json.dumps(record)}\n")
    with Location(kind="vmig", path=path).open("read", "It") as opened:
        assert [item.metadata for item in opened.held()] == [{"agent_id": "shop", "namespace": "n"}]
