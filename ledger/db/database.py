"""Connections to the ledger's database, its migrations, and row helpers."""

import os
import sqlite3
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from itertools import chain
from operator import itemgetter
from pathlib import Path
from typing import Any, TypeVar

from sqlalchemy import (
    Connection,
    CursorResult,
    Engine,
    Executable,
    QueuePool,
    RowMapping,
    Select,
    create_engine,
    func,
    inspect,
    select,
)
from sqlalchemy.dialects import sqlite
from sqlalchemy.exc import DBAPIError
from sqlmodel import SQLModel

from sourcekeep.errors import IntegrityFailure, SourcekeepError, StorageFailure
from sourcekeep.ledger.base import files, leases
from sourcekeep.ledger.base.batching import batches
from sourcekeep.ledger.db import postgres
from sourcekeep.ledger.db.tables import EventRow, table
from sourcekeep.ledger.keys.keyring import NewerFormat

REVISION = "0002"  # the head of migrations/versions/, so that an ordinary start need not import Alembic
RESTORE_LEDGER = "sourcekeep restore BACKUP --yes"
_ROWS_A_STATEMENT = 128
_TRIAL_BYTES = 256 << 10
Model = TypeVar("Model", bound=SQLModel)


class Unsound(IntegrityFailure):
    """The database cannot give what it holds, so nobody knows how much of the source is left."""

    def __init__(self, cause: str):
        super().__init__(f"The ledger's database is damaged: {cause}.", RESTORE_LEDGER)


class Unwritable(StorageFailure):
    """SQLite could not write to a file. Whoever was writing a copy of the ledger says which file that was."""

    def __init__(self, cause: str):
        super().__init__(f"The ledger's database could not be written: {cause}.", "check the disk, then try again")
        self.cause = cause


def open_engine(place: Path | str) -> Engine:
    """A SQLite file, or the URL of a PostgreSQL database."""
    if isinstance(place, str):
        return postgres.open_engine(place)
    path = place

    def connect() -> sqlite3.Connection:
        db = files.connect(path)
        db.execute("PRAGMA synchronous=FULL")
        db.execute("PRAGMA secure_delete=FAST")
        db.execute("PRAGMA temp_store=MEMORY")
        db.execute("PRAGMA cache_size=-12000")  # KiB; a batch of an import then stays in it until the commit
        return db

    return create_engine("sqlite://", creator=connect, poolclass=QueuePool, max_overflow=-1, hide_parameters=True)


def create_file(path: Path) -> None:
    files.create_private(path)
    db = files.connect(path)
    db.execute("PRAGMA page_size=16384")
    db.execute("PRAGMA journal_mode=WAL")
    db.close()


@contextmanager
def begin(engine: Engine, *, write: bool) -> Iterator[Connection]:
    with _transaction(engine) as db:
        if is_sqlite(db):
            db.exec_driver_sql("BEGIN IMMEDIATE" if write else "BEGIN")
        else:
            postgres.begin(db, write=write)
        yield db
        if write:
            leases.require_held()


def at_once(engine: Engine, statement: Executable) -> Sequence[RowMapping]:
    """One statement that is atomic by itself and returns rows. On PostgreSQL it does not wait for the other writers.

    It is carried out even if the caller has lost a lock.
    """
    with _transaction(engine) as db:
        return db.execute(statement).mappings().all()


@contextmanager
def _transaction(engine: Engine) -> Iterator[Connection]:
    """A transaction whose waits end at the job's time limit, and whose errors are explained."""
    wait = leases.plan_wait(files.BUSY_SECONDS if is_sqlite(engine) else None)
    try:
        with engine.begin() as db, _waiting_at_most(db, wait):
            yield db
    except DBAPIError as error:
        cause = error.orig or error
        failure = explain(cause) if is_sqlite(engine) else _explain_postgres(cause)
        if files.means_locked(cause) or postgres.means_locked(cause):
            raise wait.ran_out(failure) from error
        raise failure from error


@contextmanager
def _waiting_at_most(db: Connection, wait: leases.Wait) -> Iterator[None]:
    if wait.shortened_by is None:  # every connection begins with the usual limit
        yield
    elif is_sqlite(db):
        db.exec_driver_sql(f"PRAGMA busy_timeout = {wait.milliseconds}")
        try:
            yield
        finally:
            if not db.invalidated:
                db.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * files.BUSY_SECONDS}")
    else:
        postgres.limit_waits(db, wait)
        yield


def is_sqlite(db: Connection | Engine) -> bool:
    return db.dialect.name == "sqlite"


def has_tables(engine: Engine) -> bool:
    with begin(engine, write=False) as db:
        return inspect(db).has_table("alembic_version")


def is_sound(db: Connection) -> bool:
    return not is_sqlite(db) or db.exec_driver_sql("PRAGMA integrity_check(1)").scalar() == "ok"


def try_growing(db: Connection) -> None:
    """Store as much as a large append would, and drop it again. It raises if the database has no room for that."""
    no_place = -1
    filler = EventRow(seq=no_place, segment=no_place, position=0, sealed=os.urandom(_TRIAL_BYTES))
    save(db, filler)
    remove(db, EventRow, EventRow.segment == no_place)


def explain(error: BaseException) -> SourcekeepError:
    if files.means_damage(error):
        return Unsound(str(error))
    if files.means_unwritable(error):
        return Unwritable(str(error))
    return StorageFailure(f"The ledger's database failed: {error}.", files.advice(error))


def _explain_postgres(error: BaseException) -> SourcekeepError:
    return Unsound(type(error).__name__) if postgres.means_damage(error) else postgres.explain(error)


def upgrade(engine: Engine, *, new: bool = False) -> None:
    if not new:
        with begin(engine, write=False) as db:
            if db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar() == REVISION:
                return
    from alembic import command, config, util

    settings = config.Config()
    settings.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    with begin(engine, write=True) as db:
        settings.attributes["connection"] = db
        try:
            command.upgrade(settings, "head")
        except util.CommandError as error:
            raise NewerFormat from error


def rows(db: Connection, model: type[Model], *where: Any, order: Any = None, limit: int | None = None) -> list[Model]:
    query = select(table(model)).where(*where).order_by(order).limit(limit)
    try:
        return [model(**row) for row in db.execute(query).mappings()]
    except (TypeError, ValueError):  # SQLite lets a column hold any value
        raise IntegrityFailure(f"A row of '{model.__tablename__}' is damaged.", RESTORE_LEDGER) from None


def first(db: Connection, model: type[Model], *where: Any, order: Any = None) -> Model | None:
    return next(iter(rows(db, model, *where, order=order, limit=1)), None)


def readable_rows(db: Connection, model: type[SQLModel]) -> Iterator[dict[str, Any]]:
    """All of a table's rows, but for those with a value that cannot be decoded: SQLite lets a column hold any."""
    found = db.execute(select(table(model))).mappings()
    while True:
        with suppress(TypeError, ValueError):
            if (row := found.fetchone()) is None:
                return
            yield dict(row)


def count(db: Connection, model: type[SQLModel]) -> int:
    return db.execute(select(func.count()).select_from(table(model))).scalar_one()


def paged(column: Any, after: int, descending: bool) -> tuple[Any, Any]:
    """The order, and the condition for what follows a cursor in it. Before the first page, the cursor is -1."""
    return column.desc() if descending else column, column < after if descending and after >= 0 else column > after


def next_id(db: Connection, model: type[SQLModel]) -> int:
    return int(db.execute(select(func.coalesce(func.max(table(model).c.id), 0))).scalar_one()) + 1


def save(db: Connection, row: SQLModel) -> None:
    upsert(db, type(row), [{column.name: getattr(row, column.name) for column in table(type(row)).columns}])


def upsert(db: Connection, model: type[SQLModel], values: Sequence[Mapping[str, Any]]) -> None:
    if values:
        db.execute(_upsert(model, is_sqlite(db)), values)


def upsert_plain(db: Connection, model: type[SQLModel], columns: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    """Values that need no conversion, for all of the columns. SQLite takes them in a third of the time."""
    if not is_sqlite(db):
        upsert(db, model, [dict(zip(columns, row, strict=True)) for row in rows])
    elif rows:
        in_order = itemgetter(*map(columns.index, table(model).columns.keys()))
        db.exec_driver_sql(_upsert_text(model), list(map(in_order, rows)))


@cache
def _upsert_text(model: type[SQLModel]) -> str:
    return str(_upsert(model, True).compile(dialect=sqlite.dialect()))


@cache
def _upsert(model: type[SQLModel], in_sqlite: bool) -> Any:
    insert: Any = sqlite.insert if in_sqlite else import_module("sqlalchemy.dialects.postgresql").insert
    statement, keys = insert(table(model)), [key.name for key in table(model).primary_key]
    others = {column.name: column for column in statement.excluded if column.name not in keys}
    return statement.on_conflict_do_update(index_elements=keys, set_=others)


def insert_many(db: Connection, model: type[SQLModel], values: list[Any]) -> None:
    """Tuples of plain values, in the order of the columns, by the database's fastest way."""
    if not is_sqlite(db):
        postgres.copy_in(db, table(model), values)
        return
    for some in batches(values, _ROWS_A_STATEMENT):
        places = ", ".join([f"({', '.join('?' * len(some[0]))})"] * len(some))
        db.exec_driver_sql(f"INSERT INTO {table(model).name} VALUES {places}", tuple(chain.from_iterable(some)))


def stream(db: Connection, query: Select[*tuple[Any, ...]]) -> CursorResult[*tuple[Any, ...]]:
    """Rows as they are wanted. PostgreSQL would otherwise send them all first."""
    return db.execute(query.execution_options(yield_per=1000))


def copy_all(source: Connection, target: Connection) -> None:
    """Make every table of the target hold the source's rows, and no others."""
    for each in SQLModel.metadata.sorted_tables:
        target.execute(each.delete())
        for batch in stream(source, select(each)).mappings().partitions(200):
            target.execute(each.insert(), list(map(dict, batch)))


def remove(db: Connection, model: type[SQLModel], *where: Any) -> None:
    db.execute(table(model).delete().where(*where))
