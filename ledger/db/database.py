"""Open the ledger's database, run transactions on it, and bring its tables up to date."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from sqlalchemy import Connection, Engine, Executable, QueuePool, RowMapping, create_engine, inspect
from sqlalchemy.exc import DBAPIError

from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.base import files, leases
from sourcekeep.ledger.db import failures, postgres, queries, sqlite
from sourcekeep.ledger.db.tables import EventRow
from sourcekeep.ledger.keys.keyring import NewerFormat

REVISION = "0002"  # the head of migrations/versions/, so that an ordinary start need not import Alembic
_LARGE_APPEND_BYTES = 256 << 10


def open_engine(place: Path | str) -> Engine:
    """Return an engine for a SQLite file, given as a path, or for a PostgreSQL database, given as a URL."""
    if isinstance(place, str):
        return postgres.open_engine(place)
    return create_engine(
        "sqlite://",
        creator=lambda: sqlite.connect(place),
        poolclass=QueuePool,
        max_overflow=-1,
        hide_parameters=True,
    )


@contextmanager
def begin(engine: Engine, *, write: bool) -> Iterator[Connection]:
    """Run the block in a transaction. A reader sees one snapshot, and writers take turns.

    A write is committed only if the calling thread still holds all the locks that it took.
    """
    with _transaction(engine, one_snapshot=not write) as db:
        if sqlite.is_sqlite(db):
            sqlite.begin(db, write=write)
        elif write:
            postgres.await_turn(db)
        yield db
        if write:
            leases.require_held()


def execute_alone(engine: Engine, statement: Executable) -> Sequence[RowMapping]:
    """Execute and commit one statement that is atomic by itself, and return its rows.

    On PostgreSQL it does not wait for the other writers. It is carried out even if the caller has lost a lock.
    """
    with _transaction(engine) as db:
        return db.execute(statement).mappings().all()


def has_tables(engine: Engine) -> bool:
    """Return whether a ledger's tables have been created in the database."""
    with begin(engine, write=False) as db:
        return inspect(db).has_table("alembic_version")


def is_sound(db: Connection) -> bool:
    """Return whether a SQLite file passes SQLite's integrity check. PostgreSQL has none, and always passes."""
    if not sqlite.is_sqlite(db):
        return True
    return db.exec_driver_sql("PRAGMA integrity_check(1)").scalar() == "ok"


def check_room(db: Connection) -> None:
    """Raise if the database has no room for a large append. This stores that much, and removes it again."""
    unused_id = -1
    filler = EventRow(seq=unused_id, segment=unused_id, position=0, sealed=os.urandom(_LARGE_APPEND_BYTES))
    queries.save(db, filler)
    queries.remove(db, EventRow, EventRow.segment == unused_id)


def upgrade(engine: Engine, *, new: bool = False) -> None:
    """Run the migrations that the database lacks, in one transaction. Pass `new` if it has no tables yet.

    Raise NewerFormat if a later release has migrated it.
    """
    if not new and _stored_revision(engine) == REVISION:
        return
    from alembic import command, config, util

    folder = str(Path(__file__).with_name("migrations"))
    settings = config.Config()
    settings.set_main_option("script_location", folder.replace("%", "%%"))  # Alembic would interpolate a bare %
    with begin(engine, write=True) as db:
        settings.attributes["connection"] = db
        try:
            command.upgrade(settings, "head")
        except util.CommandError as error:
            raise NewerFormat from error


def _stored_revision(engine: Engine) -> str | None:
    with begin(engine, write=False) as db:
        return db.exec_driver_sql("SELECT version_num FROM alembic_version").scalar()


@contextmanager
def _transaction(engine: Engine, *, one_snapshot: bool = False) -> Iterator[Connection]:
    """Run the block in a transaction whose waits end at the job's time limit, and whose errors are explained."""
    usual_seconds = files.BUSY_SECONDS if sqlite.is_sqlite(engine) else None
    wait = leases.plan_wait(usual_seconds)
    try:
        with engine.connect() as db, db.begin():
            if not sqlite.is_sqlite(db):
                postgres.begin(db, wait, one_snapshot=one_snapshot)
                yield db
            elif wait.shortened_by:
                with sqlite.limiting_waits(db, wait):
                    yield db
            else:  # every connection begins with the usual limit
                yield db
    except DBAPIError as error:
        cause = error.orig or error
        failure = _explain(engine, cause)
        if files.means_locked(cause) or postgres.means_locked(cause):
            raise wait.ran_out(failure) from error
        raise failure from error


def _explain(engine: Engine, error: BaseException) -> SourcekeepError:
    if sqlite.is_sqlite(engine):
        return sqlite.explain(error)
    if postgres.means_damage(error):
        return failures.Unsound(type(error).__name__)  # the server's message may quote a row
    return postgres.explain(error)
