"""Sourcekeep's own copies of the keys, which a deletion must reach before its receipt is complete.

There are two: the key backup that the settings name, and a damaged key store that `keys restore` set aside.
A deletion's statement lists those that there are, and each is `pending` until it holds none of the deleted keys.
"""

from pathlib import Path

from sqlmodel import col

from sourcekeep.errors import BadInput, MissingExtra, NotFound
from sourcekeep.ledger.base.s3 import S3Failure, S3Url
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import answers, key_backup_file
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.results import DeletionStatement, KeyCopyAnswer

BACKUP = "key_backup"
SET_ASIDE = "damaged_key_store"


def existing(ledger: Ledger) -> list[KeyCopyAnswer]:
    """Return a pending entry for each copy that there is, for a new deletion's statement."""
    copies = []
    if _backup_exists(ledger):
        copies.append(BACKUP)
    if set_aside(ledger):
        copies.append(SET_ASIDE)
    return [KeyCopyAnswer(copy=copy, status="pending") for copy in copies]


def purge(ledger: Ledger) -> None:
    """Rewrite the backup if a deletion awaits that, and answer for each copy that no longer holds deleted keys."""
    with ledger.read() as tx:
        copies = awaited(tx)
    if BACKUP in copies:
        written = rewrite_backup(ledger)
        if written:
            record_purged(ledger, BACKUP, written.version)
    if SET_ASIDE in copies and not set_aside(ledger):
        record_purged(ledger, SET_ASIDE, tx.version)


def record_purged(ledger: Ledger, copy: str, through: int) -> None:
    """Tell the deletions up to the version `through` that this copy holds none of their keys."""
    with ledger.write() as tx:
        answered = []
        for deletion in answers.awaiting(tx, col(Deletion.version) <= through):
            for entry in deletion.statement.get("key_copies", []):
                if entry["copy"] == copy and entry["status"] == "pending":
                    entry["status"] = "purged"
                    answered.append(deletion)
        guarded.save_all(tx, Deletion, answered)


def awaited(tx: Transaction) -> set[str]:
    """Return the copies that any deletion, of any tenant, still waits for."""
    copies: set[str] = set()
    for deletion in answers.awaiting(tx):
        copies.update(pending(deletion.statement))
    return copies


def pending(statement: DeletionStatement) -> list[str]:
    """Return the copies that a statement, or a receipt, does not show as purged."""
    return [entry["copy"] for entry in statement.get("key_copies", []) if entry["status"] == "pending"]


def set_aside(ledger: Ledger) -> list[Path]:
    """Return the damaged key files that were set aside, and that only their owner may delete."""
    if isinstance(ledger.keystore, KeyFile):
        return ledger.keystore.set_aside()
    return []


def advice(ledger: Ledger, copy: str) -> str:
    """Tell the owner how to get the deleted keys out of a copy that is pending."""
    if copy == SET_ASIDE:
        files = ", ".join(map(str, set_aside(ledger)))
        return f"The damaged copy of the keys in {files} may still open it. Delete that, then run: sourcekeep sweep"
    what_to_check = "its folder"
    if isinstance(ledger.config.key_backup, S3Url):
        what_to_check = "that the bucket lets it be replaced and its earlier versions be deleted"
    return (
        f"The key backup {ledger.config.key_backup} may still open it, and could not be rewritten. "
        f"Check {what_to_check}, and with its passphrase in SOURCEKEEP_PASSPHRASE run: sourcekeep sweep"
    )


def _backup_exists(ledger: Ledger) -> bool:
    """A backup that was ever made counts, since it may be on a disk that is not mounted now."""
    path = ledger.config.key_backup
    if path is None:
        return False
    if isinstance(path, S3Url):  # The caller keeps writers out, and must not wait for the network.
        return True
    marks = (key_backup_file.TIME_MARK, key_backup_file.BEGUN_MARK)
    return path.exists() or any(ledger.keystore.mark(name) for name in marks)


def rewrite_backup(ledger: Ledger) -> key_backup_file.Written | None:
    """Rewrite the backup, or return None if that cannot be done.

    It is done only under the passphrase that opens it now: another one would lock its owner out without a word.
    """
    path = ledger.config.key_backup
    passphrase = ledger.config.passphrase
    if not path or not passphrase:
        return None
    try:
        if path.exists() and key_backup_file.read(path, passphrase).ledger != ledger.id:
            return None
        return key_backup_file.write(ledger, path, passphrase)
    except (BadInput, NotFound, MissingExtra, S3Failure, OSError):
        return None
