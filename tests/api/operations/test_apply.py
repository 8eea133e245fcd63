"""`apply` makes the stores and the policy as the settings declare them, and does only what its plan showed."""

import json
from contextlib import closing

import pytest

from sourcekeep.api.operations import applying
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import PreviewChanged
from support.keep import DAY, PEOPLE, event

NOTES = '[stores.notes]\nkind = "notes"\n'
ORDER = {"subject": "alice-s", "question": "What is my order?", "answer": "QX-7F3K"}
CITY = {"subject": "bobby-s", "question": "Where do I live?", "answer": "Ouagadougou", "sources": ["2"]}


def changes(report):
    return [(change["tenant"], change["store"], change["action"]) for change in report["changes"]]


def verdicts(report):
    return [(each["store"], each["before"], each["after"], *each["reasons"]) for each in report["verdicts"]]


def write_probes(keep, *probes):
    (keep.home / "probes.jsonl").write_text("".join(json.dumps(probe) + "\n" for probe in probes))


@pytest.mark.both_backends
def test_one_file_declares_several_tenants_and_a_second_run_changes_nothing(keep):
    keep.configure(NOTES + 'tenant = ["acme", "globex"]\ndrill_every = "1d"\nmax_seconds = 60\nrolling = false')
    keep.configure('[stores.other]\nname = "notes"\nkind = "kg"\ntenant = "initech"\nsubject = "ada"')
    expected = [(tenant, "notes", "add") for tenant in ("acme", "globex", "initech")]

    assert "needs confirming" in keep("apply", exit=2)["error"]["message"]
    planned = keep("apply", "--check", exit=1)
    assert changes(planned) == expected and planned["new_tenants"] == ["acme", "globex", "initech"]
    assert changes(keep("apply", "--yes")) == expected
    assert keep("store", "show", "notes", "--tenant", "globex")["options"]["drill_every"] == "1d"
    assert keep("store", "show", "notes", "--tenant", "initech")["one_subject"]

    version = keep.sql("SELECT version FROM state")
    assert changes(keep("apply")) == []
    assert keep.sql("SELECT version FROM state") == version


def test_drift_is_undone_and_the_plan_foretells_the_verdict(built):
    built.configure(NOTES)
    assert changes(built("apply", "--check")) == []  # It is as `store add` made it.

    built("store", "set", "notes", "--max-tokens", "5000", "--subject", "alice-s")
    built("drill", "notes")
    built.edit_settings(NOTES, NOTES + "max_seconds = 60\n")
    planned = built("apply", "--check", exit=1)
    assert [option["name"] for option in planned["changes"][0]["options"]] == ["max_seconds", "max_tokens", "subject"]
    assert verdicts(planned) == [("notes", "recoverable", "unproven", "recipe_changed")]
    assert built.verdict() == ("recoverable",)

    assert "max_tokens: 5000 -> (not set)" in built.run("apply", "--yes")[1]
    assert built.verdict() == ("unproven", "recipe_changed")
    assert not built("store", "show", "notes")["one_subject"]


def test_a_longer_schedule_lengthens_no_proof(built):
    built.configure(NOTES + 'drill_every = "30d"')
    built("apply", "--yes")
    built.advance(8 * DAY)
    assert built.verdict() == ("unproven", "drill_stale")


def test_a_store_is_removed_only_when_its_table_says_so(built):
    assert built("apply", "--check")["undeclared"] == [{"tenant": "default", "store": "notes"}]

    built.configure("[stores.notes]\nremove = true")
    assert "DESTROYS the store, its record of drills and 5 items" in built.run("apply", "--dry-run")[1]
    assert changes(built("apply", "--yes")) == [("default", "notes", "remove")]
    assert built("store", "list")["stores"] == [] and len(built.texts()) == len(PEOPLE)


def test_orphans_keep_a_store_from_being_removed(keep):
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.build("notes")
    keep.advance(11 * DAY)
    keep.configure("[stores.notes]\nremove = true")
    assert keep("apply", "--yes", exit=1)["error"]["next_step"] == "sourcekeep store remove notes --drop-orphans"
    assert keep.items()


def test_a_bad_table_is_named_and_nothing_changes(built):
    built.configure('[stores.a-good-one]\nkind = "notes"')
    settings = built.home / "sourcekeep.toml"
    good = settings.read_text()
    for table, cause in [
        ('kind = "kg"', "cannot be changed in place"),
        ('kind = "notes"\ndrill_evry = "1d"', "drill_evry: unknown name"),
        ('kind = "notes"\nwriter = "nobody"', "nobody"),
        ('kind = "notes"\nprobes = "absent.jsonl"', "There is no file"),
        ('adopt = "nowhere"', "no place 'nowhere'"),
        ('drill_every = "1d"', "it needs a kind"),
        ('kind = "notes"\nname = "a-good-one"', "declared 2 times"),
    ]:
        settings.write_text(f"{good}[stores.notes]\n{table}")
        message = built("apply", "--yes", exit=1)["error"]["message"]
        assert cause in message and "stores" in message, message
    assert built.sql("SELECT name FROM stores") == [("notes",)]


def test_policy_is_applied_with_what_it_destroys_and_the_verdicts_that_it_changes(keep):
    keep.ingest(PEOPLE[:3], "--retention", "short")
    keep.ingest(PEOPLE[3:])
    keep.build("notes")
    keep.advance(2 * DAY)
    keep.edit_settings('[retention.short]\nsource = "10d"', '[retention.short]\nsource = "1d"')

    planned = keep("apply", "--dry-run")
    assert changes(planned) == [(None, None, "policy")] and planned["policy"]["events"] == 3
    assert verdicts(planned) == [("notes", "recoverable", "unavailable", "expired")]
    keep("apply", "--yes")
    assert keep.verdict() == ("unavailable", "expired") and len(keep.sql("SELECT seq FROM events")) == 2
    keep("apply", "--check")


def test_the_plan_asks_the_new_rego_about_verdicts(built):
    (built.home / "rules").mkdir()
    rules = built("policy", "show", "models.rego")["files"]["models.rego"]
    (built.home / "rules/models.rego").write_text(
        rules.replace("model_use if {", 'model_use if {\ninput.class.name != "standard"')
    )
    built.configure('[policy]\nfolder = "rules"')

    [(_, before, *after)] = verdicts(built("apply", "--yes"))
    assert before == "recoverable" and "policy_denied" in after and built.verdict() == tuple(after)


def test_probes_follow_their_file_and_their_evidence(built):
    later = {"subject": "carol", "question": "What is my order?", "answer": "CC-1001"}
    write_probes(built, ORDER, CITY, later)
    built.configure(NOTES + 'probes = "probes.jsonl"\nmin_coverage = 0.5')
    applied = built("apply", "--yes")
    assert applied["changes"][0]["probes_added"] == 2 and len(applied["skipped_probes"][0]["probes"]) == 1
    built("drill", "notes")

    write_probes(built, CITY, later)
    built.ingest([event("carol", "h", "1", "My order is CC-1001.")], "--retention", "short")
    built.ingest([event("carol", "other", "1", "I live in Leiden.")])
    applied = built("apply", "--yes")
    assert (applied["changes"][0]["probes_added"], applied["changes"][0]["probes_removed"]) == (1, 1)
    assert verdicts(applied) == [("notes", "recoverable", *built.verdict())]

    # The file still has both probes, but neither comes back once its evidence has gone.
    built("erase", "--subject", "bobby-s", "--yes")
    built.advance(11 * DAY)
    assert len(built("apply", "--check")["skipped_probes"][0]["probes"]) == 2


def test_an_adopted_store_is_declared_by_its_place(built):
    (built.home / "MEMORY.md").write_text("- My order is QX-7F3K.\n")
    built.configure('[adoptable.file]\nkind = "markdown"\npath = "MEMORY.md"')
    built.configure('[stores.theirs]\nadopt = "file"\nsubject = "alice-s"\nkeep_copy = true')
    assert changes(built("apply", "--yes")) == [("default", "theirs", "adopt")]
    assert built("store", "show", "theirs")["copy"]["items"] == 1

    built.edit_settings("keep_copy = true", "")
    assert built("apply", "--yes")["changes"][0]["items_destroyed"] == 1
    assert built("store", "show", "theirs")["copy"] is None

    built.edit_settings('path = "MEMORY.md"', 'path = "OTHER.md"')
    assert "adopted at another place" in built("apply", "--yes", exit=1)["error"]["message"]


def test_only_what_was_confirmed_is_done(built):
    write_probes(built, ORDER)
    built.configure(NOTES + 'probes = "probes.jsonl"')
    with closing(Service(built.place)) as service:
        call = call_as_owner(service)
        shown = applying.apply(call, dry_run=True)

        write_probes(built, CITY)
        with pytest.raises(PreviewChanged):
            applying.apply(call, dry_run=False, confirmation=shown.confirmation)

        write_probes(built, ORDER)
        assert applying.apply(call, dry_run=False, confirmation=shown.confirmation).changes == shown.changes
