"""Make the backups that the settings schedule, and put each outcome on record for `doctor` and the alerts."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from sourcekeep.api.operations import backups, failures
from sourcekeep.api.scheduler.due_jobs import call_as_scheduler
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.admin.backup_series import OldOnesRemain
from sourcekeep.ledger.core import backup_records
from sourcekeep.repair.upkeep import ticks

_LONGEST_PAUSE_SECONDS = 300


def seconds_between_looks(service: Service) -> int:
    """Return how often to look whether a backup of the data is due. A failed one is tried again at the next look."""
    schedule = service.settings.backup
    if schedule is None:
        return _LONGEST_PAUSE_SECONDS
    return min(schedule.every, _LONGEST_PAUSE_SECONDS)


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


@contextmanager
def _recording(service: Service, kind: backup_records.Kind) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failure = failures.explain(error, name_files=True)
        backup_records.record_schedule(service.ledger, kind, failure.message)
        raise
    backup_records.record_schedule(service.ledger, kind, None)
