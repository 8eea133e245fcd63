"""How the backups stand. They are of the whole ledger, so every tenant is told the same."""

from dataclasses import dataclass

from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.core import backup_records
from sourcekeep.ledger.core.backup_records import Kind, LastBackup

_PERIODS_OF_GRACE = 2


@dataclass(frozen=True)
class BackupHealth:
    """The last backup of the data or of the keys, and what is wrong with its schedule."""

    kind: Kind
    last: LastBackup | None
    scheduled: bool
    failure: str | None  # why the schedule's last try failed; it may name this machine's files
    overdue: bool  # whether it is scheduled, and the last backup is older than two periods


def observe(service: Service) -> list[BackupHealth]:
    """Return how the backups of the data stand, and then those of the keys."""
    settings = service.settings
    data_every = settings.backup.every if settings.backup else None
    keys_every = settings.keys.backup_every if settings.keys.backup_file else None
    return [_health(service, "data", data_every), _health(service, "keys", keys_every)]


def _health(service: Service, kind: Kind, every: int | None) -> BackupHealth:
    with service.ledger.unchecked() as tx:
        last = backup_records.last_backup(tx, kind)
        failure = backup_records.schedule_failure(tx, kind)
    if every is None:
        return BackupHealth(kind, last, scheduled=False, failure=None, overdue=False)
    overdue = last is not None and tx.now - last.made > _PERIODS_OF_GRACE * every
    return BackupHealth(kind, last, scheduled=True, failure=failure, overdue=overdue)
