"""Look before switching: a generation that waits, its difference from the active one, and its activation."""

import pytest

from sourcekeep.api.operations import rebuilding
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.repair.operations import repairs
from sourcekeep.repair.operations.repair_requests import RepairRequest
from support.cluster import ended
from support.keep import DAY, PEOPLE, codes, event

NEW = event("bobby-s", "ticket-four", "1", "My booking is KK-55102.")


def diff(keep, *options, store="notes"):
    compared = keep("store", "diff", store, *options)
    return [item["text"] for item in compared["removed"]], [item["text"] for item in compared["added"]]


def is_waiting(keep):
    return keep("store", "show", "notes")["waiting"] is not None


def test_readers_get_nothing_new_until_the_activation(built):
    before = built.items()
    built.ingest([NEW])
    report = built("repair", "notes", "--no-activate")
    assert (report["waiting"], report["activated"], report["generation"], report["items"]) == (True, False, 1, 6)
    assert built.items() == before and built("verify")["ok"]
    assert diff(built) == diff(built, "--from", "1", "--to", "waiting") == ([], [NEW["text"]])
    assert diff(built, "--subject", "alice-s") == ([], [])

    activated = built("store", "activate", "notes")
    assert (activated["generation"], activated["segments_built"], is_waiting(built)) == (2, 0, False)
    assert sorted(built.items()) == sorted([*before, NEW["text"]]) and built("verify")["ok"]
    assert diff(built) == ([], [NEW["text"]]) and diff(built, "--from", "2", "--to", "1") == ([NEW["text"]], [])
    assert "is waiting" in built("store", "activate", "notes", exit=1)["error"]["message"]


@pytest.mark.parametrize("kind", ["notes", "kg"])
def test_a_first_generation_can_wait_and_takes_in_what_came_meanwhile(keep, kind):
    keep.ingest(PEOPLE)
    keep("store", "add", "first", "--kind", kind)
    keep("repair", "first", "--no-activate")
    removed, added = diff(keep, store="first")
    assert added and not removed and not keep.items("first")

    keep.ingest([event("carol-s", "chat", "1", "I live in Leiden.")])
    assert keep("store", "activate", "first")["segments_built"] == 1
    [extra] = set(keep.items("first")) - set(added)
    assert "Leiden" in extra and keep("verify")["ok"]


@pytest.mark.both_backends
def test_an_erasure_reaches_the_waiting_generation_and_stops_its_activation(built):
    built.ingest([NEW])
    built("repair", "notes", "--full", "--no-activate")
    built("erase", "--history", "ticket-four", "--yes")
    assert diff(built) == ([], [])
    refused = built("store", "activate", "notes", exit=4)
    assert codes(refused) == ["erased"] and "--no-activate --accept-loss" in refused["reasons"][0]["next_step"]
    assert built("recoverable", "notes", exit=4)["next_step"] == "sourcekeep repair notes --no-activate --accept-loss"

    assert built("repair", "notes", "--no-activate", "--accept-loss")["segments_built"] == 0
    assert built.verdict() == ("unavailable", "erased")  # Nothing is accepted while it waits.
    built("store", "activate", "notes")
    assert built.verdict() == ("recoverable",) and NEW["text"] not in built.items() and built("verify")["ok"]


def test_an_activation_accepts_only_the_losses_that_were_there_to_see(built):
    built("erase", "--history", "ticket-two", "--yes")
    built("repair", "notes", "--no-activate", "--accept-loss")
    built("erase", "--history", "ticket-one", "--event", "2", "--yes")
    assert built("store", "activate", "notes", exit=1)["error"]["code"] == "preview_changed"
    assert built("store", "show", "notes")["generation"] == 1 and built.verdict() == ("unavailable", "erased")


def test_a_rolling_store_is_activated_without_what_was_erased(built):
    built("store", "set", "notes", "--rolling")
    built("repair", "notes", "--full", "--no-activate")
    built("erase", "--history", "ticket-one", "--event", "2", "--yes")
    built("store", "activate", "notes")
    assert PEOPLE[0]["text"] in built.items() and PEOPLE[1]["text"] not in built.items()


def test_orphans_are_dropped_by_the_activation_and_not_before(keep):
    keep.ingest(PEOPLE[:2], "--retention", "remembered")
    keep.ingest(PEOPLE[2:])
    keep.build()
    keep.advance(12 * DAY)
    keep("repair", "notes", "--no-activate", "--accept-loss", "--drop-orphans")
    assert diff(keep) == ([each["text"] for each in PEOPLE[:2]], []) and len(keep.items()) == 5
    keep("store", "activate", "notes")
    assert len(keep.items()) == 3 and keep("verify")["ok"]


def test_one_subject_can_wait_while_the_others_stay_as_they_are(built):
    built.ingest([NEW, event("alice-s", "ticket-five", "1", "My seat is 14C.")])
    built("repair", "notes", "--subject", "bobby-s", "--no-activate")
    assert diff(built) == ([], [NEW["text"]])
    built("store", "activate", "notes")
    assert diff(built) == ([], [NEW["text"]]) and built("verify")["ok"]


def test_refreshes_go_on_and_the_waiting_generation_outlives_what_it_was_built_on(built, refresh):
    built("store", "set", "notes", "--refresh-every", "1m")
    built("repair", "notes", "--no-activate")
    for number in range(4):
        built.ingest([event("alice-s", "ticket-two", f"later-{number}", f"My code is AB-100{number}.")])
        assert refresh() == number + 2
    assert is_waiting(built) and built("verify")["ok"]
    latest = built.items()
    built("store", "activate", "notes")
    assert built.items() == latest and built("verify")["ok"]


def test_no_refresh_switches_to_a_new_recipe_that_is_waiting(built, refresh):
    built("store", "set", "notes", "--refresh-every", "1m", "--keep-secrets")
    built("repair", "notes", "--no-activate")
    built.ingest([NEW])
    assert refresh() == 1

    built("store", "set", "notes", "--no-keep-secrets")
    assert "has changed since" in built("store", "activate", "notes", exit=1)["error"]["message"]
    assert refresh() == 2
    built("repair", "notes")
    assert not is_waiting(built) and built("verify")["ok"]


def test_a_plain_repair_does_not_pay_again_for_a_new_recipe_that_is_waiting(built):
    built("store", "set", "notes", "--keep-secrets")
    built("repair", "notes", "--no-activate")
    assert built("repair", "notes")["segments_built"] == 0
    assert len(built.items()) == 5 and not is_waiting(built) and built("verify")["ok"]


def test_a_generation_that_cannot_be_compared_is_named(built):
    assert len(diff(built)[1]) == 5  # Nothing came before the first.
    for _ in range(3):
        built("repair", "notes", "--full")
    assert "no longer has its items" in built("store", "diff", "notes", "--from", "1", exit=1)["error"]["message"]
    assert built("store", "diff", "notes", "--to", "9", exit=1)["error"]["code"] == "not_found"
    built("store", "diff", "notes", "--to", "newest", exit=2)


def test_over_http_the_difference_comes_in_pages_and_needs_the_right_to_read_items(keep, client):
    keep.ingest(PEOPLE[:2], "--retention", "remembered")
    keep.build()
    keep.advance(12 * DAY)
    keep.ingest(PEOPLE[2:])
    operator, reader = client("operator"), client("privacy")
    request = {"activate": False, "accept_loss": True, "drop_orphans": True}
    job = operator.post("/v1/stores/notes/repairs", json=request).json()
    assert ended(operator, job)["result"]["waiting"]
    assert operator.get("/v1/stores/notes/diff").status_code == 403

    whole = reader.get("/v1/stores/notes/diff?from=1&to=waiting").json()
    assert (len(whole["removed"]), len(whole["added"])) == (2, 3)
    pages = [reader.get("/v1/stores/notes/diff?limit=1").json()]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(reader.get(f"/v1/stores/notes/diff?limit=1&cursor={cursor}").json())
    for side in ("added", "removed"):
        assert [item for page in pages for item in page[side]] == whole[side]

    job = operator.post("/v1/stores/notes/activations").json()
    assert ended(operator, job)["result"]["generation"] == 2


def test_only_the_generation_that_was_reviewed_is_activated(built, client):
    reviewed = built("repair", "notes", "--full", "--no-activate")["waiting_id"]
    assert built("store", "show", "notes")["waiting"]["id"] == built("store", "diff", "notes")["waiting_id"] == reviewed
    assert f"store activate notes --waiting-id {reviewed}" in built.run("store", "diff", "notes")[1]
    newer = built("repair", "notes", "--full", "--no-activate")["waiting_id"]  # in the same second, and asked alike

    assert built("store", "activate", "notes", "--waiting-id", reviewed, exit=1)["error"]["code"] == "preview_changed"
    http = client("operator", "privacy")
    assert http.post("/v1/stores/notes/activations", json={"waiting_id": reviewed}).status_code == 409
    assert http.get(f"/v1/stores/notes/diff?waiting_id={reviewed}").status_code == 409
    assert built("store", "activate", "notes", "--waiting-id", newer)["generation"] == 2


@pytest.mark.parametrize(("module", "step"), [(rebuilding, "activate"), (repairs, "repair")])
def test_an_activation_that_is_overtaken_on_its_way_is_refused(built, client, service, monkeypatch, module, step):
    def overtaken(*arguments, **options):
        monkeypatch.setattr(module, step, take_step)
        rebuilding.repair(call_as_owner(service), "notes", RepairRequest(full=True, activate=False))
        return take_step(*arguments, **options)

    built("repair", "notes", "--full", "--no-activate")
    operator = client("operator")
    take_step = getattr(module, step)
    monkeypatch.setattr(module, step, overtaken)
    job = ended(operator, operator.post("/v1/stores/notes/activations").json())
    assert job["result"]["error"]["code"] == "preview_changed"
    assert is_waiting(built) and built("store", "show", "notes")["generation"] == 1
