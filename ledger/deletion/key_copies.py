"""Sourcekeep's own copies of the keys, which a deletion must reach before its receipt is complete.

There are two: the key backup that the settings name, and a damaged key store that `keys restore` set aside.
A deletion's statement lists those that there are, and each is `pending` until it holds none of the deleted keys.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from sqlmodel import col

from sourcekeep.errors import BadInput
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import key_backup_file
from sourcekeep.ledger.keys.key_file import KeyFile

BACKUP, SET_ASIDE = "key_backup", "damaged_key_store"


def listed(ledger: Ledger) -> list[dict[str, str]]:
    """The entries for a new deletion's statement. A backup that was made may be on a disk that is not mounted now."""
    path = ledger.config.key_backup
    present = {
        BACKUP: path is not None and (path.exists() or ledger.keystore.mark(key_backup_file.TIME_MARK) > 0),
        SET_ASIDE: bool(set_aside(ledger)),
    }
    return [{"copy": copy, "status": "pending"} for copy in present if present[copy]]


def set_aside(ledger: Ledger) -> list[Path]:
    return ledger.keystore.set_aside() if isinstance(ledger.keystore, KeyFile) else []


def purge(ledger: Ledger) -> None:
    """Rewrite the backup if a deletion awaits that, and note each copy that no longer holds anything."""
    with ledger.read() as tx:
        copies = awaited(tx)
    if BACKUP in copies and (written := _rewrite_backup(ledger)):
        answer(ledger, BACKUP, written.version)
    if SET_ASIDE in copies and not set_aside(ledger):
        answer(ledger, SET_ASIDE, tx.version)


def awaited(tx: Transaction) -> set[str]:
    """The copies that any deletion still waits for."""
    return {copy for row in guarded.rows(tx, Deletion, col(Deletion.awaiting)) for copy in pending(row.statement)}


def answer(ledger: Ledger, copy: str, through: int) -> None:
    """Tell the deletions up to a version that this copy holds none of their keys."""
    with ledger.write() as tx:
        for deletion in guarded.rows(tx, Deletion, col(Deletion.awaiting), col(Deletion.version) <= through):
            for entry in deletion.statement.get("key_copies", ()):
                if (entry["copy"], entry["status"]) == (copy, "pending"):
                    entry["status"] = "purged"
                    guarded.save(tx, deletion)


def pending(statement: Mapping[str, Any]) -> list[str]:
    """Of a statement or of its receipt."""
    return [entry["copy"] for entry in statement.get("key_copies", ()) if entry["status"] == "pending"]


def advice(ledger: Ledger, copy: str) -> str:
    if copy == SET_ASIDE:
        files = ", ".join(map(str, set_aside(ledger)))
        return f"The damaged copy of the keys in {files} may still open it. Delete that, then run: sourcekeep sweep"
    return (
        f"The key backup {ledger.config.key_backup} may still open it, and could not be rewritten. "
        "Check its folder, and with its passphrase in SOURCEKEEP_PASSPHRASE run: sourcekeep sweep"
    )


def _rewrite_backup(ledger: Ledger) -> key_backup_file.Written | None:
    """Only under the passphrase that opens it now: another one would lock its owner out without a word."""
    path, passphrase = ledger.config.key_backup, ledger.config.passphrase
    if path and passphrase:
        with suppress(BadInput, OSError):
            if not path.exists() or key_backup_file.read(path, passphrase).ledger == ledger.id:
                return key_backup_file.write(ledger, path, passphrase)
    return None
