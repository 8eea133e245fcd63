"""Back up the ledger's database and settings, while it is in use. The backup holds no keys."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from sourcekeep.errors import Conflict, NotFound, StorageFailure, UsageError
from sourcekeep.ledger.admin import copies, ledger_ids, saved_settings
from sourcekeep.ledger.base import files, storage
from sourcekeep.ledger.base.s3 import S3Url
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core import backup_records
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db import failures

_SQLITE_HEADER = b"SQLite format 3\0"
_LEDGER_METADATA = "sourcekeep-ledger"  # On an object, it tells whose backup that is without a download.
_UPLOAD_LOCK = "upload"


@dataclass(frozen=True)
class BackupReport:
    """The file that was written, and its size."""

    file: str
    bytes: int


def back_up(ledger: Ledger, permit: Permit, file: PathOrUrl) -> BackupReport:
    """Write a backup. An earlier one of the same name is replaced only once the new one is whole."""
    # 1. Make sure that nothing but a backup of this ledger would be replaced.
    check_target(ledger.config, file, _SQLITE_HEADER)
    if _beginning(file, 1) and not is_backup_of(ledger, file):
        raise Conflict(f"{file} exists, and is not a backup of this ledger.", "choose another file")

    # 2. Put the backup in the audit trail.
    with ledger.write() as tx:
        tx.record(permit, "backup")

    # 3. Copy the database as of one moment, and seal the settings into the copy.
    with _becoming(ledger, file) as scratch:
        copies.from_ledger(ledger.config, scratch, "DELETE")
        saved_settings.add_to_backup(ledger, scratch)
        size = scratch.stat().st_size

    # 4. Note when it was made, and where it is.
    backup_records.record_backup(ledger, "data", file, tx.clock.own)
    return BackupReport(file=str(file), bytes=size)


def is_backup_of(ledger: Ledger, file: PathOrUrl) -> bool:
    """Return whether a file that exists is a backup of this ledger."""
    if isinstance(file, S3Url):
        details = file.details()
        if details and _LEDGER_METADATA in details.metadata:
            return details.metadata[_LEDGER_METADATA] == ledger.id
    with copies.on_this_machine(ledger.config.home, file) as path:
        return ledger_ids.in_file(path) == ledger.id


def check_target(config: Config, file: PathOrUrl, *headers: bytes) -> None:
    """Raise unless a backup may be written to the file. It replaces only one that has one of these headers."""
    if isinstance(file, S3Url):
        storage.require_object_name(file)
    elif file.resolve() == config.database.resolve() or storage.is_within(file, config.keys):
        raise UsageError("A backup must be kept apart from the ledger and its keys.", "choose another file")
    elif not file.parent.is_dir():
        raise NotFound(f"The folder {file.parent} does not exist.", "create it, or choose another file")

    beginning = _beginning(file, max(map(len, headers)))
    if beginning and not beginning.startswith(headers):
        raise Conflict(f"{file} exists, and is not a backup of this kind.", "choose another file")


def _beginning(file: PathOrUrl, size: int) -> bytes:
    """Return the first bytes of a file, or none if there is no such file."""
    if not file.exists():
        return b""
    with file.open("rb") as stream:
        return stream.read(size)


@contextmanager
def _becoming(ledger: Ledger, file: PathOrUrl) -> Iterator[Path]:
    """Yield a scratch file. If the block ends well, it becomes the backup in one step."""
    if isinstance(file, Path):
        with _blaming_writes_on(file, file.parent), files.replacing(file) as scratch:
            yield scratch
        return
    home = ledger.config.home
    with ledger.locks.hold(_UPLOAD_LOCK), _blaming_writes_on(file, home):
        copies.remove_scratch_files(home, "upload")  # those of uploads that were killed
        with copies.scratch_file(home, "upload") as scratch:
            yield scratch
            file.upload(scratch, {_LEDGER_METADATA: ledger.id})


@contextmanager
def _blaming_writes_on(backup: PathOrUrl, folder: Path) -> Iterator[None]:
    """Report a write that fails as one to the folder of the scratch file, since copying only reads the ledger."""
    try:
        yield
    except (failures.Unwritable, sqlite3.Error) as error:
        cause = error.cause if isinstance(error, failures.Unwritable) else error
        raise StorageFailure(
            f"The backup {backup} could not be written: {cause}. The ledger is unharmed.",
            f"make room in {folder}, or choose a file on another disk",
        ) from error
