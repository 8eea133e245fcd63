"""Renewing the record and signing keys: what was sealed or signed before, other processes, and lost keys."""

import shutil
from unittest.mock import patch

import pytest

from sourcekeep.ledger.admin import key_rotation
from sourcekeep.ledger.keys.key_sets import FIRST, revision_of
from sourcekeep.ledger.keys.sealing import Damaged
from support.keep import event

pytestmark = pytest.mark.usefixtures("quick_passphrases")


def erase(keep, subject):
    """Erase a subject, and return a file with the receipt."""
    return keep.file([keep("erase", "--subject", subject, "--yes")["receipt"]])


def newest_act(keep):
    return bytes(keep.sql("SELECT sealed FROM acts ORDER BY seq DESC LIMIT 1")[0][0])


@pytest.mark.both_backends
def test_a_running_server_reads_what_the_new_keys_seal_and_moves_to_them(built, client, service):
    http = client("privacy", "auditor")
    built("hold", "add", "--subject", "alice-s", "--reason", "before")
    old_key = http.get("/v1/checkpoint").json()["verifier_key"]

    new_key = built("keys", "rotate")["verifier_key"]
    built("hold", "add", "--subject", "bobby-s", "--reason", "after")

    assert sorted(hold["reason"] for hold in http.get("/v1/holds").json()["holds"]) == ["after", "before"]
    assert revision_of(newest_act(built)) == max(service.ledger.key_sets.stored_revisions()) > FIRST
    signed = http.get("/v1/checkpoint").json()
    assert (signed["verifier_key"], signed["earlier_keys"]) == (new_key, [old_key]) and new_key != old_key
    assert built("audit", "--action", "keys.rotate")["entries"][0]["details"]["verifier_key"] == new_key
    assert built("verify")["ok"] and built.verdict() == ("recoverable",)


def test_a_record_opens_only_for_its_own_job(service):
    key_sets = service.ledger.key_sets
    sealed = key_sets.get(FIRST).seal("hold", b"reason", b"identity")
    assert key_sets.unseal("hold", sealed, b"identity") == b"reason"
    with pytest.raises(Damaged):
        key_sets.unseal("act", sealed, b"identity")


def test_old_and_new_receipts_verify_with_a_key_pinned_earlier_or_fetched_now(built, tmp_path):
    first = built("checkpoint")
    old_receipt = erase(built, "alice-s")
    second_key = built("keys", "rotate")["verifier_key"]
    built("keys", "rotate")
    new_receipt = erase(built, "bobby-s")
    now = built("checkpoint")
    for checkpoint in (first, now):
        built("verify", "--checkpoint", built.file([checkpoint]))
    built("verify", "--receipt", old_receipt)
    built("verify", "--receipt", old_receipt, "--key", now["verifier_key"])

    auditor = type(built)(tmp_path / "no ledger")
    for key in (first["verifier_key"], second_key, now["verifier_key"]):
        auditor("verify", "--receipt", new_receipt, "--key", key)
    for key in (first["verifier_key"], built.file([now])):
        auditor("verify", "--receipt", old_receipt, "--key", key)
    refused = auditor("verify", "--receipt", old_receipt, "--key", now["verifier_key"], exit=7)
    assert "checkpoint --json" in refused["findings"][0]["mend"]

    other_key = auditor("init")["verifier_key"]
    built("verify", "--receipt", new_receipt, "--key", other_key, exit=7)
    changed = built.file(new_receipt.read_bytes().replace(b'"complete"', b'"incomplete"'))
    built("verify", "--receipt", changed, "--key", first["verifier_key"], exit=7)


def test_a_console_session_outlasts_a_rotation(built, console):
    visitor = console("privacy")
    built("keys", "rotate")
    assert "ticket-one" in visitor.subject("alice-s").text


def test_capture_and_export_keys_change_only_on_request_and_old_spools_are_delivered(served):
    keep = served.keep
    keep.ingest([event("a", "h", "1", "My order is QX-7F3K.")])
    keep.build("notes")

    def pinned_keys():
        export = keep("store", "export", "notes", "--format", "pam", "--out", keep.folder / "notes.pam")
        return {keep("capture-key")["key"], export["public_key"]}

    before = pinned_keys()
    keep("keys", "rotate")
    assert pinned_keys() == before
    keep("keys", "rotate", "--pinned-keys")
    renewed = pinned_keys()
    keep("keys", "rotate")
    assert pinned_keys() == renewed and renewed.isdisjoint(before)

    old = served.capture()
    old.record("with the old token", subject="b")
    assert old.flush()
    served.fault = 503
    old.record("left behind", subject="b")
    old.close(timeout=0)
    served.fault = None
    assert served.capture(served.token("agent")).flush()
    assert keep.texts("--subject", "b") == ["with the old token", "left behind"]


def test_the_managed_key_backup_has_the_new_keys_before_they_are_used(built, tmp_path):
    built.configure(f'[keys]\nbackup_file = "{tmp_path / "keys.backup"}"')
    old_key = built("checkpoint")["verifier_key"]
    with patch.object(key_rotation.key_copies, "rewrite_backup", side_effect=KeyboardInterrupt):
        built("keys", "rotate", exit=1)
    assert built("checkpoint")["verifier_key"] == old_key and "unfinished" in str(built("doctor"))

    rotation = built("keys", "rotate")
    assert rotation["resumed"] and rotation["key_backup"]
    assert built("checkpoint")["earlier_keys"] == [old_key]
    built.key_folder.joinpath("keys.db").unlink()
    built("keys", "restore", tmp_path / "keys.backup")
    assert built("verify")["ok"] and built.verdict() == ("recoverable",)


def test_neither_an_older_backup_nor_an_edit_undoes_a_rotation(built):
    built("backup", built.folder / "backup")
    new_key = built("keys", "rotate")["verifier_key"]
    assert "last rotation" in str(built("doctor"))
    built("erase", "--subject", "alice-s", "--yes")
    built("restore", built.folder / "backup", "--yes")
    assert len(built.texts()) == 2 and built("checkpoint")["verifier_key"] == new_key

    for revision in (FIRST, 2**40):
        built.sql("UPDATE state SET key_revision = ?", revision)
        assert built.verdict()[0] == "unavailable"
        built("restore", built.database, "--yes")
    assert built("checkpoint")["verifier_key"] == new_key and built("verify")["ok"]


def test_keys_from_before_a_rotation_are_refused_even_by_a_running_server(built, client, tmp_path):
    http = client("operator")
    shutil.copytree(built.keys, tmp_path / "old")
    built("keys", "rotate")
    assert http.get("/v1/stores/notes/recoverability").json()["status"] == "recoverable"
    shutil.rmtree(built.keys)
    shutil.copytree(tmp_path / "old", built.keys)

    assert built.verdict() == ("unavailable", "key_missing")
    assert "later rotation" in built.ingest([event("d", "h", "1", "x")], exit=1)["error"]["message"]
    assert http.get("/v1/stores/notes/recoverability").json()["status"] == "unavailable"


@pytest.mark.parametrize("lost", ["the key store", "the machine"])
def test_a_rotations_lost_keys_are_given_up_only_on_request(built, tmp_path, lost):
    built.configure(f'[journal]\nmirror = "{tmp_path}"')
    built("backup", tmp_path / "backup")
    built("keys", "backup", tmp_path / "older.keys")
    built("erase", "--history", "ticket-two", "--yes")
    lost_key = built("keys", "rotate")["verifier_key"]
    built("hold", "add", "--subject", "bobby-s", "--reason", "case")
    shutil.rmtree(built.keys)
    backup = built.database
    if lost == "the machine":
        built.database.unlink()
        backup = tmp_path / "backup"

    built("keys", "restore", tmp_path / "older.keys", exit=int(lost == "the key store"))
    assert "later rotation" in built("restore", backup, "--yes", exit=1)["error"]["message"]
    if lost == "the key store":
        assert built("restore", backup, "--dry-run", "--without-journal")["rotated_keys_lost"]
        built("restore", backup, "--yes", exit=1)
    assert built("restore", backup, "--yes", "--without-journal")["rotated_keys_lost"]

    assert len(built.texts()) == 4 and built.verdict()[:2] == ("unavailable", "erased")
    assert built("checkpoint")["verifier_key"] != lost_key and built("verify")["ok"]
    if lost == "the key store":
        built("erase", "--subject", "bobby-s", "--yes", exit=5)
        assert "lost" in built("hold", "list")["holds"][0]["reason"]
        assert built("audit", "--action", "hold.add")["entries"][0]["details"] == {"key_lost": True}


def test_an_adopted_store_whose_record_is_lost_stops_no_erasure(built, tmp_path):
    shutil.copytree(built.keys, tmp_path / "old")
    built("keys", "rotate")
    built("store", "adopt", "theirs", built.file(b"- My order is QX-7F3K.\n"), "--subject", "alice-s")
    shutil.rmtree(built.keys)
    shutil.copytree(tmp_path / "old", built.keys)
    built("restore", built.database, "--yes", "--without-journal")

    assert built.verdict("theirs") == ("unavailable", "key_missing")
    assert built("erase", "--subject", "alice-s", "--yes", exit=1)["receipt"]["status"] == "incomplete"
    built("store", "remove", "theirs", "--drop-orphans")
    assert built("verify")["ok"]
