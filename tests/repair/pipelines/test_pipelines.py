"""A user's own function in a writer's place."""

import re
import subprocess
import sys

import psutil
import pytest

from support import pipelines
from support.keep import DAY, PEOPLE, codes, event
from support.outside import ROOT
from support.pipelines import ASKING, CARRYING, items, texts

ALICE = ["My order is QX-7F3K.", "My email is marmot@example.org.", "My reservation is ZZ9PLU."]
BOBBY = ["My order is BB-20931.", "I live in Ouagadougou."]


@pytest.fixture
def people(keep):
    keep.ingest(PEOPLE)
    return keep


@pytest.fixture
def replayed(people):
    pipelines.add_store(people, CARRYING)
    people("repair", "notes")
    return people


@pytest.fixture
def asking(people, server):
    people.configure(server.settings())
    pipelines.add_store(people, ASKING, 'models = ["remote"]')
    return people


def failure(keep, *arguments):
    [reason] = keep(*(arguments or ("repair", "notes")), exit=6)["reasons"]
    return reason["message"]


def test_items_keep_their_metadata_and_sources_and_the_store_is_recoverable(replayed):
    assert texts(replayed) == sorted(ALICE + BOBBY)

    [last] = [item for item in items(replayed) if item["text"] == ALICE[2]]
    assert last["metadata"] == {"first": ALICE[0], "agent_id": "helper"}
    assert last["sources"] == [{"subject": "alice-s", "history": "ticket-two", "id": "1"}]
    assert last["origin"] == "pipeline"

    assert replayed("drill", "notes")["passed"]
    assert replayed("recoverable", "notes")["status"] == "recoverable"
    assert replayed("search", "notes", "reservation", "-k", 1)["hits"][0]["text"] == ALICE[2]
    assert not [child for child in psutil.Process().children() if "runner.py" in str(child.cmdline())]


def test_it_runs_in_an_interpreter_without_sourcekeep_and_sees_none_of_our_variables(people, tmp_path, monkeypatch):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    monkeypatch.setenv("PROMPT_DIR", "prompts")
    monkeypatch.setenv("OPENROUTER_API_KEY", "secret")
    source = """
        import importlib.util
        def rebuild(subject, batches):
            names = sorted(name for name in os.environ if not name.startswith(("LC_", "LANG")))
            yield {"text": f"{importlib.util.find_spec('sourcekeep')} {' '.join(names)}"}
    """
    pipelines.add_store(people, source, f'python = "{tmp_path}/venv/bin/python"\nenv = ["PROMPT_DIR"]')
    people("repair", "notes")
    assert set(texts(people)) == {"None OPENAI_API_KEY OPENAI_BASE_URL PATH PROMPT_DIR"}


def test_nothing_in_the_pipelines_memory_passes_between_subjects(people):
    source = """
        SEEN = []
        def rebuild(subject, batches):
            SEEN.append(subject)
            yield {"text": " ".join(SEEN)}
    """
    pipelines.add_store(people, source, "concurrency = 1")
    people("repair", "notes")
    assert texts(people) == ["alice-s", "bobby-s"]


def test_only_changed_subjects_are_replayed_and_each_of_them_whole(asking, server):
    asking("repair", "notes")
    server.seen.clear()
    assert asking("repair", "notes")["spent"]["model_calls"] == 0

    asking.ingest([event("alice-s", "ticket-four", "1", "My locker is LK-5521.")])
    assert asking("repair", "notes", "--dry-run")["segments_built"] == 3
    asking("repair", "notes")
    assert sorted(server.seen) == sorted(f"said: {text}" for text in [*ALICE, "My locker is LK-5521."])
    assert len(texts(asking)) == 6


def test_a_correction_that_empties_a_segment_replays_its_subject(people):
    people.clock.passed += 2 * DAY
    people.ingest([event("carol-s", "old", "1", "A secret.")])
    people.clock.passed += 2 * DAY
    people.ingest([event("carol-s", "new", "1", "Later.")])
    pipelines.add_store(people, CARRYING)
    people("repair", "notes")

    people.ingest([event("carol-s", "old", "2", "", corrects="1")])
    people("repair", "notes")
    [item] = items(people, "notes", "--subject", "carol-s")
    assert item["metadata"]["first"] == "Later."
    assert people("recoverable", "notes")["live"]["stale"] == 0


@pytest.mark.both_backends
def test_any_erasure_destroys_all_of_the_subjects_items_and_nobody_elses(replayed):
    replayed.build("ours", "notes")
    erasure = replayed("erase", "--subject", "alice-s", "--history", "ticket-one", "--yes")

    assert {removal["store"]: removal["removed"] for removal in erasure["receipt"]["stores"]}["notes"] == 3
    assert erasure["receipt"]["keys_destroyed"] == 4  # source, memory and pool, and the other history's pool
    assert texts(replayed) == sorted(BOBBY)
    assert ALICE[2] in texts(replayed, "ours")
    replayed("verify")

    replayed("repair", "notes", "--accept-loss")
    assert "QX-7F3K" not in str(items(replayed))
    assert ALICE[2] in texts(replayed)
    replayed("store", "rollback", "notes")
    assert texts(replayed) == sorted(BOBBY)


def test_an_erasure_of_what_it_never_saw_leaves_its_items(replayed):
    replayed.clock.passed += DAY
    replayed.ingest([event("alice-s", "later", "1", "Never replayed.")])
    replayed("erase", "--subject", "alice-s", "--history", "later", "--yes")
    assert len(texts(replayed)) == 5


def test_a_deferred_erasure_hides_the_items_at_once_and_its_end_spares_the_next_replay(replayed):
    hold = replayed("hold", "add", "--subject", "alice-s", "--history", "ticket-one", "--reason", "a case")
    replayed("erase", "--subject", "alice-s", "--history", "ticket-one", "--defer", "--yes")
    assert texts(replayed) == sorted(BOBBY)

    replayed("repair", "notes", "--accept-loss")
    replayed("hold", "release", hold["id"])
    assert texts(replayed) == sorted([ALICE[2], *BOBBY])
    replayed("store", "rollback", "notes")
    assert texts(replayed) == sorted(BOBBY)
    replayed("verify")


def test_items_expire_with_their_own_segment_and_erasing_an_expired_history_takes_what_drew_on_it(keep):
    keep.ingest([event("carol-s", "old", "1", "A secret.")], "--retention", "short")
    keep.clock.passed += DAY
    keep.ingest([event("carol-s", "new", "1", "Later.")])
    pipelines.add_store(keep, CARRYING)
    keep("repair", "notes")

    keep.clock.passed += 10 * DAY
    keep("sweep")
    assert texts(keep) == ["Later."]

    keep("erase", "--subject", "carol-s", "--history", "old", "--yes")
    assert texts(keep) == []


def test_an_erasure_reaches_what_was_published_of_the_subjects_other_histories(replayed, tmp_path):
    replayed.configure(f'[sinks.file]\nkind = "markdown"\npath = "{tmp_path}/notes.md"\nclasses = ["standard"]')
    replayed("store", "publish", "notes", "--sink", "file")
    replayed("erase", "--subject", "alice-s", "--history", "ticket-one", "--yes")

    published = (tmp_path / "notes.md").read_text()
    assert "ZZ9PLU" not in published
    assert "Ouagadougou" in published


def test_an_erasure_during_the_replay_wins(asking, server):
    def erase_once(material):
        if "ZZ9PLU" in material and "QX-7F3K" in str(asking("events", "--subject", "alice-s")):
            asking("erase", "--subject", "alice-s", "--history", "ticket-one", "--yes")
        return material

    server.write = erase_once
    asking("store", "set", "notes", "--accept", "erased")
    asking("repair", "notes")
    assert texts(asking) == sorted(f"said: {text}" for text in [ALICE[2], *BOBBY])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("raise KeyError(text)", "raised KeyError at mine.py:"),
        ("sys.exit(text)", "raised SystemExit"),
        ("print(text, file=sys.stderr); os._exit(3)", "crashed"),
        ("time.sleep(60)", "hung"),
        ("print(text)", "wrote to standard output"),
        ("yield text", "must be a dict"),
        ("yield {text: text, 'text': text}", "no keys but"),
        ("yield {'text': 7}", "`text` must be"),
        ("yield {'text': text, 'metadata': {text}}", "only what JSON can"),
        ("yield {'text': text, 'fact': [text]}", "`fact` must be"),
        ("yield {'text': text, 'sources': [{'history': text, 'id': '9'}]}", "has taken"),
    ],
)
def test_a_fault_is_named_quotes_nothing_and_leaves_the_active_generation(replayed, capfd, body, message):
    source = f"""
        def rebuild(subject, batches):
            text = next(batches)["events"][0]["text"]
            {body}
            yield {{"text": "replaced"}}
    """
    pipelines.write(replayed, source)
    if message == "hung":
        replayed.configure("timeout_seconds = 2")

    report = replayed("repair", "notes", exit=6)
    assert message in report["reasons"][0]["message"]
    assert "order" not in str([report, replayed("store", "show", "notes"), capfd.readouterr()])
    assert len(texts(replayed)) == 5


def test_a_pipeline_that_yields_nothing_of_real_facts_replaces_no_generation(replayed):
    pipelines.write(replayed, "def rebuild(subject, batches):\n    return []")
    assert codes(replayed("repair", "notes", exit=6)) == ["gate_writer"]
    assert len(texts(replayed)) == 5


def test_the_check_fails_a_drill(people):
    source = (
        CARRYING
        + """
def check(subject, items):
    assert len(items) == 3, items
"""
    )
    pipelines.add_store(people, source, 'check = "mine:check"')
    assert "failed its check, which raised AssertionError at mine.py" in failure(people, "drill", "notes")
    assert codes(people("recoverable", "notes", exit=4)) == ["drill_failed"]


def test_a_pipeline_that_cannot_be_found_or_loaded_says_why(replayed):
    pipelines.write(replayed, "import not_installed")
    assert "No module named 'not_installed'" in failure(replayed)

    (replayed.folder / "agent" / "mine.py").unlink()
    assert replayed("recoverable", "notes", exit=None)["status"] == "unproven"
    assert "has no module mine" in str(replayed("doctor", exit=None))
    assert "has no module mine" in replayed("repair", "notes", exit=None)["error"]["message"]
    assert "no pipeline" in replayed("store", "set", "notes", "--pipeline", "os:system", exit=None)["error"]["message"]


@pytest.mark.parametrize("changed", ["entry", "imported module", "config", "class in config", "package"])
def test_a_change_to_its_code_config_or_framework_ends_the_proof(people, tmp_path, changed):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv"], check=True)
    [site] = (tmp_path / "venv").glob("lib/*/site-packages")
    (site / "framework.py").touch()
    (site / "frame_work-1.0.dist-info").mkdir()
    (site / "frame_work-1.0.dist-info" / "RECORD").write_text("framework.py,,\n")

    agent = people.folder / "agent"
    (agent / "parts").mkdir(parents=True)
    (agent / "parts" / "prompts.py").write_text("import framework\nPROMPT = 'a'")
    (agent / "agent.yaml").write_text("schemas: [schemas:Preference]\nmodel: openai:gpt")
    (agent / "schemas.py").write_text("class Preference: ...")
    settings = f'python = "{tmp_path}/venv/bin/python"\nconfig = "agent.yaml"'
    pipelines.add_store(people, "from parts import prompts" + CARRYING, settings)
    people("repair", "notes")
    people("recoverable", "notes")

    if changed == "package":
        (site / "frame_work-1.0.dist-info").rename(site / "frame_work-1.1.dist-info")
    else:
        paths = {"entry": "mine.py", "imported module": "parts/prompts.py", "config": "agent.yaml"}
        path = paths.get(changed, "schemas.py")
        (agent / path).write_text((agent / path).read_text() + "\n# changed")
    assert codes(people("recoverable", "notes", exit=None)) == ["recipe_changed"]


def test_the_manuals_example_runs_with_openais_own_client(people, server):
    [source] = re.findall(r"(?s)```python\n(.*?)```", (ROOT / "docs/pipelines.md").read_text())
    people.configure(server.settings("production"))
    pipelines.add_store(people, source, 'models = ["production"]\ncheck = "mine:check"')
    people("repair", "notes")
    assert texts(people) == sorted(["\n".join(ALICE[:2]), ALICE[2], "\n".join(BOBBY)])


def test_a_sampled_drill_takes_whole_subjects(asking, server):
    report = asking("drill", "notes", "--sample", 1)
    assert report["sampled"]
    assert sorted(server.seen) in [sorted(f"said: {text}" for text in said) for said in (ALICE, BOBBY)]


def test_a_graph_keeps_a_pipelines_facts_as_they_are(people):
    source = """
        def rebuild(subject, batches):
            list(batches)
            yield {"text": f"{subject} knows Quill", "fact": [subject, "KNOWS", "Quill"]}
            yield {"text": "Quill writes"}
    """
    pipelines.add_store(people, source, kind="kg")
    people("repair", "notes")
    assert people("drill", "notes")["passed"]

    [fact] = people("store", "graph", "notes", "Quill", "--subject", "alice-s")["items"]
    assert fact["fact"] == {"subject": "alice-s", "predicate": "KNOWS", "object": "Quill"}
    assert len(people("search", "notes", "Quill", "--subject", "alice-s")["hits"]) == 2


def test_a_rollback_goes_back_to_the_pipeline_or_the_writer(replayed):
    replayed("store", "set", "notes", "--writer", "extractive")
    assert replayed("repair", "notes")["writer"] == "extractive"
    assert replayed("store", "rollback", "notes")["writer"] == "mine"
    assert replayed("store", "set", "notes", "--unset", "pipeline")["writer"] == "extractive"
