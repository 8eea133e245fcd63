"""Owner-only files, written durably."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sourcekeep.ledger.base import leases

BUSY_SECONDS = 60  # how long SQLite waits for a file that is locked
_SIDE_FILES = ("-journal", "-wal", "-shm")  # SQLite leaves these beside a file that it failed to write
_WRITE_ERRORS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR_WRITE,
    sqlite3.SQLITE_IOERR_FSYNC,
    sqlite3.SQLITE_IOERR_TRUNCATE,
    sqlite3.SQLITE_IOERR_SHMSIZE,
)


def private_folder(path: Path) -> None:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def create_private(path: Path) -> None:
    """SQLite gives its side files the mode of the database, so the database is made first."""
    path.touch(mode=0o600)
    _sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A private scratch file that takes the place of `path` if the block ends well."""
    descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    os.close(descriptor)
    scratch = Path(name)
    try:
        yield scratch
        _sync(scratch)
        leases.require_held()
        scratch.replace(path)
        _sync(path.parent)
    except OSError as error:
        error.filename = error.filename or str(path)  # a write to a full disk names no file
        raise
    finally:
        for ending in ("", *_SIDE_FILES):
            Path(name + ending).unlink(missing_ok=True)


def write_private(path: Path, data: bytes) -> None:
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    """Open a database that must exist: a missing file is never replaced by an empty one."""
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)


@contextmanager
def transaction(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """One transaction on a fresh connection, so that a replaced or removed file is noticed at once.

    A rollback journal and secure_delete leave no old value behind, which a write-ahead log would.
    """
    with closing(connect(path)) as db:
        if write:
            db.execute("PRAGMA secure_delete=ON")
            db.execute("PRAGMA synchronous=EXTRA")  # also makes the removal of the rollback journal durable
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        yield db
        if write:
            leases.require_held()
        db.execute("COMMIT")


def means_damage(error: BaseException) -> bool:
    """Whether a SQLite error comes from what is in the file, rather than from the disk or a lock."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR) & 0xFF
    return code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)


def means_unwritable(error: BaseException) -> bool:
    """Whether a SQLite error comes from a disk that is full or refuses writes."""
    return getattr(error, "sqlite_errorcode", None) in _WRITE_ERRORS


def means_locked(error: BaseException) -> bool:
    """Whether a SQLite error comes from a wait for a lock that ran out."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def advice(error: BaseException) -> str:
    """The next step after a SQLite error that does not mean damage."""
    if means_locked(error):
        return "resume or end the process that keeps it locked, then try again"
    return "check the disk, then try again"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
