"""The connector for a pgvector table.

A table of any layout can be adopted. A sink is written in mem0's layout, and is switched in one transaction.
"""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from sourcekeep.errors import BadSetting
from sourcekeep.ledger.db import postgres_waits
from sourcekeep.ledger.db.postgres import check_url
from sourcekeep.plugins import Mode, OutsideItem, PlaceError, Row, Target
from sourcekeep.repair.connectors import payloads
from sourcekeep.repair.connectors.locations import Location

_LIST_COLUMNS = """SELECT attname, typname, atttypmod FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped"""
_MAX_SILENT_SECONDS = 630  # a little over the statement timeout, which a frozen server does not keep
_SINK_COLUMNS = {"id", "vector", "payload"}
_VECTOR_TYPES = ("vector", "halfvec", "sparsevec")
_ANY_DIMENSIONS = -1  # the type modifier of a vector column that was declared without a size


@contextmanager
def connect(location: Location, mode: Mode) -> Iterator[Target]:
    """Connect to the database, and check that the table suits the mode."""
    with _open_database(location.address) as db:
        db.read_only = mode == "read"
        # A row that a security policy hid would be read back as gone. With row_security off, it is an error instead.
        db.execute("SET row_security = off; SET statement_timeout = '10min'; SET lock_timeout = '30s'")
        table = Table(db, str(location.table))
        _check_columns(table.columns(), mode)
        yield table


def _open_database(url: str) -> psycopg.Connection[Any]:
    try:
        check_url(url)
        return postgres_waits.connect(url, lambda waited: waited > _MAX_SILENT_SECONDS, autocommit=True)
    except BadSetting as error:
        raise PlaceError("has a malformed URL", error.next_step) from None
    except psycopg.OperationalError as error:
        first_line = str(error).splitlines()[0]
        _, _, cause = first_line.rpartition(": ")
        raise PlaceError(f"did not answer ({cause.strip()})") from None


def _check_columns(names: Collection[str], mode: Mode) -> None:
    if names:
        if mode != "read" and not _SINK_COLUMNS.issubset(names):
            raise PlaceError("is a table without the columns id, vector and payload", "name a new table")
        return
    # A missing table may have been renamed, or be out of this role's sight, so it cannot count as empty.
    if mode == "read":
        raise PlaceError("has no such table")
    if mode == "purge":
        raise PlaceError("has no such table", "put it back, or publish to it again")


class Column(NamedTuple):
    """A column's type, as PostgreSQL's catalogue has it."""

    type_name: str
    modifier: int  # for a vector, the number of its dimensions


class Table:
    """An open table, which need not exist until the first switch."""

    def __init__(self, db: psycopg.Connection[Any], name: str):
        self._db = db
        self._name = sql.Identifier(*name.split("."))

    def columns(self) -> dict[str, Column]:
        """Return the table's columns by name. There are none if the table does not exist."""
        rows = self._db.execute(_LIST_COLUMNS, [self._name.as_string(self._db)])
        return {name: Column(type_name, modifier) for name, type_name, modifier in rows}

    def held(self) -> Iterator[OutsideItem]:
        """Yield an item for each row. A row without an id is identified by its whole content."""
        for (fields,) in self._select_without_vectors():
            item_id = fields.get("id", fields.get("uuid"))
            if not item_id:
                item_id = json.dumps(fields, sort_keys=True)
            yield payloads.to_item(item_id, fields)

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return the vectors of those of these rows that have one."""
        rows = self._execute("SELECT id::text, vector::text FROM {} WHERE id::text = ANY(%s)", [list(ids)])
        return {item_id: json.loads(vector) for item_id, vector in rows if vector}

    def remove(self, ids: Collection[str]) -> None:
        """Delete these rows in one transaction."""
        with self._locked_transaction():
            self._execute("DELETE FROM {} WHERE id::text = ANY(%s)", [list(ids)])

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Replace the published rows in one transaction.

        The table is changed in place, and not swapped, so that a write that the agent makes meanwhile is not lost.
        """
        vector_type = f"vector({dimensions:d})"
        current_ids = [row.item.id for row in rows]
        with self._locked_transaction():
            if not self.columns():
                self._db.execute("CREATE EXTENSION IF NOT EXISTS vector")
                self._execute(f"CREATE TABLE {{}} (id uuid PRIMARY KEY, vector {vector_type}, payload jsonb)")
            self._execute(
                "DELETE FROM {} WHERE payload ? %s AND id::text NOT IN (SELECT unnest(%s::text[]))",
                [payloads.MARKS_FIELD, current_ids],
            )
            # The column can change its size only now that the old vectors are gone.
            if self.columns()["vector"].modifier not in (_ANY_DIMENSIONS, dimensions):
                self._execute(f"ALTER TABLE {{}} ALTER vector TYPE {vector_type}")
            self._insert_new(rows)

    def _select_without_vectors(self) -> list[tuple[payloads.Payload]]:
        """Return each row as one JSON object of all its columns but the vectors."""
        with self._locked_transaction():
            names = [name for name, column in self.columns().items() if column.type_name not in _VECTOR_TYPES]
            if not names:
                return []
            column_list = sql.SQL(", ").join(map(sql.Identifier, names))
            query = sql.SQL("SELECT to_jsonb(t) FROM (SELECT {} FROM {}) t").format(column_list, self._name)
            return self._db.execute(query).fetchall()

    def _insert_new(self, rows: Sequence[Row]) -> None:
        values = []
        for row in rows:
            if row.vector is not None:
                vector = json.dumps(list(row.vector))
                payload = Jsonb(payloads.from_item(row.item))
                values.append((row.item.id, vector, payload))
        insert = sql.SQL("INSERT INTO {} (id, vector, payload) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING")
        self._db.cursor().executemany(insert.format(self._name), values)

    @contextmanager
    def _locked_transaction(self) -> Iterator[None]:
        """Begin a transaction under the table's lock, which waits out the switch of a process killed in its commit."""
        lock_name = f"sourcekeep {self._name.as_string()}"
        with self._db.transaction():
            self._db.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [lock_name])
            yield

    def _execute(self, statement: str, values: Sequence[object] | None = None) -> psycopg.Cursor[Any]:
        """Run a statement in which `{}` stands for the table's name."""
        return self._db.execute(sql.SQL(statement).format(self._name), values)
