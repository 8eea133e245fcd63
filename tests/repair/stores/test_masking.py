"""Credentials reach no model, sink or reader of a store."""

import json

import pytest

from support import pipelines
from support.adopted import Memories
from support.keep import DAY, event
from support.made_up_credentials import CARD, GITHUB, OPENAI, PEM, PEM_LINES, in_groups, noise

pytestmark = pytest.mark.sqlite_only

LABELLED = noise(32, seed="labelled")
PASSWORD = "Hunter" + "2x9"
TRACES = [OPENAI[20:40], GITHUB[4:], CARD, in_groups(CARD), LABELLED, PASSWORD, *PEM_LINES]
SAID = [
    event("ann", "setup", "1", f"My API key is {OPENAI}. My order is QX-7F3K."),
    event("ann", "setup", "2", f"My card is {in_groups(CARD)} and my PIN is 4921."),
    event("ann", "setup", "3", f"Here it is:\n{PEM}\nMy locker is LK-5521."),
    event("ann", "setup", "4", f"deploy({json.dumps({'token': GITHUB, 'region': 'EU-77'})})", role="assistant"),
    event("ann", "setup", "5", json.dumps({"api_key": LABELLED, "card": int(CARD), "id": "AC-1204"}), role="tool"),
    event("ann", "setup", "6", f"My database is at postgres://ann:{PASSWORD}@db.example.org/shop."),
]
COUNT = 7


def leaks(*shown):
    return [trace for trace in TRACES if trace in repr(shown)]


@pytest.fixture
def said(keep, server):
    keep.configure(server.settings())
    keep.ingest(SAID, "--retention", "remembered")
    return keep


def published(keep, store):
    file = keep.folder / "MEMORY.md"
    keep.configure(f'[sinks.files]\nkind = "markdown"\npath = "{file}"\nclasses = ["standard", "remembered"]')
    keep("store", "publish", store, "--sink", "files")
    return file.read_text()


@pytest.mark.parametrize(
    "options",
    [("notes",), ("kg",), ("notes", "--writer", "remote"), ("embeddings", "--embedder", "remote")],
    ids=" ".join,
)
def test_no_model_or_reader_sees_a_credential_and_other_values_stay(said, server, options):
    assert said.build("memory", *options, "--reader", "remote")["masked"] == COUNT
    assert said("drill", "memory", exit=None)["masked"] == COUNT
    items = said("store", "items", "memory")
    hits = said("search", "memory", "key card locker database")

    assert server.seen
    assert leaks(items, hits, server.posts) == []
    assert all(value in repr(items) for value in ("QX-7F3K", "LK-5521"))
    assert said.texts() == [each["text"] for each in SAID]


def test_the_count_is_printed_and_a_repair_that_masks_can_still_prove_a_store(said):
    said("store", "add", "notes", "--kind", "notes")
    assert f"Masked {COUNT} credentials." in said.run("repair", "notes")[1]
    assert said.verdict() == ("recoverable",)
    assert "4921" in published(said, "notes")


@pytest.mark.parametrize("options", [("notes",), ("kg",), ("embeddings", "--embedder", "remote")], ids=" ".join)
def test_what_was_built_with_secrets_is_masked_as_soon_as_the_store_stops_keeping_them(said, options):
    assert said.build("memory", *options, "--keep-secrets")["masked"] == 0
    assert leaks(said.items("memory"))

    said("store", "set", "memory", "--no-keep-secrets")
    assert said.verdict("memory") == ("unproven", "recipe_changed")
    text = published(said, "memory") if options[0] == "notes" else ""
    assert leaks(said("store", "items", "memory"), said("search", "memory", "key card"), text) == []
    assert "QX-7F3K" in repr(said.items("memory"))


def test_an_orphan_that_is_carried_into_a_new_generation_is_masked(keep):
    keep.ingest(SAID[:2], "--retention", "remembered")
    keep.build("notes", "notes", "--keep-secrets")
    keep.advance(11 * DAY)
    keep("sweep")
    keep.ingest([event("ann", "later", "1", "My reservation is ZZ9PLU.")])
    keep("store", "set", "notes", "--no-keep-secrets")

    assert keep("repair", "notes", "--accept-loss")["orphans"]
    assert leaks(keep.items()) == []


def test_imported_items_are_masked_when_they_are_read_and_exported(said):
    said.build("kept", "notes", "--keep-secrets")
    there, back = said.folder / "there.vmig.jsonl", said.folder / "back.vmig.jsonl"
    key = said("store", "export", "kept", "--format", "vex", "--out", there)["public_key"]
    said("store", "import", "imported", there, "--key", key)
    said("store", "export", "imported", "--format", "vex", "--out", back)

    assert OPENAI in there.read_text()
    assert "QX-7F3K" in back.read_text()
    assert OPENAI not in back.read_text() + repr(said.items("imported"))


def test_a_pipeline_is_given_masked_events(said):
    pipelines.add_store(said, pipelines.CARRYING)
    assert said("repair", "notes")["masked"] == COUNT
    assert said("repair", "notes")["segments_built"] == 0
    assert "My API key is [masked]. My order is QX-7F3K." in pipelines.texts(said)
    assert leaks(pipelines.items(said)) == []


def test_a_migration_shows_its_readers_no_credential(said, server):
    said.build("notes")
    readers = "--old-reader", "remote", "--new-reader", "remote"
    said("migrate", "plan", "m", "--store", "notes", *readers, "--new-writer", "remote")
    said("migrate", "run", "m", exit=None)
    assert any("Question:" in text for text in server.seen)
    assert leaks(server.posts) == []


def test_an_adopted_secret_does_not_count_against_a_rebuild_and_its_copy_goes_back_as_it_was(keep, server):
    keep.configure(server.settings())
    keep.ingest(SAID[:1])
    theirs = Memories(keep, server)
    theirs.add_all([("ann", f"API key is {OPENAI}"), ("ann", "Order is QX-7F3K")], source_ids=["1"])
    keep("store", "adopt", "agent", theirs.path, "--keep-copy")

    [fidelity] = [gate for gate in keep("drill", "agent")["gates"] if gate["name"] == "fidelity"]
    assert fidelity["value"] == 1
    before = theirs.payloads()
    theirs.destroy()
    keep("store", "restore", "agent", "--sink", theirs.make_sink().name)
    assert theirs.payloads() == before
