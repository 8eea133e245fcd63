"""What is particular to PostgreSQL: connecting, transactions, bulk loading and locks."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine, QueuePool, Table, create_engine
from sqlalchemy.exc import DBAPIError

from sourcekeep.errors import BadSetting, MissingExtra, SourcekeepError, StorageFailure
from sourcekeep.ledger.locks import Busy

_KEY = "hashtextextended(current_schema() || %s, 0)"
# The keepalives free the locks of a machine that vanished, in about half a minute.
_SESSION = """SET synchronous_commit = on; SET statement_timeout = 0; SET idle_session_timeout = 0;
    SET tcp_keepalives_idle = 10; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 4"""
_LOCK_NOT_AVAILABLE = "55P03"
_DAMAGE = ("XX001", "XX002", "58P01", "42P01", "42703")  # corrupt data or index; a missing file, table or column


def open_engine(url: str) -> Engine:
    try:
        import psycopg
    except ImportError:
        raise MissingExtra("PostgreSQL", "postgres") from None
    check_url(url)

    def connect() -> Any:
        db = psycopg.connect(url, connect_timeout=5, keepalives_idle=10, keepalives_interval=5, keepalives_count=4)
        db.execute(_SESSION)
        db.commit()
        return db

    options = {"poolclass": QueuePool, "max_overflow": -1, "pool_pre_ping": True, "hide_parameters": True}
    return create_engine("postgresql+psycopg://", creator=connect, **options)


def check_url(url: str) -> None:
    """The driver's own errors quote the part that it cannot read, which may be the password or a piece of it."""
    from psycopg import Error, conninfo

    try:
        parts = conninfo.conninfo_to_dict(url)
    except (Error, UnicodeError):
        parts = None
    # A bare / or @ in a password still parses, and leaves pieces of it in the host, the port or the database's name.
    if (
        parts is None
        or "@" in str(parts.get("host", ""))[1:]
        or not re.fullmatch(r"[\d,]*", str(parts.get("port", "")))
        or re.match(r"\w+://[^/]*/[^?]*@", url)
    ):
        raise BadSetting(
            "The URL of the PostgreSQL database is malformed.",
            "write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, and percent-encode any %, @ or / within a part",
        )


def begin(db: Connection, *, write: bool) -> None:
    """As in SQLite: a reader has one snapshot, and writers take turns, so that the log has no gap."""
    if write:
        db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_KEY})", ("/write",))
    else:
        db.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")


def copy_in(db: Connection, table: Table, rows: Iterable[Sequence[Any]]) -> None:
    import psycopg

    columns = ", ".join(f'"{column.name}"' for column in table.columns)
    try:
        with db.connection.cursor() as cursor, cursor.copy(f"COPY {table.name} ({columns}) FROM STDIN") as copy:  # type: ignore[attr-defined]
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:
        raise explain(error) from error


def means_damage(error: BaseException) -> bool:
    """Whether an error comes from what is stored, rather than from the server's state or the way to it."""
    return getattr(error, "sqlstate", None) in _DAMAGE


def explain(error: BaseException) -> SourcekeepError:
    """The server's own message may quote a row, so only that of a failed connection is passed on."""
    reached = getattr(error, "sqlstate", None)
    cause = type(error).__name__ if reached else str(error).partition("\n")[0].rpartition(": ")[2].strip()
    return StorageFailure(f"PostgreSQL failed: {cause}.", "check that it is running, and [database] in sourcekeep.toml")


class AdvisoryLocks:
    """Each is held by a connection of its own, so a pooler between must keep sessions whole."""

    def __init__(self, engine: Engine):
        self._engine = engine

    @contextmanager
    def hold(self, name: str, wait: float | None = None) -> Iterator[None]:
        db = self._acquire(name, wait)
        try:
            yield
        finally:
            with suppress(DBAPIError), db:  # a connection that broke has let go already
                db.exec_driver_sql("SELECT pg_advisory_unlock_all()")

    def _acquire(self, name: str, wait: float | None) -> Connection:
        milliseconds, db = 0 if wait is None else min(2**31 - 1, max(1, int(1000 * wait))), None
        try:
            db = self._engine.connect()
            db.exec_driver_sql(f"SET LOCAL lock_timeout = {milliseconds}")
            db.exec_driver_sql(f"SELECT pg_advisory_lock({_KEY})", (f":{name}",))
            db.commit()
        except BaseException as error:
            if db is not None:
                db.invalidate()  # it may have been granted the lock as it failed
                db.close()
            if not isinstance(error, DBAPIError):
                raise
            if getattr(error.orig, "sqlstate", None) == _LOCK_NOT_AVAILABLE:
                raise Busy(name) from None
            raise explain(error.orig or error) from error
        return db
