"""Make and rehearse the backups that the settings schedule, and record each outcome for `doctor` and the alerts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sourcekeep.api.operations import backups, failures, rehearsals
from sourcekeep.api.scheduler.due_jobs import call_as_scheduler
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.admin.backup_series import OldOnesRemain
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core import backup_records
from sourcekeep.repair.upkeep import ticks

_LONGEST_PAUSE_SECONDS = 300


def seconds_between_looks(service: Service) -> int:
    """Return how often to look whether a backup or a rehearsal is due. A failed backup is tried again at each look."""
    schedule = service.settings.backup
    if schedule is None:
        return _LONGEST_PAUSE_SECONDS
    return min(schedule.every, schedule.rehearse_every or schedule.every, _LONGEST_PAUSE_SECONDS)


def back_up_data(service: Service) -> None:
    """Add a backup to the folder, unless any replica has done so in this period."""
    schedule = service.settings.backup
    if schedule is None:
        return

    def add_backup() -> None:
        with suppress(OldOnesRemain), _recording(service, "data"):
            folder = service.place.path_or_url(schedule.folder)
            backups.add_backup(call_as_scheduler(service, "default"), folder, schedule.keep)

    ticks.run_once_a_period(service.ledger, "back_up", schedule.every, add_backup)


def back_up_keys(service: Service) -> None:
    """Write the key backup that the settings name, if they still name one."""
    config = service.ledger.config
    if config.key_backup:
        with _recording(service, "keys"):
            backups.back_up_keys(call_as_scheduler(service, "default"), config.key_backup, config.passphrase)


def rehearse(service: Service, cancel: threading.Event) -> None:
    """Rehearse a restore of the last backups, unless any replica has done so in this period.

    One that fails is not tried again until the next period, since its drills may cost money.
    """
    schedule = service.settings.backup
    if schedule is None or schedule.rehearse_every is None:
        return
    ledger = service.ledger
    with ledger.unchecked() as tx:
        if backup_records.last_backup(tx, "data") is None:
            return

    def run() -> None:
        # A failure is on record, and `doctor` and the alerts report it.
        with suppress(SourcekeepError, OSError), _recording_failure(service, "rehearsal"):
            request = rehearsals.Request(
                passphrase=ledger.config.passphrase,
                backup=_backup_with_keys(service),
                key_backup=ledger.config.key_backup,
                sample=schedule.rehearse_sample,
                cancel=cancel,
            )
            rehearsals.rehearse(service.place, call_as_scheduler(service, "default").caller, request)

    ticks.run_once_a_period(ledger, "rehearse", schedule.rehearse_every, run)


def _backup_with_keys(service: Service) -> PathOrUrl | None:
    """Return the last backup of the data. If the keys' turn has not come since, back them up now."""
    with service.ledger.unchecked() as tx:
        data = backup_records.last_backup(tx, "data")
        keys = backup_records.last_backup(tx, "keys")
    if data is None:
        return None
    if keys is None or keys.made <= data.made:
        back_up_keys(service)
    return storage.parse(data.file)


@contextmanager
def _recording(service: Service, kind: backup_records.Kind) -> Iterator[None]:
    with _recording_failure(service, kind):
        yield
    backup_records.record_schedule(service.ledger, kind, None)


@contextmanager
def _recording_failure(service: Service, kind: backup_records.Kind) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = failures.explain(error, name_files=True)
        backup_records.record_schedule(service.ledger, kind, failure.message)
        raise
