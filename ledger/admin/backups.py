"""Back up the ledger's database and settings, while it is in use. The backup holds no keys."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sourcekeep.errors import Conflict, NotFound, StorageFailure, UsageError
from sourcekeep.ledger.admin import copies, ledger_ids, saved_settings
from sourcekeep.ledger.base import files
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db import failures

_SQLITE_HEADER = b"SQLite format 3\0"


@dataclass(frozen=True)
class BackupReport:
    """The file that was written, and its size."""

    file: str
    bytes: int


def back_up(ledger: Ledger, permit: Permit, path: Path) -> BackupReport:
    """Write a backup. An earlier one at `path` is replaced only once the new one is whole."""
    # 1. Make sure that nothing but a backup of this ledger would be replaced.
    check_target(ledger.config, path, _SQLITE_HEADER)
    has_content = path.exists() and path.stat().st_size > 0
    if has_content and ledger_ids.in_file(path) != ledger.id:
        raise Conflict(f"{path} exists, and is not a backup of this ledger.", "choose another file")

    # 2. Put the backup in the audit trail.
    with ledger.write() as tx:
        tx.record(permit, "backup")

    # 3. Copy the database as of one moment, and seal the settings into the copy.
    with _blaming_writes_on(path), files.replacing(path) as scratch:
        copies.from_ledger(ledger.config, scratch, "DELETE")
        saved_settings.add_to_backup(ledger, scratch)
    return BackupReport(file=str(path), bytes=path.stat().st_size)


def check_target(config: Config, path: Path, *headers: bytes) -> None:
    """Raise unless a backup may be written to the path. It replaces only a file that has one of these headers."""
    target = path.resolve()
    if target == config.database.resolve() or config.keys.resolve() in target.parents:
        raise UsageError("A backup must be kept apart from the ledger and its keys.", "choose another file")
    if not path.parent.is_dir():
        raise NotFound(f"The folder {path.parent} does not exist.", "create it, or choose another file")
    if not path.exists():
        return
    with path.open("rb") as stream:
        beginning = stream.read(max(map(len, headers)))
    if beginning and not beginning.startswith(headers):
        raise Conflict(f"{path} exists, and is not a backup of this kind.", "choose another file")


@contextmanager
def _blaming_writes_on(backup: Path) -> Iterator[None]:
    """Report a write that fails as one to the backup's disk, since copying only reads the ledger."""
    try:
        yield
    except (failures.Unwritable, sqlite3.Error) as error:
        cause = error.cause if isinstance(error, failures.Unwritable) else error
        raise StorageFailure(
            f"The backup {backup} could not be written: {cause}. The ledger is unharmed.",
            f"make room in {backup.parent}, or choose a file on another disk",
        ) from error
