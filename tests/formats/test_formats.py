"""What each released storage format wrote still opens, whole, and can be used further."""

import json
import shutil
import zipfile
from contextlib import ExitStack, closing
from itertools import count

import pytest

from sourcekeep.api.operations import watching
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from support.faults import full_disk, killed
from support.keep import Keep, codes
from support.outside import ROOT
from support.serving import Served

STORES = ("notes", "kg", "embeddings")
of_format_1 = pytest.mark.parametrize("frozen", ["1"], indirect=True)


@pytest.fixture(params=["1", "2"])
def frozen(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCEKEEP_PASSPHRASE", "only for tests")
    keep = Keep(tmp_path / "keep")
    with zipfile.ZipFile(ROOT / f"tests/formats/{request.param}.zip") as archive:
        archive.extractall(keep.folder)
    keep.expected = json.loads((keep.folder / "expected.json").read_text())
    keep.advance(keep.expected["passed"])
    return keep


def only(found, like):
    """A later release may add fields."""
    if isinstance(like, dict) and isinstance(found, dict):
        return {name: only(found[name], value) for name, value in like.items() if name in found}
    if isinstance(like, list) and isinstance(found, list) and len(like) == len(found):
        return list(map(only, found, like))
    return found


def assert_whole(keep):
    assert keep("verify")["ok"]
    for command, reply in keep.expected["replies"].items():
        assert only(keep(*command.split()), reply) == reply, command


def test_it_opens_verifies_and_says_what_it_said(frozen):
    assert_whole(frozen)
    assert frozen("verify", "--checkpoint", frozen.file(frozen.expected["checkpoint"].encode()))["ok"]
    assert frozen("verify", "--receipt", frozen.folder / "receipt.json", "--key", frozen.expected["verifier_key"])["ok"]
    for store in STORES:
        assert frozen("recoverable", store, exit=None)["evidence"] == {"required": 6, "retained": 6}
        assert frozen.verdict(store, "--generation", 1)[:2] == ("unavailable", "erased")


@of_format_1
def test_an_upgrade_gives_no_store_a_gate(frozen):
    assert not any(store["default_gates"] for store in frozen("store", "list")["stores"])


@pytest.mark.models
@pytest.mark.parametrize("frozen", ["2"], indirect=True)
def test_what_format_2_added_still_works(frozen):
    acme = "--tenant", "acme"
    assert frozen("apply", "--check")["changes"] == []
    assert frozen("store", "activate", "notes", *acme)["segments_built"] == 0
    frozen("repair", "notes", "--full", *acme)
    assert {"My reservation is ZZ9PLX.", "My seat is 14C."} <= set(frozen.items("notes", *acme))
    with closing(Service(frozen.place)) as service:
        watching.look(call_as_owner(service, "acme"), "logs")
    assert len(frozen.texts("--subject", "bobby-s", *acme)) == 3
    assert frozen("erase", "--subject", "C-1815", "--dry-run", *acme)["events"] >= 3
    frozen.ingest(frozen.expected["recorded"], "--tenant", "closed", exit=5)


def test_a_report_covers_what_it_had_recorded_and_claims_no_verdict(frozen):
    report = frozen("report", "--since", "2020-01-01")
    assert {(drill["store"], drill["result"]) for drill in report["drills"]} == {(name, "passed") for name in STORES}
    assert [erasure["status"] for erasure in report["erasures"]] == ["complete", "complete"]
    assert len(report["holds"]) == 1
    assert [store["seconds"]["recoverable"] for store in report["stores"]] == [0, 0, 0]


@pytest.mark.models
def test_its_erasures_and_its_hold_still_bind_and_its_stores_still_repair(frozen):
    assert frozen.ingest(frozen.expected["recorded"])["events"] == 0
    frozen("erase", "--subject", "carol-s", "--yes", exit=5)
    assert "Reykjavík" in frozen("search", "embeddings", "Where do you reside?", "-k", 1)["hits"][0]["text"]
    assert frozen("erase", "--subject", "alice-s", "--yes")["events"] == 2
    for store in STORES:
        frozen("repair", store, "--full", "--accept-loss", "--drop-orphans")
        assert frozen.verdict(store) == ("recoverable",)
    assert frozen("verify")["ok"]


def test_it_is_whole_after_a_rotation(frozen):
    frozen("keys", "rotate", "--pinned-keys")
    assert frozen("verify", "--checkpoint", frozen.file(frozen.expected["checkpoint"].encode()))["ok"]
    assert frozen("verify", "--receipt", frozen.folder / "receipt.json")["ok"]
    assert frozen("hold", "list")["holds"][0]["subject"] == "carol-s"
    frozen("restore", frozen.folder / "before-erasure.backup", "--yes")
    assert len(frozen.texts()) == 6 and frozen("verify")["ok"]


def test_its_key_backup_restores(frozen):
    shutil.rmtree(frozen.keys)
    frozen("keys", "restore", frozen.folder / "keys.backup", "--without-journal")
    assert_whole(frozen)


@of_format_1
def test_its_key_backup_takes_a_passphrase_that_was_saved_as_utf_16(frozen):
    shutil.rmtree(frozen.keys)
    passphrase = frozen.file("only for tests\r\n".encode("utf-16"))
    frozen("keys", "restore", frozen.folder / "keys.backup", "--without-journal", "--passphrase-file", passphrase)
    assert len(frozen.texts()) == 6


def test_its_backup_restores_without_what_was_erased_since(frozen):
    frozen("restore", frozen.folder / "before-erasure.backup", "--yes")
    assert frozen.texts() == [event["text"] for event in frozen.expected["replies"]["events --original"]["events"]]
    assert frozen("verify")["ok"] and len(frozen("hold", "list")["holds"]) == 1


def test_its_token_delivers_its_spool(frozen):
    with ExitStack() as stack:
        assert Served(frozen, stack).capture(frozen.expected["token"]).flush()
    assert frozen.texts("--subject", "spooled-s") == ["Sent from the spool."]


@of_format_1
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("fault", [full_disk, killed])
def test_an_upgrade_that_is_stopped_at_any_write_is_finished_by_the_next_command(frozen, tmp_path, fault):
    for step in count(1):
        keep, other = frozen.copy(tmp_path / str(step)), tmp_path / f"{step}-restored"
        keep.expected = frozen.expected
        if not fault(keep, ["token", "list"], step):
            break
        restored = keep.copy(other)
        assert_whole(keep)
        restored("restore", other / "before-erasure.backup", "--yes")
        assert restored.texts() == keep.texts() and restored("verify")["ok"]
    assert step > 4


@of_format_1
def test_after_the_upgrade_its_backup_revives_no_store_and_keeps_a_later_one(frozen):
    frozen("store", "remove", "kg", "--drop-orphans")
    frozen("store", "add", "later", "--kind", "notes")
    frozen("restore", frozen.folder / "before-erasure.backup", "--yes")
    assert [store["name"] for store in frozen("store", "list")["stores"]] == ["embeddings", "later", "notes"]
    assert frozen.items("notes") and frozen("verify")["ok"]


def test_both_of_its_backups_restore_a_lost_machine(frozen):
    shutil.rmtree(frozen.keys)
    frozen.database.unlink()
    frozen("keys", "restore", frozen.folder / "keys.backup")
    frozen("restore", frozen.folder / "before-erasure.backup", "--yes", "--without-journal")
    assert len(frozen.texts()) == 6 and frozen("verify")["ok"]
    frozen("keys", "backup", frozen.folder / "keys.backup")


def test_its_backups_can_be_rehearsed(frozen):
    files = "--backup", frozen.folder / "before-erasure.backup", "--key-backup", frozen.folder / "keys.backup"
    report = frozen("rehearse", *files, "--sample", 0)
    assert report["ok"] and not report["without_journal"]


def test_its_subjects_are_found_under_other_spellings(frozen):
    assert frozen("erase", "--subject", "Bobby-S", "--dry-run")["similar_subjects"] == ["bobby-s"]


@of_format_1
def test_an_edit_from_before_the_upgrade_is_not_vouched_for(frozen):
    frozen.sql("UPDATE holds SET released = 1")
    assert "restore" in frozen("erase", "--subject", "carol-s", "--yes", exit=7)["error"]["next_step"]
    frozen("restore", frozen.database, "--yes")
    frozen("erase", "--subject", "carol-s", "--yes", exit=5)


@of_format_1
def test_an_upgraded_ledger_cannot_be_passed_off_as_an_old_one(frozen):
    frozen("verify")
    frozen.sql("UPDATE state SET format = 1")
    assert codes(frozen("recoverable", "notes", exit=4)) == ["lost"]
