"""A server backs up once a period across replicas, keeps a stated number, and says when it cannot."""

from contextlib import closing

import pytest

from sourcekeep.api.health import conditions, metrics, webhooks
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.scheduler import scheduled_backups
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting, NotFound
from sourcekeep.ledger.core import backup_records
from support.aws import refusing
from support.keep import DAY


def look(keep, task=scheduled_backups.back_up_data):
    """What a replica does every few minutes."""
    with closing(Service(keep.place)) as replica:
        task(replica)


def alert_state(call, kind):
    [state] = [each.state for each in webhooks.current_alerts(conditions.observe(call)) if each.type == kind]
    return state


def backup_checks(keep):
    return [check for check in keep("doctor", exit=None)["checks"] if check["name"] == "backups"]


@pytest.mark.parametrize("where", ["a folder", "S3"])
def test_one_backup_a_period_and_only_the_schedules_own_are_deleted(keep, service, bucket, where):
    (folder := keep.home / "backups").mkdir()
    url, put, names = f"{bucket.url}/backups", lambda name, data: bucket.put(f"backups/{name}", data), bucket.names
    if where == "a folder":
        url, put, names = str(folder), lambda name, data: (folder / name).write_bytes(data), folder.iterdir
    keep.configure(f'[backup]\nfolder = "{url}"\nkeep = 2')
    put(f"sourcekeep-{service.ledger.id}-20000101T000000Z.backup", b"only named like one")
    keep("backup", f"{url}/by-hand.backup")
    others = set(names())

    made = []
    for _ in range(3):
        keep.advance(DAY)
        look(keep)
        keep.advance(5)
        look(keep)
        made += set(names()) - others - set(made)
    assert len(made) == 3 and set(names()) == others | set(made[1:])
    with service.ledger.unchecked() as tx:
        last = backup_records.last_backup(tx, "data")
    assert last.made == keep.clock.now() - 5 and last.file.endswith(str(made[2]))
    assert keep("restore", last.file, "--dry-run")["lost"] == 0

    assert backup_checks(keep)[0]["status"] == "ok"
    keep.advance(2 * DAY)
    assert "One is due" in backup_checks(keep)[0]["message"]


@pytest.mark.usefixtures("quick_passphrases")
def test_a_failure_is_in_doctor_and_the_alerts_until_a_later_try_succeeds(keep, service):
    keep.configure('[backup]\nfolder = "data"\n[keys]\nbackup_file = "other/keys"')
    service.follow_settings()
    call, tasks = call_as_owner(service), (scheduled_backups.back_up_data, scheduled_backups.back_up_keys)

    def alert():
        return alert_state(call, "backup.failed")

    for task in tasks:
        with pytest.raises(NotFound):
            look(keep, task)
    assert [(check["status"], "does not exist" in check["message"]) for check in backup_checks(keep)] == [
        ("error", True)
    ] * 2
    assert alert() == {"backups": ["data", "keys"]}
    assert b'sourcekeep_backup_failed{tenant="default"} 1.0' in metrics.exposition(call)

    for folder, task in zip(("data", "other"), tasks, strict=True):
        (keep.home / folder).mkdir()
        look(keep, task)
    assert [check["status"] for check in backup_checks(keep)] == ["ok", "ok"] and alert() == {}


def test_backups_that_cannot_be_deleted_are_reported_and_do_not_pile_up(keep, bucket):
    keep.configure(f'[backup]\nfolder = "{bucket.url}"\nkeep = 1')
    with refusing("DeleteObject"):
        for seconds in (0, DAY, 300):
            keep.advance(seconds)
            look(keep)
    assert len(bucket.names()) == 2 and "could not be deleted" in backup_checks(keep)[0]["message"]


def test_a_folder_that_would_hold_keys_and_data_or_is_no_s3_url_is_refused(keep, aws):
    keep.configure('[backup]\nfolder = "s3://bucket/all"\n[keys]\nbackup_file = "s3://bucket/all/keys"')
    with closing(Service(keep.place)) as service, pytest.raises(BadSetting, match="would undo erasures"):
        Scheduler(service, Jobs(service))
    keep.edit_settings('folder = "s3:', 'folder = "gs:')
    assert "backup.folder" in keep("doctor", exit=1)["error"]["message"]
