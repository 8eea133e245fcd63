"""Repairs that look only at some subjects, and refreshes that go on whatever was lost."""

import pytest

from sourcekeep.ledger.keys.key_file import KeyFile
from support.keep import DAY, PEOPLE, codes, event
from support.outside import wait_for

MANY = [event(f"person-{n}", "chat", "1", f"My order is QX-{n}00.") for n in range(10, 70)]
DAMAGE_FIRST_EVENT = "UPDATE events SET sealed = x'00' WHERE seq = (SELECT min(seq) FROM events)"


def say(keep, subject, text):
    keep.ingest([event(subject, "later", text, text)])


@pytest.mark.both_backends(vault=False)
def test_a_repair_for_one_event_writes_one_row_and_prunes_what_nothing_lists(keep, as_if_large):
    keep.ingest(MANY)
    keep.build("notes")
    for turn in range(5):
        say(keep, "person-10", f"My code is ZZ-{turn}77.")
        report = keep("repair", "notes")
        assert (report["segments_built"], report["items"], report["from_scratch"]) == (1, 61 + turn, False)
    assert keep.sql("SELECT count(*) FROM memory") == [(60 + 3,)]  # one for each generation that is kept
    assert keep("verify")["ok"]

    keep("store", "rollback", "notes")
    assert len(keep.items()) == 64
    assert keep("repair", "notes")["items"] == 65
    keep("erase", "--subject", "person-11", "--yes")
    keep("store", "remove", "notes")
    assert keep.sql("SELECT (SELECT count(*) FROM memory) + (SELECT count(*) FROM pages)") == [(0,)]


@pytest.mark.parametrize(
    "command",
    [["recoverable", "notes"], ["repair", "notes"], ["erase", "--subject", "person-40", "--yes"]],
    ids=lambda command: command[0],
)
def test_the_keys_that_are_unwrapped_follow_the_change(keep, as_if_large, monkeypatch, command):
    keep.ingest(MANY)
    keep.build("notes", None, "--rolling")
    say(keep, "person-30", "My code is ZZ-177.")

    segments_touched = set()
    get = KeyFile.get

    def counting(store, key_ids):
        key_ids = list(key_ids)
        segments_touched.update(key_id.segment for key_id in key_ids)
        return get(store, key_ids)

    monkeypatch.setattr(KeyFile, "get", counting)
    keep(*command)
    assert len(segments_touched) <= 5


@pytest.mark.parametrize("finder", [["verify"], ["drill", "notes"], None])
def test_damaged_items_are_mended_once_found_or_if_nothing_else_is_to_be_done(keep, as_if_large, finder):
    keep.ingest(MANY[:5])
    keep.build("notes")
    keep.sql("UPDATE memory SET sealed = x'00'")
    if finder:
        keep(*finder, exit=None)
        say(keep, "person-10", "My code is ZZ-177.")
    keep("repair", "notes")
    assert len(keep.items()) == 5 + bool(finder)
    assert keep("verify")["ok"]


def test_a_lost_manifest_hides_no_orphan_and_a_repair_mends_it(keep):
    keep.ingest(PEOPLE[:3], "--retention", "remembered")
    keep.ingest(PEOPLE[3:])
    keep.build("notes", None, "--rolling", "--drill-every", "30d")
    keep.advance(11 * DAY)
    keep.sql("UPDATE pages SET body = x'7b7d'")
    assert keep.verdict() == ("unavailable", "orphans")
    assert "items_missing" in [finding["code"] for finding in keep("verify", exit=7)["findings"]]
    keep("repair", "notes")
    assert len(keep.items()) == 2 and keep("verify")["ok"]


def test_one_subject_is_repaired_alone(built, client, server):
    say(built, "alice-s", "My code is AA-177.")
    say(built, "bobby-s", "My code is BB-177.")
    built("erase", "--subject", "bobby-s", "--history", "ticket-three", "--yes")
    report = built("repair", "notes", "--subject", "alice-s")
    assert (report["segments_built"], report["items"], report["from_scratch"]) == (1, 4, False)
    assert len(built.items()) == 4 and built.verdict() == ("unavailable", "erased")
    assert built("repair", "notes", "--subject", "alice-s", "--full")["segments_built"] == 3

    assert codes(built("repair", "notes", "--subject", "bobby-s", exit=4)) == ["erased"]
    http = client("operator")
    job = http.post("/v1/stores/notes/repairs", json={"subject": "bobby-s", "accept_loss": True}).json()
    wait_for(lambda: http.get(f"/v1/jobs/{job['id']}").json()["state"] == "succeeded")
    assert len(built.items()) == 5 and built.verdict() == ("recoverable",)
    assert b"bobby-s" not in built.bytes_at_rest()

    assert built("repair", "notes", "--subject", "nobody", exit=None)["error"]["code"] == "not_found"
    built.configure(server.settings())
    built("store", "set", "notes", "--writer", "remote")
    assert "another recipe" in built("repair", "notes", "--subject", "alice-s", exit=None)["error"]["message"]


@pytest.mark.parametrize("large", [False, True])
def test_refreshes_go_on_past_losses_and_accept_none(built, refresh, request, large):
    if large:
        request.getfixturevalue("as_if_large")
    built("store", "set", "notes", "--refresh-every", "1h")
    built("erase", "--subject", "bobby-s", "--yes")
    assert refresh() == 1

    say(built, "carol-s", "My code is CC-177.")
    assert (refresh(), refresh()) == (2, 2)
    assert len(built.items()) == 4 and built.verdict() == ("unavailable", "erased")

    built.sql(DAMAGE_FIRST_EVENT)
    built("verify", exit=7)
    say(built, "alice-s", "My code is AA-177.")
    assert (refresh(), refresh()) == (3, 3)
    assert len(built.items()) == 5  # The note from the damaged event is among them.
    assert built.verdict() == ("unavailable", "erased", "corrupt")
    assert built("audit", "--action", "loss.accept")["entries"] == []


def test_a_writer_that_has_nothing_to_say_of_one_subject_does_not_stop_refreshes(keep, server, refresh, as_if_large):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep.build("notes", None, "--writer", "remote", "--refresh-every", "1h", "--min-coverage", 0.5)
    server.write = lambda material: ""
    say(keep, "carol-s", "Thanks a lot.")
    assert refresh() == 2
    say(keep, "david-s", "My code is DD-177.")
    assert (refresh(), keep.verdict()) == (3, ("recoverable",))


def test_doctor_and_the_metrics_show_how_far_behind_a_store_is(built, client, refresh):
    def findings():
        return [check["status"] for check in built("doctor")["checks"] if "behind by 1 event" in check["message"]]

    built("store", "set", "notes", "--refresh-every", "1h")
    say(built, "carol-s", "My code is CC-177.")
    assert findings() == ["ok"]
    built.advance(3 * 3600)
    assert findings() == ["warning"]
    http = client("operator")
    assert 'sourcekeep_behind_seconds{store="notes",tenant="default"} 10800.0' in http.get("/metrics").text
    refresh()
    assert findings() == []
    assert 'sourcekeep_behind_seconds{store="notes",tenant="default"} 0.0' in http.get("/metrics").text
