"""Read and write the rows of any table, in the same way on SQLite and PostgreSQL.

Nothing here checks or computes a row's keyed hash. Use core/guarded.py for the guarded tables.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar

from sqlalchemy import ColumnElement, Connection, CursorResult, Insert, Select, func, select
from sqlalchemy.dialects import sqlite as sqlite_dialect

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.db import postgres, sqlite
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.db.tables import BaseRow, table

Model = TypeVar("Model", bound=BaseRow)
_ROWS_PER_FETCH = 1000
_ROWS_PER_COPY = 200
_UNDECODABLE = (TypeError, ValueError)  # SQLite lets a column hold a value of any type


class PageClauses(NamedTuple):
    """The ORDER BY and WHERE clauses that select the page after a cursor."""

    order: ColumnElement[Any]
    condition: ColumnElement[bool]


def rows(db: Connection, model: type[Model], *where: Any, order: Any = None, limit: int | None = None) -> list[Model]:
    """Return the rows that meet all the conditions. Raise IntegrityFailure if one cannot be decoded."""
    query = select(table(model)).where(*where).order_by(order).limit(limit)
    try:
        return [model(**row) for row in db.execute(query).mappings()]
    except _UNDECODABLE:
        raise IntegrityFailure(f"A row of '{model.__tablename__}' is damaged.", RESTORE_LEDGER) from None


def first(db: Connection, model: type[Model], *where: Any, order: Any = None) -> Model | None:
    """Return the first row that meets all the conditions, or None if there is none."""
    matches = rows(db, model, *where, order=order, limit=1)
    if not matches:
        return None
    return matches[0]


def readable_rows(db: Connection, model: type[BaseRow]) -> Iterator[dict[str, Any]]:
    """Yield the values of each of a table's rows, by column. Skip a row that cannot be decoded."""
    result = db.execute(select(table(model))).mappings()
    while True:
        try:
            row = result.fetchone()
        except _UNDECODABLE:
            continue
        if row is None:
            return
        yield dict(row)


def stream(db: Connection, query: Select[*tuple[Any, ...]]) -> CursorResult[*tuple[Any, ...]]:
    """Return a result that fetches its rows as they are read. PostgreSQL would otherwise send them all first."""
    return db.execute(query.execution_options(yield_per=_ROWS_PER_FETCH))


def count(db: Connection, model: type[BaseRow]) -> int:
    """Return the number of rows in a table."""
    query = select(func.count()).select_from(table(model))
    return db.execute(query).scalar_one()


def next_id(db: Connection, model: type[BaseRow]) -> int:
    """Return one more than the highest id in a table, or 1 if it is empty."""
    query = select(func.max(table(model).c.id))
    highest = db.execute(query).scalar_one() or 0
    return int(highest) + 1


def paged(column: Any, after: int, descending: bool) -> PageClauses:
    """Return the clauses for the rows that follow the cursor `after` in a column. The first page's cursor is -1."""
    if not descending:
        return PageClauses(column, column > after)
    if after < 0:
        return PageClauses(column.desc(), column > after)  # which every row meets
    return PageClauses(column.desc(), column < after)


def save(db: Connection, row: BaseRow) -> None:
    """Insert a row, or replace the one that has its primary key."""
    model = type(row)
    values = {column.name: getattr(row, column.name) for column in table(model).columns}
    upsert(db, model, [values])


def upsert(db: Connection, model: type[BaseRow], values: Sequence[Mapping[str, Any]]) -> None:
    """Insert or replace several rows, each given as the values of all its columns."""
    if values:
        statement = _upsert_statement(model, db.dialect.name)
        db.execute(statement, values)


def upsert_plain(db: Connection, model: type[BaseRow], columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Insert or replace rows whose values need no conversion. On SQLite this takes a third of upsert()'s time.

    `columns` names all of the table's columns, in the order in which each row holds them.
    """
    if not rows:
        return
    if not sqlite.is_sqlite(db):
        by_column = [dict(zip(columns, row, strict=True)) for row in rows]
        upsert(db, model, by_column)
        return
    positions = [columns.index(column.name) for column in table(model).columns]
    in_table_order = itemgetter(*positions)
    values = list(map(in_table_order, rows))
    db.exec_driver_sql(_sqlite_upsert_text(model), values)


def insert_many(db: Connection, model: type[BaseRow], values: list[Any]) -> None:
    """Insert new rows in the database's fastest way. Each is a tuple of plain values, in the order of the columns."""
    if sqlite.is_sqlite(db):
        sqlite.insert_many(db, table(model), values)
    else:
        postgres.insert_many(db, table(model), values)


def remove(db: Connection, model: type[BaseRow], *where: Any) -> None:
    """Delete the rows that meet all the conditions."""
    db.execute(table(model).delete().where(*where))


def copy_all(source: Connection, target: Connection) -> None:
    """Make every table of the target hold the source's rows, and no others."""
    for ledger_table in BaseRow.metadata.sorted_tables:
        target.execute(ledger_table.delete())
        source_rows = stream(source, select(ledger_table)).mappings()
        for batch in source_rows.partitions(_ROWS_PER_COPY):
            values = [dict(row) for row in batch]
            target.execute(ledger_table.insert(), values)


@cache
def _upsert_statement(model: type[BaseRow], dialect_name: str) -> Insert:
    dialect = import_module(f"sqlalchemy.dialects.{dialect_name}")  # so that SQLite's users never load PostgreSQL's
    insert = dialect.insert(table(model))
    key_columns = [column.name for column in table(model).primary_key]
    new_values = {column.name: column for column in insert.excluded if column.name not in key_columns}
    statement: Insert = insert.on_conflict_do_update(index_elements=key_columns, set_=new_values)
    return statement


@cache
def _sqlite_upsert_text(model: type[BaseRow]) -> str:
    statement = _upsert_statement(model, "sqlite")
    return str(statement.compile(dialect=sqlite_dialect.dialect()))
