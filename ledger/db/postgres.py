"""What is particular to PostgreSQL: connecting, transactions, bulk loading, errors and locks.

A pooler such as PgBouncer may give each transaction another session. So nothing here outlasts a transaction: every
setting is local to one, and a lock is held by keeping one open.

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
from sourcekeep.ledger.db.postgres_names import HEARTBEAT_SUFFIX, LEASE_PATTERN, OUTSIDE_ANY_LEASE

_WRITE_TURN = "/write"  # every other lock's name begins with a colon
# A sink cannot refuse the write of a holder that wakes up late, which could put erased text back after its receipt.
# So these locks stay with a frozen holder, and an erasure's receipt stays incomplete until that one goes on or ends.
_SINK_LOCK_PREFIX = "sink."
# The number of the advisory lock with a given name. Ledgers in different schemas share no lock.
_LOCK_NUMBER = "hashtextextended(current_schema() || {}, 0)"
_WRITER_IS_SILENT = f"""
    SELECT count(*) > 0 FROM pg_locks AS held
    JOIN pg_stat_activity AS holder ON holder.pid = held.pid AND holder.datname = current_database()
    LEFT JOIN pg_stat_activity AS heartbeat
    ON starts_with(
        heartbeat.application_name, substring(holder.application_name, '{LEASE_PATTERN}') || '{HEARTBEAT_SUFFIX}'
    )
    WHERE held.locktype = 'advisory' AND held.granted
    AND (held.classid::bigint << 32 | held.objid::bigint) IN ({_LOCK_NUMBER.format("%s")}, {_LOCK_NUMBER.format("%s")})
    AND coalesce(heartbeat.state_change, holder.xact_start) < now() - make_interval(secs => %s)"""
# The lease ends a transaction whose process is frozen, so the server's own limits need not.
# The keepalives free the locks of a machine that vanished, in about half a minute.
_SETTINGS = {
    "synchronous_commit": "on",
    "statement_timeout": "0",
    "idle_in_transaction_session_timeout": "0",
    "tcp_keepalives_idle": "10",
    "tcp_keepalives_interval": "5",
    "tcp_keepalives_count": "4",
}
_FIRST_WITH_TRANSACTION_TIMEOUT = (17,)

# PostgreSQL's error codes.
_POOLER_REFUSED = "08P01"  # PgBouncer gives all of its own errors the code of a protocol violation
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
        isolation_level="AUTOCOMMIT",  # begin() sends BEGIN itself, in one trip with the settings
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


def begin(db: Connection, wait: leases.Wait, *, one_snapshot: bool = False) -> None:
    """Begin a transaction, in which each wait for a lock lasts at most as long as `wait`."""
    settings = _SETTINGS | {"lock_timeout": str(wait.milliseconds)}
    if (db.dialect.server_version_info or ()) >= _FIRST_WITH_TRANSACTION_TIMEOUT:
        settings["transaction_timeout"] = "0"
    isolation = "REPEATABLE READ" if one_snapshot else "READ COMMITTED"
    statements = [f"BEGIN ISOLATION LEVEL {isolation}"]
    statements += [f"SET LOCAL {name} = {value}" for name, value in settings.items()]
    _send(db, "; ".join(statements))


def await_turn(db: Connection) -> None:
    """Wait until no other transaction is writing. As in SQLite, writers take turns, so that the log has no gap."""
    _lock_until_the_end(db, _WRITE_TURN)


def _lock_until_the_end(db: Connection, name: str) -> None:
    """Wait for an advisory lock, which the transaction then holds until it ends."""
    from psycopg import sql

    number = _LOCK_NUMBER.format(sql.quote(name))
    _send(db, f"SELECT pg_advisory_xact_lock({number})")


def _send(db: Connection, statements: str) -> None:
    """Run statements as plain text. A prepared one would keep its snapshot, and so hold up VACUUM, until the next."""
    import psycopg

    session: Any = db.connection.driver_connection
    try:
        session.execute(statements, prepare=False)
    except psycopg.Error as error:
        if session.closed:
            db.invalidate()
        raise DBAPIError(None, None, error) from error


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
    if code and code != _POOLER_REFUSED:
        return _failed(type(error).__name__)  # the server's own message may quote a row
    cause = _stated_cause(error)
    if cause == "query_wait_timeout":
        return StorageFailure("The pooler before PostgreSQL had no free connection.", "raise its pool_size")
    return _failed(cause)


def _failed(cause: str) -> StorageFailure:
    return StorageFailure(f"PostgreSQL failed: {cause}.", "check that it is running, and [database] in sourcekeep.toml")


def _stated_cause(error: BaseException) -> str:
    """Return what the server, a pooler or the system said of a failed connection, without the address before it."""
    first_line = str(error).partition("\n")[0]
    said_by_server = re.search(r"(?:FATAL|ERROR): +(.*)", first_line)
    if said_by_server:
        return said_by_server[1].strip()
    return first_line.rpartition(": ")[2].strip()


def _error_code(error: BaseException) -> str | None:
    """Return the server's code for an error, or None if the error is that of a failed connection."""
    return getattr(error, "sqlstate", None)


class AdvisoryLocks:
    """Named locks that all processes on one database share.

    Each is held by an open transaction of its own, which reads nothing. No pooler can part a lock from its holder
    without ending that transaction, which the holder notices before it next writes.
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
                db.commit()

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
        try:
            with self._discarded_on_failure() as db:
                db.begin()
                begin(db, wait)
                _lock_until_the_end(db, f":{name}")
                if name.startswith(_SINK_LOCK_PREFIX):
                    _send(db, f"SET LOCAL application_name = '{OUTSIDE_ANY_LEASE}'")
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
    """Tells any thread whether a session still has its advisory lock, which it keeps as long as its transaction."""

    def __init__(self, session: Any):
        self._session = session
        self._session_in_use = threading.Lock()

    def is_held(self) -> bool:
        import psycopg

        with self._session_in_use:
            if self._session is None:
                return False
            try:
                self._session.execute("SELECT 1", prepare=False)
            except psycopg.Error:
                return False
            return bool(self._session.info.transaction_status == psycopg.pq.TransactionStatus.INTRANS)

    def forget_session(self) -> None:
        """Stop using the session. Call this before it goes back to the pool, where it becomes someone else's."""
        with self._session_in_use:
            self._session = None
