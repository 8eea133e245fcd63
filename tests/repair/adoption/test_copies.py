"""The copy of an adopted store, and what an erasure says of the store itself."""

import pytest

from sourcekeep.api.scheduler.scheduler import Scheduler
from support.adopted import Memories
from support.keep import DAY, event
from support.outside import wait_for
from support.pipelines import items, texts

ORDER, BETWEEN, BOOKING, AFTER, BOBBY = ALL = [
    "Order is QX-7F3K",  # cites alice's first history
    "Likes gondolas",  # cites nothing, and is older than her second history
    "Reservation is ZZ9PLU",  # cites the second
    "Travels in spring",  # cites nothing, and is newer than both
    "Lives in Ouagadougou",
]


@pytest.fixture
def theirs(keep, server):
    keep.configure(server.settings())
    store = Memories(keep, server)
    keep.ingest([event("alice-s", "first", "a1", "My order is QX-7F3K.")], "--retention", "short")
    keep.ingest([event("bobby-s", "third", "b1", "I live in Ouagadougou.")])
    keep.advance(60)
    store.add("alice-s", ORDER, source_ids=["a1"], topic={"kind": "orders"})
    store.add("alice-s", BETWEEN)
    store.add("bobby-s", BOBBY, source_ids=["b1"])

    keep.advance(DAY)
    keep.ingest([event("alice-s", "second", "a2", "My reservation is ZZ9PLU.")])
    keep.advance(60)
    store.add("alice-s", BOOKING, source_ids=["a2"])
    store.add("alice-s", AFTER)

    keep("store", "adopt", "agent", store.path, "--keep-copy")
    keep.advance(60)
    return store


@pytest.fixture
def spare(keep, server, theirs):
    return Memories(keep, server, "spare").make_sink()


def restore(keep, sink, *options):
    return keep("store", "restore", "agent", "--sink", sink.name, *options)


def erase(keep, *options, exit=0):
    return keep("erase", "--subject", "alice-s", *options, "--yes", exit=exit)


@pytest.mark.both_backends(vault=False)
def test_a_lost_store_comes_back_with_the_same_ids_and_payloads_in_another_space(keep, server, theirs):
    before = theirs.payloads()
    theirs.destroy()
    assert keep("store", "read", "agent", exit=1)["copy"]["items"] == 5

    server.salt = b"another embedder"
    report = restore(keep, theirs.make_sink())
    assert (report["items"], report["withheld"]) == (5, 0)
    assert theirs.payloads() == before
    assert {path for path, _, _ in server.posts} == {"/v1/embeddings"}
    assert keep("store", "show", "agent")["adopted"]["fault"] is None
    keep("verify")


def test_the_copy_is_sealed_listed_exported_and_never_evidence(keep, theirs):
    assert b"gondolas" not in b"".join(path.read_bytes() for path in keep.home.rglob("*") if path.is_file())
    [order] = [item for item in items(keep, "agent") if item["text"] == ORDER]
    assert order["metadata"]["topic"] == {"kind": "orders"}
    listing = keep.run("store", "items", "agent")[1]
    assert listing.startswith("agent, its copy: 5 items") and f"{BETWEEN}  [copied; no source]" in listing
    assert "gondolas" in keep.run("export", "--subject", "alice-s")[1]

    verdict = keep("recoverable", "agent", exit=3)
    assert verdict["copy"]["items"] == 5
    assert verdict["evidence"] == {"required": 3, "retained": 3}
    assert sorted(history["history"] for history in keep("histories")["histories"]) == ["first", "second", "third"]


def test_a_verdict_goes_by_the_last_reading_and_writes_nothing(keep, theirs):
    before = keep("recoverable", "agent", exit=3)
    version = keep.sql("SELECT version FROM state")
    theirs.destroy()
    assert keep("recoverable", "agent", exit=3) == before
    assert keep.sql("SELECT version FROM state") == version


def test_a_reading_follows_changes_and_one_that_finds_none_writes_nothing(keep, theirs):
    theirs.delete(BETWEEN)
    theirs.add("bobby-s", "Keeps bees")
    keep("store", "read", "agent")
    assert texts(keep, "agent") == sorted([ORDER, BOOKING, AFTER, BOBBY, "Keeps bees"])

    version = keep.sql("SELECT version FROM state")
    keep("store", "read", "agent")
    assert keep.sql("SELECT version FROM state") == version


def test_a_much_smaller_store_never_replaces_the_copy_even_once_it_has_grown_again(keep, theirs):
    theirs.delete(ORDER, BETWEEN, BOOKING)
    for number in range(6):
        theirs.add("bobby-s", f"New memory {number}")
    assert "only 2 of the copy's 5" in keep("store", "read", "agent", exit=1)["copy"]["fault"]
    assert texts(keep, "agent") == sorted(ALL)
    keep("store", "set", "agent", "--no-keep-copy", exit=1)
    keep("store", "remove", "agent", exit=1)

    assert keep("store", "read", "agent", "--replace-copy")["copy"]["items"] == 8
    assert keep("store", "set", "agent", "--no-keep-copy")["copy"] is None
    assert keep.sql("SELECT count(*) FROM memory") == [(0,)]


@pytest.mark.parametrize(
    ("selector", "left"),
    [
        ((), [BOBBY]),
        (("--history", "first"), [BOOKING, BOBBY]),
        (("--history", "second"), [ORDER, BETWEEN, BOBBY]),
        (("--history", "second", "--event", "a2"), [ORDER, BETWEEN, BOBBY]),
    ],
)
@pytest.mark.parametrize("is_lost", [False, True])
def test_an_erasure_takes_from_the_copy_what_may_draw_on_it_for_good(keep, theirs, spare, selector, left, is_lost):
    if is_lost:
        theirs.destroy()
    erase(keep, *selector, exit=1)
    keep("store", "read", "agent", exit=int(is_lost))
    assert texts(keep, "agent") == sorted(left)

    assert restore(keep, spare)["withheld"] == 5 - len(left)
    assert spare.texts() == sorted(left)
    keep("verify")


def test_an_erasure_reaches_restored_items_and_the_sink_is_not_given_up_in_silence(keep, theirs, spare):
    restore(keep, spare)
    erase(keep, "--history", "first", exit=1)
    assert spare.texts() == sorted([BOOKING, BOBBY])
    assert "--abandon" in keep("sink", "remove", "spare", exit=1)["error"]["next_step"]


def test_an_item_expires_with_the_newest_event_before_it_and_does_not_return(keep, theirs):
    theirs.add("carol-s", "Has no events")
    keep("store", "read", "agent")
    keep.advance(10 * DAY)
    assert texts(keep, "agent") == sorted([BOOKING, AFTER, BOBBY, "Has no events"])

    keep("sweep")
    keep.ingest([event("alice-s", "fourth", "a4", "Back again.")])
    keep("store", "read", "agent")
    assert texts(keep, "agent") == sorted([BOOKING, AFTER, BOBBY, "Has no events"])

    keep.advance(360 * DAY)
    keep("sweep", "--trust-clock")
    keep("store", "read", "agent")
    assert texts(keep, "agent") == []


def test_the_copy_follows_a_history_into_a_shorter_class(keep, theirs):
    keep("histories", "set", "--subject", "alice-s", "--history", "second", "--retention", "short", "--yes")
    keep.advance(11 * DAY)
    assert texts(keep, "agent") == [BOBBY]


def test_nothing_is_copied_of_a_subject_whose_class_keeps_nothing(keep, theirs):
    keep.ingest([event("carol-s", "unkept", "c1", "I am private.")], "--retention", "none", exit=None)
    keep.advance(60)
    theirs.add("carol-s", "Is private", source_ids=["c1"])
    theirs.add("carol-s", "Likes privacy")
    keep("store", "read", "agent")
    assert texts(keep, "agent") == sorted(ALL)


def test_what_a_user_deleted_since_the_reading_is_not_restored_but_what_was_restated_is(keep, theirs, spare):
    theirs.add("bobby-s", "Lives in Africa", source_ids=["b1"])
    keep("store", "read", "agent")
    keep.ingest([event("bobby-s", "third", "b2", "Lives in Africa", corrects="b1")])

    assert restore(keep, spare, "--subject", "bobby-s")["withheld"] == 1
    assert spare.texts() == ["Lives in Africa"]


def test_a_ledger_from_a_backup_has_the_copy_of_then_less_what_was_erased_since(keep, theirs, spare):
    taken_at = keep("store", "show", "agent")["copy"]["taken_at"]
    keep("backup", keep.folder / "backup")
    theirs.add("bobby-s", "Keeps bees")
    erase(keep, "--history", "first", exit=1)

    keep("restore", keep.folder / "backup", "--yes")
    keep("verify")
    assert restore(keep, spare)["taken_at"] == taken_at
    assert spare.texts() == sorted([BOOKING, BOBBY])


def test_a_damaged_copy_gives_what_is_whole_and_a_reading_mends_it(keep, theirs, spare):
    keep.sql("UPDATE memory SET sealed = x'00' WHERE pool IS NOT NULL")
    report = keep("store", "restore", "agent", "--sink", "spare", exit=1)
    assert (report["items"], report["damaged"], report["withheld"]) == (3, 2, 0)
    keep("verify", exit=7)

    keep("store", "read", "agent")
    keep("verify")


def test_a_restore_leaves_what_the_agent_has_changed_since(keep, theirs):
    theirs.delete(BETWEEN)
    theirs.add("alice-s", AFTER, updated_at=keep.time(), mood="newer")
    restore(keep, theirs.make_sink())
    assert theirs.texts() == sorted(ALL)
    assert [payload["data"] for payload in theirs.payloads().values() if "mood" in payload] == [AFTER]


@pytest.mark.parametrize("subject", [("--subject", "alice-s"), ()])
def test_undated_notes_that_an_erasure_took_do_not_return_and_later_ones_are_copied(built, tmp_path, subject):
    notes = tmp_path / "MEMORY.md"
    notes.write_text("- Her order is QX-7F3K\n")
    built("store", "adopt", "agent", notes, "--keep-copy", *subject)
    built.configure(f'[sinks.file]\nkind = "markdown"\npath = "{tmp_path}/out.md"\nclasses = ["standard"]')
    assert built("store", "restore", "agent", "--sink", "file")["items"] == 1

    built.advance(60)
    erase(built, "--history", "ticket-one", exit=int(bool(subject)))
    assert "QX-7F3K" not in (tmp_path / "out.md").read_text()
    built.advance(600)
    built("store", "read", "agent")

    notes.write_text("- Her order is QX-7F3K\n- She likes gondolas\n")
    built("store", "read", "agent")
    assert texts(built, "agent") == ["She likes gondolas"]


def test_an_erasure_is_incomplete_until_a_reading_finds_the_items_gone(keep, theirs):
    preview = ("erase", "--subject", "alice-s", "--history", "first", "--dry-run")
    assert keep(*preview)["adopted"] == [{"store": "agent", "items": 3}]
    assert "[sinks]" in keep.run(*preview)[1]

    erasure = erase(keep, "--history", "first", exit=1)
    assert erasure["adopted"] == [{"store": "agent", "items": 3}]
    assert erasure["receipt"]["status"] == "incomplete"
    assert keep("erase", "--subject", "nobody", "--yes")["receipt"]["status"] == "complete"

    keep.advance(60)
    theirs.delete(ORDER, BETWEEN)
    theirs.add("alice-s", "Said after the erasure")
    assert "holds 1 of its items" in keep("sweep", exit=1)["incomplete"][0]

    theirs.delete(AFTER)
    keep("store", "read", "agent", exit=None)
    assert keep("receipt", "list")["receipts"][0]["status"] == "complete"
    keep("verify")


def test_an_erasure_purges_an_adopted_place_that_is_also_a_sink(keep, theirs):
    theirs.make_sink()
    assert keep("erase", "--subject", "alice-s", "--dry-run")["adopted"] == []
    assert erase(keep, "--history", "first")["receipt"]["status"] == "complete"
    assert theirs.texts() == sorted([BOOKING, BOBBY])

    assert erase(keep)["receipt"]["sinks"][0]["removed"] == 1
    assert theirs.texts() == [BOBBY]
    keep("store", "remove", "agent")


def test_an_erasure_takes_only_its_lines_from_a_persons_own_notes_that_are_also_a_sink(built, tmp_path):
    notes = tmp_path / "MEMORY.md"
    notes.write_text("# Notes\n\n- Her order is QX-7F3K\n")
    built.configure(f'[sinks.own]\nkind = "markdown"\npath = "{notes}"')
    built("store", "adopt", "agent", notes, "--subject", "alice-s")

    built("erase", "--subject", "bobby-s", "--yes")
    assert "QX-7F3K" in notes.read_text()
    assert erase(built)["receipt"]["status"] == "complete"
    assert notes.read_text() == "# Notes\n\n"


def test_a_store_that_cannot_be_read_clears_only_what_its_last_reading_could(keep, theirs):
    keep.ingest([event("carol-s", "h", "1", "Before the reading.")])
    keep.advance(600)
    keep("store", "read", "agent")
    keep.advance(60)
    keep.ingest([event("dave-s", "h", "1", "After the reading.")])
    theirs.destroy()

    keep("erase", "--subject", "carol-s", "--yes")
    assert "could not be read" in keep("erase", "--subject", "dave-s", "--yes", exit=1)["incomplete"][0]
    assert erase(keep, exit=1)["adopted"] == [{"store": "agent", "items": 4}]

    keep("store", "remove", "agent", "--drop-orphans")
    keep("sweep")
    assert [receipt["status"] for receipt in keep("receipt", "list")["receipts"]].count("incomplete") == 2


def test_a_deferred_erasure_hides_the_copy_and_purges_the_store_only_when_it_ends(keep, theirs):
    hold = keep("hold", "add", "--subject", "alice-s", "--history", "first", "--reason", "a case")
    theirs.make_sink()
    assert erase(keep, "--history", "first", "--defer")["receipt"]["status"] == "deferred"
    assert texts(keep, "agent") == sorted([BOOKING, BOBBY])
    assert theirs.texts() == sorted(ALL)

    [receipt] = keep("hold", "release", hold["id"])["erasures"]
    assert receipt["status"] == "complete"
    assert theirs.texts() == sorted([BOOKING, BOBBY])


def test_a_drill_gives_fidelity_by_subject_and_the_missing_items_only_to_a_reader(keep, theirs, client):
    report = keep("drill", "agent", exit=6)
    alice, bobby = report["fidelity"]["subjects"]
    assert (alice["subject"], alice["value"], alice["of"], bobby["value"]) == ("alice-s", 0.5, 4, 1)
    assert sorted(item["text"] for item in alice["missing"]) == [BETWEEN, AFTER]
    assert "gondolas" not in str([report["report"], keep.sql("SELECT report FROM runs")])

    assert client("operator").get("/v1/stores/agent/fidelity").status_code == 403
    theirs.destroy()
    assert keep("store", "fidelity", "agent") == report["fidelity"]
    erase(keep, exit=1)
    assert "alice" not in str(keep("store", "fidelity", "agent"))


def test_the_server_reads_on_a_schedule_and_restores_as_a_job_that_holds_no_name(keep, theirs, spare, client, service):
    theirs.add("bobby-s", "Keeps bees")
    Scheduler(service, client.jobs).read_adopted()

    http = client("operator", "admin")
    job = http.post("/v1/stores/agent/restorations", json={"sink": "spare", "subject": "bobby-s"}).json()
    wait_for(lambda: http.get(f"/v1/jobs/{job['id']}").json()["state"] == "succeeded")
    assert spare.texts() == ["Keeps bees", BOBBY]
    assert "bobby" not in str(keep.sql("SELECT request, result FROM jobs"))


@pytest.mark.parametrize("is_sink", [True, False])
def test_the_verdict_follows_an_erasure_without_waiting_for_a_reading(built, server, is_sink):
    def counts():
        verdict = built("recoverable", "agent", exit=None)
        adopted = verdict["adopted"]
        return adopted["items"], adopted["linked_by_scope"], adopted["source_deleted"], verdict["copy"]["items"]

    built.configure(server.settings())
    built.advance(5)
    theirs = Memories(built, server)
    theirs.add_all([("alice-s", "Has an order"), ("alice-s", "Has a reservation"), ("bobby-s", "Lives far away")])
    if is_sink:
        theirs.make_sink()
    built("store", "adopt", "agent", theirs.path, "--keep-copy")
    built.advance(5)
    built("erase", "--subject", "alice-s", "--yes", exit=None)
    assert counts() == ((1, 1, 0, 1) if is_sink else (3, 1, 2, 1))
    built("erase", "--subject", "bobby-s", "--yes", exit=None)
    assert counts() == ((0, 0, 0, 0) if is_sink else (3, 0, 3, 0))
    text = built.run("recoverable", "agent")[1]
    assert "nothing to restore" in text and "can be restored" not in text
