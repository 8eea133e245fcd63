"""The signed report for a period says what was recorded, never more, and names nobody."""

import asyncio
import json
import re
from base64 import b64decode

import pytest

import sourcekeep
from sourcekeep.api.presenters import report_text
from sourcekeep.api.scheduler.failure_log import FailureLog
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.scheduler.verdict_looks import record_verdicts
from sourcekeep.repair.operations import drill_outcomes
from support.keep import DAY, PEOPLE, event
from support.outside import wait_for

TODAY = "2027-01-15"  # The tests' clock starts at eight in the morning.
PERSONAL = "alice|bobby|ticket-|marmot|QX-7F3K|Walrus|lawsuit"


@pytest.fixture
def look(keep, service):
    """Lets a server look at the verdicts so many times, each after a minute."""

    def watch(times=1):
        for _ in range(times):
            keep.advance(60)
            record_verdicts(service, FailureLog())

    return watch


def report(keep, *options, since=TODAY):
    return keep("report", "--since", since, *options)


def minutes(store):
    return {status: seconds / 60 for status, seconds in store["seconds"].items() if seconds}


@pytest.mark.both_backends
def test_only_the_time_between_two_looks_that_agree_is_known(built, look):
    built.advance(600)
    assert minutes(report(built)["stores"][0]) == {"unknown": 10}  # though its proof is fresh
    look(3)
    built.advance(60)  # One look is missed.
    look(2)
    built("erase", "--subject", "bobby-s", "--yes")
    look(4)
    built.advance(120)

    [store] = report(built)["stores"]
    assert minutes(store) == {"recoverable": 3, "unavailable": 3, "unknown": 16}
    assert [(span["began"][11:16], span["status"], *span["reasons"]) for span in store["spans"]] == [
        ("08:00", "unknown"),
        ("08:11", "recoverable"),
        ("08:13", "unknown"),
        ("08:15", "recoverable"),
        ("08:16", "unknown"),
        ("08:17", "unavailable", "erased"),
        ("08:20", "unknown"),
    ]
    [part] = report(built, "--until", f"{TODAY}T08:17:59Z", since=f"{TODAY}T08:12:00Z")["stores"]
    assert minutes(part) == {"recoverable": 2, "unavailable": 1, "unknown": 3}


def test_a_fault_that_came_and_went_between_two_looks_is_not_counted_as_recoverable(built, look):
    def recoverable_after(*commands):
        before = report(built)["stores"][0]["seconds"]["recoverable"]
        built.advance(1)
        for command in commands:
            built(*command.split(), exit=None)
        built.advance(-1)
        look()
        assert built.verdict() == ("recoverable",)
        return report(built)["stores"][0]["seconds"]["recoverable"] - before

    look()
    assert recoverable_after("store add other --kind kg", "store set other --max-tokens 1", "repair notes") == 60
    assert recoverable_after("store set notes --max-seconds 0.000001", "store set notes --max-seconds 3600") == 0
    assert recoverable_after("erase --subject bobby-s --yes", "repair notes --accept-loss") == 0
    assert recoverable_after("drill notes") == 0
    assert recoverable_after(f"backup {built.folder / 'backup'}") == 60


def test_the_record_outlives_a_restore_and_its_store(built, look):
    built("backup", built.folder / "backup")
    look(3)
    built("restore", built.folder / "backup", "--yes")
    built("store", "remove", "notes")
    built.advance(60)
    built("store", "add", "notes", "--kind", "kg")
    built.advance(60)

    signed = report(built)
    assert [(store["store"], minutes(store)) for store in signed["stores"]] == [
        ("notes", {"recoverable": 2, "unknown": 1}),
        ("notes", {"unknown": 1}),
    ]
    assert [(each["kind"], each["result"]) for each in signed["restores"]] == [("ledger", "complete")]
    assert "Drills and restores from before then may be missing" in signed["notes"][-1]
    assert len(report(built, since="30s")["stores"]) == 1
    other = report(built, "--tenant", "other")
    assert (other["stores"], other["restores"]) == ([], signed["restores"])
    assert built("verify")["ok"]


def test_a_server_records_the_verdicts_unasked(built, service, client):
    scheduler = Scheduler(service, client.jobs)
    scheduler.start()
    try:
        assert wait_for(lambda: built.sql("SELECT status FROM verdict_spans")) == [("recoverable",)]
    finally:
        scheduler.stop()


def test_drills_are_listed_however_they_ended(built, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    built("drill", "notes")
    built.advance(DAY)
    with monkeypatch.context() as patched:
        patched.setattr(drill_outcomes, "record", interrupt)
        built.run("drill", "notes")
    built("store", "set", "notes", "--max-seconds", "0.000001")
    built("drill", "notes", exit=6)

    drills = report(built)["drills"]
    assert [(drill["store"], drill["result"], drill["verdict"]) for drill in drills] == [
        ("notes", "passed", "recoverable"),
        ("notes", "unfinished", None),
        ("notes", "failed", "unavailable"),
    ]
    assert drills[-1]["reasons"] == ["max_seconds"]
    assert report(built, "--until", TODAY)["drills"] == drills[:1]
    assert report(built, since="2027-01-16")["drills"] == drills[1:]


def test_an_erasure_takes_from_its_request_to_its_last_receipt(built):
    def erasures(since=TODAY):
        return [(each["status"], each["seconds"], each["events"]) for each in report(built, since=since)["erasures"]]

    built.ingest([event("carol-s", "h", "1", "Hello.")])
    carried_out, declined, _, still_open = (
        built("erasure-request", "add", "--subject", subject)["id"]
        for subject in ("bobby-s", "carol-s", "alice-s", "dora-s")
    )
    hold = built("hold", "add", "--subject", "alice-s", "--history", "ticket-two", "--reason", "case")["id"]
    built.advance(DAY)
    built("erasure-request", "carry-out", carried_out, "--yes")
    built("erasure-request", "decline", declined)
    built("erase", "--subject", "alice-s", "--defer", "--yes")
    built.advance(3 * DAY)
    assert erasures() == [("complete", DAY, 2), ("deferred", None, 2)]
    assert erasures(since="1d") == [("deferred", None, 2)]

    [last_receipt] = built("hold", "release", hold)["erasures"]
    built.advance(2 * DAY)
    assert erasures() == [("complete", DAY, 2), ("complete", 4 * DAY, 3)]
    signed = report(built)
    assert signed["erasures"][1]["later_receipts"] == [last_receipt["id"]]
    assert {each["id"]: each["declined"] for each in signed["requests"]} == {
        declined: "2027-01-16T08:00:00Z",
        still_open: None,
    }
    assert signed["holds"] == [
        {"id": hold, "scope": "history", "placed": f"{TODAY}T08:00:00Z", "released": "2027-01-19T08:00:00Z"}
    ]
    later = report(built, since="1d")
    assert (later["erasures"], later["holds"], len(later["requests"])) == ([], [], 1)


def test_an_erasure_that_left_data_is_given_no_time(built):
    built.ingest([event("Alice-S", "h", "1", "Hello.")])
    built("erase", "--subject", "alice-s", "--yes", exit=1)
    [erasure] = report(built)["erasures"]
    assert (erasure["status"], erasure["completed"], erasure["seconds"]) == ("incomplete", None, None)


def test_a_closure_is_not_complete_while_a_hold_keeps_a_sink_open(built):
    built.configure('[sinks.file]\nkind = "markdown"\npath = "MEMORY.md"\nclasses = ["standard"]')
    built("store", "publish", "notes", "--sink", "file")
    hold = built("hold", "add", "--subject", "known-only-outside", "--reason", "case")["id"]
    assert built("tenant", "close", "default", "--yes")["receipt"]["status"] == "deferred"
    assert [erasure["status"] for erasure in report(built)["erasures"]] == ["deferred"]
    built("hold", "release", hold)
    built("sweep")
    assert [erasure["status"] for erasure in report(built)["erasures"]] == ["complete"]


def test_every_form_of_it_verifies_and_names_nobody(built, look, client, console, tmp_path):
    built.build("of-alice", "notes", "--subject", "alice-s")
    built("drill", "of-alice")
    built("hold", "add", "--subject", "alice-s", "--reason", "lawsuit")
    built("erase", "--subject", "bobby-s", "--yes")
    look(2)
    built("store", "remove", "of-alice")
    http = client("auditor", options=["--label", "Grace Walrus"])
    page = console("auditor", options=["--label", "Grace Walrus"])

    documents = [http.get(f"/v1/audit/report{suffix}?since={TODAY}").text for suffix in ("", ".html")]
    for suffix in ("json", "html"):
        printed = built.run("report", "--since", TODAY, "--out", tmp_path / f"report.{suffix}")[1]
        documents.append((tmp_path / f"report.{suffix}").read_text())
        reply = page.open("/audit").press("Download", since=TODAY, format=suffix).reply
        assert f'"report-{TODAY}-to-{TODAY}.{suffix}"' in reply.headers["content-disposition"]
        documents.append(reply.text)
    assert re.search(r"notes +- +- +1 min \(50%\) +1 min \(50%\)", printed) and "1 hold: 1 in force" in printed

    key = built("checkpoint")["verifier_key"]
    hashed = built("audit", "--action", "hold.add")["entries"][0]["details"]["subject"]
    for document in documents:
        assert built("verify", "--receipt", built.file(document.encode()), "--key", key)["ok"]
        carried = b"".join(map(b64decode, re.findall('base64,([^"]+)', document))).decode()
        assert not re.search(f"{PERSONAL}|{hashed}", document + carried)


def test_a_changed_report_or_page_does_not_verify(built, look, tmp_path):
    def finding(text):
        return built("verify", "--receipt", built.file(text.encode()), exit=7)["findings"][0]["code"]

    look(2)
    signed = report(built, "--out", tmp_path / "report.html")
    signed["stores"][0]["seconds"]["recoverable"] += 60
    assert finding(json.dumps(signed)) == "receipt"
    assert finding((tmp_path / "report.html").read_text().replace("1 min (50%)", "2 min (100%)", 1)) == "page"


@pytest.mark.parametrize(
    "edit",
    [
        "DELETE FROM acts WHERE action = 'drill'",
        "DELETE FROM holds",
        "DELETE FROM verdict_spans",
        "UPDATE verdict_spans SET began = began - 60",
    ],
)
def test_nothing_is_signed_once_the_record_was_edited(built, look, edit):
    built("drill", "notes")
    built("hold", "add", "--subject", "alice-s", "--reason", "case")
    look(2)
    built.sql(edit)
    built("report", "--since", TODAY, exit=7)


def test_a_period_that_makes_no_sense_is_refused_and_none_reaches_past_now(keep):
    for options, said in {
        ("--since", "soon"): "not understood",
        ("--since", "2027-01-16"): "in the future",
        ("--since", "1d", "--until", "2d"): "ends before it begins",
    }.items():
        assert said in keep("report", *options, exit=2)["error"]["message"]
    assert report(keep, "--until", "2030-01-01")["until"] == keep.time()


def test_the_clients_and_the_library_give_it(served):
    async def ask(token):
        async with sourcekeep.AsyncClient(served.url, token) as client:
            return await client.report("1d")

    keep = served.keep
    keep.ingest(PEOPLE)
    receipt = keep("erase", "--subject", "bobby-s", "--yes")["receipt"]["id"]
    with sourcekeep.open(home=keep.home, keys=keep.keys) as ledger:
        reports = [ledger.report("1d"), served.client("auditor").report("1d", until="0s")]
    for signed in [*reports, asyncio.run(ask(served.token("auditor")))]:
        assert [erasure["receipt"] for erasure in signed["erasures"]] == [receipt]
        assert keep("verify", "--receipt", keep.file([signed]))["ok"]


def test_a_share_is_never_rounded_in_the_stores_favour():
    store = {"seconds": {"recoverable": 30 * DAY - 1, "unproven": 0, "unavailable": 1, "unknown": 0}}
    shown = [report_text.time_and_share(store, status) for status in report_text.STATUSES]
    assert shown == ["29 d 23 h (99.9%)", "-", "1 s (0.1%)", "-"]
