"""What `status` says of a migration, beside the `state` that programs know."""

import pytest

from sourcekeep.repair.migration import records, running
from sourcekeep.repair.stores import generations
from support.keep import codes
from support.migrations import on_first_call, plan, refused, starting
from support.outside import wait_for
from support.readers import FACTS


def standing(keep):
    shown = keep("migrate", "show", "m")
    return shown["state"], shown["status"], *codes(shown)


@starting("passed")
def test_a_pass_is_out_of_date_for_as_long_as_a_cutover_would_be_refused(keep, client):
    keep("store", "set", "notes", "--writer", "new")
    assert standing(keep) == ("passed", "out_of_date", "fingerprint_changed")
    assert client("auditor").get("/v1/migrations").json()["migrations"][0]["status"] == "out_of_date"
    text = keep.run("migrate", "show", "m")[1]
    assert "of notes: out of date" in text and "migrate cutover" not in text
    assert "out of date" in keep.run("migrate", "list")[1]

    keep("store", "set", "notes", "--writer", "old")
    assert standing(keep) == ("passed", "passed")
    keep.edit_settings("[models.new]", "[models.renamed]")
    assert standing(keep) == ("passed", "out_of_date", "fingerprint_changed")


@pytest.mark.parametrize("code", ["not_run", "probes_lost"])
@starting("passed")
def test_a_pass_is_out_of_date_without_its_generation_or_its_probes(keep, service, code):
    if code == "not_run":
        record = records.load(service.runtime, "default", "m")
        with service.ledger.write() as tx:
            generations.discard(tx, record.staged(tx, "new"))
    else:
        for subject in ("s0", "s1", "s2"):
            keep("erase", "--subject", subject, "--yes")
    assert standing(keep) == ("passed", "out_of_date", code) and refused(keep) == [code]


@starting("passed")
def test_a_run_is_running_and_then_interrupted_but_never_failed(keep, models, client, monkeypatch):
    operator, seen = client("operator"), []
    on_first_call(models[0], lambda: seen.append(operator.get("/v1/migrations/m").json()["status"]))

    def killed(*arguments):
        raise OSError("killed")

    monkeypatch.setattr(running, "_judge", killed)
    keep("migrate", "run", "m", exit=1)
    assert seen == ["running"] and standing(keep) == ("failed", "interrupted")
    assert "interrupted" in keep("migrate", "cutover", "m", exit=6)["reasons"][0]["message"]


@starting("planned")
def test_a_cancelled_run_was_interrupted(keep, models, client):
    operator, jobs = client("operator"), []
    on_first_call(models[1], lambda: operator.delete(wait_for(lambda: jobs)[0]), writing=True)
    jobs.append(operator.post("/v1/migrations/m/runs").headers["location"])
    wait_for(lambda: operator.get(jobs[0]).json()["state"] == "cancelled")
    assert standing(keep)[:2] == ("failed", "interrupted")


@starting("built")
def test_an_inconclusive_run_is_not_called_failed(keep):
    plan(keep, facts=FACTS[:2])
    keep("migrate", "run", "m", exit=6)
    assert standing(keep) == ("failed", "inconclusive", "inconclusive")
