"""What is particular to PostgreSQL: connecting, transactions, bulk loading, errors and locks.

The driver is an extra, so it is imported only by the functions that need it.
"""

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

# The number of the advisory lock with a given name. Ledgers in different schemas share no lock.
_LOCK_NUMBER = "hashtextextended(current_schema() || %s, 0)"
_WRITE_TURN = "/write"  # every other lock's name begins with a colon
# A sink cannot refuse the write of a holder that wakes up late, which could put erased text back after its receipt.
# So these locks stay with a frozen holder, and an erasure's receipt stays incomplete until that one goes on or ends.
_SINK_LOCK_PREFIX = "sink."
_WRITER_IS_SILENT = f"""
    SELECT count(*) > 0 FROM pg_locks AS held
    JOIN pg_stat_activity AS holder ON holder.pid = held.pid AND holder.datname = current_database()
    LEFT JOIN pg_stat_activity AS heartbeat ON heartbeat.application_name = holder.application_name || ' heartbeat'
    WHERE held.locktype = 'advisory' AND held.granted
    AND (held.classid::bigint << 32 | held.objid::bigint) IN ({_LOCK_NUMBER}, {_LOCK_NUMBER})
    AND coalesce(heartbeat.state_change, holder.backend_start) < now() - make_interval(secs => %s)"""

# PostgreSQL's error codes.
_DISK_FULL = "53100"
_LOCK_NOT_AVAILABLE = "55P03"
_DAMAGE = ("XX001", "XX002", "58P01", "42P01", "42703")  # corrupt data or index; a missing file, table or column


def open_engine(url: str) -> Engine:
    """Return an engine whose sessions share one lease, which ends when the engine is disposed of or collected."""
    try:
        from sourcekeep.ledger.db.postgres_lease import Lease
    except ImportError:
        raise MissingExtra("PostgreSQL", "postgres") from None
    check_url(url)

    lease = Lease(url)
    engine = create_engine(
        "postgresql+psycopg://",
        creator=lease.connect,
        poolclass=QueuePool,
        max_overflow=-1,
        pool_pre_ping=True,
        hide_parameters=True,
    )
    event.listen(engine, "engine_disposed", lambda _: lease.end())
    weakref.finalize(engine, lease.end)
    return engine


def check_url(url: str) -> None:
    """Raise BadSetting if the URL is malformed, without quoting it.

    The driver's own errors quote the part that it cannot read, which may be the password or a piece of it.
    """
    if not _is_well_formed(url):
        raise BadSetting(
            "The URL of the PostgreSQL database is malformed.",
            "write it as postgresql://USER:PASSWORD@HOST:PORT/NAME, and percent-encode any %, @ or / within a part",
        )


def _is_well_formed(url: str) -> bool:
    from psycopg import Error, conninfo

    try:
        parts = conninfo.conninfo_to_dict(url)
    except (Error, UnicodeError):
        return False
    # A bare / or @ in a password still parses, and leaves pieces of it in the host, the port or the database's name.
    host = str(parts.get("host", ""))
    if "@" in host[1:]:  # the name of an abstract socket begins with one
        return False
    port = str(parts.get("port", ""))
    if not re.fullmatch(r"[\d,]*", port):
        return False
    at_sign_in_name = re.match(r"\w+://[^/]*/[^?]*@", url)
    return not at_sign_in_name


def await_turn(db: Connection) -> None:
    """Wait until no other transaction is writing. As in SQLite, writers take turns, so that the log has no gap."""
    db.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK_NUMBER})", (_WRITE_TURN,))


def limit_waits(db: Connection, wait: leases.Wait) -> None:
    """Limit each wait for a lock, until the transaction ends."""
    db.exec_driver_sql(f"SET LOCAL lock_timeout = {wait.milliseconds}")


def insert_many(db: Connection, table: Table, rows: Iterable[Sequence[Any]]) -> None:
    """Insert rows of plain values with COPY."""
    import psycopg

    columns = ", ".join(f'"{column.name}"' for column in table.columns)
    statement = f"COPY {table.name} ({columns}) FROM STDIN"
    session: Any = db.connection
    try:
        with session.cursor() as cursor, cursor.copy(statement) as copy:
            for row in rows:
                copy.write_row(row)
    except psycopg.Error as error:
        raise explain(error) from error


def means_damage(error: BaseException) -> bool:
    """Return whether an error comes from what is stored, rather than from the server's state or the way to it."""
    return _error_code(error) in _DAMAGE


def means_locked(error: BaseException) -> bool:
    """Return whether an error comes from a wait for a lock that ran out."""
    return _error_code(error) == _LOCK_NOT_AVAILABLE


def explain(error: BaseException) -> SourcekeepError:
    """Return the error to show the user in place of one of the driver's."""
    code = _error_code(error)
    if code == _LOCK_NOT_AVAILABLE:
        return leases.WaitedTooLong()
    if code == _DISK_FULL:
        return StorageFailure("PostgreSQL's disk is full.", "make room on it, then try again")
    if code:
        cause = type(error).__name__  # the server's own message may quote a row
    else:
        first_line = str(error).partition("\n")[0]
        cause = first_line.rpartition(": ")[2].strip()
    return StorageFailure(f"PostgreSQL failed: {cause}.", "check that it is running, and [database] in sourcekeep.toml")


def _error_code(error: BaseException) -> str | None:
    """Return the server's code for an error, or None if the error is that of a failed connection."""
    return getattr(error, "sqlstate", None)


class AdvisoryLocks:
    """Named locks that all processes on one database share.

    Each is held by a connection of its own, so a pooler in front of the server must keep sessions whole.
    """

    def __init__(self, engine: Engine):
        self._engine = engine

    @contextmanager
    def hold(self, name: str, wait: float | None = None) -> Iterator[None]:
        """Hold a lock for the block. Raise Busy if it is not free within `wait` seconds.

        With no `wait`, the usual limit on waits applies.
        """
        db = self._acquire(name, wait)
        lock = _HeldLock(db.connection.driver_connection)
        try:
            with leases.holding(lock.is_held):
                yield
        finally:
            lock.forget_session()
            with suppress(DBAPIError), db:  # a connection that broke has let go already
                db.exec_driver_sql("SELECT pg_advisory_unlock_all(); RESET application_name")

    def writer_is_silent(self) -> bool:
        """Return whether a process whose heartbeat is overdue holds the writers' lock or the turn to write."""
        parameters = (f":{WRITERS}", _WRITE_TURN, leases.SUSPECT_SECONDS)
        try:
            with self._engine.connect() as db:
                return bool(db.exec_driver_sql(_WRITER_IS_SILENT, parameters).scalar())
        except DBAPIError as error:
            raise explain(error.orig or error) from error

    def _acquire(self, name: str, seconds: float | None) -> Connection:
        """Return a connection that holds the lock."""
        wait = leases.plan_wait(seconds)
        has_own_limit = seconds is not None or wait.shortened_by
        try:
            with self._discarded_on_failure() as db:
                if has_own_limit:
                    limit_waits(db, wait)
                else:
                    db.execution_options(isolation_level="AUTOCOMMIT")  # Every write comes here, and saves two trips.
                db.exec_driver_sql(f"SELECT pg_advisory_lock({_LOCK_NUMBER})", (f":{name}",))
                if name.startswith(_SINK_LOCK_PREFIX):
                    db.exec_driver_sql("SET application_name = 'sourcekeep sink'")  # takes it out of the lease
                db.commit()
                db.execution_options(isolation_level="AUTOCOMMIT")
        except DBAPIError as error:
            cause = error.orig or error
            if not means_locked(cause):
                raise explain(cause) from error
            if seconds is None:
                raise wait.ran_out(leases.WaitedTooLong()) from None
            raise wait.ran_out(Busy(name)) from None
        return db

    @contextmanager
    def _discarded_on_failure(self) -> Iterator[Connection]:
        """Open a connection that stays open after the block, unless the block raises."""
        db = self._engine.connect()
        try:
            yield db
        except BaseException:
            db.invalidate()  # it may have been granted the lock as it failed
            db.close()
            raise


class _HeldLock:
    """Tells any thread whether a session still has its advisory lock, which it keeps for as long as it is open."""

    def __init__(self, session: Any):
        self._session = session
        self._session_in_use = threading.Lock()

    def is_held(self) -> bool:
        import psycopg

        with self._session_in_use:
            if self._session is None:
                return False
            try:
                self._session.execute("SELECT 1")
            except psycopg.Error:
                return False
            return True

    def forget_session(self) -> None:
        """Stop using the session. Call this before it goes back to the pool, where it becomes someone else's."""
        with self._session_in_use:
            self._session = None
