"""Migrations whose sides are the user's own: a pipeline, or an adopted store's items."""

import pytest

from support import migrations, pipelines
from support.adopted import Memories
from support.keep import codes, event
from support.migrations import ASKED, on_first_call

QUOTING = """
def rebuild(subject, batches):
    for batch in batches:
        for event in batch["events"]:
            yield {"text": event["text"], "sources": [{"history": batch["history"], "id": event["id"]}]}
"""
SOME = ASKED


@pytest.fixture
def said(keep):
    keep.ingest(migrations.said(SOME))
    return keep


def plan(keep, *options):
    readers = ("--old-reader", "old", "--new-reader", "old")
    probes = keep.file(migrations.asked(SOME))
    return keep("migrate", "plan", "m", "--store", "notes", *readers, "--probes", probes, "--max-drop", "0.1", *options)


def adopt(keep, server, facts, *options):
    store = Memories(keep, server)
    store.add_all([(subject, f"My {thing} has the code {code}.") for subject, thing, code in facts])
    keep("store", "adopt", "notes", store.path, *options)
    return store


def test_a_store_goes_from_a_writer_to_a_pipeline_and_back(said):
    said.build("notes")
    pipelines.declare(said, QUOTING)
    plan(said, "--new-pipeline", "mine")
    assert said("migrate", "run", "m")["passed"]

    pipelines.write(said, QUOTING + "# changed")
    assert codes(said("migrate", "cutover", "m", exit=6)) == ["fingerprint_changed"]
    pipelines.write(said, QUOTING)

    said("migrate", "cutover", "m")
    assert {item["origin"] for item in pipelines.items(said)} == {"pipeline"}
    said("migrate", "rollback", "m")
    assert said("store", "show", "notes")["writer"] == "extractive"


def test_an_erasure_that_takes_a_pipelines_other_items_counts_against_neither_side(said, models, client):
    said.ingest([event("s11", "aside", "1", "My secret is marmot.")])
    said.build("notes")
    pipelines.declare(said, QUOTING)
    plan(said, "--new-pipeline", "mine")
    privacy = client("privacy")
    on_first_call(models[0], lambda: privacy.post("/v1/erasures", json={"subject": "s11", "history": "aside"}))

    report = said("migrate", "run", "m")
    assert report["probes_left_out"] == 3 and "K11X" not in str(models[0].seen)


def test_an_adopted_item_is_not_shown_once_its_subject_is_erased(said, models, server, client):
    adopt(said, server, SOME)
    plan(said)
    privacy = client("privacy")
    on_first_call(models[0], lambda: privacy.post("/v1/erasures", json={"subject": "s11"}))

    assert said("migrate", "run", "m")["probes_left_out"] == 3 and "K11X" not in str(models[0].seen)
    said("migrate", "cutover", "m")


def test_an_adopted_store_is_the_old_side_and_a_rollback_returns_to_it(said, server):
    adopt(said, server, SOME)
    plan(said)
    assert said("migrate", "run", "m")["passed"]

    said("migrate", "cutover", "m")
    assert said("store", "show", "notes")["generation"] == 1
    said("migrate", "rollback", "m")
    assert said("store", "show", "notes")["generation"] is None
    said("verify")


def test_the_old_side_scores_by_what_the_adopted_index_or_its_copy_holds(said, server):
    said.configure(server.settings())
    store = adopt(said, server, SOME[::2], "--kind", "embeddings", "--embedder", "remote", "--keep-copy")
    store.destroy()
    plan(said)

    backward = said("migrate", "run", "m", exit=6)["backward"]
    assert (backward["baseline"], backward["inherited"]) == (0.5, 1)
