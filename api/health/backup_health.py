"""How the backups and their rehearsals stand. They are of the whole ledger, so every tenant is told the same."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import backup_records
from sourcekeep.ledger.core.backup_records import Kind, LastBackup
from sourcekeep.ledger.histories import segments
from sourcekeep.policy.decisions import FOREVER

_PERIODS_OF_GRACE = 2
_KEEP_SERVING = "keep 'sourcekeep serve' running"
_BACK_UP = {"data": "sourcekeep backup FILE", "keys": "sourcekeep keys backup FILE"}


@dataclass(frozen=True)
class BackupHealth:
    """The last backup of the data or of the keys, or the last rehearsal, and what is wrong with it."""

    kind: Kind
    last: LastBackup | None
    scheduled: bool
    failure: str | None  # why the last try failed; it may name this machine's files
    overdue: bool  # whether one is expected, and there is none or the last is too old


class Remark(NamedTuple):
    """One line for `doctor`."""

    message: str
    fix: str | None
    status: Literal["ok", "warning", "error"]


def observe(service: Service) -> list[BackupHealth]:
    """Return how the backups of the data stand, and then those of the keys."""
    settings = service.settings
    data_every = settings.backup.every if settings.backup else None
    keys_every = settings.keys.backup_every if settings.keys.backup_file else None
    return [_backups(service, "data", data_every), _backups(service, "keys", keys_every)]


def observe_rehearsal(service: Service) -> BackupHealth:
    """Return how the last rehearsal went, whether a schedule or a person ran it."""
    schedule = service.settings.backup
    every = schedule.rehearse_every if schedule else None
    with service.ledger.unchecked() as tx:
        last = backup_records.last_backup(tx, "rehearsal")
        failure = backup_records.schedule_failure(tx, "rehearsal")
    overdue = every is not None and _is_older(last, _PERIODS_OF_GRACE * every, tx.now)
    return BackupHealth("rehearsal", last, scheduled=every is not None, failure=failure, overdue=overdue)


def describe_backups(service: Service) -> Iterator[Remark]:
    """Say when each backup was made, and what to do if it has failed or is due."""
    for backups in observe(service):
        last = f"No backup of the {backups.kind} is on record."
        if backups.last:
            last = f"The last backup of the {backups.kind} is {backups.last.file}, of {iso_second(backups.last.made)}."

        if backups.failure:
            message = f"The scheduled backup of the {backups.kind} failed. {backups.failure} {last}"
            yield Remark(message, "mend that; 'sourcekeep serve' tries again", "error")
        elif backups.overdue:
            fix = _KEEP_SERVING if backups.scheduled else _BACK_UP[backups.kind]
            yield Remark(f"{last} One is due.", fix, "warning")
        else:
            yield Remark(last, None, "ok")


def describe_rehearsal(service: Service) -> Remark:
    """Say when a restore was last rehearsed, and what to do if that failed or is due."""
    rehearsal = observe_rehearsal(service)
    if rehearsal.failure:
        return Remark(f"The last rehearsal failed. {rehearsal.failure}", "mend that; sourcekeep rehearse", "error")

    last = "No restore has been rehearsed."
    if rehearsal.last:
        last = f"A rehearsal of {rehearsal.last.file} passed at {iso_second(rehearsal.last.made)}."
    if rehearsal.overdue:
        return Remark(f"{last} One is due.", _KEEP_SERVING, "warning")
    return Remark(last, None, "ok")


def _backups(service: Service, kind: Kind, every: int | None) -> BackupHealth:
    with service.ledger.unchecked() as tx:
        last = backup_records.last_backup(tx, kind)
        failure = backup_records.schedule_failure(tx, kind)
        has_history = bool(segments.list_tenants(tx))
    if every is not None:
        overdue = _is_older(last, _PERIODS_OF_GRACE * every, tx.now)
        return BackupHealth(kind, last, scheduled=True, failure=failure, overdue=overdue)

    oldest_allowed = service.settings.alerts.max_backup_age
    is_expected = has_history and oldest_allowed < FOREVER
    overdue = is_expected and _is_older(last, oldest_allowed, tx.now)
    return BackupHealth(kind, last, scheduled=False, failure=None, overdue=overdue)


def _is_older(last: LastBackup | None, seconds: int, now: float) -> bool:
    return last is None or now - last.made > seconds
