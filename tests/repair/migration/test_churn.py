"""Migrations on a ledger where events arrive, expire and are erased meanwhile."""

import json

import pytest

from sourcekeep.repair.migration import records
from support.keep import DAY, codes, event
from support.migrations import ASKED, asked, on_first_call, plan, refused, said, scores, starting, system
from support.readers import FACTS, THINGS

OLD, NEW = ("old", None, "old"), ("new", "new", "new")


def of(*numbers):
    """Return the first three facts of each of these subjects."""
    return [fact for number in numbers for fact in FACTS[5 * number : 5 * number + 3]]


def erase(keep, *numbers):
    for number in numbers:
        keep("erase", "--subject", f"s{number}", "--yes")


def damage_source(keep):
    keep.sql("UPDATE events SET sealed = zeroblob(60) WHERE seq = (SELECT max(seq) FROM events)")


@pytest.mark.parametrize("options", [(), ("--rolling",)])
def test_every_step_works_while_events_arrive_expire_and_are_erased(keep, models, client, options):
    old, new = models
    for number in (10, 11, 12, 13, 14):  # One of them expires before each step.
        keep.ingest(said(of(number)), "--retention", "short")
        keep.advance(DAY)
    keep.ingest(said(of(*range(10), *range(15, 20))))
    keep.build("notes", None, "--writer", "old", *options)
    keep.advance(4 * DAY)
    privacy, erased = client("privacy"), iter(range(15, 20))

    def churn():
        keep.advance(DAY)
        subject = f"s{next(erased)}"
        privacy.post("/v1/erasures", json={"subject": subject}).raise_for_status()
        agent.post("/v1/events", json={"events": [event(f"after-{subject}", "h", "1", "My boat is BT-4412.")]})

    agent = client("agent")
    churn()
    keep("sweep")
    planned = plan(keep, facts=of(*range(20)))
    assert planned["probes"]["count"] == 54 and len(planned["skipped"]) == 6

    on_first_call(old, churn)
    report = keep("migrate", "run", "m")
    assert scores(report) == [(1, 1, True)] * 2 and (report["findings"]["probes"], report["probes_left_out"]) == (48, 6)
    losses = report["accepted_losses" if options else "unaccepted_losses"]
    assert {loss["reason"]: loss["events"] for loss in losses} == {"erased": 6, "expired": 6}

    churn()
    assert keep("migrate", "cutover", "m")["probes_left_out"] == 12 and system(keep) == NEW
    assert keep.verdict() == (("recoverable",) if options else ("unavailable", "erased", "expired"))

    churn()
    assert keep("drill", "notes")["passed"] and system(keep) == NEW

    churn()
    keep("sweep")
    assert keep("migrate", "rollback", "m")["passed"] and system(keep) == OLD
    items = keep.items()
    assert len(items) == 35 and not any(code in str(items) for _, _, code in of(*range(10, 20)))
    assert not any(code in str(new.seen) for _, _, code in of(10, 15))

    keep("repair", "notes", exit=0 if options else 4)
    keep("drill", "notes")
    assert keep.verdict()[0] == ("recoverable" if options else "unavailable")
    keep("verify")


@starting("passed")
def test_a_cutover_stands_until_too_few_probes_are_left(keep, tmp_path):
    erase(keep, 13, 0, 1)
    other = keep.copy(tmp_path / "other")
    status, out, _ = other.run("migrate", "cutover", "m")
    assert status == 0 and "judged without 6 probes" in out

    keep("erase", "--subject", "s2", "--history", "h", "--event", "garage", "--yes")
    [reason] = keep("migrate", "cutover", "m", exit=6)["reasons"]
    assert reason["code"] == "probes_lost" and system(keep) == OLD
    assert "9 of the plan's 36 probes" in reason["message"] and "27 probes over 9 histories" in reason["message"]
    report = keep("migrate", "run", "m", exit=6)
    assert (report["status"], codes(report)) == ("inconclusive", ["probes_lost"])


def miss(model, *numbers):
    """Have a model miss every probe of these subjects."""
    read = model.read
    model.read = lambda material: "No idea." if any(f"K{n}X" in material for n in numbers) else read(material)


@starting("built")
def test_a_cutover_is_refused_if_the_remaining_probes_do_not_pass(keep, models):
    for model in models:
        miss(model, 0, 1)
    plan(keep, "--min-baseline", "0.7", facts=of(*range(14)))
    keep("migrate", "run", "m")
    erase(keep, 10, 11, 12, 13)
    assert refused(keep) == ["probes_lost", "gate_old_baseline", "gate_new_baseline"]


@starting("planned")
def test_erasing_the_probes_that_failed_does_not_turn_a_run_into_a_pass(keep, models):
    miss(models[1], 0, 1)
    assert "gate_quality" in codes(keep("migrate", "run", "m", exit=6))
    erase(keep, 0, 1)
    assert refused(keep) == ["not_passed"]


@starting("passed")
def test_losses_during_the_catching_up_are_judged_too(keep, models, client):
    keep.ingest([event("s0", "later", "1", "My boat has the code BT-4412.")])
    privacy = client("privacy")

    def erase_three():
        for subject in ("s1", "s2", "s3"):
            privacy.post("/v1/erasures", json={"subject": subject})

    on_first_call(models[1], erase_three, writing=True)
    assert refused(keep) == ["probes_lost"]


@starting("planned")
def test_what_only_one_side_was_built_from_counts_on_neither(keep, models, client):
    keep.ingest([event("s13", "later", "1", "My boat has the code BT-4412.")])  # so that the old side has work to do
    agent = client("agent")
    newer = [event("s0", "h", "again", "My locker is K0X-999."), event("s1", "next", "1", "My locker is K1X-999.")]
    on_first_call(models[0], lambda: agent.post("/v1/events", json={"events": newer}), writing=True)

    report = keep("migrate", "run", "m")
    assert scores(report) == [(1, 1, True)] * 2 and report["probes_left_out"] == 3
    assert not any("-999" in prompt for model in models for prompt in model.seen if "Question:" in prompt)


@starting("ingested")
def test_orphans_are_compared_on_neither_side_and_survive_cutover_and_rollback(keep, models):
    keep.ingest([event("s0", "before", "1", "My locker was K0X-999.")], "--retention", "remembered")
    keep.build("notes", None, "--writer", "old")
    plan(keep)
    on_first_call(models[1], lambda: keep.advance(10 * DAY), writing=True)
    assert keep("migrate", "run", "m")["probes_left_out"] == 0
    assert not any("-999" in prompt for model in models for prompt in model.seen if "Question:" in prompt)

    for step in ("cutover", "rollback"):
        keep("migrate", step, "m")
        assert "My locker was K0X-999 then." in keep.items() and "orphans" in keep.verdict()


@starting("built")
def test_a_probe_whose_answer_may_have_expired_is_not_planned(keep):
    keep.ingest([event("s0", "before", "1", "My kite is KT-1234.")], "--retention", "short")
    keep.advance(10 * DAY)
    planned = plan(keep, facts=[*ASKED, ("s0", "kite", "KT-1234"), ("s1", "kite", "never said")])
    assert planned["probes"]["count"] == 37 and [skip["events"] for skip in planned["skipped"]] == [1]


@starting("planned")
def test_text_that_changes_its_class_during_the_reading_is_shown_no_more(keep, models, client):
    keep.configure('[retention.private]\nsource = "365d"\nremote_models = false')
    http, moved = client("privacy", "operator"), {"subject": "s11", "retention": "private", "confirm": True}
    on_first_call(models[0], lambda: http.patch("/v1/histories", json=moved).raise_for_status())
    assert codes(keep("migrate", "run", "m", exit=4)) == ["policy_denied"]
    assert not any("K11X" in prompt for model in models for prompt in model.seen if "Question:" in prompt)


@starting("planned")
def test_damage_that_the_build_finds_stops_the_run_before_any_reading(keep, models):
    damage_source(keep)
    report = keep("migrate", "run", "m", exit=4)
    assert codes(report) == ["corrupt"] and not report["repair_path_exists"]
    assert "Question:" not in str(models[0].seen)


@starting("passed")
@pytest.mark.parametrize("fault", ["corrupt", "key_missing"])
def test_a_fault_refuses_the_cutover_among_routine_losses(keep, service, fault):
    erase(keep, 0)
    if fault == "corrupt":
        damage_source(keep)
        keep("verify", exit=7)
    else:
        with service.ledger.read() as tx:
            key = records.load(service.runtime, "default", "m").store.segments(tx)[5].source_key
        service.ledger.keystore.destroy([key])
    assert refused(keep, exit=4) == [fault]


@starting("passed")
def test_probes_cannot_be_edited_out_of_a_plan(keep):
    holder = "SELECT id FROM generations WHERE fingerprint = 'probes'"
    keep.sql(f"DELETE FROM memory WHERE generation IN ({holder}) AND segment = (SELECT min(segment) FROM memory)")
    assert refused(keep, exit=4) == ["corrupt"]
    assert codes(keep("migrate", "run", "m", exit=4)) == ["corrupt"]


@starting("passed")
def test_a_pass_of_format_1_stands_while_all_its_probes_do(keep, service, tmp_path):
    record = records.load(service.runtime, "default", "m")
    del record.row.work["outcomes"], record.row.work["probe_homes"]
    with service.ledger.write() as tx:
        record.save(tx)
    erase(keep, 13)
    other = keep.copy(tmp_path / "other")
    assert other("migrate", "cutover", "m")["passed"] and other("drill", "notes")["passed"]
    erase(keep, 0)
    assert refused(keep) == ["probes_lost"]


@starting("built")
def test_losing_the_easy_probes_reverses_nothing(keep, models):
    for model in models:
        miss(model, 0, 1)
    plan(keep)
    keep("migrate", "run", "m")
    keep("migrate", "cutover", "m")
    erase(keep, *range(3, 12))
    assert keep("drill", "notes")["passed"] and system(keep) == NEW


@starting("cut_over")
def test_later_events_that_change_the_answers_reverse_nothing(keep, models):
    keep.ingest([event(f"s{n}", "h", "new", f"My locker has the code K{n}X-999.") for n in range(12)])
    keep("repair", "notes")
    read = models[1].read
    models[1].read = lambda material: "It has changed." if "-999" in material else read(material)
    assert "My locker has the code K0X-999 now." in keep.items()
    assert keep("drill", "notes")["passed"] and system(keep) == NEW


@starting("cut_over")
def test_a_breach_is_still_found_after_losses(keep, models):
    erase(keep, 0)
    models[1].blind_to_own = THINGS[:2]
    assert codes(keep("drill", "notes", exit=6)) == ["gate_answers", "cutover_reversed"]
    assert system(keep) == OLD and "K0X" not in str(keep.items())


@starting("passed")
def test_saved_outcomes_hold_no_content_and_go_with_the_migration(keep):
    [(work,)] = keep.sql("SELECT work FROM migration_plans")
    assert len(json.loads(work)["outcomes"]) == len(ASKED)
    assert not any(text in work for probe in asked(ASKED) for text in (f'"{probe["subject"]}"', probe["answer"]))
    keep("migrate", "close", "m")
    assert "outcomes" not in keep.sql("SELECT work FROM migration_plans")[0][0]
