"""Read and write a pgvector table.

A table of any layout can be adopted. A sink is written in mem0's layout, and is switched in one transaction.
"""

import json
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple, Self

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from sourcekeep.ledger.base.batching import batches
from sourcekeep.plugins import Concern, Mode, OutsideItem, Place, PlaceError, Row, Target
from sourcekeep.repair.connectors import checks, mem0_leftovers, payloads, postgres

_LIST_COLUMNS = """SELECT attname, typname, atttypmod FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped"""
# Leaves out only a row whose `user_id` is the name of someone else, and in which none of the prefixes begins a text.
_OF_CONCERN = """WHERE jsonb_typeof({payload} -> {user}) IS DISTINCT FROM 'string'
    OR btrim({payload} ->> {user}, {whitespace}) = ANY({names}::text[]) OR {payload}::text ~ {prefixes}"""
# The rows come as JSON, and take the types of the table's own columns. A table may have no key for ON CONFLICT to use.
_UPDATE = """UPDATE {0} kept SET vector = sent.vector, payload = sent.payload
    FROM jsonb_populate_recordset(NULL::{0}, %s) sent WHERE kept.id = sent.id"""
_INSERT = """INSERT INTO {0} (id, vector, payload)
    SELECT id, vector, payload FROM jsonb_populate_recordset(NULL::{0}, %s) sent
    WHERE NOT EXISTS (SELECT FROM {0} kept WHERE kept.id = sent.id)"""
_ROWS_PER_WRITE = 500
_MOST_HNSW_DIMENSIONS = 2000
_SINK_COLUMNS = {"id", "vector", "payload"}
_VECTOR_TYPES = ("vector", "halfvec", "sparsevec")
_ANY_DIMENSIONS = -1  # the type modifier of a vector column that was declared without a size


@contextmanager
def open_table(place: Place, mode: Mode) -> Iterator[Target]:
    """Connect to the database, and check that the table suits the mode."""
    with postgres.open_database(place.address, mode) as db:
        table = Table(db, str(place.table))
        _check_columns(table.columns(), mode)
        entities = Table(db, f"{place.table}{mem0_leftovers.ENTITIES_SUFFIX}")
        yield mem0_leftovers.with_leftovers(table, entities, place, mode)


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

    def __init__(self, db: postgres.Database, name: str):
        self._db = db
        self._name = sql.Identifier(*name.split("."))
        self._where: sql.Composable = sql.SQL("")

    def narrowed(self, concern: Concern, field: str = payloads.MARKS_FIELD) -> Self:
        """Return a view without the rows that are plainly of no concern, if one column of jsonb says whose each is."""
        columns = self.columns()
        telling = [name for name in columns if name in (payloads.USER_FIELD, field, *payloads.NESTING_FIELDS)]
        if len(telling) != 1 or telling[0] not in payloads.NESTING_FIELDS or columns[telling[0]].type_name != "jsonb":
            return self
        if self._db.connection.info.parameter_status("server_encoding") != "UTF8":  # It could not take every name.
            return self

        view = copy(self)
        view._where = sql.SQL(_OF_CONCERN).format(
            payload=sql.Identifier(telling[0]),
            user=payloads.USER_FIELD,
            whitespace=payloads.WHITESPACE,
            names=["", *concern.subjects],
            prefixes="|".join(f'"{re.escape(prefix)}' for prefix in concern.mark_prefixes) or None,
        )
        return view

    def all_ids(self) -> list[str]:
        """Return the id of every row of a sink."""
        return [item_id for (item_id,) in self._execute("SELECT id::text FROM {}")]

    def columns(self) -> dict[str, Column]:
        """Return the table's columns by name. There are none if the table does not exist."""
        rows = self._db.execute(_LIST_COLUMNS, [self._name.as_string(self._db.connection)])
        return {name: Column(type_name, modifier) for name, type_name, modifier in rows}

    def held(self) -> Iterator[OutsideItem]:
        """Yield an item for each row. A row without an id is identified by its whole content."""
        for (columns,) in self._select_without_vectors():
            id_column = "id" if "id" in columns else "uuid"
            item_id = columns.get(id_column)
            if item_id in (None, ""):
                item_id = json.dumps(columns, sort_keys=True)
            columns.pop(id_column, None)
            yield payloads.to_item(item_id, payloads.from_columns(columns))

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

        The table is changed in place, and not swapped. So it keeps its indexes, constraints, owner and grants, and a
        write that the agent makes meanwhile is not lost.
        """
        current_ids = [row.item.id for row in rows]
        with self._locked_transaction():
            self._create_if_missing("uuid", dimensions)
            self._execute(
                "DELETE FROM {} WHERE payload ? %s AND id::text NOT IN (SELECT unnest(%s::text[]))",
                [payloads.MARKS_FIELD, current_ids],
            )
            self._resize(dimensions)
            self._upsert([row for row in rows if row.vector is not None], payloads.to_publish)

    def put(self, rows: Sequence[Row], dimensions: int) -> None:
        """Write each row under its own id, in one transaction. A new table has ids of text unless all are UUIDs."""
        checks.require_vectors(rows, dimensions)
        # A column of UUIDs would add hyphens to an id that has none.
        all_are_uuids = all(checks.is_uuid(row.item.id) and "-" in row.item.id for row in rows)
        with self._locked_transaction():
            self._create_if_missing("uuid" if all_are_uuids else "text", dimensions)
            columns = self.columns()
            if columns["id"].type_name == "uuid":
                checks.require_ids(rows, checks.is_uuid, "UUIDs")
            if columns["vector"].modifier not in (_ANY_DIMENSIONS, dimensions):
                raise PlaceError(f"is not a table of vectors of {dimensions} dimensions", "name a new table")
            self._upsert(rows, payloads.to_put)

    def _create_if_missing(self, id_type: str, dimensions: int) -> None:
        """Create the table with the indexes that mem0 gives its own. mem0 adds none to a table that it finds."""
        if self.columns():
            return
        self._db.execute("CREATE EXTENSION IF NOT EXISTS vector")
        self._execute(f"CREATE TABLE {{}} (id {id_type} PRIMARY KEY, vector vector({dimensions:d}), payload jsonb)")
        self._execute(f"CREATE INDEX ON {{}} USING gin (to_tsvector('simple', payload ->> '{payloads.LEMMAS_FIELD}'))")
        if dimensions <= _MOST_HNSW_DIMENSIONS:
            self._execute("CREATE INDEX ON {} USING hnsw (vector vector_cosine_ops)")

    def _resize(self, dimensions: int) -> None:
        """Make the column take vectors of this size, in place of the published ones. Its indexes are rebuilt."""
        column = self.columns()["vector"]
        if column.modifier in (_ANY_DIMENSIONS, dimensions):
            return
        # A pipeline's row keeps its id in a new space, so it may be there still.
        self._execute("DELETE FROM {} WHERE payload ? %s", [payloads.MARKS_FIELD])
        alter = sql.SQL("ALTER TABLE {} ALTER vector TYPE {}({})")
        try:
            self._db.execute(alter.format(self._name, sql.Identifier(column.type_name), dimensions))
        except (psycopg.DataError, psycopg.NotSupportedError, psycopg.errors.ProgramLimitExceeded) as error:
            problem = f"cannot be changed to hold vectors of {dimensions} dimensions ({error.diag.message_primary})"
            raise PlaceError(problem, "name a new table") from None

    def _select_without_vectors(self) -> list[tuple[payloads.Payload]]:
        """Return each row as one JSON object of all its columns but the vectors."""
        with self._locked_transaction():
            names = [name for name, column in self.columns().items() if column.type_name not in _VECTOR_TYPES]
            if not names:
                return []
            column_list = sql.SQL(", ").join(map(sql.Identifier, names))
            query = sql.SQL("SELECT to_jsonb(t) FROM (SELECT {} FROM {} {}) t").format(
                column_list, self._name, self._where
            )
            return self._db.execute(query).fetchall()

    def _upsert(self, rows: Sequence[Row], payload_of: Callable[[OutsideItem], payloads.Payload]) -> None:
        """Write the rows. One that is there is updated, so its other columns and the rows that refer to it stay."""
        rows_by_id = {row.item.id: row for row in rows}
        for batch in batches(rows_by_id.values(), _ROWS_PER_WRITE):
            records = Jsonb([_to_record(row, payload_of(row.item)) for row in batch])
            self._execute(_UPDATE, [records])
            self._execute(_INSERT, [records])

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


def _to_record(row: Row, payload: payloads.Payload) -> payloads.Payload:
    """Return a row's columns as JSON. The vector is a text, which every one of pgvector's dense types can read."""
    assert row.vector is not None
    vector = json.dumps([float(number) for number in row.vector])
    return {"id": row.item.id, "vector": vector, "payload": postgres.without_nul(payload)}
