"""What is particular to PostgreSQL: connecting, transactions, bulk loading and locks."""

import re
import threading
import weakref
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from sqlalchemy import Connection, Engine, QueuePool, Table, create_engine, event
from sqlalchemy.exc import DBAPIError

from sourcekeep.errors import BadSetting, MissingExtra, SourcekeepError, StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.base.locks import WRITERS, Busy

_KEY = "hashtextextended(current_schema() || %s, 0)"
_WRITE_TURN = "/write"
# A sink cannot refuse the write of a holder that wakes up late, which could put erased text back after its receipt.
# So these locks stay with a frozen holder, and an erasure's receipt stays incomplete until that one goes on or ends.
_NEVER_TAKEN_AWAY = "sink."
_WRITER_IS_SILENT = f"""
    SELECT count(*) > 0 FROM pg_locks AS held
    JOIN pg_stat_activity AS holder ON holder.pid = held.pid AND holder.datname = current_database()
    LEFT JOIN pg_stat_activity AS heartbeat ON heartbeat.application_name = holder.application_name || ' heartbeat'
    WHERE held.locktype = 'advisory' AND held.granted
    AND (held.classid::bigint << 32 | held.objid::bigint) IN ({_KEY}, {_KEY})
    AND coalesce(heartbeat.state_change, holder.backend_start) < now() - make_interval(secs => %s)"""
_DISK_FULL = "53100"
_LOCK_NOT_AVAILABLE = "55P03"
_DAMAGE = ("XX001", "XX002", "58P01", "42P01", "42703")  # corrupt data or index; a missing file, table or column


def open_engine(url: str) -> Engine:
    try:
        from sourcekeep.ledger.db.postgres_lease import Lease
    except ImportError:
        raise MissingExtra("PostgreSQL", "postgres") from None
    check_url(url)

    lease = Lease(url)
    options = {"poolclass": QueuePool, "max_overflow": -1, "pool_pre_ping": True, "hide_parameters": True}
    engine = create_engine("postgresql+psycopg://", creator=lease.connect, **options)
    event.listen(engine, "engine_disposed", lambda _: lease.end())
    weakref.finalize(engine, lease.end)
    return engine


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
        db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_KEY})", (_WRITE_TURN,))
    else:
        db.exec_driver_sql("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")


def limit_waits(db: Connection, wait: leases.Wait) -> None:
    """Limit each wait for a lock, until the transaction ends."""
    db.exec_driver_sql(f"SET LOCAL lock_timeout = {wait.milliseconds}")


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


def means_locked(error: BaseException) -> bool:
    """Whether an error comes from a wait for a lock that ran out."""
    return getattr(error, "sqlstate", None) == _LOCK_NOT_AVAILABLE


def explain(error: BaseException) -> SourcekeepError:
    """The server's own message may quote a row, so only that of a failed connection is passed on."""
    reached = getattr(error, "sqlstate", None)
    if means_locked(error):
        return leases.WaitedTooLong()
    if reached == _DISK_FULL:
        return StorageFailure("PostgreSQL's disk is full.", "make room on it, then try again")
    cause = type(error).__name__ if reached else str(error).partition("\n")[0].rpartition(": ")[2].strip()
    return StorageFailure(f"PostgreSQL failed: {cause}.", "check that it is running, and [database] in sourcekeep.toml")


class AdvisoryLocks:
    """Each is held by a connection of its own, so a pooler between must keep sessions whole."""

    def __init__(self, engine: Engine):
        self._engine = engine

    @contextmanager
    def hold(self, name: str, wait: float | None = None) -> Iterator[None]:
        db = self._acquire(name, wait)
        held = _HeldLock(db.connection.driver_connection)
        try:
            with leases.holding(held.is_held):
                yield
        finally:
            held.let_go()
            with suppress(DBAPIError), db:  # a connection that broke has let go already
                db.exec_driver_sql("SELECT pg_advisory_unlock_all(); RESET application_name")

    def writer_is_silent(self) -> bool:
        values = f":{WRITERS}", _WRITE_TURN, leases.SUSPECT_SECONDS
        try:
            with self._engine.connect() as db:
                return bool(db.exec_driver_sql(_WRITER_IS_SILENT, values).scalar())
        except DBAPIError as error:
            raise explain(error.orig or error) from error

    def _acquire(self, name: str, wait: float | None) -> Connection:
        db = None
        planned = leases.plan_wait(wait)
        try:
            db = self._engine.connect()
            if wait is not None or planned.shortened_by:
                limit_waits(db, planned)
            db.exec_driver_sql(f"SELECT pg_advisory_lock({_KEY})", (f":{name}",))
            if name.startswith(_NEVER_TAKEN_AWAY):
                db.exec_driver_sql("SET application_name = 'sourcekeep sink'")
            db.commit()
            db.execution_options(isolation_level="AUTOCOMMIT")
        except BaseException as error:
            if db is not None:
                db.invalidate()  # it may have been granted the lock as it failed
                db.close()
            if not isinstance(error, DBAPIError):
                raise
            if means_locked(error.orig or error):
                usual = leases.WaitedTooLong() if wait is None else Busy(name)
                raise planned.ran_out(usual) from None
            raise explain(error.orig or error) from error
        return db


class _HeldLock:
    """Tells any thread whether a session still has its advisory lock, which it keeps for as long as it is open."""

    def __init__(self, session: Any):
        self._session = session
        self._asking = threading.Lock()

    def is_held(self) -> bool:
        import psycopg

        with self._asking:
            if self._session is None:
                return False
            try:
                self._session.execute("SELECT 1")
            except psycopg.Error:
                return False
            return True

    def let_go(self) -> None:
        """Call this before the session goes back to the pool, where it becomes someone else's."""
        with self._asking:
            self._session = None
