"""Default gates fail a store that has clearly lost most of its content, and no other."""

import json
from unittest.mock import patch

import pytest

from sourcekeep.repair.builders.items import Part
from sourcekeep.repair.builders.notes import ExtractiveNotes
from support import pipelines
from support.keep import PEOPLE, codes, event

ORDERS = [event("ann", "h", str(n), f"The parcel with the garden chairs is order QX-{n}07K.") for n in range(20)]
SMALL_TALK = [
    event("ann", "h", str(n), text)
    for n, text in enumerate(["Hello!", "How are you?", "Lovely weather outside.", "Thanks a lot, bye."])
]
NOTHING = "def rebuild(subject, batches):\n    return []"


def gate(reply, name):
    return next(each for each in reply["gates"] if each["name"] == name)


def losing_notes():
    """Stand in for a builder with a fault, which keeps one note and loses every value."""
    build = ExtractiveNotes.build
    return patch.object(ExtractiveNotes, "build", lambda self, unit: Part(build(self, unit).items[:1]))


def test_default_gates_are_shown_and_can_be_changed_or_unset(keep):
    def after(*options):
        return keep("store", "set", "notes", *options)["default_gates"]

    pipelines.declare(keep, NOTHING)
    assert keep("store", "add", "graph", "--kind", "kg")["default_gates"] == {"yield": 0.5}
    assert keep("store", "add", "own", "--kind", "notes", "--pipeline", "mine")["default_gates"] == {}
    keep("store", "add", "notes", "--kind", "notes")
    assert "Default gate: coverage 0.5." in keep.run("store", "show", "notes")[1]
    assert after("--min-coverage", 0.2) == {}
    assert after("--unset", "min-coverage") == {"coverage": 0.5}
    assert after("--pipeline", "mine") == {}
    assert after("--writer", "extractive") == {"coverage": 0.5}
    assert after("--unset", "default-gates") == {}


def test_notes_that_lose_most_values_fail_and_replace_nothing(keep):
    keep.ingest(ORDERS)
    keep.build("notes")
    with losing_notes():
        assert codes(keep("repair", "notes", "--full", exit=6)) == ["gate_coverage"]
        assert codes(keep("drill", "notes", exit=6)) == ["gate_coverage"]
        assert (len(keep.items()), keep.verdict()) == (20, ("unavailable", "drill_failed"))
        keep("store", "set", "notes", "--no-default-gates")
        keep("drill", "notes")


def test_a_few_probes_fail_no_default_gate(keep):
    keep.ingest(ORDERS[:5])
    with losing_notes():
        coverage = gate(keep.build("notes"), "coverage")
    assert coverage["value"] < coverage["threshold"] and coverage["passed"]


def test_a_cap_that_leaves_out_most_fails_drills_and_stops_no_repair(keep):
    keep.ingest(ORDERS)
    assert keep.build("notes", None, "--max-bytes", 80)["activated"]
    assert keep.verdict() == ("unproven", "never_drilled")
    assert codes(keep("drill", "notes", exit=6)) == ["gate_coverage"]

    keep("store", "set", "notes", "--unset", "max-bytes")
    with patch("sourcekeep.repair.stores.stores.DEFAULT_MAX_BYTES", 80):
        assert gate(keep("drill", "notes"), "coverage")["value"] < 0.5


@pytest.mark.parametrize("records", [SMALL_TALK, PEOPLE])
def test_small_stores_of_every_kind_pass(keep, server, records):
    keep.configure(server.settings())
    keep.ingest(records)
    for kind, options in (("notes", []), ("kg", []), ("embeddings", ["--embedder", "remote"])):
        assert keep.build(kind, None, *options)["activated"]
        assert keep("drill", kind)["passed"]


def test_a_pipeline_may_yield_nothing_only_where_the_rules_find_nothing(keep):
    pipelines.declare(keep, NOTHING)
    keep.ingest(SMALL_TALK)
    assert keep.build("notes", None, "--pipeline", "mine", "--no-default-gates")["activated"]
    keep.ingest([event("ann", "h", "home", "I live in Lisbon.")])
    assert codes(keep("repair", "notes", exit=6)) == ["gate_yield"]
    assert codes(keep("drill", "notes", exit=6)) == ["gate_yield"]


def test_a_graph_fails_if_its_writer_no_longer_finds_what_it_found(keep, server):
    def finding(cities):
        def write(material):
            found = [city for city in cities if city in material]
            return json.dumps({"facts": [{"subject": "user", "predicate": "visited", "object": c} for c in found]})

        return write

    cities = [f"Port{letter}ville" for letter in "abcdefghijklmnop"]
    schema = keep.folder / "schema.json"
    schema.write_text(json.dumps({"name": "trips", "version": "1", "predicates": {"visited": {}}}))
    keep.configure(server.settings())
    keep.ingest([event("ann", "h", city, f"I visited {city}.") for city in cities])
    server.write = finding(cities)
    assert keep.build("kg", None, "--writer", "remote", "--schema", schema)["items"] == 16

    server.write = finding(cities[:7])
    assert keep("drill", "kg")["passed"]
    server.write = finding(cities[:1])
    assert codes(keep("drill", "kg", exit=6)) == ["gate_yield"]
    keep("store", "set", "kg", "--no-default-gates")
    assert keep("drill", "kg")["passed"]
    server.write = finding([])
    assert codes(keep("repair", "kg", "--full", exit=6)) == ["gate_yield"]


def test_by_default_a_graph_of_many_statements_may_not_be_empty(keep):
    keep.ingest([event("ann", str(n // 10), str(n), f"Then we cycled {n + 20} miles.") for n in range(60)])
    keep("store", "add", "kg", "--kind", "kg")
    assert codes(keep("drill", "kg", exit=6)) == ["gate_yield"]
    assert keep("drill", "kg", "--sample", 5)["passed"]


def test_each_figure_names_its_probes_and_is_the_same_every_time(keep):
    keep.ingest(ORDERS)
    keep.build("notes")
    unanswerable = [{"subject": "ann", "question": f"Which pet {n}?", "answer": "a ferret"} for n in range(60)]
    keep("store", "probes", "notes", keep.file(unanswerable))
    first, second = keep("drill", "notes"), keep("drill", "notes")
    assert gate(first, "coverage")["probes"] == [
        {"kind": "values", "value": 1, "of": 20},
        {"kind": "words", "value": 1, "of": 20},
        {"kind": "own", "value": 0, "of": 60},
    ]
    assert gate(first, "retrieval") == gate(second, "retrieval")
    assert "Your probes: coverage 0% of 60, retrieval 0% of 60." in keep.run("drill", "notes")[1]
    keep("verify", "--receipt", keep.file([first["report"]]), "--key", keep("checkpoint")["verifier_key"])


def test_a_retriever_is_given_neither_the_sentence_nor_the_answer(keep, server):
    keep.configure(server.settings())
    keep.ingest([event("ann", "h", "1", "The parcel with the garden chairs left Rotterdam by barge.")])
    keep("store", "add", "index", "--kind", "embeddings", "--embedder", "remote")
    keep("drill", "index")
    cues = server.bodies("embeddings")[-1]["input"]
    assert [len(cue.split()) for cue in cues] == [1, 1]
    assert "Rotterdam" not in cues[0]
