"""What a store's pages, and those of spending and upkeep, show to each role."""

import os
import re

import pytest

from sourcekeep.api.console import adopted_stores, generations, subject_verdicts
from sourcekeep.api.operations import watching
from sourcekeep.api.operations.calls import call_as_owner
from support import pipelines
from support.adopted import Memories
from support.keep import DAY, PEOPLE, event
from support.outside import wait_for


def finished(page, store="notes"):
    wait_for(lambda: not page.open(f"/stores/{store}").form("Cancel"))
    return page.text


def test_the_day_on_which_retention_ends_recovery_is_the_day_on_which_the_verdict_changes(keep, console):
    keep.ingest(PEOPLE[:3], "--retention", "short")
    keep.ingest(PEOPLE[3:], "--retention", "fixed")
    keep.build("notes")
    keep.build("rolls", "notes", "--rolling")
    page = console("auditor")
    assert "2027-01-25 in 10 days" in page.text and "rolling it forgets what expires" in page.text
    assert "Retention ends recovery 2027-01-25 in 10 days" in page.follow("notes").text
    assert "recovery 2027-02-14 in 30 days, if no event is added" in page.open("/stores/rolls").text

    keep.advance(10 * DAY)
    page = console("auditor")
    assert "already unavailable next expiry 2027-02-14" in page.text
    assert "Forgotten or accepted 3 events expired" in page.follow("rolls").text
    assert "no_evidence" not in keep.verdict("rolls", "--at", "19d")
    assert "no_evidence" in keep.verdict("rolls", "--at", "20d")

    keep.ingest([event("carol-s", "new", "1", "My order is CC-1234.")], "--retention", "remembered")
    keep("repair", "rolls")
    assert "2027-02-04 in 10 days, when items begin to outlive their source" in page.open("/stores/rolls").text
    assert "orphans" not in keep.verdict("rolls", "--at", "9d") and "orphans" in keep.verdict("rolls", "--at", "10d")


def test_a_fault_comes_before_what_policy_took_and_each_cause_is_explained(built, console):
    built("erase", "--subject", "bobby-s", "--yes")
    built.build("z-broken", "notes")
    built("store", "probes", "z-broken", built.file([{"subject": "alice-s", "question": "Age?", "answer": "97"}]))
    built("store", "set", "z-broken", "--min-coverage", "1")
    built("drill", "z-broken", exit=6)
    page = console("operator")
    assert re.findall(r"(\S+) notes unavailable (\w+)", page.text) == [("z-broken", "fault"), ("notes", "policy")]
    assert "something broke" in page.text and "meant to go" in page.text
    text = page.follow("notes").text
    assert text.index("meant to go") < text.index("repair notes --accept-loss") < text.index("Evidence")
    assert "something broke" not in text


def test_subjects_verdicts_are_paged_filtered_and_named_only_for_who_may_list_them(built, console, monkeypatch):
    built("erase", "--history", "ticket-two", "--yes")
    page = console("operator").follow("notes").follow("By subject")
    assert "bobby-s recoverable" in page.text and "alice-s unavailable policy 1 of 3" in page.text
    assert "bobby-s" not in page.follow("Unavailable").text and "alice-s" in page.text
    assert "Evidence 2 of 3 events" in page.follow("alice-s").text and "alice-s" not in str(page.reply.url)
    assert "bobby-s recoverable" in page.follow("By subject").press("Show their verdict", subject="bobby-s").text

    monkeypatch.setattr(subject_verdicts, "_PAGE_SIZE", 1)
    page = console("auditor").follow("notes").follow("By subject")
    both = page.text + page.follow("More subjects").text
    assert sorted(re.findall(r"no name (\w+able)", both)) == ["recoverable", "unavailable"]
    assert not re.search("alice|bobby", both) and "More subjects" not in page.text


def test_a_generation_is_built_reviewed_and_then_activated(built, console, monkeypatch):
    monkeypatch.setattr(generations, "_PAGE_SIZE", 1)
    built.ingest([event("carol-s", "new", "1", "My order is CC-1234."), event("dan-s", "d", "1", "My order is DD-99.")])
    operator = console("operator").follow("notes")
    text = finished(operator.press("Repair", no_activate="on"))
    assert "A generation is waiting" in text and "left a generation to be activated" in text and "CC-1234" not in text
    assert "Next: sourcekeep store diff notes" in text
    assert "Changes" not in text and built("store", "show", "notes")["generation"] == 1

    reviewer = console("privacy").open("/stores/notes/changes")
    assert "From generation 1 to the waiting generation 0 removed, 2 added" in reviewer.text
    both = reviewer.text + reviewer.follow("More changes").text
    assert both.count("CC-1234") == both.count("DD-99") == 1 and reviewer.form("Activate") is None

    built("repair", "notes", "--full", "--no-activate")
    assert "no longer waiting" in operator.press("Activate the waiting generation").text
    text = finished(operator.open("/stores/notes").press("Activate the waiting generation"))
    assert "Activation succeeded" in text and "A generation is waiting" not in text
    assert "From generation 1 to generation 2" in reviewer.open("/stores/notes/changes").text


def test_a_drills_tags_are_named_only_for_who_may_read_events(built, console):
    probes = [
        {"subject": "alice-s", "question": "What is my order?", "answer": "QX-7F3K", "tags": ["codes"]},
        {"subject": "bobby-s", "question": "When is my hearing?", "answer": "9 June 2031", "tags": ["divorce"]},
    ]
    built("store", "probes", "notes", built.file(probes))
    built("store", "set", "notes", "--min-coverage", "0.5")
    built("drill", "notes", exit=6)
    text = console("operator", "privacy").follow("notes").text
    assert re.search(r"divorce tg_\w+ failed 0% of 1 probe .* codes tg_\w+ passed 100% of 1 probe", text)
    page = console("operator").follow("notes")
    assert re.search(r"tg_\w+ failed 0% of 1 probe", page.text) and "divorce" not in page.reply.text
    assert "denied" not in [entry["action"] for entry in built("audit")["entries"]]


def test_a_stores_page_names_its_pipeline_and_says_if_that_has_left_the_settings(built, console):
    pipelines.declare(built, pipelines.CARRYING, 'check = "mine:check"')
    built("store", "add", "piped", "--kind", "notes", "--pipeline", "mine")
    page = console("auditor").follow("piped")
    assert "Notes by the pipeline mine" in page.text and str(built.folder) not in page.reply.text
    assert "Pipeline mine:rebuild, with no model checked by mine:check" in page.text
    built.edit_settings("[pipelines.mine]", "[pipelines.other]")
    assert "Put [pipelines.mine] back" in page.open("/stores/piped").text


@pytest.fixture
def theirs(keep, server):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep.advance(60)
    memories = Memories(keep, server)
    held = [("alice-s", "My order is QX-7F3K."), ("alice-s", "Likes gondolas"), ("bobby-s", "Keeps 14 llamas")]
    memories.add_all(held)
    keep("store", "adopt", "agent", memories.path, "--keep-copy")
    return memories


def test_fidelity_is_a_figure_for_an_operator_and_items_for_who_may_read_them(keep, theirs, console, monkeypatch):
    monkeypatch.setattr(adopted_stores, "_SUBJECTS_ON_A_PAGE", 1)
    reader = console("auditor", "privacy").follow("agent").follow("Fidelity")
    assert "No drill has compared" in reader.text
    keep("drill", "agent", exit=6)
    text = console("operator").follow("agent").text
    assert "Fidelity 33% came back in the last drill it needs 70%" in text and "Fidelity 33% at least 70%" in text
    assert not re.search("alice|gondolas", text)
    assert "bobby-s 0% of 1 item came back Keeps 14 llamas" in reader.follow("Fidelity").text
    assert "alice-s 50% of 2 items came back Likes gondolas" in reader.follow("More subjects").text


def test_a_subjects_memory_shows_copied_items_that_cite_nothing(keep, theirs, console):
    text = console("privacy", "agent").subject("alice-s").follow("Memory").text
    assert "agent its copy" in text and "Likes gondolas copied · no source" in text
    assert "Search agent" not in text and "not shown" not in text


def test_a_lost_store_is_restored_from_its_copy(keep, theirs, console):
    before = theirs.payloads()
    page = console("operator").follow("agent").follow("Copy")
    assert "3 items, taken just now" in page.text and "first name the place to write to" in page.text
    theirs.destroy()
    page.press("Read it now")
    theirs.make_sink()
    keep.configure('[sinks.foreign]\nkind = "markdown"\npath = "elsewhere.md"\ntenant = "other"')
    page.follow("Summary").follow("restore its copy")
    assert re.findall("<option>(.*?)<", page.reply.text) == ["theirs"] and "gondolas" not in page.reply.text
    assert console("auditor").open("/stores/agent/copy").form("Restore") is None

    assert "1 item in theirs" in finished(page.press("Restore the copy", sink="theirs", subject="bobby-s"), "agent")
    assert theirs.texts() == ["Keeps 14 llamas"]
    assert page.follow("Copy").form("Replace the copy for good")
    assert "3 items in theirs" in finished(page.press("Restore the copy", sink="theirs"), "agent")
    assert theirs.payloads() == before


def test_spending_is_shown_by_store_and_period_against_the_budget(keep, server, console):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    tokens = keep.build("notes", None, "--writer", "remote")["spent"]["tokens"]
    keep.advance(8 * DAY)
    page = console("auditor").follow("Spending")
    assert "There is no budget" in page.text and f"notes {tokens:,}" in page.text
    assert "No store has spent anything since 2027-01-16" in page.open("/spending?since=7d").text

    keep.configure(f"[budget]\ntokens_per_month = {tokens}")
    text = page.open("/").follow("See the spending").text
    assert f"Tokens {tokens:,} of {tokens:,}" in text and "stop until 2027-02-01" in text
    text = console("auditor", options=["--tenant", "other"]).follow("Spending").text
    assert "run out" in text and "notes" not in text and f"{tokens:,}" not in text


def test_upkeep_shows_backups_rehearsals_and_watches_without_their_paths(built, service, console, tmp_path):
    page = console("operator")
    assert "A backup of the data and the keys is due" in page.text
    assert "Keys by hand overdue sourcekeep keys backup FILE never" in page.follow("See the backups").text
    assert "No folder is watched" in page.text

    built("backup", tmp_path / "of-marmot")
    built("keys", "backup", tmp_path / "keys-of-marmot")
    built("rehearse", "--sample", 0)
    assert re.findall(r"by hand (\w+)", page.open("/upkeep").text) == ["made", "made", "passed"]
    assert "is due" not in page.open("/").text
    (tmp_path / "keys-of-marmot").write_bytes(b"torn")
    built("rehearse", "--sample", 0, exit=None)
    assert "rehearsal of a restore failed" in page.open("/").text
    assert "Rehearsal by hand failed To see why" in page.follow("See the backups").text

    folder = tmp_path / "logs-of-marmot"
    folder.mkdir()
    built.file(PEOPLE).rename(folder / "log.jsonl")
    built.configure(f'[watch.agent]\npath = "{folder}"\n[watch.foreign]\npath = "{folder}"\ntenant = "other"')
    assert "agent 0 files none yet" in page.open("/upkeep").text
    watching.look(call_as_owner(service), "agent")
    assert "agent 1 file recording" in page.open("/upkeep").text
    (folder / "marmot.txt").write_text("User: is this a transcript?\n")
    os.utime(folder / "marmot.txt", (1, 1))  # A file that has only just changed is left for a later look.
    watching.look(call_as_owner(service), "agent")
    assert "agent 2 files failed 1 file cannot be read" in page.open("/").follow("See the watched folders").text
    assert not re.search("marmot|foreign", page.reply.text)
