"""Connect to a PostgreSQL database that holds someone else's store."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import psycopg
from psycopg import sql
from psycopg.pq import TransactionStatus

from sourcekeep.errors import BadSetting
from sourcekeep.ledger.db import postgres_waits
from sourcekeep.ledger.db.postgres import check_url
from sourcekeep.plugins import Mode, PlaceError

_MAX_SILENT_SECONDS = 630  # a little over the statement timeout, which a frozen server does not keep
# A row that a security policy hid would be read back as gone. With row_security off, it is an error instead.
_SETTINGS = "SET LOCAL row_security = off; SET LOCAL statement_timeout = '10min'; SET LOCAL lock_timeout = '30s'"


@contextmanager
def open_database(url: str, mode: Mode) -> Iterator["Database"]:
    """Open a connection on which every wait has a timeout."""
    with _connect(url) as connection:
        connection.read_only = mode == "read"
        yield Database(connection)


class Database:
    """Runs every statement in a transaction that carries our settings.

    Behind a pooler, the session is shared with the owner's own programs, so nothing may be set on it.
    """

    def __init__(self, connection: psycopg.Connection[Any]):
        self.connection = connection

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """Commit what the block writes, or none of it."""
        with self.connection.transaction():
            self.connection.execute(_SETTINGS)
            yield

    def execute(self, statement: str | sql.Composed, values: Sequence[object] | None = None) -> psycopg.Cursor[Any]:
        """Run a statement in the open transaction, or else in one of its own."""
        if self.connection.info.transaction_status != TransactionStatus.IDLE:
            return self.connection.execute(statement, values)
        with self.transaction():
            return self.connection.execute(statement, values)


def without_nul(value: Any) -> Any:
    """Return JSON without the character NUL, which jsonb refuses."""
    if isinstance(value, str):
        return value.replace("\0", "")
    if isinstance(value, dict):
        return {without_nul(name): without_nul(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return [without_nul(inner) for inner in value]
    return value


def _connect(url: str) -> psycopg.Connection[Any]:
    try:
        check_url(url)
        return postgres_waits.connect(
            url,
            lambda waited: waited > _MAX_SILENT_SECONDS,
            autocommit=True,
            prepare_threshold=None,
        )
    except BadSetting as error:
        raise PlaceError("has a malformed URL", error.next_step) from None
    except psycopg.OperationalError as error:
        first_line = str(error).splitlines()[0]
        _, _, cause = first_line.rpartition(": ")
        raise PlaceError(f"did not answer ({cause.strip()})") from None
