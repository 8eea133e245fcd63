"""Connect to a PostgreSQL database that holds someone else's store."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import psycopg

from sourcekeep.errors import BadSetting
from sourcekeep.ledger.db import postgres_waits
from sourcekeep.ledger.db.postgres import check_url
from sourcekeep.plugins import Mode, PlaceError

_MAX_SILENT_SECONDS = 630  # a little over the statement timeout, which a frozen server does not keep


@contextmanager
def open_database(url: str, mode: Mode) -> Iterator[psycopg.Connection[Any]]:
    """Open a connection that commits each statement, and on which every wait has a timeout."""
    with _connect(url) as db:
        db.read_only = mode == "read"
        # A row that a security policy hid would be read back as gone. With row_security off, it is an error instead.
        db.execute("SET row_security = off; SET statement_timeout = '10min'; SET lock_timeout = '30s'")
        yield db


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
        return postgres_waits.connect(url, lambda waited: waited > _MAX_SILENT_SECONDS, autocommit=True)
    except BadSetting as error:
        raise PlaceError("has a malformed URL", error.next_step) from None
    except psycopg.OperationalError as error:
        first_line = str(error).splitlines()[0]
        _, _, cause = first_line.rpartition(": ")
        raise PlaceError(f"did not answer ({cause.strip()})") from None
