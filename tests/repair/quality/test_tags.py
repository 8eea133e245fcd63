"""Tags on a store's own probes: how they are given, gated, named, and kept out of all that is stored."""

import json

import pytest

import sourcekeep
from sourcekeep.errors import UsageError
from sourcekeep.repair.quality.probe import MOST_TAGS, Probe
from support.keep import codes
from support.outside import wait_for

ORDER = {"subject": "alice-s", "question": "What is my order?", "answer": "QX-7F3K"}
BOOKING = {"subject": "alice-s", "question": "What is my reservation?", "answer": "ZZ9PLU"}
NEVER_SAID = {"subject": "bobby-s", "question": "When is my hearing?", "answer": "9 June 2031"}


def tags(keep):
    return {tag["name"]: tag["probes"] for tag in keep("store", "tags", "notes")["tags"]}


def test_a_tag_fails_a_drill_by_itself_and_its_name_is_kept_nowhere_else(built, client):
    built("store", "probes", "notes", built.file([ORDER | {"tags": "codes"}, NEVER_SAID | {"tags": ["divorce"]}]))
    assert "Tag divorce: coverage 0% of 1, retrieval 0% of 1." in built.run("drill", "notes")[1]

    built("store", "set", "notes", "--min-coverage", "0.5")
    report = built("drill", "notes", exit=6)
    [gate] = [gate for gate in report["gates"] if gate["name"] == "coverage"]
    figures = {report["tag_names"][figure["tag"]]: (figure["value"], figure["passed"]) for figure in gate["tags"]}
    assert figures == {"codes": (1, True), "divorce": (0, False)} and gate["value"] > 0.5
    assert codes(report) == ["gate_coverage"] and built.verdict() == ("unavailable", "drill_failed")
    assert "0 for the tag divorce, against 0.5" in built.run("repair", "notes", "--full")[1]

    operator = client("operator")
    started = operator.post("/v1/stores/notes/drills", json={})
    result = wait_for(lambda: operator.get(started.headers["location"]).json()["result"])
    assert "tg_" in json.dumps(result["report"]) and "divorce" not in json.dumps([result, report["report"]])
    assert b"divorce" not in built.bytes_at_rest()

    assert built("export", "--subject", "bobby-s")["probes"][0]["tags"] == ["divorce"]
    built("erase", "--subject", "bobby-s", "--yes")
    assert tags(built) == {"codes": 1}


def test_a_probe_that_is_given_again_gets_its_new_tags_and_ends_the_proof(built):
    built("store", "set", "notes", "--min-coverage", "0.5")
    built("store", "probes", "notes", built.file([ORDER | {"tags": ["a"]}, BOOKING]))
    built("drill", "notes")

    again = built.file([ORDER | {"tags": ["b"]}, ORDER | {"tags": ["c"]}, BOOKING])
    assert built("store", "probes", "notes", again) == {"added": 0, "skipped": [], "tagged": 1}
    assert tags(built) == {"a": 1, "b": 1, "c": 1} and built.verdict()[0] == "unproven"
    assert built("store", "probes", "notes", again)["tagged"] == 0
    assert len(built("export", "--subject", "alice-s")["probes"]) == 2
    built("verify")


def test_too_many_tags_change_nothing(built):
    built("store", "probes", "notes", built.file([ORDER | {"tags": ["a"]}]))
    many = BOOKING | {"tags": [f"t{number}" for number in range(MOST_TAGS + 1)]}
    built("store", "probes", "notes", built.file([many]), "--replace", exit=2)
    assert tags(built) == {"a": 1}


def test_the_client_and_the_library_add_probes_and_name_their_tags(served):
    keep = served.keep
    keep.ingest([{"subject": "alice-s", "id": "1", "text": "My order is QX-7F3K."}])
    keep.build("notes")
    with sourcekeep.open(home=keep.home, keys=keep.keys) as ledger:
        for front in (ledger, served.client("operator", "privacy")):
            assert front.add_probes("notes", [ORDER | {"tags": ["open  tasks"]}], replace=True).added == 1
            assert [(tag.name, tag.probes) for tag in front.tags("notes")] == [("open tasks", 1)]
            for bad in (ORDER, [ORDER | {"tags": [""]}], [{"subject": "alice-s"}]):
                with pytest.raises(UsageError):
                    front.add_probes("notes", bad)


@pytest.mark.parametrize("bad", [[""], ["x" * 65], ["a\x1b[2J"], [["nested"]], {"a": 1}, [None]])
def test_a_bad_tag_is_refused(bad):
    with pytest.raises(ValueError, match="tag"):
        Probe.of(ORDER | {"tags": bad})
