"""Rolling stores, the causes of reasons, and verdicts by subject."""

import pytest

from support.keep import DAY, PEOPLE, event

CAROL = [event("carol-s", "ticket-four", "1", "My order is CC-40417.")]


def causes(keep, *options):
    reasons = keep("recoverable", "notes", *options, exit=None)["reasons"]
    return {reason["code"]: reason["cause"] for reason in reasons}


def test_a_rolling_store_stays_recoverable_through_what_policy_deletes(keep):
    keep.ingest(PEOPLE)
    keep.ingest(CAROL, "--retention", "short")
    keep.build("notes", None, "--rolling", "--drill-every", "30d")
    [declared] = keep("audit", "--action", "store.add")["entries"]
    assert declared["details"]["rolling"] is True

    erasure = keep("erase", "--subject", "alice-s", "--yes")
    keep("hold", "add", "--subject", "bobby-s", "--reason", "case")
    keep("erase", "--subject", "bobby-s", "--history", "ticket-three", "--event", "2", "--defer", "--yes")
    keep.advance(11 * DAY)
    verdict = keep("recoverable", "notes")
    assert erasure["stores"] == []
    assert verdict["evidence"] == {"required": 1, "retained": 1}
    assert {loss["reason"]: loss["events"] for loss in verdict["accepted_losses"]} == {
        "erased": 3,
        "expired": 1,
        "restricted": 1,
    }
    assert keep.verdict("notes", "--subject", "alice-s") == ("unavailable", "erased", "no_evidence")
    assert not [check for check in keep("doctor")["checks"] if "expires" in check["message"]]

    keep("store", "set", "notes", "--no-rolling")
    assert keep.verdict() == ("unavailable", "erased", "expired", "restricted")
    keep("store", "set", "notes", "--rolling")
    keep("repair", "notes")
    keep("store", "set", "notes", "--no-rolling")
    assert keep.verdict() == ("recoverable",)


def test_a_rolling_store_accepts_no_fault_and_no_orphan(keep):
    keep.ingest(PEOPLE)
    keep.ingest(CAROL, "--retention", "remembered")
    keep.build("notes", None, "--rolling", "--drill-every", "30d")
    keep.advance(11 * DAY)
    assert causes(keep) == {"orphans": "policy"}
    keep("repair", "notes", "--drop-orphans")

    keep.sql("UPDATE events SET sealed = x'00' WHERE seq = (SELECT min(seq) FROM events)")
    assert causes(keep) == {"corrupt": "fault"}
    keep("repair", "notes", exit=4)


def test_each_reason_has_its_cause_in_every_front(keep, client, console):
    keep.ingest(PEOPLE)
    keep("store", "add", "notes", "--kind", "notes")
    keep("erase", "--subject", "alice-s", "--yes")
    keep.sql("UPDATE events SET sealed = x'00' WHERE position = 0")
    assert causes(keep) == {"erased": "policy", "corrupt": "fault", "never_drilled": "proof"}

    metrics = client("operator").get("/metrics").text
    browser = console("operator")
    browser.open("/stores/notes")
    for code, cause in causes(keep).items():
        assert f'sourcekeep_verdict_reason{{cause="{cause}",code="{code}",' in metrics
        assert f'"badge {cause}"' in browser.reply.text


@pytest.mark.parametrize("large", [False, True])
def test_subjects_are_listed_with_their_own_verdicts(keep, client, request, large):
    if large:
        request.getfixturevalue("as_if_large")
    keep.ingest(PEOPLE + CAROL)
    keep.build("notes")
    keep("erase", "--subject", "alice-s", "--yes")
    keep("erase", "--subject", "bobby-s", "--history", "ticket-three", "--event", "1", "--yes")

    def listed(*options):
        reply = keep("recoverable", "notes", "--by-subject", *options, exit=4)
        return {each["subject"]: [reason["code"] for reason in each["reasons"]] for each in reply["subjects"]}, reply

    assert listed()[0] == {None: ["erased", "no_evidence"], "bobby-s": ["erased"], "carol-s": []}
    assert listed("--status", "recoverable")[0] == {"carol-s": []}
    first, reply = listed("--limit", 2)
    second, last_reply = listed("--cursor", reply["next_cursor"])
    assert (len(first), len(second), first | second, last_reply["next_cursor"]) == (2, 1, listed()[0], None)

    def names(role):
        reply = client(role).get("/v1/stores/notes/recoverability/subjects")
        return sorted(each["subject"] or "" for each in reply.json()["subjects"])

    assert names("operator") == ["", "bobby-s", "carol-s"]
    assert names("auditor") == ["", "", ""]


def test_a_subjects_verdict_quotes_that_subjects_cost(keep, server):
    keep.configure(server.settings())
    keep.ingest([event(f"person-{n}", "chat", "1", f"My order is QX-{n}00.") for n in range(10, 20)])
    spent = keep.build("notes", None, "--writer", "remote")["spent"]["tokens"]
    assert keep("recoverable", "notes")["estimate"]["tokens"] == spent
    assert keep("recoverable", "notes", "--subject", "person-13")["estimate"]["tokens"] == pytest.approx(
        spent / 10, 0.1
    )
