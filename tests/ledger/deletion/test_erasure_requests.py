import pytest

from sourcekeep import errors
from sourcekeep.api.health import conditions, webhooks
from sourcekeep.api.operations.calls import call_as_owner
from support.keep import DAY, PEOPLE, event


def listed(keep, *options):
    found = keep("erasure-request", "list", *options)["requests"]
    return [(each["subject"], each["history"], each["events"], each["state"]) for each in found]


def file(keep, subject, *options):
    keep.advance(1)
    return keep("erasure-request", "add", "--subject", subject, *options)["id"]


def test_a_request_is_listed_previewed_carried_out_or_declined_and_audited(built, client):
    alice, bobby = file(built, "alice-s", "--history", "ticket-one"), file(built, "bobby-s")
    assert listed(built) == [("alice-s", "ticket-one", 2, "open"), ("bobby-s", None, 2, "open")]
    assert listed(built, "--tenant", "other") == [] and b"alice" not in built.bytes_at_rest()
    assert 'erasure_requests_open{tenant="default"} 2.0' in client("operator").get("/metrics").text
    assert built("erasure-request", "carry-out", alice, "--dry-run")["events"] == 2
    built("erasure-request", "carry-out", alice, exit=2)
    built("erasure-request", "carry-out", alice, "--subject", "bobby-s", "--yes", exit=2)
    assert len(built.texts()) == 5
    built("erasure-request", "carry-out", alice, "--yes", "--receipt", built.folder / "receipt")
    built("verify", "--receipt", built.folder / "receipt", "--key", built("checkpoint")["verifier_key"])
    built("erasure-request", "decline", bobby)
    built("erasure-request", "carry-out", bobby, "--yes", exit=1)
    assert len(built.texts()) == 3 and listed(built) == []
    assert listed(built, "--closed") == [(None, None, 0, "erased"), ("bobby-s", None, 2, "declined")]
    for subject, decision in (("alice-s", "erasure.carry_out"), ("bobby-s", "erasure.decline")):
        assert {"erasure.request", decision} <= {e["action"] for e in built("audit", "--subject", subject)["entries"]}
    built("verify")


def test_a_hold_leaves_it_open_unless_it_is_deferred(built):
    hold = built("hold", "add", "--subject", "alice-s", "--reason", "case")["id"]
    request = file(built, "alice-s")
    built("erasure-request", "carry-out", request, "--yes", exit=5)
    assert built("erasure-request", "carry-out", request, "--yes", "--defer")["deferred"] == 3
    assert listed(built, "--closed")[0][-1] == "deferred"
    built("hold", "release", hold)
    assert listed(built, "--closed")[0][-1] == "erased"


def test_a_request_whose_subject_has_no_label_is_carried_out_by_its_hashes(keep):
    keep.ingest([event("b", name, "1", f"{name}, about c.", also_about=["c"]) for name in ("h", "i")])
    shared, one_history, unknown = file(keep, "c"), file(keep, "c", "--history", "h"), file(keep, "d")
    assert listed(keep) == [("c", None, 2, "open"), ("c", None, 1, "open"), (None, None, 0, "open")]

    preview = keep("erasure-request", "carry-out", one_history, "--dry-run")
    assert [(other["subject"], other["history"]) for other in preview["others"]] == [("b", "h")]
    keep("erasure-request", "carry-out", one_history, "--yes")
    assert keep.texts() == ["i, about c."]

    hold = keep("hold", "add", "--subject", "b", "--reason", "case")["id"]
    keep("erasure-request", "carry-out", shared, "--yes", exit=5)
    assert keep("erasure-request", "carry-out", shared, "--yes", "--defer")["deferred"] == 1
    keep("hold", "release", hold)
    assert keep("erasure-request", "carry-out", unknown, "--yes")["receipt"]["status"] == "complete"
    assert [state for *_, state in listed(keep, "--closed")] == ["erased"] * 3 and keep.texts() == []
    late = [event(name, history, "2", "late", time=keep.time(-5)) for name, history in ("dh", "cj", "bh", "bi")]
    assert keep.ingest(late)["events"] == 0
    keep("verify")


def test_a_request_has_an_age_and_a_due_date_after_which_it_is_warned_of(keep, service):
    def age_and_due():
        [request] = keep("erasure-request", "list", "--closed")["requests"]
        return request["age_days"], request["due"], request["overdue"]

    request = file(keep, "a")
    due = keep.time(30 * DAY)
    keep.advance(30 * DAY)
    assert age_and_due() == (30, due, False) and request not in keep.run("doctor")[1]
    keep.advance(1)
    assert age_and_due() == (30, due, True) and "OVERDUE" in keep.run("erasure-request", "list")[1]
    assert f"past its due date: {request}" in keep.run("doctor")[1]
    alerts = webhooks.current_alerts(conditions.observe(call_as_owner(service)))
    assert ("erasure.overdue", {}, {"overdue": 1, "oldest": request}) in alerts

    keep.configure('[erasure_requests]\ndue_within = "45d"')
    assert age_and_due() == (30, keep.time(15 * DAY - 1), False)
    keep("erasure-request", "decline", request)
    keep.advance(20 * DAY)
    assert age_and_due()[::2] == (30, False)


def test_nobody_elses_history_is_erased_at_once(served):
    served.keep.ingest([event("b", "h", "1", "About a.", also_about=["a"])])
    capture = served.capture(served.token("agent", "privacy"), erase_at_once=True)
    capture.request_erasure("a", history="h")
    assert capture.flush()
    assert len(served.keep.texts()) == len(listed(served.keep)) == 1


def test_a_restore_keeps_later_requests_and_webhooks_hear_of_them(built, service):
    built("backup", built.folder / "backup")
    request = file(built, "alice-s")
    seen = conditions.observe(call_as_owner(service))
    assert ("erasure.requested", {}, {"open": 1, "newest": request}) in webhooks.current_alerts(seen)
    service.close()
    built("restore", built.folder / "backup", "--yes")
    assert listed(built) == [("alice-s", None, 3, "open")]


def test_over_http_an_agent_files_once_and_only_privacy_decides(served, monkeypatch):
    monkeypatch.setattr("sourcekeep.client.methods._PAGE", 1)
    served.keep.ingest(PEOPLE)
    agent, privacy = served.client("agent"), served.client("privacy")
    filed, other = agent.request_erasure("alice-s", id="1"), agent.request_erasure("bobby-s", id="1")
    assert agent.request_erasure("alice-s", id="1") == filed and filed.events == 0
    assert [each.id for each in privacy.erasure_requests()] == [filed.id, other.id]
    with pytest.raises(errors.Denied):
        agent.carry_out_request(filed.id)
    assert privacy.carry_out_request(filed.id).events == 3
    assert privacy.decline_request(other.id).state == "declined"
    assert agent.request_erasure("alice-s", id="1").state == "erased"


@pytest.mark.parametrize(
    ("roles", "at_once", "left"), [("agent privacy", True, 0), ("agent privacy", False, 1), ("agent", True, 1)]
)
def test_erasing_at_once_needs_both_the_option_and_the_role(served, roles, at_once, left):
    capture = served.capture(served.token(*roles.split()), erase_at_once=at_once)
    capture.record("x", subject="a")
    capture.request_erasure("a")
    assert capture.flush()
    assert len(served.keep.texts()) == len(listed(served.keep)) == left


def test_a_history_that_is_erased_before_it_arrives_stays_gone(keep):
    request = keep("erasure-request", "add", "--subject", "a", "--history", "h")["id"]
    keep("erasure-request", "carry-out", request, "--yes")
    keep.ingest([{"subject": "a", "history": name, "text": name, "time": keep.time(-5)} for name in ("h", "other")])
    assert keep.texts() == ["other"]


def file_request(keep, subject, *options):
    return keep("erasure-request", "add", "--subject", subject, *options)["id"]


def outcomes(keep):
    return {
        each["id"]: (each["state"], each["receipt"]) for each in keep("erasure-request", "list", "--closed")["requests"]
    }


@pytest.mark.both_backends
def test_an_erasure_closes_the_requests_that_it_meets_in_full_and_no_others(built):
    built("subjects", "link", "alice-s", "C-1815")
    person, alias, bobby = (file_request(built, subject) for subject in ("alice-s", "C-1815", "bobby-s"))
    one, two = (file_request(built, "alice-s", "--history", history) for history in ("ticket-one", "ticket-two"))
    expected = dict.fromkeys([person, alias, bobby, one, two], ("open", None))
    built("erase", "--history", "ticket-one", "--event", "1", "--yes")
    built("erase", "--subject", "alice-s", "--dry-run")
    assert outcomes(built) == expected

    expected[one] = "erased", built("erase", "--history", "ticket-one", "--yes")["receipt"]["id"]
    built("erase", "--history", "ticket-three", "--yes")  # It is all that Bobby has here, but he asked for more.
    assert outcomes(built) == expected

    receipt = built("erase", "--subject", "alice-s", "--yes")["receipt"]["id"]
    expected |= dict.fromkeys([person, alias, two], ("erased", receipt))
    assert outcomes(built) == expected and built("verify")["ok"]


def test_a_list_closes_requests_too_but_not_while_another_spelling_is_left(built):
    built.ingest([event("Bobby-S", "h", "1", "Hello.")])
    alice, bobby = file_request(built, "alice-s"), file_request(built, "bobby-s")
    built("hold", "add", "--subject", "alice-s", "--reason", "case")
    listed = built("erase", "--subjects-from", built.file(b"alice-s\nbobby-s\n"), "--defer", "--yes", exit=1)
    assert outcomes(built) == {alice: ("deferred", listed["subjects"][0]["receipt"]["id"]), bobby: ("open", None)}
