import json
import re
import threading
from collections import defaultdict

import pytest

from sourcekeep.repair.bench import generator
from sourcekeep.repair.bench.design import Cell, Contrast
from sourcekeep.repair.bench.questioning import Marks
from sourcekeep.repair.bench.scoring import Scorer
from sourcekeep.repair.quality import measures
from sourcekeep.repair.quality.probe import Probe
from support.keep import Keep, codes
from support.models import ScriptedServer, echo

CODE = re.compile(r"[A-Z]{2}-\d[A-Z]\d\d")
PRICES = "usd_per_million_input = 1\nusd_per_million_output = 1"
TASKS = {"Answer from": "read", "Extract": "graph", "Rewrite": "rewrite", "An earlier pass": "note_again"}
HISTORIES = [*generator.generate(2, 5), *generator.generate(1, 25)]
ANSWERS = defaultdict(list)
for _probe in (probe for history in HISTORIES for probe in history.probes):
    ANSWERS[_probe["question"]].append(_probe["answer"])


class Model(ScriptedServer):
    """Ends its notes in a word of its own. It finds any answer that it is shown, unless in a style it is blind to."""

    def __init__(self, style):
        super().__init__()
        self.style, self.salt, self.blind_to, self.shown_to_rewrite = style, style.encode(), "nothing at all", []
        self.before_call = lambda task: None

    def chat(self, body):
        instructions, material = body["messages"][0]["content"], body["messages"][-1]["content"]
        task = next((task for cue, task in TASKS.items() if cue in instructions), "note")
        if refusal := self.before_call(task):
            return refusal
        body["messages"][-1]["content"] = f"{task}|{material}"
        return super().chat(body)

    def answer(self, tagged):
        task, _, material = tagged.partition("|")
        return getattr(self, task)(material) if task else ""

    def read(self, material):
        memory, _, question = material.partition("Question: ")
        legible = "".join(line for line in memory.splitlines() if self.blind_to not in line)
        return next((answer for answer in ANSWERS[question] if answer in legible), "I do not know.")

    def note(self, material):
        lines = [line for line in echo(material).splitlines() if CODE.search(line)]
        return "\n".join(f"{line.rstrip('.')} {self.style}." for line in lines)

    def note_again(self, material):
        return self.note(material)

    def graph(self, material):
        found = re.findall(rf"(\w+ \w+)'s .*?({CODE.pattern})", material)
        return json.dumps({"facts": [{"subject": who, "predicate": "has", "object": code} for who, code in found]})

    def rewrite(self, material):
        self.shown_to_rewrite += material.splitlines()
        return material


@pytest.fixture
def pair():
    models = Model("further"), Model("too")
    for model in models:
        model.write = model.answer
    yield models
    for model in models:
        model.released.set()
        model.shutdown()
        model.server_close()


@pytest.fixture
def home(tmp_path, pair):
    """Settings, and no ledger."""
    keep = Keep(tmp_path / "user")
    keep.home.mkdir(parents=True)
    keep.configure(pair[0].settings("a", PRICES) + pair[1].settings("b", PRICES))
    return keep


def arguments(keep, *options, out="out"):
    models = {"--old-model": "a", "--new-model": "b", "--old-embedder": "a", "--new-embedder": "b"}
    defaults = models | {"--histories": 2, "--questions": 5, "--out": keep.folder / out}
    return "bench", *(each for pair in defaults.items() if pair[0] not in options for each in pair), *options


def bench(keep, *options, out="out", exit=0):
    return keep(*arguments(keep, *options, out=out), exit=exit)


def cells(report):
    return {(each["memory"], each["reader"]): each for each in report["scores"]}


def differences(report):
    return {(each["comparison"], each["name"]): each["difference"]["value"] for each in report["differences"]}


def served(pair):
    return sum(model.tokens for model in pair)


def test_every_comparison_runs_with_no_ledger_and_directions_stay_apart(home, pair):
    pair[1].blind_to = "further"
    report = bench(home)
    scores = {cell: each["score"]["value"] for cell, each in cells(report).items()}
    found = differences(report)
    assert report["finished"] and len(scores) == 18 and len(found) == 13
    assert [scores[memory, reader] for memory in ("none", "raw") for reader in ("old", "new")] == [0, 0, 1, 1]
    assert scores["notes-old", "new"] == 0 and scores["notes-new", "new"] > 0.7 and scores["kg-old", "old"] > 0
    assert found["notes", "forward"] == -scores["notes-new", "new"] and found["notes", "backward"] == 0
    assert found["repair", "source_against_inherited"] > 0.7 and found["repair", "rewrite_against_inherited"] == 0
    assert pair[1].shown_to_rewrite and not pair[0].shown_to_rewrite
    assert all("further" in line for line in pair[1].shown_to_rewrite if CODE.search(line))
    assert list(cells(report)["raw", "new"]["by_kind"]) == list(generator.KINDS)
    assert report["spent"]["tokens"] == report["total"]["tokens"] == served(pair)
    assert report["total"]["usd"] == pytest.approx(served(pair) / 1e6)
    assert [path.name for path in home.home.iterdir()] == ["sourcekeep.toml"] and not home.keys.exists()

    own = Keep(home.folder / "out")
    own.home = own.folder / "ledger"
    names = [store["name"] for store in own("store", "list")["stores"]]
    assert names == [f"{kind}-{side}" for kind in ("index", "kg", "notes") for side in ("new", "old")]

    status, text, _ = home.run(*arguments(home, "--max-tokens", 0))
    assert status == 0 and served(pair) == report["spent"]["tokens"]
    assert re.search(r"notes: backward +2 +\+0.00 \(\+0.00 to \+0.00\)", text) and "fewer than 10 histories" in text
    assert "build notes-rewritten" in text and "MULTI_STEP" in text


def test_the_mixed_index_has_half_of_each_space_and_is_asked_in_the_new(home, pair, monkeypatch):
    ranked, rank = [], measures.rank

    def watched(store, asked, arranged, budget):
        ranked.append((store.model_name, [entry.vector for entry in arranged]))
        return rank(store, asked, arranged, budget)

    monkeypatch.setattr(measures, "rank", watched)
    found = cells(bench(home, "--only", "index", "--histories", 1, "--questions", 25))
    shares = {cell[0]: each["retrieved_by_vectors"] for cell, each in found.items()}
    assert shares["none"] is None and shares["index-mixed"] < min(shares["index-old"], shares["index-new"])
    (_, old), (_, new), (embedder, mixed) = ranked
    half = len(old) // 2
    assert embedder == "b" and old[0] != new[0] and mixed == old[:half] + new[half:]


@pytest.mark.parametrize("limit", [("--max-tokens", 9000), ("--max-usd", 0.009)])
def test_a_limit_stops_each_run_and_the_same_command_finishes_without_asking_again(home, pair, limit):
    reports = []
    for _ in range(10):
        before = served(pair)
        status, out, _ = home.run(*arguments(home, "--only", "repair", *limit, "--json"))
        reports.append(json.loads(out))
        assert served(pair) - before == reports[-1]["spent"]["tokens"] <= 9000
        if status == 0:
            break
        assert status == 6 and codes(reports[-1]) == [limit[0][2:].replace("-", "_")]
    assert not reports[0]["finished"] and cells(reports[0])["none", "new"]["status"] == "finished"
    assert reports[-1]["finished"] and reports[-1]["total"]["tokens"] == served(pair)
    assert all(len(set(model.seen)) == len(model.seen) for model in pair)


def test_a_hanging_model_is_left_at_the_time_limit(home, pair):
    pair[0].before_call = pair[0].hang
    report = bench(home, "--only", "raw", "--max-seconds", 0.5, exit=6)
    assert codes(report) == ["max_seconds"] and "0.5 s" in report["reasons"][0]["message"]
    assert {each["status"] for each in report["scores"]} == {"unfinished"}


@pytest.mark.parametrize("task", ["read", "note"])
def test_a_killed_run_goes_on_and_holds_its_folder_until_then(real, pair, task):
    real.configure(pair[0].settings("a", "concurrency = 1\nchunk_tokens = 64") + pair[1].settings("b"))
    calls, stuck = [], threading.Event()

    def hang_at_the_fourth(called):
        calls.append(called)
        if calls.count(task) == 4 and called == task:
            stuck.set()
            return 500, pair[0].hang()
        return None

    pair[0].before_call = hang_at_the_fourth
    process = real.start(*arguments(real, "--only", "notes"))
    try:
        assert stuck.wait(60)
        assert "running" in bench(real, "--only", "notes", exit=1)["error"]["message"]
        pair[0].released.wait(1)  # a repair writes what it has four times a second
    finally:
        process.kill()
        process.communicate()
    with (real.folder / "out" / "work.jsonl").open("ab") as work:
        work.write(b'{"half a li')
    report = bench(real, "--only", "notes")
    assert report["finished"] and report["total"]["usd"] is None
    paid = served(pair)
    assert paid == bench(real, "--only", "notes", out="undisturbed")["spent"]["tokens"]
    assert [each["part"] for each in report["parts"] if not each["exact"]] == ["build notes-old"] * (task == "note")
    assert bench(real, "--only", "notes")["spent"]["tokens"] == 0
    assert real("histories")["histories"] == real("store", "list")["stores"] == []


def test_other_models_or_sizes_in_the_same_folder_are_refused(home, pair):
    bench(home, "--only", "raw", "--max-tokens", 0, exit=6)
    for options in [("--histories", 3), ("--questions", 6), ("--seed", 1), ("--new-model", "a")]:
        assert f"{options[0]} was" in bench(home, *options, exit=1)["error"]["message"]
    bench(home, "--new-embedder", "a", "--max-tokens", 0, exit=6)  # no embedder had been used
    assert "--new-embedder was a" in bench(home, exit=1)["error"]["message"]
    home.edit_settings('"scripted"', '"another"')
    assert "--old-model was a" in bench(home, "--only", "raw", exit=1)["error"]["message"]
    assert served(pair) == 0


def test_a_damaged_folder_is_refused_and_left_as_it_is(home):
    bench(home, "--only", "raw", "--max-tokens", 0, exit=6)
    for name in ("work.jsonl", "bench.json"):
        (path := home.folder / "out" / name).write_text("damaged\n{}\n")
        assert name in bench(home, "--only", "raw", exit=1)["error"]["message"]
        assert path.read_text() == "damaged\n{}\n"


def test_a_history_that_does_not_fit_is_reported_and_never_cut(home, pair):
    home.edit_settings("[models.a]", "[models.a]\ncontext_tokens = 512")
    report = bench(home, "--only", "raw")
    old = cells(report)["raw", "old"]
    assert (old["status"], old["did_not_fit"], old["score"]) == ("did_not_fit", 2, None) and "512" in old["note"]
    assert not CODE.search("".join(pair[0].seen)) and report["differences"][0]["difference"] is None

    calls = iter(range(100))
    pair[1].before_call = lambda task: next(calls) >= 15 and (400, {"error": "over the context length"})
    new = cells(bench(home, "--only", "raw", out="refused"))["raw", "new"]
    assert (new["status"], new["histories"], new["did_not_fit"], new["score"]["value"]) == ("finished", 1, 1, 1)


def test_a_memory_that_cannot_be_made_is_a_result_and_is_not_paid_for_again(home, pair):
    pair[0].note = lambda material: ""
    pair[1].vector = lambda text: [*Model.vector(pair[1], text), 0.01]
    found = cells(bench(home, "--only", "repair,index"))
    assert {cell[0]: each["note"] for cell, each in found.items() if each["status"] == "not_made"} == {
        "index-mixed": "Vectors of 64 and of 65 dimensions cannot be mixed.",
        "notes-old": "The writer yielded nothing valid.",
        "notes-rewritten": "It needs notes-old, which could not be made.",
    }
    assert found["notes-new", "new"]["status"] == "finished"
    assert bench(home, "--only", "repair", "--only", "index")["spent"]["tokens"] == 0


def test_a_failing_model_stops_the_run_and_a_swapped_embedder_is_noticed(home, pair):
    calls = iter(range(100))
    pair[1].before_call = lambda task: next(calls) >= 10 and (401, {})
    assert codes(bench(home, "--only", "index", exit=6)) == ["model_failed"]
    pair[1].before_call, pair[0].salt = lambda task: None, b"another model"
    assert "no longer gives the space" in bench(home, "--only", "index", exit=1)["error"]["message"]


def test_one_model_on_both_sides_is_paid_for_once(home, pair):
    report = bench(home, "--only", "notes", "--new-model", "a")
    assert set(differences(report).values()) == {0} and len(set(pair[0].seen)) == len(pair[0].seen)


def test_bad_requests_are_refused_before_anything_is_made(home, pair):
    home.configure(pair[0].settings("unpriced"))
    for options, status, said in [
        (("--old-model", "unpriced", "--max-usd", 1), 1, "no declared price"),
        (("--new-embedder", "unpriced", "--max-usd", 1), 1, "no declared price"),
        (("--old-model", "nobody"), 1, "There is no model"),
        (("--old-model", "extractive"), 2, "cannot answer"),
        (("--only", "notes,graph"), 2, "no comparison 'graph'"),
        (("--max-seconds", "nan"), 2, "max_seconds"),
        (("--seed", 2**70), 2, "--seed"),
        (("--out", home.folder), 2, "neither an empty folder"),
        (("--out", home.home / "sourcekeep.toml"), 2, "neither an empty folder"),
    ]:
        assert said in bench(home, *options, exit=status)["error"]["message"]
    assert "--old-model" in home("bench", exit=2)["error"]["message"]
    assert not (home.folder / "out").exists() and served(pair) == 0


def test_embedders_have_defaults_that_differ(home):
    models = "--old-model", "a", "--new-model", "b"
    named = home("bench", *models, "--histories", 1, "--out", home.folder / "out", "--max-tokens", 0, exit=6)["models"]
    assert named["old_embedder"] == "minilm" and named["new_embedder"] in ("e5-small-v2", "minilm-int8")


def test_differences_are_paired_over_the_histories_that_both_have():
    one, other = Cell("new", "raw"), Cell("old", "raw")
    marks = {one: {str(n): Marks([n % 2 == 0, True]) for n in range(12)}}
    marks[other] = {str(n): Marks([n % 2 == 0, False]) for n in range(10)} | {"10": Marks(did_not_fit="too long")}
    scorer = Scorer({str(n): ["direct", "alias"] for n in range(12)})
    found, score = scorer.difference("raw", Contrast("c", one, other), marks), scorer.score(one, marks[one], None).score
    assert score.low < score.value == 0.75 < score.high
    assert (found.histories, found.difference.low, found.difference.high) == (10, 0.5, 0.5)
    assert {kind: each.value for kind, each in found.by_kind.items()} == {"direct": 0, "alias": 1}


def test_the_same_seed_gives_the_same_histories_however_many_there_are():
    assert list(generator.generate(3, 20, 7))[:2] == list(generator.generate(2, 20, 7))
    assert list(generator.generate(2, 20, 7)) != list(generator.generate(2, 20, 8))


def test_by_default_each_of_48_by_160_answers_is_in_its_last_source_alone(home):
    reply = home("bench", "generate", "--out", home.folder / "made")
    made = list(generator.generate())
    assert (reply["histories"], reply["probes"]) == (len(made), 48 * 160) == (48, sum(len(h.probes) for h in made))
    for history in made:
        assert {probe["kind"] for probe in history.probes} == set(generator.KINDS)
        assert len({probe["question"] for probe in history.probes}) == 160
        for probe in history.probes:
            holding = [event["id"] for event in history.events if probe["answer"] in event["text"]]
            assert holding == [probe["sources"][-1]["id"]] and probe["answer"] not in probe["question"]
    assert all(Probe.of(probe).accepts(f"It is {probe['answer']}.") for probe in made[0].probes)


def test_generated_files_are_ingested_and_make_a_plan(keep, server):
    keep.configure(server.settings("a"))
    made = keep("bench", "generate", "--out", keep.folder, "--histories", 3, "--questions", 10)
    recorded = keep("ingest", keep.folder / "histories.jsonl")
    assert (recorded["histories"], recorded["events"], recorded["skipped"]) == (3, made["events"], [])
    keep.build("notes")
    readers = "--old-reader", "a", "--new-reader", "a"
    plan = keep("migrate", "plan", "m", "--store", "notes", *readers, "--probes", keep.folder / "probes.jsonl")
    assert (plan["probes"]["count"], plan["probes"]["histories"], plan["skipped"]) == (30, 3, [])
