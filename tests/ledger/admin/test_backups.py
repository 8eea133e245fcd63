import shutil

import pytest

from sourcekeep.ledger.journal.journal import Entry
from sourcekeep.ledger.journal.journal_file import JournalFile
from support.keep import PEOPLE, event

pytestmark = [pytest.mark.both_backends, pytest.mark.usefixtures("quick_passphrases")]

LATER = [event("bobby-s", "ticket-three", "3", "Later."), event("carol", "h", "1", "New.")]


def test_a_restore_replays_erasures_keeps_holds_and_revocations_and_reports_losses(built, client):
    agent = client("agent")
    built("backup", built.folder / "backup")
    built("erase", "--history", "ticket-one", "--event", "1", "--yes")
    built("hold", "add", "--subject", "bobby-s", "--reason", "case")
    built("token", "revoke", built("token", "list")["tokens"][0]["id"])
    built.ingest(LATER)
    built("restore", built.folder / "backup", exit=2)
    assert built("restore", built.folder / "backup", "--yes")["lost"] == 2
    assert built.texts() == [each["text"] for each in PEOPLE[1:]]
    assert agent.post("/v1/events", json={"events": LATER}).status_code == 401
    built("erase", "--subject", "bobby-s", "--yes", exit=5)
    assert built.verdict() == ("unavailable", "erased", "lost")
    assert len(built("receipt", "list")["receipts"]) == 1
    assert built.ingest(PEOPLE + LATER)["events"] == 2
    assert built.verdict() == ("unavailable", "erased")
    built("verify")


def test_lost_events_keep_their_keys_until_they_are_erased(built):
    built("backup", built.folder / "backup")
    built.ingest(LATER)
    newer = built("restore", built.folder / "backup", "--yes")["previous"]
    built("restore", built.folder / "backup", "--yes")
    built("erase", "--subject", "carol", "--yes")
    assert built("restore", newer, "--yes")["lost"] == 0
    assert built.texts()[-1] == "Later."
    built("verify")


@pytest.mark.sqlite_only
def test_older_keys_put_back_are_shredded_again(built, tmp_path):
    shutil.copytree(built.keys, tmp_path / "old")
    built("erase", "--history", "ticket-one", "--event", "1", "--yes")
    built.ingest(LATER[1:])
    shutil.rmtree(built.keys)
    shutil.copytree(tmp_path / "old", built.keys)
    built("keys", "accept-loss", "--yes")
    assert built.verdict() == ("unavailable", "erased", "key_missing")
    assert [finding["code"] for finding in built("verify", exit=7)["findings"]] == ["key_missing"]
    assert len(built.texts("--subject", "alice-s")) == 2


@pytest.mark.sqlite_only
def test_keys_restore_merges_and_revives_nothing(built):
    built("keys", "backup", built.folder / "keys.backup")
    built("erase", "--subject", "alice-s", "--yes")
    built.ingest(LATER)
    assert "newer than the last key backup" in str(built("doctor"))
    built.key_folder.joinpath("root.key").unlink()
    built("keys", "restore", built.folder / "keys.backup", "--passphrase-file", built.file(b"wrong one"), exit=1)
    built("keys", "restore", built.folder / "keys.backup")
    assert len(built.texts()) == 4
    built("verify")


@pytest.mark.parametrize("mirrored", [True, False])
@pytest.mark.sqlite_only
def test_after_losing_everything_a_mirror_or_a_logged_flag_is_needed(built, tmp_path, mirrored):
    mirror = f'[journal]\nmirror = "{tmp_path}"\n' if mirrored else ""
    built.configure(mirror)
    built("backup", built.folder / "backup")
    built("keys", "backup", built.folder / "keys.backup")
    built("erase", "--subject", "alice-s", "--yes")
    shutil.rmtree(built.keys)
    built.database.unlink()
    built("keys", "restore", built.folder / "keys.backup")
    if not mirrored:
        built("restore", built.folder / "backup", "--yes", exit=7)
    built("restore", built.folder / "backup", "--yes", *([] if mirrored else ["--without-journal"]))
    assert len(built.texts()) == (2 if mirrored else 5)
    assert built.verdict() == (("unavailable", "erased") if mirrored else ("unproven", "drill_stale"))
    assert built("audit", "--action", "restore")["entries"][0]["details"]["without_journal"] is not mirrored
    built("verify")


@pytest.mark.parametrize("damage", ["no folder", "no root", "wrong root", "garbled root", "no store"])
@pytest.mark.sqlite_only
def test_a_wrong_or_missing_key_is_key_missing_and_never_a_fresh_ledger(built, damage):
    built("keys", "backup", built.folder / "keys.backup")
    root = built.key_folder / "root.key"
    {
        "no folder": lambda: shutil.rmtree(built.keys),
        "no root": root.unlink,
        "wrong root": lambda: root.write_text("ab" * 32),
        "garbled root": lambda: root.write_bytes(b"\xff"),
        "no store": root.with_name("keys.db").unlink,
    }[damage]()
    assert built.verdict() == ("unavailable", "key_missing")
    for command in (["init"], ["events"], ["ingest", built.file(LATER)], ["repair", "notes"], ["sweep"]):
        assert built(*command, exit=1)["error"]["code"] == "key_missing"
    built("keys", "restore", built.folder / "keys.backup", "--without-journal")
    assert (len(built.texts()), built.verdict()) == (5, ("recoverable",))
    assert "ab" * 32 not in root.read_text()


@pytest.mark.sqlite_only
def test_rotation_is_online_and_the_old_root_opens_nothing(built, client):
    http, root = client("privacy"), built.key_folder / "root.key"
    old = root.read_bytes()
    assert built("keys", "rotate")["rewrapped"] == 9
    assert len(http.get("/v1/events").json()["events"]) == 5
    root.write_bytes(old)
    assert built.verdict() == ("unavailable", "key_missing")


@pytest.mark.sqlite_only
def test_backups_overwrite_nothing_else_and_bad_ones_are_refused(built, tmp_path):
    other = type(built).new(tmp_path / "other")
    for target in (built.database, other.database, built.file(b"precious")):
        assert built.run("backup", target)[0] in (1, 2)
        assert built.run("keys", "backup", target)[0] in (1, 2)
    for source in (other.database, built.file(b"not a database"), tmp_path / "absent"):
        built("restore", source, "--yes", exit=1)
    built("backup", built.folder / "backup")
    built.database.write_bytes(b"ruined" * 5000)
    built("verify", exit=7)
    built("restore", built.folder / "backup", "--yes")
    assert len(built.texts()) == 5


@pytest.mark.sqlite_only
def test_a_missing_journal_is_never_replaced_silently(built):
    built.key_folder.joinpath("journal.db").unlink()
    built("events", exit=7)
    built("restore", built.database, "--yes", exit=7)
    built("restore", built.database, "--yes", "--without-journal")
    assert len(built.texts()) == 5


@pytest.mark.sqlite_only
def test_a_damaged_key_store_that_is_set_aside_is_named(built):
    built("keys", "backup", built.folder / "keys.backup")
    (built.key_folder / "keys.db").write_bytes(b"damaged" * 1000)
    [aside] = built("keys", "restore", built.folder / "keys.backup")["set_aside"]
    assert aside in built.run("doctor")[1]


def test_a_newer_releases_ledger_is_not_restored_over(built, service):
    built("backup", built.folder / "backup")
    service.ledger.keystore.set_mark("format", 3)
    for command in (["events"], ["restore", built.folder / "backup", "--yes"]):
        assert "newer Sourcekeep" in built(*command, exit=1)["error"]["message"]


def test_a_journal_of_many_pages_gives_each_entry_once(tmp_path):
    (journal := JournalFile(tmp_path / "journal.db")).create()
    entries = [Entry(kind, str(n), 1, b"") for kind, count in (("a", 2001), ("b", 1000)) for n in range(count)]
    journal.merge(entries)
    assert list(journal.entries()) == sorted(entries) and len(list(journal.entries("b"))) == 1000


@pytest.mark.sqlite_only
@pytest.mark.parametrize("put_back", ["*", "keys.db"])
def test_older_keys_put_back_refuse_every_write_until_the_newer_ones_return(built, tmp_path, put_back):
    shutil.copytree(built.key_folder, tmp_path / "old")
    built.ingest(LATER)
    built("keys", "backup", tmp_path / "keys.backup")
    for path in (tmp_path / "old").glob(put_back):
        shutil.copy(path, built.key_folder)

    assert "older than the ledger" in str(built("doctor", exit=1))
    assert built.verdict() == ("unavailable", "key_missing")
    for command in (["ingest", built.file([event("d", "h", "1", "x")])], ["erase", "--subject", "carol", "--yes"]):
        assert "keys restore" in built(*command, exit=1)["error"]["next_step"]
    assert built("keys", "accept-loss", "--dry-run")["events"] == 1
    built("keys", "accept-loss", exit=2)

    assert built("keys", "restore", tmp_path / "keys.backup")["events_without_keys"] == 0
    assert len(built.texts()) == 7 and built("verify")["ok"]


@pytest.mark.sqlite_only
def test_restoring_a_key_backup_that_is_older_than_the_ledger_gives_up_only_the_keys_lost_so_far(built, tmp_path):
    built("keys", "backup", tmp_path / "keys.backup")
    built.ingest(LATER)
    built.key_folder.joinpath("keys.db").unlink()
    assert built("keys", "restore", tmp_path / "keys.backup")["events_without_keys"] == 1
    shutil.copy(built.key_folder / "keys.db", tmp_path)
    assert built.ingest([event("d", "h", "1", "x")])["events"] == 1
    shutil.copy(tmp_path / "keys.db", built.key_folder)
    built.ingest([event("e", "h", "1", "x")], exit=1)


@pytest.mark.sqlite_only
def test_passphrases_that_are_not_utf_8_stay_apart(built, tmp_path):
    right, wrong = built.file(bytes(range(0x80, 0x90)) + b"\n"), built.file(bytes(range(0x90, 0xA0)))
    built("keys", "backup", tmp_path / "keys.backup", "--passphrase-file", right)
    built("keys", "restore", tmp_path / "keys.backup", "--passphrase-file", wrong, exit=1)
    built("keys", "restore", tmp_path / "keys.backup", "--passphrase-file", built.file(bytes(range(0x80, 0x90))))
