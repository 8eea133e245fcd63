"""What a migration is judged on: each tag apart, retrieval alone for an embedder, and one reader against the other."""

from hashlib import sha512

import pytest

from sourcekeep.repair.migration import comparisons
from sourcekeep.repair.migration.intervals import Estimate
from support.keep import codes, event
from support.migrations import ASKED, asked, starting, system, tagged
from support.readers import FACTS

READERS = ("--old-reader", "old", "--new-reader", "new")
# Five of the 33 are about a garage, so that the loss of them all is within a drop of 0.3.
FEW_GARAGES = [fact for fact in FACTS[:70] if fact[1] in ("locker", "bicycle")] + FACTS[4:25:5]


def plan(keep, probes, *options, store="notes", max_drop=0.1, exit=0):
    file = keep.file(probes)
    return keep("migrate", "plan", "m", "--store", store, "--probes", file, "--max-drop", max_drop, *options, exit=exit)


def chats(models):
    return sum(len(model.bodies("chat/completions")) for model in models)


def miss_garages(model):
    read = model.read
    model.read = lambda material: "I do not know." if "my garage?" in material else read(material)


@starting("built")
def test_a_reader_that_misses_one_kind_of_fact_fails_and_the_report_says_which(keep, models):
    miss_garages(models[1])
    plan(keep, tagged(FEW_GARAGES), *READERS, "--min-repair-success", 0.2, max_drop=0.3)
    status, text, _ = keep.run("migrate", "run", "m", "--report", keep.folder / "r.html")
    headline, lead, worst_tag, *_ = text.splitlines()
    assert (status, headline) == (6, "m: failed") and "Forward" not in text
    assert "the new reader against the old" in lead and "0.85 against 1.00" in lead and lead.endswith("passed.")
    assert "Tag kind-garage, 5 probes: quality 0.00 against 1.00: failed." in worst_tag and "reading 5" in worst_tag

    signed = keep("migrate", "report", "m", "--out", keep.folder / "r.json")["report"]
    assert codes(signed) == ["tag_quality"] and [tag["status"] for tag in signed["tags"]] == [
        "failed",
        "passed",
        "passed",
    ]
    page = (keep.folder / "r.html").read_text()
    assert signed["tags"][0]["tag"] in page and "<h2>Quality" in page and "<h2>Forward" not in page
    assert "kind-" not in page and b"kind-" not in keep.bytes_at_rest()


@starting("built")
def test_a_tag_that_collapses_in_the_window_reverses_the_cutover(keep, models):
    plan(keep, tagged(FEW_GARAGES), *READERS, "--new-writer", "new", max_drop=0.3)
    assert [each["name"] for each in keep("migrate", "run", "m")["comparisons"]] == ["forward", "backward", "quality"]
    keep("erase", "--subject", "s13", "--yes")
    assert sorted(tag["probes"] for tag in keep("migrate", "cutover", "m")["tags"]) == [5, 13, 13]

    miss_garages(models[1])
    ids = {tag["name"]: tag["id"] for tag in keep("store", "tags", "notes")["tags"]}
    assert f"0 of the probes with the tag {ids['kind-garage']}" in keep.run("drill", "notes")[1]
    assert system(keep) == ("old", None, "old")


@pytest.mark.parametrize(
    ("measured", "probes", "status"),
    [
        ((-0.05, -0.2, 0.1), 20, "passed"),
        ((-0.1, -0.2, 0), 20, "inconclusive"),
        ((-0.5, -0.7, -0.3), 20, "failed"),
        ((-1, -1, -1), 1, "inconclusive"),
    ],
)
def test_a_tag_passes_only_if_it_shows_no_drop_beyond_what_is_allowed(measured, probes, status):
    assert comparisons.status_of_tag(Estimate(*measured), -0.05, probes) == status


@pytest.mark.parametrize(("store", "options"), [("index", ["embeddings"]), ("notes", [None, "--writer", "old"])])
@starting("ingested")
def test_a_change_of_embedder_alone_asks_no_chat_model(keep, models, store, options):
    models[1].salt = b"another space"
    keep.build(store, *options, "--embedder", "old", "--reader", "old")
    before = chats(models)
    planned = plan(keep, tagged(ASKED), "--new-embedder", "new", store=store)
    assert (planned["judged_on"], planned["differs"]) == ("retrieval", ["embedder", "space"])

    report = keep("migrate", "run", "m", "--report", keep.folder / "r.html")
    scores = [(each["name"], each["baseline"], each["score"]) for each in report["comparisons"]]
    assert scores == [("retrieval", 1, 1), ("vector_retrieval", 1, 1)] and report["forward"] is None
    assert "<h2>Vector retrieval" in (keep.folder / "r.html").read_text()

    keep("migrate", "cutover", "m")
    assert chats(models) == before
    options = keep("store", "show", store)["options"]
    assert (options["embedder"], options["reader"]) == ("new", "old") and keep("drill", store)["passed"]
    keep("migrate", "rollback", "m")
    assert keep("store", "show", store)["options"]["embedder"] == "old"
    assert keep("search", store, "locker", "--subject", "s0", "--mode", "dense")["hits"]


@starting("ingested")
def test_keywords_do_not_hide_an_embedder_that_knows_nothing(keep, models, monkeypatch):
    keep.ingest([event(f"s{n}", "h", at, f"Small talk, part {at}.") for n in range(12) for at in range(20)])
    keep.build("index", "embeddings", "--embedder", "old")
    # Each text still finds its own vector, but no question is near its answer.
    monkeypatch.setattr(models[1], "vector", lambda text: [byte - 128 for byte in sha512(text.encode()).digest()])
    plan(keep, asked(ASKED), "--new-embedder", "new", store="index")

    report = keep("migrate", "run", "m", exit=6)
    assert "gate_vector_retrieval" in codes(report) and report["status"] == "failed"


@starting("built")
def test_any_other_change_needs_a_reader_which_is_by_default_the_stores(keep):
    assert "--old-reader" in plan(keep, [], "--new-writer", "new", exit=2)["error"]["next_step"]
    keep("store", "set", "notes", "--reader", "old")
    assert plan(keep, [], "--new-reader", "new")["differs"] == ["reader"]


@starting("built")
def test_a_hit_that_did_not_fit_in_the_prompt_is_not_blamed_on_reading(keep, models):
    long_note = "My boat has the code K0X-999, and " + "it lies in the harbour by the lighthouse, " * 9
    keep.ingest([event("s0", "h", "boat", long_note)])
    keep("repair", "notes")
    keep.edit_settings(f'url = "{models[1].url}/v1"', f'url = "{models[1].url}/v1"\ncontext_tokens = 560')
    for model in models:
        model.read = lambda material: "K0X-999" if "K0X-999" in material else "I do not know."

    plan(keep, asked([("s0", "boat", "K0X-999")]), *READERS)
    findings = keep("migrate", "run", "m", exit=6)["findings"]
    assert findings["stores"]["new"]["retrieval_misses"] == 0
    assert findings["scores"]["old_reader_old_store"]["value"] == 1
    assert findings["loss"]["new_reader_new_store"] == {"writing": 0, "retrieval": 1, "reading": 0}
