"""Choose the format of another program's database by its tables, and open one that is in a SQLite file."""

import io
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import IO

from sourcekeep.ledger.base import files
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.format_types import Database, DatabaseFormat, Row
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.registry import Registry
from sourcekeep.results import Skipped

MAX_PIPED_BYTES = 128 << 20  # SQLite cannot read a stream, so a database that is no file of its own is held in memory.

_SQLITE_HEADER = b"SQLite format 3\0"
_LOG_HEADERS = (b"\x37\x7f\x06\x82", b"\x37\x7f\x06\x83")
_LOG_SUFFIX = "-wal"
_JOURNAL_MODE = slice(18, 20)  # in the header
_WITHOUT_LOG = b"\1\1"


class UnknownTables(Exception):
    """No importer reads a database. This is raised before any of its records is given out."""


def choose_format(database: Database, options: Options, registry: Registry) -> DatabaseFormat:
    """Return the format that has this database's tables, or raise UnknownTables."""
    for format in registry.database_formats.values():
        if options.format in (None, format.name) and format.recognises(database):
            return format
    if options.format:
        raise UnknownTables(f"it is a database without the tables of the format '{options.format}'")
    names = ", ".join(sorted(registry.database_formats))
    raise UnknownTables(f"it is a database without the tables of a format that Sourcekeep reads ({names})")


def is_sqlite(head: bytes) -> bool:
    """Return whether a file that begins with these bytes is a SQLite database."""
    return head.startswith(_SQLITE_HEADER)


def is_log(head: bytes) -> bool:
    """Return whether a file that begins with these bytes is the write-ahead log of a SQLite database."""
    return head.startswith(_LOG_HEADERS)


def is_read_with_its_database(log: Path | None) -> bool:
    """Return whether a write-ahead log lies where SQLite finds it."""
    return log is not None and _is_sqlite_file(Path(str(log).removesuffix(_LOG_SUFFIX)))


def read_sqlite(
    name: str, stream: IO[bytes], path: Path | None, options: Options, registry: Registry
) -> Iterator[Record | Skipped]:
    """Yield the records of a SQLite database. `path` is the file that the stream comes from, if there is one."""
    try:
        connection = _open_file(path) if path and _is_sqlite_file(path) else _open_in_memory(stream)
        if connection is None:
            limit = MAX_PIPED_BYTES >> 20
            yield Skipped(
                name, f"a database of over {limit} MiB can only be read as a file of its own, on this machine"
            )
            return
        with closing(connection):
            database = _Sqlite(name, connection)
            yield from choose_format(database, options, registry).read(database, options)
    except sqlite3.Error as error:  # Its message may quote the database.
        cause = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
        yield Skipped(name, f"the database is damaged, cut short or locked, so not all of it was read ({cause})")


def _is_sqlite_file(path: Path) -> bool:
    """Return whether the path is the database itself, and not a pipe or a packed copy."""
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return is_sqlite(stream.read(len(_SQLITE_HEADER)))


def _open_file(path: Path) -> sqlite3.Connection:
    """Open a database for reading, with the changes that are still in its write-ahead log."""
    connection = files.connect(path, "ro")
    try:
        connection.execute("PRAGMA schema_version")
    except sqlite3.Error as error:
        connection.close()
        # SQLite wants to make a log even to read, which it cannot on a read-only disk. With none there, none is missed.
        cannot_make_log = error.sqlite_errorname in ("SQLITE_CANTOPEN", "SQLITE_READONLY_DIRECTORY")
        if not cannot_make_log or Path(f"{path.resolve()}{_LOG_SUFFIX}").exists():
            raise
        return files.connect(path, "ro&immutable=1")
    return connection


def _open_in_memory(stream: IO[bytes]) -> sqlite3.Connection | None:
    """Return a copy of the database in memory, or None if it is over the limit."""
    copy = io.BytesIO()
    while more := stream.read(1 << 20):
        copy.write(more)
        if copy.tell() > MAX_PIPED_BYTES:
            return None
    content = copy.getbuffer()
    if len(content) >= _JOURNAL_MODE.stop:
        content[_JOURNAL_MODE] = _WITHOUT_LOG  # A database in memory can have no write-ahead log.
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.deserialize(content)
    return connection


class _Sqlite:
    """Each query is a transaction of its own, so that a long import does not hold up the program that writes."""

    def __init__(self, name: str, connection: sqlite3.Connection):
        self.name = name
        self._connection = connection
        connection.row_factory = sqlite3.Row
        connection.text_factory = lambda text: text.decode(errors="replace")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("PRAGMA temp_store = MEMORY")  # No text may reach a temporary file.

    def columns(self, table: str) -> set[str]:
        # A view is code, which may never end.
        if not self.rows("SELECT name FROM sqlite_master WHERE type = 'table' AND name = ?", table):
            return set()
        return {row["name"] for row in self.rows("SELECT name FROM pragma_table_info(?)", table)}

    def rows(self, query: str, *values: object) -> list[Row]:
        return [dict(row) for row in self._connection.execute(query, values)]
