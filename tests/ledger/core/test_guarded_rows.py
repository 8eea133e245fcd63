"""No restore, and no edit or loss of a row, improves a verdict or frees what a hold or a deadline binds."""

import pytest

from sourcekeep.repair.stores import runs, stores
from support.keep import DAY, PEOPLE, event, on_sqlite

pytestmark = pytest.mark.both_backends(vault=False)

NEXT_WRITE = "changed = (SELECT version + 1 FROM state)"
LATER = [event("carol-s", "h", "1", "My order is CC-1001.")]


@pytest.fixture
def remote(keep, server):
    """Notes by a server, whose last drill failed."""
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep.build("notes", None, "--writer", "remote")
    keep("backup", keep.folder / "backup")
    server.write = lambda said: (400, {})
    keep("drill", "notes", exit=6)
    return keep


def test_a_restore_keeps_a_failed_drill(remote):
    remote("restore", remote.folder / "backup", "--yes")
    assert remote.verdict() == ("unavailable", "drill_failed")
    assert len(remote.items()) == 5
    assert remote("verify")["ok"]


def test_a_restore_neither_revives_a_store_nor_drops_a_later_one(built):
    built("backup", built.folder / "backup")
    built("store", "remove", "notes")
    built.build("later", "kg", "--drill-every", "1d")
    built("restore", built.folder / "backup", "--yes")
    (store,) = built("store", "list")["stores"]
    assert (store["name"], store["options"]["drill_every"], store["generation"]) == ("later", "1d", None)
    assert built.sql("SELECT count(*) FROM memory") == [(0,)]
    assert built("verify")["ok"]
    assert built("repair", "later")["items"]


def test_a_restore_serves_the_backups_items_however_many_repairs_came_after_it(keep):
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.ingest(LATER)
    keep.build()
    keep("backup", keep.folder / "backup")
    keep.advance(11 * DAY)
    for _ in range(4):
        keep("repair", "notes", "--accept-loss")
    keep("restore", keep.folder / "backup", "--yes")
    assert len(keep.items()) == 6
    assert keep("verify")["ok"]
    assert keep("repair", "notes")["orphans"] == 5


def test_a_restore_finds_the_damage_of_its_backup_and_forgets_that_of_the_ledger(built):
    built("backup", built.folder / "sound")
    built.sql("UPDATE events SET sealed = substr(sealed, 2) WHERE seq = 2")
    built("backup", built.folder / "damaged")
    built("restore", built.folder / "damaged", "--yes")
    assert built.verdict() == ("unavailable", "corrupt")
    built("restore", built.folder / "sound", "--yes")
    assert built.verdict() == ("recoverable",)


@pytest.mark.parametrize("edit", [*on_sqlite("DELETE FROM damage"), "UPDATE damage SET positions = '0'"])
def test_damage_cannot_be_taken_off_the_record(built, edit):
    built.sql("UPDATE events SET sealed = substr(sealed, 2) WHERE seq = 2")
    built("verify", exit=7)
    built.sql(edit)
    assert built.verdict() == ("unavailable", "corrupt")
    built("repair", "notes", "--accept-loss", exit=None)
    assert built.verdict() == ("unavailable", "corrupt")


@pytest.mark.parametrize(
    "edits",
    [
        *on_sqlite(["DELETE FROM runs WHERE NOT passed"], ["UPDATE runs SET recipe = 'other' WHERE NOT passed"]),
        ["DELETE FROM runs WHERE NOT passed", "DELETE FROM stores", "INSERT INTO stores SELECT * FROM before"],
    ],
)
def test_a_failed_drill_cannot_be_taken_off_the_record(keep, server, edits):
    keep.configure(server.settings())
    keep.ingest(PEOPLE)
    keep.build("notes", None, "--writer", "remote")
    keep.sql("CREATE TABLE before AS SELECT * FROM stores")
    server.write = lambda said: (400, {})
    keep("drill", "notes", exit=6)
    for edit in edits:
        keep.sql(edit)
    assert keep.verdict() == ("unavailable", "corrupt")
    keep("store", "set", "notes", "--refresh-every", "1h", exit=7)  # which would carry the edit into the journal
    keep("restore", keep.database, "--yes")
    assert keep.verdict() == ("unavailable", "drill_failed")


@pytest.mark.parametrize(
    "edits",
    [
        ["DELETE FROM segments WHERE restricted != '0'"],
        *on_sqlite(
            ["UPDATE segments SET tenant = 'other' WHERE restricted != '0'"],
            ["DELETE FROM segments", "INSERT INTO segments SELECT * FROM before"],
        ),
    ],
)
def test_a_loss_cannot_be_hidden_with_its_segment(built, edits):
    built.sql("CREATE TABLE before AS SELECT * FROM segments")
    built("hold", "add", "--subject", "bobby-s", "--reason", "case")
    built("erase", "--subject", "bobby-s", "--defer", "--yes")
    for edit in edits:
        built.sql(edit)
    assert built.verdict() == ("unavailable", "corrupt")
    built("erase", "--subject", "bobby-s", "--yes", exit=7)
    built("restore", built.database, "--yes")
    assert built.verdict() == ("unavailable", "restricted")


@pytest.mark.both_backends
def test_a_release_that_is_dressed_as_the_next_write_frees_nothing(built):
    built("hold", "add", "--subject", "alice-s", "--reason", "case")
    built.sql(f"UPDATE holds SET released = 1, {NEXT_WRITE}")
    built.ingest(LATER)
    assert [finding["code"] for finding in built("verify", exit=7)["findings"]] == ["holds_changed"]
    built("erase", "--subject", "alice-s", "--yes", exit=5)
    built("restore", built.database, "--yes")
    assert (len(built("hold", "list")["holds"]), len(built.texts())) == (1, 6)


@pytest.mark.parametrize("dressing", [f", {NEXT_WRITE}", *on_sqlite("")])
def test_an_edited_deadline_is_neither_journalled_nor_carried_along(built, dressing):
    built.sql(f"UPDATE segments SET source_deadline = 1, memory_deadline = 1{dressing}")
    built.ingest(LATER)
    built.ingest([event("alice-s", "ticket-one", "3", "More.")], exit=7)
    built("sweep", exit=7)
    built("restore", built.database, "--yes")
    assert built("sweep")["events"] == 0
    assert len(built.texts()) == 6


def test_a_forged_row_does_not_survive_the_restore_that_mends_it(built):
    built("hold", "add", "--subject", "alice-s", "--reason", "case")
    built.sql("CREATE TABLE forged AS SELECT * FROM holds")
    built.sql("UPDATE forged SET id = 'ho_forged'")
    built.sql("INSERT INTO holds SELECT * FROM forged")
    assert [finding["code"] for finding in built("verify", exit=7)["findings"]] == ["holds_added"]
    built("restore", built.database, "--yes")
    assert len(built("hold", "list")["holds"]) == 1
    assert built("verify")["ok"]


@pytest.mark.parametrize(("which", "retained"), [("seq >= 0", 0), ("seq = 0", 4), ("seq = 4", 4)])
def test_a_verdict_opens_the_oldest_and_the_newest_segment(built, which, retained):
    built.sql(f"DELETE FROM events WHERE {which}")
    verdict = built("recoverable", "notes", exit=4)
    assert (verdict["reasons"][0]["code"], verdict["evidence"]) == ("corrupt", {"required": 5, "retained": retained})


def test_orphans_count_against_a_verdict_even_if_their_rows_are_missing(keep):
    keep.ingest(PEOPLE, "--retention", "remembered")
    keep.ingest(LATER)
    keep.build()
    keep.advance(11 * DAY)
    keep("repair", "notes", "--accept-loss", "--full")
    keep.sql("DELETE FROM memory")
    assert keep.verdict() == ("unavailable", "orphans")


def test_a_run_that_ends_between_two_transactions_is_not_taken_for_an_edit(built, service):
    with service.ledger.read() as tx:
        store = stores.find(service.runtime, tx, "default", "notes")
    built("drill", "notes")
    with service.ledger.read() as tx:
        assert runs.latest(tx, store).kind == "drill"
