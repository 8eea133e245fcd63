"""Back up the keys and the journal, under a passphrase."""

from dataclasses import dataclass

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.errors import UsageError
from sourcekeep.ledger.admin import backups
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.deletion import key_backup_file, key_copies
from sourcekeep.ledger.keys.sealing import SHORTEST_PASSPHRASE


@dataclass(frozen=True)
class KeyBackupReport:
    """The file that was written, and how many keys it holds."""

    file: str
    keys: int


def back_up(ledger: Ledger, permit: Permit, path: PathOrUrl, passphrase: bytes) -> KeyBackupReport:
    """Write a backup of the keys. If it is the one that the settings name, receipts stop waiting for it."""
    if len(passphrase) < SHORTEST_PASSPHRASE:
        raise UsageError(f"The passphrase must have at least {SHORTEST_PASSPHRASE} characters.")
    backups.check_target(ledger.config, path, *key_backup_file.beginnings(ledger.id))

    with ledger.write() as tx:
        tx.record(permit, "keys.backup")
    written = key_backup_file.write(ledger, path, passphrase)

    if key_backup_file.is_managed(ledger, path):
        key_copies.record_purged(ledger, key_copies.BACKUP, written.version)
    return KeyBackupReport(file=str(path), keys=written.keys)


def segments_not_backed_up(tx: Transaction) -> int:
    """Count the kept segments that are newer than the last backup of the keys."""
    newest_backed_up = tx.ledger.keystore.mark(key_backup_file.NEWEST_SEGMENT_MARK)
    query = select(func.count()).where(col(SegmentRow.source_kept), col(SegmentRow.id) > newest_backed_up)
    return tx.db.execute(query).scalar_one()
