"""A pgvector table. It is written in mem0's layout, and switched in one transaction."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql
from psycopg.types.json import Jsonb

from sourcekeep.errors import BadSetting
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.ledger.db import postgres_waits
from sourcekeep.ledger.db.postgres import check_url
from sourcekeep.repair.connectors import payloads
from sourcekeep.repair.connectors.locations import Failure, Location, Mode
from sourcekeep.repair.connectors.protocol import Row

_COLUMNS = """SELECT attname, typname, atttypmod FROM pg_attribute JOIN pg_type ON pg_type.oid = atttypid
    WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped"""
_SILENT_SECONDS = 630  # a little over the statement timeout, which a frozen server does not keep
_VECTOR_TYPES = ("vector", "halfvec", "sparsevec")


@contextmanager
def connect(location: Location, mode: Mode) -> Iterator["Table"]:
    try:
        check_url(location.address)
        db = postgres_waits.connect(location.address, lambda waited: waited > _SILENT_SECONDS, autocommit=True)
    except BadSetting as error:
        raise Failure("has a malformed URL", error.next_step) from None
    except psycopg.OperationalError as error:
        raise Failure(f"did not answer ({str(error).splitlines()[0].rpartition(': ')[2].strip()})") from None
    with db:
        db.read_only = mode == "read"
        # A row that a security policy hid would be read back as gone; with this, it is an error instead.
        db.execute("SET row_security = off; SET statement_timeout = '10min'; SET lock_timeout = '30s'")
        table = Table(db, str(location.table))
        if mode != "publish" and not table.columns():  # it may be renamed, or out of this role's sight
            raise Failure("has no such table", None if mode == "read" else "put it back, or publish to it again")
        if mode != "read" and table.columns() and not table.columns().keys() >= {"id", "vector", "payload"}:
            raise Failure("is a table without the columns id, vector and payload", "name a new table")
        yield table


class Table:
    def __init__(self, db: psycopg.Connection[Any], name: str):
        self._db, self._name = db, sql.Identifier(*name.split("."))

    def columns(self) -> dict[str, tuple[str, int]]:
        rows = self._db.execute(_COLUMNS, [self._name.as_string(self._db)])
        return {name: (kind, modifier) for name, kind, modifier in rows}

    def held(self) -> Iterator[Held]:
        with self._transaction():
            names = [sql.Identifier(name) for name, (kind, _) in self.columns().items() if kind not in _VECTOR_TYPES]
            query = sql.SQL("SELECT to_jsonb(t) FROM (SELECT {} FROM {}) t").format(
                sql.SQL(", ").join(names), self._name
            )
            rows = self._db.execute(query).fetchall() if names else []
        for (row,) in rows:
            yield payloads.read(row.get("id", row.get("uuid")) or json.dumps(row, sort_keys=True), row)

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        rows = self._run("SELECT id::text, vector::text FROM {} WHERE id::text = ANY(%s)", [list(ids)])
        return {item_id: json.loads(vector) for item_id, vector in rows if vector}

    def remove(self, ids: Collection[str]) -> None:
        with self._transaction():
            self._run("DELETE FROM {} WHERE id::text = ANY(%s)", [list(ids)])

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """The table is changed in place, not swapped, so a write that the agent makes meanwhile is not lost."""
        vector = f"vector({dimensions:d})"
        with self._transaction():
            if not self.columns():
                self._db.execute("CREATE EXTENSION IF NOT EXISTS vector")
                self._run(f"CREATE TABLE {{}} (id uuid PRIMARY KEY, vector {vector}, payload jsonb)")
            self._run(
                "DELETE FROM {} WHERE payload ? %s AND id::text NOT IN (SELECT unnest(%s::text[]))",
                [payloads.MARKS, [row.item.id for row in rows]],
            )
            if self.columns()["vector"][1] not in (-1, dimensions):
                self._run(f"ALTER TABLE {{}} ALTER vector TYPE {vector}")
            self._db.cursor().executemany(
                sql.SQL("INSERT INTO {} (id, vector, payload) VALUES (%s, %s, %s) ON CONFLICT DO NOTHING").format(
                    self._name
                ),
                [
                    (row.item.id, json.dumps(list(row.vector)), Jsonb(payloads.payload(row.item)))
                    for row in rows
                    if row.vector is not None
                ],
            )

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        """The lock waits out the switch of a process that was killed as it committed."""
        with self._db.transaction():
            self._db.execute("SELECT pg_advisory_xact_lock(hashtext(%s))", [f"sourcekeep {self._name.as_string()}"])
            yield

    def _run(self, statement: str, values: Sequence[object] | None = None) -> psycopg.Cursor[Any]:
        return self._db.execute(sql.SQL(statement).format(self._name), values)
