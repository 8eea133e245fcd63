"""Migrations as the console shows them, and its buttons that plan, run, cut over and roll back."""

import re

from sourcekeep.repair.migration.thresholds import Thresholds
from support.migrations import plan, starting, system
from support.outside import wait_for
from support.readers import FACTS

SIDES = {"store": "notes", "old_reader": "old", "new_reader": "new", "new_writer": "new"}


def finished(page):
    wait_for(lambda: not page.open("/migrations/m").form("Cancel"))
    return page


@starting("built")
def test_a_refused_plan_keeps_what_was_typed_and_no_plan_is_replaced_by_accident(keep, models, console):
    page = console("operator").follow("Migrations").follow("Plan a migration")
    assert set(re.findall(r'<input name="(\w+)"', page.reply.text)) == {"name", *Thresholds.model_fields}
    page.press("Record the plan", name="m", max_drop="five", **SIDES)
    assert page.reply.status_code == 422 and "max_drop" in page.text
    assert 'value="five"' in page.reply.text and page.reply.text.count("<option selected>") == 4
    assert "no reader of its own" in page.press("Record the plan", name="m", store="notes", new_writer="new").text
    assert "letters, digits" in page.press("Record the plan", name="a/b", **SIDES).text

    page.press("Record the plan", name="m", max_drop="0.2", observe="2d", **SIDES)
    assert "m planned" in page.text and "max drop 0.2" in page.text and "observe 2d" in page.text
    assert "already" in page.open("/plan-migration").press("Record the plan", name="m", **SIDES).text
    assert keep("migrate", "show", "m")["revision"] == 1

    page.open("/migrations/m").follow("Plan again")
    assert re.findall(r"<option selected>(\w+)", page.reply.text) == ["notes", "new", "old", "new"]
    assert 'name="max_drop" value="0.2"' in page.reply.text
    assert "Revision 2 has not been run" in page.press("Record the plan", **SIDES).text
    assert "m closed" in page.press("Close the migration").text and not page.form("Run")


@starting("built")
def test_an_inconclusive_run_is_nowhere_called_failed(keep, models, console):
    plan(keep, facts=FACTS[:10])
    page = finished(console("operator").open("/migrations/m").press("Run"))
    assert "m inconclusive" in page.text and not page.form("Switch")
    assert "failed" not in page.text.partition("The signed JSON")[0]
    assert "inconclusive" in page.open("/migrations").text and "failed" not in page.text
    assert "Run of m inconclusive" in page.open("/stores/notes").text
    assert not console("auditor").open("/migrations/m").form("Run")


@starting("passed")
def test_a_pass_that_is_out_of_date_says_so_and_why_its_cutover_was_refused(keep, models, console):
    page = console("operator").open("/migrations/m")
    keep("store", "set", "notes", "--max-tokens", 999_999)
    finished(page.press("Switch notes"))
    assert "m out of date" in page.text and "Run 1: out of date" in page.text and not page.form("Switch")
    assert "Next:" in page.text.partition("Cutover of m failed")[2]
    assert system(keep) == ("old", None, "old")
    assert keep("verify", "--receipt", keep.file(page.http.get(page.link("Download")).content))["ok"]
    assert "out of date" in page.open("/migrations").text and "passed" not in page.text


@starting("passed")
def test_a_button_does_only_what_its_page_showed(keep, models, console):
    page = console("operator").open("/migrations/m")
    give_up, cut_over = page.form("Close the migration"), page.form("Switch notes")
    keep("migrate", "cutover", "m")
    assert page.http.post(give_up[0], data=give_up[1]).status_code == 409
    assert "m rolled back" in finished(page.open("/migrations/m").press("Switch notes back", at_once="on")).text
    plan(keep)
    assert "has changed since it was shown" in page.http.post(cut_over[0], data=cut_over[1]).text
    assert system(keep) == ("old", None, "old")
