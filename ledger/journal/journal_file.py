"""A journal's entries in a SQLite file."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from sourcekeep.errors import OutOfStep, StorageFailure
from sourcekeep.ledger.base import files
from sourcekeep.ledger.journal.journal import REBUILD_JOURNAL, Entry

_SCHEMA = (
    "CREATE TABLE IF NOT EXISTS entries (kind TEXT NOT NULL, id TEXT NOT NULL, version INTEGER NOT NULL,"
    " sealed BLOB NOT NULL, PRIMARY KEY (kind, id))"
)
_MERGE = (
    "INSERT INTO entries VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
    " SET version = excluded.version, sealed = excluded.sealed WHERE excluded.version >= entries.version"
)
_PAGE = 1000
_FROM = f"SELECT * FROM entries WHERE kind = ? AND id >= ? ORDER BY id LIMIT {_PAGE + 1}"
_NAMED = "SELECT * FROM entries WHERE kind = ? AND id IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class JournalFile:
    path: Path

    def exists(self) -> bool:
        return self.path.exists()

    def create(self) -> None:
        try:
            self.path.parent.mkdir(mode=0o700, exist_ok=True)  # not its parents, which may be an unmounted disk
        except OSError as error:
            raise StorageFailure(
                f"The journal's folder {self.path.parent.parent} is not available: {error.strerror}.",
                "mount or create it, or correct journal.mirror in sourcekeep.toml",
            ) from error
        with files.replacing(self.path) as scratch, files.transaction(scratch, write=True) as db:
            db.execute(_SCHEMA)

    def merge(self, entries: Iterable[Entry]) -> None:
        with self._transaction(write=True) as db:
            db.executemany(_MERGE, entries)

    def entries(self, kind: str | None = None, ids: list[str] | None = None) -> Iterator[Entry]:
        """A page at a time, so that memory does not grow with the journal, and no writer waits for the caller."""
        for each in [kind] if kind else [row[0] for row in self._read("SELECT DISTINCT kind FROM entries")]:
            if ids is not None:
                yield from map(Entry._make, self._read(_NAMED, each, orjson.dumps(ids).decode()))
                continue
            page = self._read(_FROM, each, "")
            while len(page) > _PAGE:
                yield from map(Entry._make, page[:-1])
                page = self._read(_FROM, each, page[-1][1])
            yield from map(Entry._make, page)

    def _read(self, query: str, *values: str) -> list[Any]:
        with self._transaction(write=False) as db:
            return db.execute(query, values).fetchall()

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        if not self.exists():
            raise OutOfStep(f"The journal {self.path} is missing.", REBUILD_JOURNAL)
        try:
            with files.transaction(self.path, write=write) as db:
                yield db
        except sqlite3.Error as error:
            if files.means_damage(error):
                message = f"The journal {self.path} is unreadable: {error}."
                raise OutOfStep(message, f"move it away, then {REBUILD_JOURNAL}") from error
            raise StorageFailure(f"The journal {self.path} failed: {error}.", files.advice(error)) from error
