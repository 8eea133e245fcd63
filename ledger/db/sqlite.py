"""What is particular to SQLite: the file, connecting, transactions, bulk loading and errors."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Engine, Table

from sourcekeep.errors import SourcekeepError, StorageFailure
from sourcekeep.ledger.base import files, leases
from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.db.failures import Unsound, Unwritable

_ROWS_PER_STATEMENT = 128


def is_sqlite(db: Connection | Engine) -> bool:
    """Return whether the database is SQLite. If it is not, it is PostgreSQL."""
    return db.dialect.name == "sqlite"


def create_file(path: Path) -> None:
    """Create an empty database that only its owner can read, with the settings that SQLite keeps in the file."""
    files.create_private(path)
    db = files.connect(path)
    db.execute("PRAGMA page_size=16384")
    db.execute("PRAGMA journal_mode=WAL")
    db.close()


def connect(path: Path) -> sqlite3.Connection:
    """Open a connection whose commits are durable, and which writes no temporary file."""
    db = files.connect(path)
    db.execute("PRAGMA synchronous=FULL")
    db.execute("PRAGMA secure_delete=FAST")
    db.execute("PRAGMA temp_store=MEMORY")
    db.execute("PRAGMA cache_size=-12000")  # KiB; a batch of an import then stays in it until the commit
    return db


def begin(db: Connection, *, write: bool) -> None:
    """Begin a transaction. A writer waits here for its turn."""
    if write:
        db.exec_driver_sql("BEGIN IMMEDIATE")
    else:
        db.exec_driver_sql("BEGIN")


@contextmanager
def limiting_waits(db: Connection, wait: leases.Wait) -> Iterator[None]:
    """Limit each wait for a lock within the block, and then put the usual limit back."""
    db.exec_driver_sql(f"PRAGMA busy_timeout = {wait.milliseconds}")
    try:
        yield
    finally:
        if not db.invalidated:
            db.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * files.BUSY_SECONDS}")


def insert_many(db: Connection, table: Table, rows: Sequence[Sequence[Any]]) -> None:
    """Insert rows of plain values, many with each statement."""
    for batch in batches(rows, _ROWS_PER_STATEMENT):
        one_row = ", ".join("?" * len(batch[0]))
        placeholders = ", ".join([f"({one_row})"] * len(batch))
        values = tuple(chain.from_iterable(batch))
        db.exec_driver_sql(f"INSERT INTO {table.name} VALUES {placeholders}", values)


def explain(error: BaseException) -> SourcekeepError:
    """Return the error to show the user in place of one of SQLite's."""
    if files.means_damage(error):
        return Unsound(str(error))
    if files.means_unwritable(error):
        return Unwritable(str(error))
    return StorageFailure(f"The ledger's database failed: {error}.", files.advice(error))
