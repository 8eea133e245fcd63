import html
import json
import random
import re
import threading

import pytest

from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.repair.migration import intervals
from sourcekeep.repair.migration.outcomes import locate_loss
from sourcekeep.repair.quality.probe import Probe
from support.keep import DAY, codes, event
from support.migrations import ASKED, plan, refused, scores, starting, system
from support.outside import wait_for
from support.readers import FACTS, THINGS


@starting("built")
def test_both_directions_pass_and_cutover_and_rollback_follow_appends_and_erasures(keep, models):
    assert plan(keep)["differs"] == ["writer", "reader"]
    assert refused(keep) == ["not_run"]
    report = keep("migrate", "run", "m")
    assert scores(report) == [(1, 1, True)] * 2 and system(keep) == ("old", None, "old")
    assert report["findings"]["scores"]["new_reader_no_memory"]["value"] == 0
    keep.ingest([event("s0", "later", "1", "My boat has the code BT-4412.")])
    for _ in range(4):  # each is newer than the generation that was tested
        keep("repair", "notes")
    models[1].seen.clear()
    assert scores(keep("migrate", "cutover", "m")) == scores(report)
    assert system(keep) == ("new", "new", "new") and len(models[1].seen) == 1
    assert "My boat has the code BT-4412 now." in keep.items() and keep.verdict() == ("recoverable",)
    assert len(keep.items()) == 71 and keep("repair", "notes")["generation"] == 7
    keep("store", "rollback", "notes", exit=1)
    keep("store", "remove", "notes", exit=1)
    for number in range(4):  # enough to push out any generation that is not kept on purpose
        keep.ingest([event("s1", "later", number, f"My kayak has the code KY-{number}12.")])
        keep("repair", "notes")
    keep("erase", "--subject", "s2", "--yes")
    models[0].seen.clear()
    assert keep("migrate", "rollback", "m")["state"] == "rolled_back"
    assert system(keep) == ("old", None, "old") and len(models[0].seen) == 1
    assert "My kayak has the code KY-312 then." in keep.items() and "K2X" not in str(keep.items())
    assert keep.verdict() == ("unavailable", "erased")
    assert b"bicycle" not in keep.bytes_at_rest()
    keep("verify")


@starting("built")
def test_forward_fails_though_the_average_would_pass(keep, models):
    old, new = models
    old.blind_to_own = new.blind_to_others = ["locker"]
    plan(keep, facts=FACTS[:50])
    report = keep("migrate", "run", "m", exit=6)
    assert scores(report) == [(1, 0.8, False), (0.8, 1, True)]
    assert (report["status"], codes(report)) == ("failed", ["gate_forward"])
    found = report["findings"]
    assert found["loss"]["new_reader_old_store"] == {"writing": 10, "retrieval": 0, "reading": 0}
    assert found["transfer_continuity"] == {"inherited": 1, "rebuilt": 1.25} and report["forward"]["retained"] == 0.8
    assert [round(step["rebuilt"], 1) for step in found["recovery"]] == [0.5, 0.8, 1]
    assert refused(keep) == ["not_passed"]


@starting("planned")
def test_backward_alone_fails_and_the_failure_stays_on_record(keep, models):
    models[0].blind_to_others = ["locker"]
    first = keep("migrate", "show", "m")
    report = keep("migrate", "run", "m", exit=6)
    assert scores(report) == [(1, 1, True), (1, 0.6667, False)] and refused(keep) == ["not_passed"]
    second = plan(keep, max_drop=0.5)
    assert second["revision"] == 2 and second["fingerprint"] != first["fingerprint"] and refused(keep) == ["not_run"]
    signed = keep("migrate", "run", "m")["report"]
    assert [(run["revision"], run["passed"]) for run in keep("migrate", "show", "m")["runs"]] == [(1, False), (2, True)]
    assert signed["earlier_runs"][0]["reasons"] == ["gate_backward"] and second["log_index"] < signed["proof"]["index"]


@pytest.mark.parametrize(("facts", "max_drop"), [(ASKED, 0.05), (FACTS[:30], 0.2), ([], 0.05)])
@starting("built")
def test_too_little_data_is_inconclusive(keep, models, facts, max_drop):
    assert "too few" in plan(keep, facts=facts, max_drop=max_drop)["warning"]
    report = keep("migrate", "run", "m", exit=6)
    assert (report["status"], report["forward"]["status"], codes(report)) == (
        "inconclusive",
        "inconclusive",
        ["inconclusive"],
    )
    assert refused(keep) == ["not_passed"]


@starting("planned")
def test_two_useless_readers_do_not_pass(keep, models):
    for model in models:
        model.blind_to_own = model.blind_to_others = THINGS
    assert codes(keep("migrate", "run", "m", exit=6))[:2] == ["gate_old_baseline", "gate_new_baseline"]


@starting("ingested")
def test_a_reader_that_needs_no_memory_proves_nothing(keep, models):
    models[1].read = lambda material: "K0X-077"
    keep.ingest([event(f"s{n}", "h", "x", "My kite has the code K0X-077.") for n in range(10)])
    keep.build("notes", None, "--writer", "old")
    plan(keep, max_drop=1, facts=[(f"s{n}", f"kite {at}", "K0X-077") for n in range(10) for at in range(3)])
    assert "gate_new_lift" in codes(keep("migrate", "run", "m", exit=6))


@starting("ingested")
def test_coverage_is_of_what_fits_the_size_cap(keep, models):
    keep.build("notes", None, "--writer", "old", "--max-bytes", "130")
    plan(keep, "--min-coverage", "0.9", facts=FACTS[:50])
    assert codes(keep("migrate", "run", "m", exit=6)) == ["gate_coverage"]


@pytest.mark.parametrize("options", [(), ("--at-once",)])
@starting("cut_over")
def test_a_rollback_lets_go_of_its_generations_as_it_switches(keep, monkeypatch, options):
    write = Ledger.write

    def unless_switched(ledger):
        if keep.sql("SELECT state FROM migration_plans") == [("rolled_back",)]:
            raise OSError("killed")
        return write(ledger)

    with monkeypatch.context() as killed:
        killed.setattr(Ledger, "write", unless_switched)
        keep("migrate", "rollback", "m", *options, exit=1)
    assert system(keep)[0] == "old"
    assert keep.sql("SELECT id FROM generations WHERE owner != ''") == []


@pytest.mark.parametrize("change", ["reader", "limits", "record"])
@starting("passed")
def test_a_change_since_the_run_refuses_the_cutover(keep, models, change):
    if change == "record":
        keep.sql("UPDATE migration_plans SET plan = replace(plan, '60000', '90000')")
        keep("migrate", "cutover", "m", exit=7)
        assert [each["code"] for each in keep("verify", exit=7)["findings"]] == ["migration_plans_changed"]
        return
    if change == "reader":
        keep.edit_settings(f'"scripted"\nurl = "{models[1].url}', f'"other"\nurl = "{models[1].url}')
    else:
        keep("store", "set", "notes", "--max-bytes", "99")
    assert refused(keep) == ["fingerprint_changed"]


@starting("built")
def test_a_runs_limit_binds_the_rebuild_and_the_reading_together(keep, models):
    plan(keep, "--max-tokens", "15000")
    before = sum(model.tokens for model in models)
    report = keep("migrate", "run", "m", exit=6)
    assert codes(report) == ["max_tokens"]
    assert (
        0 < report["rebuild"]["tokens"] < report["spent"]["tokens"] == sum(m.tokens for m in models) - before <= 15000
    )


@starting("built")
def test_policy_decides_which_readers_see_the_store(keep, models):
    keep.configure('[retention.standard]\nsource = "365d"\nmodels = ["old"]')
    plan(keep, exit=5)
    assert models[1].seen == []


@pytest.mark.parametrize("old_writer_is_down", [False, True])
@starting("cut_over")
def test_a_breach_in_the_window_reverses_the_cutover(keep, models, service, old_writer_is_down):
    assert keep("drill", "notes")["passed"]
    keep.ingest([event("s0", "later", "1", "My boat has the code BT-4412.")])
    models[1].blind_to_own = THINGS[:2]
    if old_writer_is_down:
        models[0].write = lambda material: (400, {})
    keep.advance(DAY)
    Scheduler(service, jobs := Jobs(service)).start_due()
    wait_for(lambda: not jobs.busy("default", "notes", "drill"))
    assert keep("migrate", "show", "m")["reversed_for"] == ["gate_answers"] and system(keep) == (
        "old",
        None,
        "old",
    )
    assert keep("recoverable", "notes", exit=None)["live"]["stale"] == old_writer_is_down


@starting("cut_over")
def test_after_the_window_the_cutover_stands(keep, models):
    keep.advance(7 * DAY)
    models[1].blind_to_own = THINGS
    keep("drill", "notes")
    keep("migrate", "rollback", "m", exit=1)
    assert keep("migrate", "show", "m")["state"] == "complete" and system(keep) == ("new", "new", "new")


@starting("ingested")
def test_searches_and_appends_during_cutover_and_rollback_never_fail_or_mix_spaces(keep, models, client):
    models[1].salt = b"another space of the same dimension"
    keep.build("index", "embeddings", "--embedder", "old")
    assert plan(keep, store="index")["differs"] == ["reader", "embedder", "space"]
    operator, stop, seen, appended = client("operator"), threading.Event(), [], []

    def step(path):
        started = operator.post(f"/v1/migrations/m/{path}")
        job = wait_for(lambda: (job := operator.get(started.headers["location"]).json())["result"] and job)
        assert job["state"] == "succeeded", job
        count = len(seen)
        wait_for(lambda: stop.is_set() or len(seen) > count + 3 or not threads)

    def search(http):
        query = {"query": "My parcel has the code K7X-277.", "subject": "s7", "mode": "dense"}
        while not stop.wait(0.01) and len(seen) < 5000:
            reply = http.post("/v1/stores/index/search", json=query)
            seen.append((reply.json()["reader"], reply.json()["hits"][0]["score"]) if reply.is_success else reply.text)

    def append(http):
        while not stop.wait(0.05) and len(appended) < 2000:
            body = {"events": [event("busy", "h", len(appended), f"Reading {len(appended)}.")]}
            appended.append(http.post("/v1/events", json=body).status_code)

    threads = []
    step("runs")
    threads += [threading.Thread(target=work, args=[client("agent")]) for work in (search, search, append)]
    try:
        for thread in threads:
            thread.start()
        wait_for(lambda: seen)
        step("cutover")
        before = len(appended)
        step("rollback")
    finally:
        stop.set()
        for thread in threads:
            thread.join()
    assert set(seen) == {(None, 1), ("new", 1)} and set(appended) == {200}
    assert len(keep.items("index", "--subject", "busy")) >= before > 0


@starting("ingested")
def test_a_changed_embedder_of_the_same_name_refuses_the_cutover(keep, models):
    keep.build("index", "embeddings", "--embedder", "old")
    plan(keep, store="index")
    keep("migrate", "run", "m")
    models[1].salt = b"changed behind the same name"
    assert "the new space" in keep("migrate", "cutover", "m", exit=6)["reasons"][0]["message"]
    assert keep("migrate", "show", "m")["status"] == "out_of_date"


@starting("built")
def test_the_report_is_signed_holds_no_content_and_its_page_loads_nothing(keep, models):
    planned = keep("migrate", "plan", "m", "--store", "notes", "--old-reader", "old", "--new-reader", "new")
    assert (planned["probes"]["count"], planned["probes"]["histories"]) == (70, 14)
    keep("migrate", "run", "m", "--report", keep.folder / "r.html")
    page = (keep.folder / "r.html").read_text()
    assert page.count("<svg") > 3 and not re.search(r"<script|src=|href=|url\(|K\d+X-|locker", page)
    signed = json.loads(html.unescape(re.search(r"<pre>(.*)</pre>", page, re.DOTALL)[1]))
    assert keep("verify", "--receipt", keep.file([signed]))["ok"]
    keep("verify", "--receipt", keep.file([signed | {"passed": False}]), exit=7)


@pytest.mark.parametrize(
    ("answer", "reply", "right"),
    [
        ("QX-7F3K", "It is qx-7f3k.", True),
        ("QX-7F3K", "QX-7F3", False),
        ("QX-7F3K", "QX-7F3K-2", False),
        ("QX-7F3K", "QX-7F3K or QX-9A1B", False),
        ("$1,200.00", "1200 dollars", True),
        ("$1,200", "€1,200", False),
        ("12", "twelve", True),
        ("12", "112", False),
        ("3 March 2026", "On 2026-03-03.", True),
        ("3 March 2026", "March 4, 2026", False),
        ("New York", "in new york", True),
        ("$40", "$25, $40 or $60", False),
        ("48213", "48213 or 99120", False),
        ("2", "You have 2 bags on 3 flights.", True),
        ("No", "I have no idea", False),
        ("No", "No, it is not.", True),
        ("Paris", "It is not Paris, it is Rome.", False),
        ("Paris", "Perhaps Paris, Rome or Lisbon.", False),
        ("Paris", "Paris, France", True),
        ("-5", "5", False),
        ("5", "-5", False),
        ("-5", "It was -5.", True),
        ("A+", "A-", False),
    ],
)
def test_scoring(answer, reply, right):
    assert Probe("s", "Which?", answer).accepts(reply) == right


@pytest.mark.parametrize(
    ("facts", "loss"),
    [
        ("FFFT", "writing"),
        ("TTFT", "writing"),
        ("TFTT", "retrieval"),
        ("TFFF", "retrieval"),
        ("TTTT", "reading"),
        ("TTFF", "reading"),
    ],
)
def test_where_a_loss_is_put(facts, loss):
    names = "covered", "in_prompt", "right_from_item", "right_from_event"
    assert locate_loss(**{name: letter == "T" for name, letter in zip(names, facts, strict=True)}) == loss


def test_a_drop_twice_what_is_allowed_seldom_passes_though_histories_differ():
    chance, passes = random.Random(0), 0
    for _ in range(60):
        rates = [chance.choice([0, 0, 0, 0.4]) for _ in range(20)]
        drops = [-(chance.random() < rate) for rate in rates for _ in range(5)]
        passes += intervals.at_least(intervals.estimate(drops, [at // 5 for at in range(100)]), -0.05) == "passed"
    assert passes <= 3


@starting("built")
def test_the_console_shows_the_plan_and_then_each_run(keep, models, console):
    plan(keep, facts=FACTS[:10])
    page = console("auditor").follow("Migrations").follow("m")
    assert "has not been run" in page.text and "too few" in page.text
    keep("migrate", "run", "m", exit=6)
    assert "Run 1: inconclusive" in page.open("/migrations/m").text
    assert "Forward" in page.text and "Backward" in page.text and "Where the loss is" in page.text
    assert page.open("/migrations/m?run=2").reply.status_code == 409


@starting("cut_over")
def test_a_drill_in_the_window_stays_within_the_stores_limits(keep, models):
    before = models[1].tokens
    whole = keep("drill", "notes")
    assert whole["spent"]["tokens"] == whole["report"]["spent"]["tokens"] == models[1].tokens - before
    keep("store", "set", "notes", "--max-tokens", limit := whole["spent"]["tokens"] - 2000)
    before = models[1].tokens
    stopped = keep("drill", "notes", exit=6)
    assert codes(stopped) == stopped["report"]["reasons"] == ["max_tokens"] and models[1].tokens - before <= limit
    assert system(keep) == ("new", "new", "new")


@starting("cut_over")
def test_a_drill_that_the_months_budget_stops_reverses_nothing(keep, models):
    whole = keep("drill", "notes")["spent"]["tokens"]
    keep.configure(f"[budget]\ntokens_per_month = {keep('spending')['tokens'] + whole - 2000}")
    for _ in ("during the plan's probes", "during the rebuild"):
        assert codes(keep("drill", "notes", exit=6)) == ["over_budget"]
    assert system(keep) == ("new", "new", "new") and keep.verdict() == ("recoverable",)


@starting("planned")
def test_a_subjects_export_has_a_plans_probes(keep):
    assert len(keep("export", "--subject", "s0")["probes"]) == 3
