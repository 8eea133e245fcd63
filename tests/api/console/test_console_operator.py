"""Double clicks, jobs and errors, as an operator meets them."""

import re
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from fastapi.testclient import TestClient

from sourcekeep.amounts import plain_number
from sourcekeep.api.console import double_clicks
from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations import holds
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.server.server import create_app
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS
from sourcekeep.repair.upkeep import job_rows
from sourcekeep.repair.upkeep.job_rows import Ending
from support.console import words
from support.keep import PEOPLE
from support.outside import ROOT, wait_for

BROWSER = {"Accept": "text/html,*/*;q=0.8"}


def double_click(page, button, **typed):
    action, hidden = page.form(button)
    first, page.reply = (page.http.post(action, data=hidden | typed) for _ in range(2))
    assert (first.status_code, page.reply.status_code, page.reply.url) == (200, 200, first.url), button
    return page


def finished(page):
    wait_for(lambda: not page.open("/stores/notes").form("Cancel"))
    return page


def queue(keep, service, operation, job_id):
    """Add a job that nobody runs."""
    order = Order(call_as_owner(service).caller, operation, "notes")
    store_id = keep("store", "show", "notes")["id"]
    with service.ledger.read() as tx:
        job = order.to_job(tx, job_id, store_id=store_id, schedule="", request_id=None)
    return job_rows.add(service.ledger, job)


def test_a_double_click_acts_once_and_shows_the_outcome(built, console):
    page = double_click(console("operator").follow("notes"), "Drill")
    assert finished(page).text.count("Drill succeeded") == 1
    assert finished(page.press("Drill")).text.count("Drill succeeded") == 2  # A newer page's button is a new request.

    page = double_click(console("privacy").subject("alice-s"), "Place a hold", reason="case 9")
    assert len(built("hold", "list")["holds"]) == 1
    double_click(page, "Release the hold")
    double_click(double_click(page, "Preview the erasure"), "Erase for good")
    assert "3 events destroyed" in page.text and len(built("receipt", "list")["receipts"]) == 1
    assert b"alice-s" not in built.bytes_at_rest()


def test_a_page_that_answers_a_form_is_given_again_for_a_moment_only(built, console):
    page = console("privacy", options=("--subject", "alice-s")).subject("alice-s").press("Preview the erasure")
    action, hidden = page.form("Erase for good")
    assert "3 events destroyed" in double_click(page, "Erase for good").text
    built.advance(10)
    assert "3 events destroyed" not in words(page.http.post(action, data=hidden).text)
    assert len(built.sql("SELECT id FROM form_answers")) <= 1


@pytest.mark.both_backends(vault=False)
def test_a_second_click_on_another_replica_waits_for_the_first(keep, console, monkeypatch):
    keep.ingest(PEOPLE[:1])
    page = console("privacy").subject("alice-s")
    action, hidden = page.form("Place a hold")
    form = hidden | {"reason": "case 9"}
    begun, go_on, add_hold = threading.Event(), threading.Event(), holds.add_hold

    def slowly(*arguments, **options):
        begun.set()
        assert go_on.wait(60)
        return add_hold(*arguments, **options)

    monkeypatch.setattr(holds, "add_hold", slowly)
    with closing(Service(keep.place)) as other, ThreadPoolExecutor() as pool:
        replica = TestClient(create_app(other, Jobs(other)), "http://127.0.0.1", cookies=page.http.cookies)
        first = pool.submit(page.http.post, action, data=form)
        assert begun.wait(60)
        with monkeypatch.context() as impatient:
            impatient.setattr(double_clicks, "_WAIT_SECONDS", 0)
            assert "Not finished yet" in replica.post(action, data=form).text
        second = pool.submit(replica.post, action, data=form)
        threading.Timer(0.3, go_on.set).start()
        assert second.result().url == first.result().url and "case 9" in second.result().text
    assert len(keep("hold", "list")["holds"]) == 1


def test_a_form_that_failed_can_be_sent_again(built, service, console):
    page = console("operator").follow("notes")
    action, hidden = page.form("Drill")
    queue(built, service, "drill", "jb_old")
    built.sql("UPDATE jobs SET state = 'running'")
    with job_rows.running_lock(service.ledger, job_rows.find_open(service.ledger, "jb_old"), wait=0):
        assert "Next: wait for it to end, or cancel it." in words(page.http.post(action, data=hidden).text)
    assert page.http.post(action, data=hidden).status_code == 200
    assert "Drill succeeded" in finished(page).text and "Next: start it again." in page.text


def test_every_form_but_that_for_signing_in_is_made_by_the_one_macro():
    templates = (ROOT / "api/templates/console").iterdir()
    with_own_forms = {file.name for file in templates if re.search(r'<form[^>]*method="post"', file.read_text())}
    assert with_own_forms == {"parts.html", "sign_in.html"}


def test_newer_jobs_hide_neither_a_running_job_nor_its_end(built, service, console, monkeypatch):
    queue(built, service, "drill", "jb_long")
    for number in range(6):
        built.advance(1)
        queue(built, service, "repair", f"jb_{number}")
        job_rows.end(service.ledger, f"jb_{number}", Ending("cancelled"))
    with monkeypatch.context() as short_list:
        short_list.setattr(job_rows, "_MOST_LISTED", 5)
        page = console("operator").follow("notes")
    assert page.text.index("Drill queued") < page.text.index("Repair cancelled")
    assert re.findall(r" disabled>(\w+)", page.reply.text) == ["Drill"]
    assert "Drill cancelled" in page.press("Cancel").text and page.text.count("Repair cancelled") == 5


def test_a_store_made_again_has_none_of_the_old_ones_jobs(built, service, client, console):
    page = finished(console("operator").follow("notes").press("Drill"))
    queue(built, service, "repair", "jb_left")
    built("store", "remove", "notes")
    built("store", "add", "notes", "--kind", "notes")
    http = client("operator")
    assert "No job has been started here" in page.open("/stores/notes").text
    assert not client.jobs.busy("default", "notes", "repair")

    client.jobs.attend()
    wait_for(lambda: http.get("/v1/jobs/jb_left").json()["state"] == "failed")
    assert "earlier store" in http.get("/v1/jobs/jb_left").json()["result"]["error"]["message"]
    assert built("store", "show", "notes")["generation"] is None


def test_a_scope_of_one_class_is_described_as_such(keep, console):
    page = console("auditor")
    for name, options, scope in (
        ("all", (), "for the whole tenant"),
        ("some", ("--retention", "short"), "for the histories of the retention class 'short'"),
        ("few", ("--retention", "short", "--subject", "s"), "for one subject's histories of the retention class"),
    ):
        assert scope in keep.run("store", "add", name, "--kind", "notes", *options)[1]
        assert scope in page.open(f"/stores/{name}").text


def test_a_failed_job_gives_its_next_step(built, console):
    built("erase", "--subject", "bobby-s", "--yes")
    page = finished(console("operator").follow("notes").press("Repair"))
    assert "Next: sourcekeep repair notes --accept-loss" in page.text.partition("Repair failed")[2]


def test_an_unknown_address_is_a_page_for_a_browser_and_a_problem_for_a_program(client, console):
    page = console("operator")
    for path in ("/no/such/page", "/stores/notes/drill"):
        page.reply = page.http.get(path, headers=BROWSER)
        assert page.reply.status_code == 404 and "There is no page at that address" in page.text
        assert "Stores" in page.menu and "Content-Security-Policy" in page.reply.headers
    assert "There is no page" in TestClient(client.app).post("/nothing", headers=BROWSER).text
    assert page.http.get("/v1/nothing", headers=BROWSER).json()["code"] == "not_found"
    assert page.http.get("/nothing").json()["code"] == "not_found"


def test_with_the_keys_away_all_advice_begins_with_looking_for_them(built, console):
    page = console("operator")
    built.keys.rename(away := built.folder / "away")
    advice = [
        page.open("/").text.partition("Next: ")[2],
        built("recoverable", "notes", exit=4)["next_step"],
        built("verify", exit=7)["findings"][0]["mend"],
        built("repair", "notes", exit=None)["error"]["next_step"],
        *(check["fix"] for check in built("doctor", exit=None)["checks"] if check["status"] == "error"),
    ]
    assert all(step.startswith("check that SOURCEKEEP_KEYS") for step in advice), advice
    assert 'class="command"' not in page.reply.text
    away.rename(built.keys)
    assert "notes recoverable" in page.open("/").text


def test_nobody_is_first_told_to_give_up_events_whose_keys_are_missing(built):
    [(middle,)] = built.sql("SELECT id FROM segments ORDER BY id LIMIT 1 OFFSET 1")
    with closing(sqlite3.connect(built.key_folder / "keys.db")) as keys, keys:
        keys.execute("DELETE FROM keys WHERE segment = ?", [middle])
    refused = built("repair", "notes", "--full", exit=4)["reasons"][0]["next_step"]
    assert refused.startswith(RESTORE_KEYS) and refused.endswith("--accept-loss")
    assert built("recoverable", "notes", exit=4)["next_step"] == RESTORE_KEYS


@pytest.mark.parametrize(
    ("value", "text"), [(8.2e-06, "0.0000082"), (0.0, "0"), (0.1 + 0.2, "0.3"), (40.0, "40"), (1234567.0, "1234567")]
)
def test_a_number_has_no_exponent(value, text):
    assert plain_number(value) == text


def test_small_costs_and_limits_are_written_out(keep, server, console):
    keep.configure(server.settings(more="usd_per_million_input = 0.01\nusd_per_million_output = 0.01"))
    keep.ingest(PEOPLE[:1])
    shown = [keep.run("store", "add", "notes", "--kind", "notes", "--writer", "remote", "--max-usd", "0.00005")[1]]
    shown += [keep.run(command, "notes")[1] for command in ("repair", "drill")]
    keep("store", "set", "notes", "--max-usd", "0.00000001")
    shown += [keep.run(command, "notes")[1] for command in ("recoverable", "drill")]
    shown.append(console("operator").follow("notes").text)
    for text in shown:
        assert "$0.0000" in text and not re.search(r"\de-0\d\b", text), text
