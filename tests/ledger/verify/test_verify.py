import shlex

import pytest

from sourcekeep.ledger.histories import segments
from sourcekeep.repair.stores import generations
from support.keep import codes, event

pytestmark = [pytest.mark.both_backends(vault=False), pytest.mark.usefixtures("built")]

TAMPERING = {
    "cut value": (
        "UPDATE events SET sealed = substr(sealed, 1, length(sealed) - 1) WHERE seq = 0",
        "corrupt",
    ),
    "swapped rows": ("UPDATE events SET sealed = (SELECT sealed FROM events WHERE seq = 1) WHERE seq = 0", "corrupt"),
    "moved row": ("UPDATE events SET position = 9 WHERE seq = 0", "corrupt"),
    "reordered row": ("UPDATE events SET seq = 900 WHERE seq = 0", "corrupt"),
    "dropped row": ("DELETE FROM events WHERE seq = 0", "corrupt"),
    "added row": ("INSERT INTO events SELECT 900, segment, 7, sealed FROM events WHERE seq = 0", "event_added"),
    "cut log": ("DELETE FROM log_leaves WHERE start = (SELECT max(start) FROM log_leaves)", "log_cut"),
    "changed leaf": (
        "UPDATE log_leaves SET leaves = (SELECT leaves FROM log_leaves WHERE start = 5) WHERE start = 6",
        "log_changed",
    ),
    "dropped act": ("DELETE FROM acts WHERE action = 'hold.add'", "act_dropped"),
    "changed act": ("UPDATE acts SET action = 'other'", "act_changed"),
    "removed hold": ("DELETE FROM holds", "holds_dropped"),
    "moved deadline": ("UPDATE segments SET source_deadline = source_deadline + 1", "segments_changed"),
    "dropped segment": ("DELETE FROM segments WHERE id = (SELECT min(id) FROM segments)", "segments_dropped"),
    "moved clock": ("UPDATE state SET clock = clock * 2", "out_of_step"),
    "forged run": ("UPDATE runs SET finished = finished + 1", "runs_changed"),
    "damaged items": ("UPDATE memory SET sealed = substr(sealed, 2)", "items_corrupt"),
    "dropped items": ("DELETE FROM memory", "items_missing"),
    "dropped generation": ("DELETE FROM generations", "generations_dropped"),
}


# The checks are the same in both databases, so PostgreSQL gets one case each of events, log, guarded rows and items.
CASES = [
    *(("sqlite", name) for name in TAMPERING),
    ("postgresql", "cut log"),  # These two are found by the journal, which is then in Vault.
    ("postgresql", "removed hold"),
    ("postgresql without vault", "cut value"),
    ("postgresql without vault", "damaged items"),
]


@pytest.mark.sqlite_only  # as far as the module's marker goes
@pytest.mark.parametrize(("keep", "tampering"), CASES, indirect=["keep"])
def test_verify_finds_it_and_the_command_it_names_mends_it(built, tampering):
    statement, code = TAMPERING[tampering]
    built("hold", "add", "--subject", "alice-s", "--reason", "case")
    built("backup", built.folder / "backup")
    built.sql(statement)
    (finding,) = (each for each in built("verify", exit=7)["findings"] if each["code"] == code)
    if code == "corrupt" or code.startswith(("segments", "runs", "generations", "holds")):
        assert built.verdict() == ("unavailable", "corrupt")
    elif code.startswith("items"):
        assert built.verdict() == ("recoverable",)
    command = finding["mend"].partition("sourcekeep ")[2].partition(";")[0]  # A safer step may come before it.
    built(*shlex.split(command.replace("BACKUP", str(built.folder / "backup"))))
    built("verify")
    assert (len(built.texts()), len(built("hold", "list")["holds"])) == (5, 1)


@pytest.mark.sqlite_only
def test_one_changed_bit_is_found(built):
    ((sealed,),) = built.sql("SELECT sealed FROM events WHERE seq = 0")
    built.sql("UPDATE events SET sealed = ? WHERE seq = 0", sealed[:20] + bytes([sealed[20] ^ 1]) + sealed[21:])
    assert [each["code"] for each in built("verify", exit=7)["findings"]] == ["corrupt"]


@pytest.mark.sqlite_only
def test_a_change_to_any_column_of_any_table_is_found(built, tmp_path):
    built("hold", "add", "--subject", "bobby-s", "--reason", "case")
    built("token", "create", "--role", "agent")
    built("erase", "--history", "ticket-two", "--yes")
    unfound = []
    for table in (
        "events",
        "acts",
        "log_leaves",
        "holds",
        "tokens",
        "tombstones",
        "deletions",
        "memory",
        "stores",
        "generations",
        "runs",
        "segments",
        "tenants",
    ):
        for (column,) in built.sql(f"SELECT name FROM pragma_table_info('{table}')"):
            copy = built.copy(tmp_path / f"{table}-{column}")
            number = f"iif({column} = 1 AND '{column}' NOT IN ('position', 'seq'), 0, coalesce({column}, 0) + 99)"
            other = f"CASE typeof({column}) WHEN 'blob' THEN x'01' WHEN 'text' THEN '[1]' ELSE {number} END"
            copy.sql(f"UPDATE {table} SET {column} = {other} WHERE rowid = (SELECT max(rowid) FROM {table})")
            unfound += [(table, column)] if copy.run("verify")[0] != 7 else []
    assert unfound == []


@pytest.mark.sqlite_only
def test_an_older_database_put_back_is_found_and_serves_nothing(built):
    old = built.database.read_bytes()
    built("erase", "--subject", "alice-s", "--yes")
    built.database.write_bytes(old)
    built("events", exit=7)
    assert built.verdict() == ("unavailable", "lost")
    assert built("verify", exit=7)["findings"][0]["code"] == "out_of_step"
    built("restore", built.database, "--yes")
    assert (len(built.texts()), built.verdict()) == (2, ("unavailable", "erased"))


@pytest.mark.sqlite_only
def test_a_drill_finds_damaged_source(built):
    built.sql("DELETE FROM events WHERE seq = 0")
    assert built("drill", "notes", "--sample", 1)["status"] == "unavailable"
    assert built("events", exit=7)["unreadable"] == 1
    built("repair", "notes", exit=4)
    built("repair", "notes", "--accept-loss")
    assert "QX-7F3K" not in str(built.items())


@pytest.mark.sqlite_only
def test_an_earlier_checkpoint_must_be_extended(built):
    built("backup", built.folder / "backup")
    built.ingest([event("c", "h", "1", "x")])
    note = built.run("checkpoint")[1]
    built("erase", "--subject", "alice-s", "--yes")
    built("verify", "--checkpoint", built.file(note.encode()))
    built("verify", "--checkpoint", built.file(note.replace("\n", "\n1", 1).encode()), exit=7)
    built("restore", built.folder / "backup", "--yes")
    built("verify", "--checkpoint", built.file(note.encode()), exit=7)
    assert built("checkpoint")["checkpoint"].split()[0] != note.split()[0]


def test_the_audit_trail_names_who_and_why(built):
    built("events", "--subject", "alice-s", "--purpose", "support")
    built("search", "notes", "order", "--subject", "bobby-s")
    built("events", "--purpose", "marketing", exit=5)
    built("drill", "notes")
    entries = built("audit")["entries"]
    assert {"repair", "events.read", "search", "denied", "drill"} <= {entry["action"] for entry in entries}
    (read,) = built("audit", "--subject", "alice-s")["entries"]
    assert (read["action"], read["principal"], read["purpose"]) == ("events.read", "owner", "support")
    assert built("audit", "--since", built.time(5))["entries"] == built("audit", "--tenant", "other")["entries"] == []
    built("audit", "--action", "denied", "--out", built.folder / "audit")
    assert (built.folder / "audit").read_text().count("marketing") == 1


def _with_items(keep):
    return [number for (number,) in keep.sql("SELECT number FROM generations WHERE NOT pruned ORDER BY number")]


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE memory SET sealed = substr(sealed, 2)",
        "UPDATE memory SET revision = 3",
        "UPDATE memory SET segment = 5",
        "DELETE FROM memory",
    ],
)
def test_a_repair_drops_an_older_generation_that_is_damaged(built, damage):
    built("repair", "notes", "--full")
    built.sql(f"{damage} WHERE rowid = (SELECT min(rowid) FROM memory)")
    built("repair", "notes")
    assert _with_items(built) == [2, 3]
    built("verify")


def test_an_erasure_during_the_check_of_older_generations_costs_none_of_them(built, monkeypatch):
    suspects, found = generations.suspects, []

    def with_an_erasure(tx, store):
        built("erase", "--subject", "bobby-s", "--yes")
        found.append(suspects(tx, store))
        return found[-1]

    monkeypatch.setattr(generations, "suspects", with_an_erasure)
    built("store", "set", "notes", "--accept", "erased")
    built("repair", "notes")
    assert any(found)
    assert _with_items(built) == [1, 2]


@pytest.mark.sqlite_only
def test_verify_finds_the_same_however_the_segments_are_paged(built, monkeypatch):
    built.sql("UPDATE events SET sealed = substr(sealed, 2) WHERE seq IN (0, 4)")
    built.sql("DELETE FROM memory WHERE segment = (SELECT max(id) FROM segments)")
    whole = built("verify", exit=7)
    monkeypatch.setattr(segments, "_PAGE", 1)
    paged = built("verify", exit=7)
    assert [(each["code"], each["count"]) for each in paged["findings"]] == [("corrupt", 2), ("items_missing", 1)]
    assert (paged["findings"], paged["checked"]["items"]) == (whole["findings"], whole["checked"]["items"])


@pytest.mark.sqlite_only
@pytest.mark.parametrize(
    "damage",
    [
        ["UPDATE segments SET tenant = CAST(tenant AS BLOB) WHERE id = (SELECT max(id) FROM segments)"],
        ["UPDATE segments SET retention = CAST(retention AS BLOB) WHERE id = (SELECT max(id) FROM segments)"],
        ["UPDATE segments SET tenant = 'x', erased = 'zz' WHERE id = (SELECT max(id) FROM segments)"],
        ["DELETE FROM events WHERE seq = 0", "INSERT INTO generations SELECT * FROM other"],
    ],
)
def test_what_verify_found_fails_the_verdict_though_a_later_check_could_not_finish(built, damage):
    built.sql("CREATE TABLE other AS SELECT * FROM generations")
    built.sql("UPDATE other SET id = 999, store = 'gone', recipe = 'not JSON'")
    for statement in damage:
        built.sql(statement)
    built("verify", exit=7)
    assert "corrupt" in codes(built("recoverable", "notes", exit=4))


def _zero_the_page_of_events(keep):
    keep.sql("PRAGMA wal_checkpoint(TRUNCATE)")
    [(page,)], [(size,)] = (
        keep.sql("SELECT rootpage FROM sqlite_master WHERE name = 'events'"),
        keep.sql("PRAGMA page_size"),
    )
    with keep.database.open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(bytes(size))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("finder", ["verify", "drill notes", "repair notes --full"])
def test_a_damaged_page_fails_the_verdict_until_a_backup_is_restored(built, tmp_path, finder):
    built("backup", tmp_path / "backup")
    _zero_the_page_of_events(built)
    built(*finder.split(), exit=7)
    assert built.verdict() == ("unavailable", "corrupt")
    built("verify", exit=7)
    assert built.verdict() == ("unavailable", "corrupt")
    built("restore", tmp_path / "backup", "--yes")
    assert built.verdict() == ("recoverable",)


@pytest.mark.parametrize("finder", ["verify", "drill notes"])
def test_a_missing_table_fails_the_verdict_until_verify_has_read_it(built, finder):
    built.sql("ALTER TABLE events RENAME TO elsewhere")
    built(*finder.split(), exit=7)
    built.sql("ALTER TABLE elsewhere RENAME TO events")
    assert built.verdict() == ("unavailable", "corrupt")
    built("verify")
    assert built.verdict() == ("recoverable",)
