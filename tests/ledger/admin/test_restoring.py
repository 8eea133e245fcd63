"""After a machine or some keys are lost, the documented steps give back a ledger that works."""

import shutil
import sqlite3
import tomllib
from contextlib import closing

import pytest

from support.histories import node, tree
from support.keep import PEOPLE, Keep, event

pytestmark = pytest.mark.usefixtures("quick_passphrases")
LATER = [event("carol", "h", str(n), f"My order is CC-100{n}.") for n in range(3)]
WITH_SECRETS = """
[models.local]
backend = "vllm"
model = "m"
engine_options = { hf_token = "hunter2", tokenizer = "t", sizes = [1, 2] }
[models."behind a proxy"]
backend = "openai"
model = "m"
url = "http://me:hunter2@127.0.0.1:9/v1?key=hunter2"
[adoptable.one]
kind = "pgvector"
table = "t"
url = "postgresql://me:hunter2@127.0.0.1:9/db?password=hunter2&sslmode=disable"
[adoptable.two]
kind = "pgvector"
table = "t"
url = "host=127.0.0.1 password='a hunter2' dbname=db"
[[webhooks]]
url = "http://127.0.0.1:9/alerts"
secret_env = "WEBHOOK_SECRET"
"""


def back_up(keep):
    keep("backup", keep.folder / "backup")
    keep("keys", "backup", keep.folder / "keys.backup")


def new_machine(keep, tmp_path):
    fresh = Keep(tmp_path / "fresh")
    fresh.clock = keep.clock
    fresh.home.mkdir(parents=True)
    fresh("keys", "restore", keep.folder / "keys.backup")
    return fresh


def settings(keep):
    return tomllib.loads((keep.home / "sourcekeep.toml").read_text())


def test_a_lost_machine_gets_its_settings_back_without_their_secrets(keep, server, tmp_path):
    keep.configure(server.settings() + WITH_SECRETS)
    keep.ingest(PEOPLE, "--retention", "short")
    keep.build("notes", "notes", "--writer", "remote")
    back_up(keep)
    assert b"WEBHOOK_SECRET" not in (keep.folder / "backup").read_bytes()

    fresh = new_machine(keep, tmp_path)
    fresh("restore", keep.folder / "backup", "--without-journal", "--dry-run")
    assert not (fresh.home / "sourcekeep.toml").exists()
    report = fresh("restore", keep.folder / "backup", "--without-journal", "--yes")["settings"]
    assert (report["outcome"], len(report["left_out"])) == ("restored", 4)
    restored = settings(fresh)
    assert "hunter2" not in str(restored)
    assert restored["models"]["local"]["engine_options"] == {"tokenizer": "t", "sizes": [1, 2]}
    assert all(restored[name] == settings(keep)[name] for name in ("retention", "webhooks"))
    fresh("drill", "notes")
    assert fresh.verdict() == ("recoverable",)


def test_a_restore_never_replaces_settings_that_are_there(built, tmp_path):
    back_up(built)
    built.edit_settings('source = "30d"', 'source = "20d"')
    assert built("restore", built.folder / "backup", "--yes")["settings"]["outcome"] == "kept"
    assert settings(built)["retention"]["fixed"]["source"] == "20d"

    fresh = new_machine(built, tmp_path)
    fresh.configure('[log]\nlevel = "error"')
    shown = fresh.run("restore", built.folder / "backup", "--without-journal", "--yes")[1]
    assert "sourcekeep.from-backup.toml" in shown and list(settings(fresh)) == ["log"]


def test_a_restore_takes_over_no_mirror_by_itself_but_says_how_to_use_it(built, tmp_path):
    mirror = f'[journal]\nmirror = "{tmp_path}"\n'
    built.configure(mirror)
    back_up(built)
    built("erase", "--subject", "alice-s", "--yes")

    fresh = new_machine(built, tmp_path)
    assert str(tmp_path) in fresh("restore", built.folder / "backup", "--yes", exit=7)["error"]["next_step"]
    fresh.configure(mirror)
    fresh("keys", "restore", built.folder / "keys.backup")
    assert fresh("restore", built.folder / "backup", "--yes")["settings"]["left_out"] == []
    assert len(fresh.texts()) == 2 and settings(fresh) == settings(built)


def test_a_backup_whose_settings_were_edited_is_refused(built):
    back_up(built)
    with closing(sqlite3.connect(built.folder / "backup")) as db, db:
        db.execute("UPDATE saved_settings SET sealed = randomblob(100)")
    built("restore", built.folder / "backup", "--yes", exit=7)


@pytest.fixture
def keyless(built, tmp_path):
    """The events of LATER, less the erased first one, have lost their keys. A copy of those is in `newer`."""
    back_up(built)
    built.ingest(LATER)
    built("erase", "--subject", "carol", "--history", "h", "--event", "0", "--yes")
    built("repair", "notes", "--accept-loss")
    built("keys", "backup", tmp_path / "newer")
    shutil.rmtree(built.keys)
    assert built("keys", "restore", built.folder / "keys.backup", "--without-journal")["events_without_keys"] == 2
    return built


def test_events_whose_keys_are_lost_can_be_imported_again_but_erased_ones_cannot(keyless):
    mends = {finding["code"]: finding["mend"] for finding in keyless("verify", exit=7)["findings"]}
    assert "ingest" in mends["key_missing"] and "keys restore" not in str(mends)
    assert "ingest" in keyless("recoverable", "notes", exit=4)["next_step"]
    assert keyless.ingest(PEOPLE + LATER, "--dry-run", exit=None)["events"] == 2
    assert keyless.ingest(PEOPLE + LATER, exit=None)["events"] == 2
    assert keyless.ingest(PEOPLE + LATER, exit=None)["events"] == 0
    keyless("repair", "notes")
    keyless("drill", "notes")
    assert keyless.items("notes", "--subject", "carol") == [each["text"] for each in LATER[1:]]
    assert keyless.verdict() == ("recoverable",) and keyless("verify")["ok"]


def test_what_is_not_imported_again_stays_a_fault_and_keys_that_turn_up_double_nothing(keyless, tmp_path):
    keyless.ingest(LATER[1:2])
    assert keyless.verdict() == ("unavailable", "lost")
    keyless("keys", "restore", tmp_path / "newer")
    assert keyless.texts("--subject", "carol") == [LATER[1]["text"]]
    assert keyless("verify")["ok"]


def test_an_event_that_was_corrected_meanwhile_stays_corrected_when_it_is_imported_again(keyless):
    keyless.ingest([event("carol", "h", "9", "I live in Leiden.", corrects="1")])
    keyless.ingest(LATER[1:])
    keyless("repair", "notes", "--full")
    assert LATER[1]["text"] not in keyless.items()


def test_a_chat_that_its_user_deleted_stays_out_of_view_when_it_is_imported_again_after_a_restore(keep):
    keep.ingest([event("ann", "other", "1", "My locker is LK-5521.")])
    keep.build()
    back_up(keep)
    chat = node("a", "root", "user", "My order is QX-7F3K.")
    keep.ingest([tree(chat)], "--subject", "ann")
    keep.ingest([tree(chat, is_do_not_remember=True)], "--subject", "ann")
    keep("restore", keep.folder / "backup", "--yes")
    assert keep.ingest([tree(chat)], "--subject", "ann")["events"] == 1
    keep("repair", "notes", "--full")
    assert keep.items() == ["My locker is LK-5521."]
