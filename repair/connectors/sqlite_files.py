"""Read another program's SQLite file, and delete from it so that no bytes are left."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from sourcekeep.ledger.base import files
from sourcekeep.plugins import PlaceError

_HEADER = b"SQLite format 3\0"


@contextmanager
def open_file(path: Path, *, write: bool) -> Iterator[sqlite3.Connection]:
    """Open a database that exists. Its rows can be read by the names of their columns."""
    with closing(files.connect(path, "rw" if write else "ro")) as db:
        db.row_factory = sqlite3.Row
        if write:
            db.execute("PRAGMA secure_delete = ON")
        yield db


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Commit what the block writes, or none of it."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield


def columns(db: sqlite3.Connection, table: str) -> set[str]:
    """Return the names of a table's columns. There are none if the table does not exist."""
    return {name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])}


def has_columns(path: Path, table: str, names: set[str]) -> bool:
    """Tell whether the path is a SQLite file with such a table."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        if stream.read(len(_HEADER)) != _HEADER:
            return False
    with open_file(path, write=False) as db:
        return names.issubset(columns(db, table))


def compact(db: sqlite3.Connection) -> None:
    """Rewrite the file without its free pages, and empty its write-ahead log. Both may hold what its owner deleted."""
    db.execute("VACUUM")
    is_blocked, _, _ = db.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
    if is_blocked:
        raise PlaceError("has a write-ahead log that another program is reading", "let that program finish")
