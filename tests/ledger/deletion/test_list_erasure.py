"""Erasing a list of subjects: one preview, and an outcome and a receipt for each."""

import pytest
from sqlalchemy import event as sql_event

from sourcekeep import errors
from sourcekeep.api.operations import erasure_lists, holds, receipts
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.deletion import linking
from sourcekeep.ledger.log import statements
from support.faults import full_disk
from support.keep import PEOPLE, event


def erase(keep, names, *options, exit=0):
    return keep("erase", "--subjects-from", keep.file("\n".join(names).encode()), *options, exit=exit)


def outcomes(report):
    return [(each["subject"], each["outcome"]) for each in report["subjects"]]


def add_people(keep, *names):
    keep.ingest([event(name, "chat", "1", f"Said by {name}.") for name in names])


@pytest.mark.both_backends
def test_each_subject_has_an_outcome_and_a_receipt_and_a_blocked_one_stops_nobody(built):
    add_people(built, "cleo", "dara")
    hold = built("hold", "add", "--subject", "bobby-s", "--reason", "case")["id"]
    names = ["alice-s", "bobby-s", "nobody", "cleo", "alice-s"]
    expected = [("alice-s", "erased"), ("bobby-s", "blocked"), ("nobody", "unknown"), ("cleo", "erased")]

    preview = erase(built, names, "--dry-run", exit=5)
    assert (outcomes(preview), preview["events"], preview["items"]) == (expected, 4, 3)
    assert [change["after"] for change in preview["stores"]] == ["unavailable"]
    erase(built, names, exit=2)
    assert len(built.texts()) == 7

    folder = built.folder / "receipts"
    report = erase(built, names, "--yes", "--receipt-folder", folder, exit=5)
    alice, bobby, nobody, cleo = report["subjects"]
    assert outcomes(report) == expected and (bobby["receipt"], bobby["holds"]) == (None, [hold])
    counts = [(each["receipt"]["events"], each["receipt"]["items"]) for each in (alice, nobody, cleo)]
    assert counts == [(3, 3), (0, 0), (1, 0)] and len(built.texts()) == 3
    assert [built("verify", "--receipt", path)["ok"] for path in folder.iterdir()] == [True] * 3
    assert "denied" in [entry["action"] for entry in built("audit", "--subject", "bobby-s")["entries"]]
    late = [event(name, "old", "1", "Late.", time=built.time(-5)) for name in ("nobody", "cleo")]
    assert built.ingest(late)["events"] == 0

    assert outcomes(erase(built, ["bobby-s"], "--yes", "--defer")) == [("bobby-s", "deferred")]
    built("hold", "release", hold)
    assert built.texts() == ["Said by dara."] and built("verify")["ok"]


def test_shared_histories_links_and_spellings_are_followed_across_the_list(keep, service):
    add_people(keep, "ann", "Ann", "bo", "BO", "cy", "cy@old.example")
    shared = [event("ann", "pair", "1", "Both.", also_about=["guest"]), event("di", "h", "1", "Cy.", also_about=["cy"])]
    keep.ingest(shared)
    linking.link(service.ledger, call_as_owner(service).authorize("holds.manage"), ["cy", "cy@old.example"])

    report = erase(keep, ["ann", "guest", "Ann", "bo", "cy"], "--yes", exit=1)
    assert [outcome for _, outcome in outcomes(report)] == ["erased", "erased", "erased", "incomplete", "erased"]
    *_, bo, cy = report["subjects"]
    assert (bo["similar_subjects"], cy["linked"]) == (["BO"], ["cy@old.example"])
    assert [history["subject"] for history in report["others"]] == ["di"]
    assert report["events"] == sum(each["receipt"]["events"] for each in report["subjects"]) == 7
    assert keep.texts() == ["Said by BO."] and keep("verify")["ok"]
    assert outcomes(erase(keep, ["bo"], "--yes", "--exact")) == [("bo", "unknown")]


def test_a_confirmation_is_bound_to_the_list_and_to_whom_it_reaches(built, service):
    call = call_as_owner(service)
    names = ["alice-s", "bobby-s"]
    hold = holds.add_hold(call, "bobby-s", None, "case")

    def refused_after(change, listed=names):
        confirmation = erasure_lists.erase_subjects(call, names, dry_run=True).confirmation
        change()
        with pytest.raises(errors.PreviewChanged):
            erasure_lists.erase_subjects(call, listed, confirmation=confirmation)

    refused_after(lambda: None, listed=[*names, "cleo"])
    refused_after(lambda: holds.release_hold(call, hold.id))
    refused_after(lambda: built.ingest([event("cleo", "h", "1", "Of Alice.", also_about=["alice-s"])]))
    confirmation = erasure_lists.erase_subjects(call, names, dry_run=True).confirmation
    add_people(built, "alice-s")
    assert erasure_lists.erase_subjects(call, names, confirmation=confirmation).events == 7

    first = receipts.list_receipts(call, limit=1)
    second = receipts.list_receipts(call, limit=1, after=int(first.next_cursor))
    assert [page.receipts[0]["events"] for page in (first, second)] == [5, 2]


def test_policy_is_asked_about_each_subject(keep):
    keep.ingest(PEOPLE[:3], "--retention", "short")
    keep.ingest(PEOPLE[3:])
    keep.apply_rego('deny contains "not that class" if {\n input.action == "erase"\n input.class == "short"\n}')
    report = erase(keep, ["alice-s", "bobby-s"], "--yes", exit=5)
    assert outcomes(report) == [("alice-s", "blocked"), ("bobby-s", "erased")]
    assert "not that class" in report["subjects"][0]["reason"] and len(keep.texts()) == 3


def test_a_list_that_is_cut_short_after_its_commit_is_finished_by_the_next_command(built):
    command = ["erase", "--subjects-from", built.file(b"alice-s\nbobby-s"), "--yes"]
    full_disk(built, command, step=3)
    assert "has taken effect" in built.message
    assert [each["status"] for each in built("receipt", "list")["receipts"]] == ["complete"] * 2
    assert built.texts() == [] and built("verify")["ok"]


def test_a_longer_list_takes_no_more_transactions(keep, service):
    names = [f"person-{number}" for number in range(23)]
    add_people(keep, *names)
    begun = []
    sql_event.listen(service.ledger.engine, "begin", begun.append)

    def transactions(listed):
        begun.clear()
        assert erasure_lists.erase_subjects(call_as_owner(service), listed).events == len(listed)
        return len(begun)

    transactions(names[:1])
    assert 0 < transactions(names[1:3]) == transactions(names[3:])


def test_every_receipt_of_a_long_list_is_proved_in_the_log(keep, service):
    report = erasure_lists.erase_subjects(call_as_owner(service), [f"person-{number}" for number in range(300)])
    trusted = proofs.verifiers(service.ledger)
    assert [statements.find_fault(each.receipt, trusted) for each in report.subjects] == [None] * 300


def test_options_that_do_not_fit_a_list_are_refused(built):
    for options in (["--subject", "bobby-s"], ["--history", "ticket-one"], ["--receipt", built.folder / "r"]):
        erase(built, ["alice-s"], "--yes", *options, exit=2)
    erase(built, ["", " "], "--yes", exit=1)
    erase(built, map(str, range(erasure_lists.MAX_SUBJECTS + 1)), "--yes", exit=2)
    assert len(built.texts()) == 5
