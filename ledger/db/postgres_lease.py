"""The lease under which one process keeps its PostgreSQL sessions, and with them its locks and transactions.

1. Every session bears the name of its lease, as its application_name.
2. A heartbeat runs in an open transaction on one more session, which PostgreSQL itself ends once it has been idle for
   a whole lease. Each beat commits and begins again in one step, so a pooler never takes the session away.
3. Each heartbeat ends the transactions whose own heartbeat is gone. So a frozen process loses all that it held.
4. A heartbeat that gets no answer shows that the server is frozen, and every wait for it is given up.

A statement or a transaction may therefore take long, provided that both sides are alive.
"""

import threading
import time
from typing import Any

import psycopg

from sourcekeep.ledger.base import leases
from sourcekeep.ledger.db import postgres_waits
from sourcekeep.ledger.db.postgres_names import HEARTBEAT_SUFFIX, LEASE_PATTERN, new_lease_name
from sourcekeep.ledger.db.postgres_waits import NoAnswer

SILENCE_SECONDS = 10.0  # a server that leaves a heartbeat unanswered for this long counts as frozen
_LONGEST_STATEMENT_SECONDS = 1800.0
# A process has a whole lease in which to begin its heartbeat. A role can end only the sessions of roles that it has.
# A session with no transaction holds nothing, and may be a pooler's, with the name of its last client.
_END_LAPSED_SESSIONS = f"""
    WITH sessions AS MATERIALIZED (
        SELECT pid, application_name AS name, substring(application_name, '{LEASE_PATTERN}') AS lease, xact_start
        FROM pg_stat_activity WHERE datname = current_database() AND pg_has_role(usesysid, 'USAGE') AND state != 'idle'
    )
    SELECT pg_terminate_backend(pid) FROM sessions AS holder
    WHERE lease IS NOT NULL AND xact_start < now() - make_interval(secs => {{seconds}})
    AND NOT EXISTS (SELECT FROM sessions WHERE starts_with(name, holder.lease || '{HEARTBEAT_SUFFIX}'))"""


class Lease:
    """Opens the sessions of one engine, and runs the heartbeat that keeps them from being ended."""

    def __init__(self, url: str):
        self._url = url
        self._name = new_lease_name()
        self._starting = threading.Lock()
        self._ended = threading.Event()
        self._ended.set()  # no heartbeat runs until the first session is opened
        self._unanswered_since: float | None = None

    def connect(self) -> psycopg.Connection[Any]:
        """Open a session under this lease. Raise NoAnswer if the server is frozen."""
        self._start_heartbeat()
        if self._server_is_frozen():
            raise NoAnswer
        db = postgres_waits.connect(self._url, self._should_give_up, application_name=self._name, autocommit=True)
        if _is_pooled(db):
            db.prepare_threshold = None  # The next transaction's session would lack the statement, or have another's.
        return db

    def end(self) -> None:
        """Stop the heartbeat, until another session is opened."""
        self._ended.set()

    def _start_heartbeat(self) -> None:
        with self._starting:
            if not self._ended.is_set():
                return
            self._ended = threading.Event()  # a new one, since the last heartbeat may not have seen its own yet
            self._unanswered_since = None
            heartbeat = threading.Thread(target=self._beat_until, args=[self._ended], daemon=True)
            heartbeat.start()

    def _should_give_up(self, silent_seconds: float) -> bool:
        if silent_seconds >= _LONGEST_STATEMENT_SECONDS:
            return True
        return silent_seconds >= leases.HEARTBEAT_SECONDS and self._server_is_frozen()

    def _server_is_frozen(self) -> bool:
        since = self._unanswered_since
        if since is None:
            return False
        return time.monotonic() - since >= SILENCE_SECONDS

    def _beat_until(self, ended: threading.Event) -> None:
        db: psycopg.Connection[Any] | None = None
        while not ended.wait(self._seconds_to_next_beat()):
            if self._unanswered_since is None:
                self._unanswered_since = time.monotonic()
            try:
                if db is None or db.closed:
                    db = self._connect_heartbeat()
                _beat(db)
            except NoAnswer:
                continue
            except psycopg.Error:
                pass  # a refusal is an answer too, and whoever needs the server will report it
            self._unanswered_since = None
        if db is not None:
            db.close()

    def _seconds_to_next_beat(self) -> float:
        if self._unanswered_since is None:
            return leases.HEARTBEAT_SECONDS
        return 0

    def _connect_heartbeat(self) -> psycopg.Connection[Any]:
        name = self._name + HEARTBEAT_SUFFIX
        return postgres_waits.connect(self._url, self._should_give_up, application_name=name, autocommit=True)


def _beat(db: psycopg.Connection[Any]) -> None:
    """Renew the lease of a heartbeat's session, and end the sessions whose lease has lapsed."""
    is_first = db.info.transaction_status == psycopg.pq.TransactionStatus.IDLE
    statements = [
        "BEGIN ISOLATION LEVEL READ COMMITTED" if is_first else "COMMIT AND CHAIN",
        f"SET LOCAL idle_in_transaction_session_timeout = {int(1000 * leases.LEASE_SECONDS)}",
        _END_LAPSED_SESSIONS.format(seconds=leases.LEASE_SECONDS),
    ]
    db.execute("; ".join(statements), prepare=False)


def _is_pooled(db: psycopg.Connection[Any]) -> bool:
    """Return whether a pooler answers in the server's place. It greets each client with a process id of its own."""
    return db.execute("SELECT pg_backend_pid()").fetchone() != (db.info.backend_pid,)
