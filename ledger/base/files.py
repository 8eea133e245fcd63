"""Files and SQLite databases that only their owner can read, written durably, and what SQLite's errors mean."""

import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sourcekeep.ledger.base import leases

BUSY_SECONDS = 60  # how long SQLite waits for a file that is locked
_SIDE_FILES = ("-journal", "-wal", "-shm")  # SQLite leaves these beside a file that it failed to write
_PRIMARY_CODE = 0xFF  # the bits of an extended SQLite error code that give its general kind
_DAMAGE_ERRORS = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT)
_WRITE_ERRORS = (
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_IOERR_WRITE,
    sqlite3.SQLITE_IOERR_FSYNC,
    sqlite3.SQLITE_IOERR_TRUNCATE,
    sqlite3.SQLITE_IOERR_SHMSIZE,
)


def private_folder(path: Path) -> None:
    """Make a folder that only its owner can enter, unless it exists."""
    path.mkdir(mode=0o700, parents=True, exist_ok=True)


def create_private(path: Path) -> None:
    """Make an empty file that only its owner can read, unless it exists.

    Call this before SQLite opens a new database, since SQLite gives its side files the mode of the database.
    """
    path.touch(mode=0o600)
    _sync(path.parent)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a private scratch file. If the block ends well, it takes the place of `path` in one durable step."""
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
    """Write a file that only its owner can read. A crash leaves the old content or the new, never a part."""
    with replacing(path) as scratch:
        scratch.write_bytes(data)


def connect(path: Path, mode: str = "rw") -> sqlite3.Connection:
    """Open a database that must exist: a missing file is never replaced by an empty one."""
    uri = f"{path.absolute().as_uri()}?mode={mode}"
    return sqlite3.connect(uri, uri=True, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)


@contextmanager
def transaction(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """Run one transaction on a fresh connection, so that a replaced or removed file is noticed at once.

    A rollback journal and secure_delete leave no old value behind, which a write-ahead log would.
    """
    with closing(connect(path)) as db:
        if write:
            db.execute("PRAGMA secure_delete=ON")
            db.execute("PRAGMA synchronous=EXTRA")  # also makes the removal of the rollback journal durable
            db.execute("BEGIN IMMEDIATE")
        else:
            db.execute("BEGIN")
        yield db
        if write:
            leases.require_held()
        db.execute("COMMIT")


def means_damage(error: BaseException) -> bool:
    """Return whether a SQLite error comes from what is in the file, rather than from the disk or a lock."""
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
    return (code & _PRIMARY_CODE) in _DAMAGE_ERRORS


def means_unwritable(error: BaseException) -> bool:
    """Return whether a SQLite error comes from a disk that is full or refuses writes."""
    return getattr(error, "sqlite_errorcode", None) in _WRITE_ERRORS


def means_locked(error: BaseException) -> bool:
    """Return whether a SQLite error comes from a wait for a lock that ran out."""
    code = getattr(error, "sqlite_errorcode", 0)
    return (code & _PRIMARY_CODE) == sqlite3.SQLITE_BUSY


def advice(error: BaseException) -> str:
    """Return the next step for a user after a SQLite error that does not mean damage."""
    if means_locked(error):
        return "resume or end the process that keeps it locked, then try again"
    return "check the disk, then try again"


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
