"""A journal's entries in a SQLite file."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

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
_PAGE_SIZE = 1000
# A row beyond the page says where the next page starts.
_SELECT_PAGE = f"SELECT * FROM entries WHERE kind = ? AND id >= ? ORDER BY id LIMIT {_PAGE_SIZE + 1}"
_SELECT_BY_ID = "SELECT * FROM entries WHERE kind = ? AND id IN (SELECT value FROM json_each(?))"


@dataclass(frozen=True)
class JournalFile:
    """A journal's shelf in one file: beside the keys, or as a mirror. Shelf says what its methods do."""

    path: Path

    def exists(self) -> bool:
        return self.path.exists()

    def create(self) -> None:
        folder = self.path.parent
        try:
            folder.mkdir(mode=0o700, exist_ok=True)  # not its parents, which may be an unmounted disk
        except OSError as error:
            raise StorageFailure(
                f"The journal's folder {folder.parent} is not available: {error.strerror}.",
                "mount or create it, or correct journal.mirror in sourcekeep.toml",
            ) from error
        with files.replacing(self.path) as scratch, files.transaction(scratch, write=True) as db:
            db.execute(_SCHEMA)

    def merge(self, entries: Iterable[Entry]) -> None:
        with self._transaction(write=True) as db:
            db.executemany(_MERGE, entries)

    def entries(self, kind: str | None = None, ids: list[str] | None = None) -> Iterator[Entry]:
        if not kind:
            for stored_kind in self._list_kinds():
                yield from self.entries(stored_kind, ids)
        elif ids is None:
            yield from self._all_of_kind(kind)
        else:
            ids_json = orjson.dumps(ids).decode()
            yield from self._select(_SELECT_BY_ID, kind, ids_json)

    def _all_of_kind(self, kind: str) -> Iterator[Entry]:
        """Read a page at a time, so that memory does not grow with the journal, and no writer waits for the caller."""
        page = self._select(_SELECT_PAGE, kind, "")
        while len(page) > _PAGE_SIZE:
            start_of_next = page.pop()
            yield from page
            page = self._select(_SELECT_PAGE, kind, start_of_next.id)
        yield from page

    def _list_kinds(self) -> list[str]:
        with self._transaction(write=False) as db:
            return [kind for (kind,) in db.execute("SELECT DISTINCT kind FROM entries")]

    def _select(self, query: str, *parameters: str) -> list[Entry]:
        with self._transaction(write=False) as db:
            rows = db.execute(query, parameters).fetchall()
        return list(map(Entry._make, rows))

    @contextmanager
    def _transaction(self, *, write: bool) -> Iterator[sqlite3.Connection]:
        """Open a transaction. A missing or damaged file is OutOfStep, and any other failure a StorageFailure."""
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
