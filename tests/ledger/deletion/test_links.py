"""Subjects that are linked are one person to holds, exports and erasures, and to nothing else."""

from contextlib import closing

import pytest

from sourcekeep.api.operations import erasure_requests, erasures
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import PreviewChanged
from sourcekeep.ledger.db.tables import LinkRow
from sourcekeep.ledger.histories import links
from support.adopted import Memories
from support.keep import DAY, event

ADA, OLD, NUMBER = PERSON = ["ada", "countess@example.org", "C-1815"]
EVENTS = [
    event(ADA, "engine", "1", "My order is QX-7F3K."),
    event(OLD, "letters", "1", "My reservation is ZZ9PLU."),
    event("bob", "gossip", "1", "She owes me a pound.", also_about=[OLD]),
    event("bob", "own", "1", "My order is BB-20931."),
]


@pytest.fixture
def linked(keep):
    keep.ingest(EVENTS, "--retention", "short")
    assert keep("subjects", "link", *PERSON) == {"subjects": sorted(PERSON), "empty": [NUMBER]}
    return keep


def people(keep):
    return {person["subject"]: person["linked"] for person in keep("subjects")["subjects"]}


def count_links(keep):
    return keep.sql("SELECT count(*) FROM links")[0][0]


@pytest.mark.both_backends
def test_an_erasure_under_any_name_takes_the_person_and_no_restore_brings_the_link_back(linked, service):
    assert b"countess" not in linked.bytes_at_rest() and b"C-1815" not in linked.bytes_at_rest()
    linked("backup", linked.folder / "backup")
    text = linked.run("erase", "--subject", NUMBER, "--dry-run")[1]
    assert f"linked subjects: {ADA}, {OLD}." in text and "bob/gossip, 1 event" in text

    report = linked("erase", "--subject", NUMBER, "--yes")
    assert (report["events"], report["others_histories"], report["receipt"]["status"]) == (3, 1, "complete")
    assert [row for _, row in service.ledger.journals[0].rows(LinkRow)] == [None] * 3
    actions = [entry["action"] for entry in linked("audit", "--subject", ADA)["entries"]]
    assert {"subjects.link", "erase"} <= set(actions)

    service.close()
    linked("restore", linked.folder / "backup", "--yes")
    assert linked.ingest(EVENTS, "--retention", "short", exit=None)["events"] == 0
    assert (people(linked), count_links(linked)) == ({"bob": []}, 0)
    linked("verify")


def test_a_linked_subject_that_only_an_outside_store_knows_is_purged_too(linked, server):
    linked.configure(server.settings())
    theirs = Memories(linked, server)
    theirs.add(NUMBER, "Likes gondolas")
    theirs.add("carl", "Travels in spring")
    linked("store", "adopt", "agent", theirs.path)
    linked.advance(60)
    assert linked("erase", "--subject", ADA, "--dry-run")["adopted"] == [{"store": "agent", "items": 1}]
    theirs.make_sink()
    assert linked("erase", "--subject", ADA, "--yes")["receipt"]["status"] == "complete"
    assert theirs.texts() == ["Travels in spring"]


def test_links_join_and_are_undone_one_subject_at_a_time(linked):
    linked("backup", linked.folder / "backup")
    assert len(linked("subjects", "link", "bob", NUMBER)["subjects"]) == 4
    assert linked("subjects", "unlink", "bob")["others"] == sorted(PERSON)
    linked("subjects", "unlink", OLD)
    linked("restore", linked.folder / "backup", "--yes")
    assert people(linked) == {ADA: [NUMBER], "bob": [], OLD: []}
    assert linked("erase", "--subject", ADA, "--dry-run")["events"] == 1

    linked("subjects", "unlink", NUMBER)
    assert count_links(linked) == 0
    assert "not linked" in linked("subjects", "unlink", ADA, exit=None)["error"]["message"]
    for names in ([ADA], [ADA, " ada "], [ADA, ""], [f"s{n}" for n in range(101)]):
        linked("subjects", "link", *names, exit=2)


def test_a_confirmation_does_not_cover_a_link_that_was_made_after_its_preview(linked, service):
    call = call_as_owner(service)
    preview = erasures.erase(call, ADA, dry_run=True)
    linked("subjects", "link", ADA, "a name with no data")
    with pytest.raises(PreviewChanged):
        erasures.erase(call, ADA, confirmation=preview.confirmation)
    assert len(linked.texts()) == 4


def test_one_history_is_erased_without_the_rest_of_the_person(linked):
    assert linked("erase", "--subject", ADA, "--history", "engine", "--yes")["events"] == 1
    assert people(linked) == {"bob": [], OLD: [NUMBER, ADA]}


def test_a_hold_covers_the_person_and_the_link_lasts_until_a_deferred_erasure_ends(linked):
    hold = linked("hold", "add", "--subject", NUMBER, "--reason", "case")
    assert hold["linked"] == [ADA, OLD]
    assert [each["id"] for each in linked("hold", "list", "--subject", OLD)["holds"]] == [hold["id"]]
    assert linked("erase", "--subject", "bob", "--yes", exit=5)["error"]["holds"] == [hold["id"]]
    assert linked("subjects", "unlink", OLD, exit=None)["error"]["holds"] == [hold["id"]]

    assert linked("erase", "--subject", ADA, "--defer", "--yes")["deferred"] == 3
    linked.advance(11 * DAY)
    assert linked("sweep")["events"] == 1
    assert len(linked("export", "--subject", ADA, "--purpose", "legal")["events"]) == 2

    assert linked("hold", "release", hold["id"])["erasures"][0]["events"] == 3
    assert (people(linked), count_links(linked)) == ({}, 0)


def test_unlinking_despite_a_hold_frees_the_other_side(linked):
    hold = linked("hold", "add", "--subject", ADA, "--reason", "case")["id"]
    assert linked("subjects", "unlink", OLD, "--despite-holds")["holds"] == [hold]
    assert linked("erase", "--subject", OLD, "--yes")["events"] == 2
    linked("erase", "--subject", NUMBER, "--yes", exit=5)


def test_a_link_that_is_dropped_by_hand_still_holds_and_stops_an_erasure(linked):
    linked("hold", "add", "--subject", NUMBER, "--reason", "case")
    linked.sql("DELETE FROM links")
    assert "'links'" in linked("erase", "--subject", ADA, "--yes", exit=None)["error"]["message"]
    linked.advance(11 * DAY)
    assert linked("sweep")["events"] == 1


def test_a_tied_token_and_an_agent_reach_no_further_for_a_link(linked, client, console):
    linked.apply_rego('extra_grants["agent"] := {"export", "erase"}')
    tied = client("privacy", options=["--subject", ADA])
    for http in (tied, client("agent")):
        export = http.get("/v1/export", params={"subject": ADA})
        preview = http.post("/v1/erasures", json={"subject": ADA, "dry_run": True})
        assert [lack["reason"] for lack in export.json()["lacks"]] == ["linked"]
        assert (len(export.json()["events"]), preview.json()["events"]) == (1, 1)
        assert "countess" not in export.text + preview.text
        assert http.post("/v1/links", json={"subjects": [ADA, "bob"]}).status_code == 403
        assert http.delete("/v1/links", params={"subject": ADA}).status_code == 403
    page = console("privacy", options=["--subject", ADA]).subject(ADA).text
    assert "which you may not see" in page and "countess" not in page and "letters" not in page

    request = linked("erasure-request", "add", "--subject", ADA)["id"]
    assert tied.post("/v1/erasures", json={"subject": ADA}).json()["receipt"]["status"] == "incomplete"
    assert people(linked)[OLD] == ["(name no longer held)", NUMBER]
    assert client("privacy").post(f"/v1/erasure-requests/{request}/carry-out", json={}).json()["events"] == 2
    assert (people(linked), count_links(linked)) == ({"bob": []}, 0)


def test_an_erasure_that_nobody_reviews_follows_no_link(linked, service):
    request = linked("erasure-request", "add", "--subject", ADA)["id"]
    erasure_requests.carry_out_if_allowed(call_as_owner(service), request, ADA)
    assert len(linked.texts()) == 4
    assert [each["id"] for each in linked("erasure-request", "list")["requests"]] == [request]


def test_a_linked_spelling_is_not_left_behind_but_one_of_a_linked_subject_is(linked):
    linked.ingest([event("Ada", "h", "1", "Hello."), event(OLD.upper(), "h", "1", "Hello.")])
    linked("subjects", "link", ADA, "Ada")
    assert linked("erase", "--subject", ADA, "--dry-run")["similar_subjects"] == [OLD.upper()]


def test_closing_a_tenant_forgets_its_links(keep):
    keep.ingest(EVENTS, "--tenant", "shop")
    keep("subjects", "link", *PERSON, "--tenant", "shop")
    assert keep("erase", "--subject", ADA, "--dry-run")["linked"] == []
    keep("tenant", "close", "shop", "--yes")
    assert count_links(keep) == 0


def link_keys(keep):
    return [links.key_id(number) for (number,) in keep.sql("SELECT key FROM links WHERE key != 0")]


def existing(keep, key_ids):
    with closing(Service(keep.place)) as service:
        return len(service.ledger.keystore.get(key_ids))


@pytest.mark.both_backends
def test_a_name_that_leaves_a_link_loses_its_key_so_that_no_backup_tells_it(linked):
    first_keys = link_keys(linked)
    linked("subjects", "link", ADA, "Augusta")
    all_keys = {*first_keys, *link_keys(linked)}
    assert existing(linked, all_keys) == 4
    linked("subjects", "unlink", "Augusta")
    assert existing(linked, all_keys) == 3
    linked("erase", "--subject", ADA, "--yes")
    assert existing(linked, all_keys) == 0


def test_a_links_key_that_is_put_back_after_a_deferred_erasure_is_destroyed_again(linked):
    keys = link_keys(linked)
    older_keys = (linked.key_folder / "keys.db").read_bytes()
    hold = linked("hold", "add", "--subject", ADA, "--reason", "case")["id"]
    linked("erase", "--subject", ADA, "--defer", "--yes")
    assert existing(linked, keys) == 3
    linked("hold", "release", hold)
    assert existing(linked, keys) == 0
    (linked.key_folder / "keys.db").write_bytes(older_keys)
    linked("sweep")
    assert existing(linked, keys) == 0


def test_a_link_whose_keys_are_lost_still_counts_and_can_be_named_again(linked, service):
    service.ledger.keystore.destroy(link_keys(linked))
    assert linked("erase", "--subject", NUMBER, "--dry-run")["events"] == 3
    assert linked("subjects", "link", *PERSON)["subjects"] == sorted(PERSON)
