"""When the last backup of the data and of the keys was made, where it is, and whether its schedule is failing.

The last rehearsal of a restore is on record in the same way, with the backup that it tried.

Reading this needs no keys. It is not authenticated, so no verdict or receipt may rest on it.
"""

from dataclasses import dataclass
from typing import Literal

from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import BackupRecord

Kind = Literal["data", "keys", "rehearsal"]


@dataclass(frozen=True)
class LastBackup:
    """A backup that was written whole, by a command or on a schedule."""

    made: float  # It has all that was recorded before this time.
    file: str  # an absolute path, or an s3:// URL


def last_backup(tx: Transaction, kind: Kind) -> LastBackup | None:
    """Return the last backup of this kind, or None if none is on record."""
    row = _row(tx, kind)
    if row.made is None or row.file is None:
        return None
    return LastBackup(made=row.made, file=row.file)


def schedule_failure(tx: Transaction, kind: Kind) -> str | None:
    """Return why the last scheduled backup of this kind failed, or None if it did not."""
    return _row(tx, kind).failure


def record_backup(ledger: Ledger, kind: Kind, file: PathOrUrl, made: float) -> None:
    """Note a backup that is now whole."""
    name = str(storage.resolve(file))
    with ledger.unchecked(write=True) as tx:
        row = _row(tx, kind)
        row.made = made
        row.file = name.encode(errors="replace").decode()  # A folder's name need not be Unicode.
        queries.save(tx.db, row)


def record_schedule(ledger: Ledger, kind: Kind, failure: str | None) -> None:
    """Note why a scheduled backup failed or, with None, that it did not."""
    with ledger.unchecked(write=True) as tx:
        row = _row(tx, kind)
        row.failure = failure
        queries.save(tx.db, row)


def _row(tx: Transaction, kind: Kind) -> BackupRecord:
    return queries.first(tx.db, BackupRecord, BackupRecord.kind == kind) or BackupRecord(kind=kind)
