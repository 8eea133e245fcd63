"""What differs between the SQLite and the PostgreSQL form of LangGraph's Store.

LangGraph's own `setup` creates the tables. Rows are written here in SQL, since its `put` cannot keep an item's dates.
"""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any, NoReturn, Protocol

import numpy as np

from sourcekeep.ledger.base import files
from sourcekeep.plugins import Mode, Place, PlaceError
from sourcekeep.repair.connectors import sqlite_files

if TYPE_CHECKING:
    from sourcekeep.repair.connectors import postgres

SqlRow = dict[str, Any]

_BYTES_PER_NUMBER = 4


class Database(Protocol):
    """An open database that holds a store, or is about to."""

    user_as_json: str  # an SQL expression for the JSON text of a value's `user_id`, which is "null" if it has none

    def run(self, statement: str, values: Sequence[object] = ()) -> list[SqlRow]:
        """Run a statement in which `?` stands for each value, and return its rows."""

    def transaction(self) -> AbstractContextManager[object]:
        """Commit what the block writes, or none of it."""

    def columns(self, table: str) -> set[str]:
        """Return the names of a table's columns. There are none if the table does not exist."""

    def set_up(self, dimensions: int) -> None:
        """Have LangGraph create its tables, and that of vectors too unless `dimensions` is 0."""

    def dimensions(self) -> int | None:
        """Return the size that a vector in the table `store_vectors` must have, or None if it may have any."""

    def compact(self) -> None:
        """Take the bytes of deleted rows out of the files, if they can be reached."""

    def encode_value(self, value: dict[str, Any]) -> object:
        """Return an item's value as LangGraph stores it."""

    def encode_time(self, time: datetime) -> object:
        """Return a time as LangGraph stores it."""

    def encode_vector(self, vector: Sequence[float]) -> object:
        """Return a vector as LangGraph stores it."""

    def decode_vector(self, stored: Any) -> list[float]:
        """Return the numbers of a stored vector."""


@contextmanager
def open_database(place: Place, mode: Mode) -> Iterator[Database]:
    """Open the file or the server that the place names."""
    if place.path is None:
        from sourcekeep.repair.connectors import postgres

        with postgres.open_database(place.address, mode) as server:
            yield Postgres(server)
        return

    if not place.path.exists():
        if mode != "publish":
            raise PlaceError("is not there", "mount it, or publish to it again")
        files.create_private(place.path)
    with sqlite_files.open_file(place.path, write=mode != "read") as db:
        yield Sqlite(db)


class Sqlite:
    """A `Database` in the layout of LangGraph's SqliteStore."""

    user_as_json = """CASE json_type(CAST(value AS TEXT), '$.user_id') WHEN 'true' THEN 'true' WHEN 'false' THEN 'false'
        ELSE json_quote(json_extract(CAST(value AS TEXT), '$.user_id')) END"""

    def __init__(self, db: sqlite3.Connection):
        self._db = db

    def run(self, statement: str, values: Sequence[object] = ()) -> list[SqlRow]:
        return [dict(row) for row in self._db.execute(statement, values)]

    def transaction(self) -> AbstractContextManager[object]:
        return sqlite_files.transaction(self._db)

    def columns(self, table: str) -> set[str]:
        return sqlite_files.columns(self._db, table)

    def set_up(self, dimensions: int) -> None:
        from langgraph.store.sqlite import SqliteStore

        SqliteStore(self._db).setup()
        if not dimensions:
            return
        # Given an index, `setup` would load an extension, which many builds of Python cannot. The table needs none.
        with self.transaction():
            self._db.execute("CREATE TABLE IF NOT EXISTS vector_migrations (v INTEGER PRIMARY KEY)")
            for version, statement in enumerate(SqliteStore.VECTOR_MIGRATIONS):
                self._db.execute(statement)
                self._db.execute("INSERT OR IGNORE INTO vector_migrations (v) VALUES (?)", [version])

    def dimensions(self) -> int | None:
        rows = self.run("SELECT length(embedding) AS size FROM store_vectors WHERE embedding IS NOT NULL LIMIT 1")
        if not rows:
            return None
        return int(rows[0]["size"]) // _BYTES_PER_NUMBER

    def compact(self) -> None:
        sqlite_files.compact(self._db)

    def encode_value(self, value: dict[str, Any]) -> object:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode()

    def encode_time(self, time: datetime) -> object:
        # LangGraph compares times as text with CURRENT_TIMESTAMP, which has this form.
        return time.astimezone(UTC).replace(tzinfo=None).isoformat(" ")

    def encode_vector(self, vector: Sequence[float]) -> object:
        return np.asarray(vector, np.float32).tobytes()

    def decode_vector(self, stored: Any) -> list[float]:
        return [float(number) for number in np.frombuffer(stored, np.float32)]


class Postgres:
    """A `Database` in the layout of LangGraph's PostgresStore."""

    user_as_json = "coalesce((value -> 'user_id')::text, 'null')"

    def __init__(self, db: "postgres.Database"):
        self._db = db

    def run(self, statement: str, values: Sequence[object] = ()) -> list[SqlRow]:
        cursor = self._db.execute(statement.replace("?", "%s"), values)
        if cursor.description is None:
            return []
        names = [column.name for column in cursor.description]
        return [dict(zip(names, row, strict=True)) for row in cursor]

    def transaction(self) -> AbstractContextManager[object]:
        return self._db.transaction()

    def columns(self, table: str) -> set[str]:
        return set(self._type_modifiers(table))

    def set_up(self, dimensions: int) -> None:
        from langgraph.store.postgres import PostgresStore

        PostgresStore(self._db.connection, index=_index_config(dimensions)).setup()

    def dimensions(self) -> int | None:
        size = self._type_modifiers("store_vectors")["embedding"]
        if size < 0:  # The column was declared without a size.
            return None
        return size

    def compact(self) -> None:
        """Do nothing, since PostgreSQL reuses freed pages in its own time."""

    def encode_value(self, value: dict[str, Any]) -> object:
        from sourcekeep.repair.connectors import postgres

        return json.dumps(postgres.without_nul(value))

    def encode_time(self, time: datetime) -> object:
        return time

    def encode_vector(self, vector: Sequence[float]) -> object:
        return json.dumps([float(number) for number in vector])

    def decode_vector(self, stored: Any) -> list[float]:
        return list(json.loads(stored))

    def _type_modifiers(self, table: str) -> dict[str, int]:
        query = "SELECT * FROM pg_attribute WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped"
        return {row["attname"]: row["atttypmod"] for row in self.run(query, [table])}


def _index_config(dimensions: int) -> Any:
    """Return the `index` with which LangGraph makes the table of vectors. The agent's own setup adds its ANN index."""
    if not dimensions:
        return None
    return {"dims": dimensions, "embed": _never_embed, "ann_index_config": {"kind": "flat"}}


def _never_embed(texts: Sequence[str]) -> NoReturn:
    raise AssertionError("Setting up a store embeds nothing.")
