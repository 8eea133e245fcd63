"""A rehearsal restores the backups alone, touches nothing else, shows no model what is gone, and leaves nothing."""

import os
import shutil
import sqlite3
import tempfile
import threading
from contextlib import closing

import pytest

from sourcekeep.api.health import conditions, metrics, webhooks
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.scheduler import scheduled_backups
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import KeyMissing
from sourcekeep.ledger.admin import scratch_ledgers
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keystore import root_id, unwrap_all
from sourcekeep.ledger.keys.root_passphrases import RootPassphrases
from support.keep import DAY, PEOPLE, Keep, event
from support.models import echo

pytestmark = pytest.mark.usefixtures("quick_passphrases")
LATER = [event("carol-s", "ticket-four", str(number), f"My parcel is PC-{number}000.") for number in (1, 2)]


@pytest.fixture(autouse=True)
def scratch(keep, tmp_path, monkeypatch):
    """The system's temporary folder, which must be empty after every test. Any PostgreSQL has started before it."""
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    yield folder
    assert not list(folder.glob("sourcekeep-*"))


def back_up(keep, folder=None):
    data, keys = (f"{folder or keep.folder}/{name}.backup" for name in ("ledger", "keys"))
    keep("backup", data)
    keep("keys", "backup", keys)
    return "--backup", data, "--key-backup", keys


def another_machine(keep):
    other = Keep(keep.folder.with_name("other"))
    other.clock = keep.clock
    keep.clock.reboot()
    return other


def with_remote_store(keep, server, more=""):
    keep.configure(server.settings(more=more))
    keep("store", "add", "remote", "--kind", "notes", "--writer", "remote")


def outcomes(report):
    return {drill["store"]: drill["reasons"][0]["code"] if drill["reasons"] else "passed" for drill in report["drills"]}


def check(keep, area):
    return [(each["status"], each["fix"]) for each in keep("doctor", exit=None)["checks"] if each["name"] == area]


def alerts(service):
    raised = webhooks.current_alerts(conditions.observe(call_as_owner(service)))
    return {alert.type: alert.state for alert in raised if alert.state and not alert.about}


def test_it_reports_the_figures_that_a_restore_then_gives(built):
    files = back_up(built)
    built.advance(3600)
    built.ingest([*LATER, event("dora-s", "gone", "1", "Forget me."), event("bobby-s", "ticket-three", "3", "More.")])
    built("erase", "--subject", "dora-s", "--yes")
    verdict = built("recoverable", "notes", exit=None)

    report = built("rehearse")
    assert (report["ok"], report["events_missing"], report["without_journal"]) == (True, 3, False)
    assert report["backup_age_seconds"] == report["key_backup_age_seconds"] == 3600
    assert 0 < report["restore_seconds"] < report["seconds"] and outcomes(report) == {"notes": "passed"}
    assert built("recoverable", "notes", exit=None) == verdict
    assert [act["action"] for act in built("audit")["entries"]][-2:] == ["rehearse.start", "rehearse"]

    restored = built("restore", files[1], "--yes")
    assert (restored["events_missing"], restored["backup_age_seconds"]) == (3, 3600) and restored["seconds"] > 0
    back_up(built)
    assert "The backups lack 0 events." in built.run("rehearse", "--sample", 0)[1]  # Those three were lost already.


@pytest.mark.both_backends
def test_the_two_backups_are_enough_and_a_journal_is_used_when_the_database_is_gone(built, bucket):
    files = back_up(built, bucket.url)
    built.ingest(LATER)
    other = another_machine(built)
    report = other("rehearse", *files)
    assert (report["ok"], report["without_journal"], report["verification"]["checked"]["events"]) == (True, True, 5)
    assert outcomes(report) == {"notes": "passed"} and not other.folder.exists()
    assert built("rehearse", "--sample", 0)["events_missing"] == 2

    if built.postgres:
        built.sql("DROP SCHEMA public CASCADE")
    else:
        shutil.rmtree(built.home)
    report = built("rehearse", *files)
    assert (report["events_missing"], outcomes(report)) == (2, {"notes": "passed"})
    assert bucket.names() == ["keys.backup", "ledger.backup"]


@pytest.mark.parametrize("wrapping", ["passphrase", "kms"])
def test_it_needs_nothing_that_wraps_the_root_key(built, aws, monkeypatch, wrapping):
    monkeypatch.setenv("SOURCEKEEP_ROOT_PASSPHRASE", "of the root key")
    kms_key = aws.new_key()
    built("keys", "wrap", f"kms:{kms_key}" if wrapping == "kms" else wrapping)
    files = back_up(built)
    built.ingest(LATER)
    monkeypatch.delenv("SOURCEKEEP_ROOT_PASSPHRASE")
    aws.client("kms").disable_key(KeyId=kms_key)
    assert built("rehearse", *files, "--sample", 0)["events_missing"] == 2


def test_no_model_sees_what_was_erased_restricted_expired_or_denied_since(keep, server):
    keep.configure('[retention.private]\nsource = "99d"')
    keep.ingest(PEOPLE)
    keep.ingest([event("held-s", "h", "1", "My order is HELD-1001.")])
    keep.ingest([event("short-s", "h", "1", "My order is SHORT-1001.")], "--retention", "short")
    keep.ingest([event("private-s", "h", "1", "My order is PRIV-1001.")], "--retention", "private")
    with_remote_store(keep, server)
    files = back_up(keep)

    keep("keys", "rotate")  # The journal is then sealed under keys that the backup lacks.
    keep("erase", "--subject", "alice-s", "--yes")
    keep("erase", "--subject", "bobby-s", "--history", "ticket-three", "--event", "2", "--yes")
    keep("hold", "add", "--subject", "held-s", "--reason", "case")
    keep("erase", "--subject", "held-s", "--defer", "--yes", exit=None)
    keep.edit_settings('source = "99d"', 'source = "99d"\nremote_models = false')
    keep.advance(11 * DAY)

    assert outcomes(keep("rehearse")) == {"remote": "passed"}
    assert [echo(text).strip() for text in server.seen] == ["My order is BB-20931."]

    server.seen.clear()
    other = another_machine(keep)
    assert outcomes(other("rehearse", *files)) == {"remote": "no_journal"} and not server.seen
    assert outcomes(other("rehearse", *files, "--without-journal")) == {"remote": "passed"}
    assert "QX-7F3K" in str(server.seen) and "SHORT" not in str(server.seen)


def test_an_erasure_during_the_drill_stops_it(built, server):
    with_remote_store(built, server, "concurrency = 1")
    back_up(built)

    def erase_first(material):
        built("erase", "--subject", "alice-s", "--yes")
        return echo(material)

    server.write = erase_first
    report = built("rehearse")
    assert report["ok"] and outcomes(report)["remote"] == "erased_meanwhile" and len(server.seen) == 1


def test_nothing_that_the_settings_name_is_touched(built, server, tmp_path, monkeypatch):
    (outside := tmp_path / "outside").mkdir()
    (outside / "mirror").mkdir()
    (outside / "theirs.md").write_text("- My order is QX-7F3K.\n")
    monkeypatch.setenv("SECRET", "c2VjcmV0")
    built.configure(f"""
[sinks.agent]
kind = "markdown"
path = "{outside}/MEMORY.md"
classes = ["standard"]
[keys]
backup_file = "{outside}/managed.keys"
[journal]
mirror = "{outside}/mirror"
[[webhooks]]
url = "{server.url}/hook"
secret_env = "SECRET"
[pipelines.mine]
entry = "mine:rebuild"
folder = "{outside}"
""")
    (outside / "mine.py").write_text("def rebuild(subject, batches):\n    open('ran', 'w')\n    yield from ()\n")
    built.build("alice", "notes", "--subject", "alice-s")
    built("store", "add", "piped", "--kind", "notes", "--pipeline", "mine")
    built("store", "publish", "alice", "--sink", "agent")
    built("store", "adopt", "theirs", outside / "theirs.md")
    built("keys", "backup", outside / "managed.keys")
    files = back_up(built)
    published = (outside / "MEMORY.md").read_text()
    built("erase", "--subject", "alice-s", "--yes", exit=None)
    (outside / "MEMORY.md").write_text(published)  # A scratch ledger that purged would change it.
    built.database.unlink()
    built.configure(f'[policy]\nopa_url = "{server.url}"')

    def everything():
        paths = [path for top in (outside, built.folder) for path in top.rglob("*") if path.is_file()]
        return {path: path.read_bytes() for path in paths}

    before = everything()
    monkeypatch.setattr("sourcekeep.repair.adoption.adoptions.read", lambda *given: pytest.fail("It was read."))
    for machine in (built, another_machine(built)):
        drilled = outcomes(machine("rehearse", *files))
        assert [drilled[name] for name in ("notes", "theirs", "piped")] == ["passed", "passed", "pipeline"]
        assert "alice" not in drilled  # A store for one subject may be named after them.
    assert everything() == before and not server.posts


def test_what_a_kill_leaves_opens_with_no_key_and_goes_with_the_next_rehearsal(built, server, scratch):
    with_remote_store(built, server, "concurrency = 1")
    back_up(built)

    def copy_as_a_kill_would_leave_it(material):
        server.write = echo
        [in_use] = scratch.glob("sourcekeep-*")
        with scratch_ledgers.open_scratch(built.folder / "ledger.backup", built.clock):
            shutil.copytree(in_use, scratch / "sourcekeep-rehearsal-killed")  # Another rehearsal has left it alone.
        return echo(material)

    server.write = copy_as_a_kill_would_leave_it
    built("rehearse")
    left = b"".join(path.read_bytes() for path in scratch.rglob("*") if path.is_file())
    roots, wrapped = KeyFile(built.key_folder).dump()
    keys = unwrap_all(wrapped, {root_id(root): root for root in roots}).values()
    secrets = [*roots, *keys, *(key.wrapped for key in wrapped)]
    assert not any(secret in left or secret.hex().encode() in left for secret in secrets)
    assert not any(text in left for text in (b"QX-7F3K", b"alice-s", server.url.encode()))
    [root_file] = scratch.rglob("root.key")
    with pytest.raises(KeyMissing):
        KeyFile(root_file.parent, RootPassphrases(os.environb[b"SOURCEKEEP_PASSPHRASE"])).dump()

    assert built("rehearse", "--sample", 0)["ok"] and not list(scratch.glob("sourcekeep-*"))


def test_backups_that_would_not_bring_the_ledger_back_fail_and_raise_an_alert(built, service, server, monkeypatch):
    _, data, _, keys = back_up(built)

    def failure(*options, exit):
        report = built("rehearse", *options, exit=exit)
        assert not report["ok"] and "sourcekeep-rehearsal" not in report["error"]["message"]
        return report["error"]["message"]

    assert "is not a readable backup" in failure("--backup", keys, exit=1)
    assert "is not a key backup" in failure("--key-backup", data, exit=1)
    assert "passphrase is wrong" in failure("--passphrase-file", built.file(b"another one"), exit=1)
    assert "There is no file" in built("rehearse", "--backup", "absent", exit=1)["error"]["message"]

    with closing(sqlite3.connect(data)) as db, db:
        db.execute("UPDATE events SET sealed = zeroblob(length(sealed)) WHERE position = 1")
    assert "do not verify" in failure(exit=7)

    built.ingest(LATER)
    built("backup", data)
    report = built("rehearse", exit=7)
    assert report["events_missing"] == 2 and not report["drills"]
    built("keys", "rotate")
    built("backup", data)
    assert "keys of a rotation" in failure(exit=1)

    with_remote_store(built, server)
    back_up(built)
    server.write = lambda material: (400, {})
    assert "did not rebuild: remote" in failure(exit=6)
    service.follow_settings()
    assert check(built, "rehearsal")[0][0] == "error" and "rehearsal.failed" in alerts(service)
    assert b'sourcekeep_rehearsal_failed{tenant="default"} 1.0' in metrics.exposition(call_as_owner(service))

    built("rehearse", "--sample", 0)
    assert check(built, "rehearsal") == [("ok", None)] and not alerts(service)


def test_another_ledgers_backups_leave_no_outcome_in_this_home(built, tmp_path):
    files = back_up(built)
    other = Keep.new(tmp_path / "other")
    assert other("rehearse", *files)["without_journal"]
    assert "No restore has been rehearsed" in other.run("doctor")[1]
    assert "of two ledgers" in other("rehearse", *back_up(other)[:2], *files[2:], exit=1)["error"]["message"]


def test_doctor_and_the_alerts_say_when_there_is_no_backup_or_it_is_old(keep, service):
    assert not alerts(service)  # There is nothing to lose yet.
    keep.ingest(PEOPLE)
    due = [("warning", "sourcekeep backup FILE"), ("warning", "sourcekeep keys backup FILE")]
    assert check(keep, "backups") == due and alerts(service) == {"backup.overdue": {"backups": ["data", "keys"]}}
    back_up(keep)
    assert not alerts(service)
    keep.advance(8 * DAY)
    assert check(keep, "backups") == due
    assert b'sourcekeep_backup_overdue{tenant="default"} 1.0' in metrics.exposition(call_as_owner(service))
    keep.configure('[alerts]\nmax_backup_age = "forever"')
    assert check(keep, "backups") == [("ok", None)] * 2


def test_a_server_rehearses_once_a_period_and_records_a_backup_that_has_gone(built):
    (folder := built.folder / "backups").mkdir()
    built.configure(f'[backup]\nfolder = "{folder}"\nrehearse_every = "7d"')
    assert "needs keys.backup_file" in built("doctor", exit=1)["error"]["message"]
    built.configure(f'[keys]\nbackup_file = "{built.folder}/keys.backup"')

    def look():
        with closing(Service(built.place)) as replica:
            scheduled_backups.rehearse(replica, threading.Event())
        return len(built("audit", "--action", "rehearse")["entries"]), check(built, "rehearsal")[0][0]

    assert look() == (0, "warning")  # It waits for the first backup.
    with closing(Service(built.place)) as replica:
        scheduled_backups.back_up_data(replica)
    assert look() == look() == (1, "ok")

    built.advance(7 * DAY)
    shutil.rmtree(folder)
    assert look() == (1, "error") and "There is no file" in built.run("doctor")[1]
