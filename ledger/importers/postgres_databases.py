"""Find the histories in another program's PostgreSQL database, in a transaction that can only read."""

from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from sourcekeep.errors import BadSetting, MissingExtra, UsageError
from sourcekeep.ledger.db.postgres import check_url
from sourcekeep.ledger.importers import databases
from sourcekeep.ledger.importers.files import Source
from sourcekeep.ledger.importers.format_types import Row
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.registry import load_registry
from sourcekeep.results import Skipped

if TYPE_CHECKING:
    import psycopg

_SCHEMES = ("postgresql://", "postgres://")
_MAX_SILENT_SECONDS = 630  # a little over the statement timeout, which a frozen server does not keep
# With row_security off, a row that a security policy would hide is an error, and is not left out in silence.
_SETTINGS = "SET LOCAL row_security = off; SET LOCAL statement_timeout = '10min'; SET LOCAL lock_timeout = '30s'"
_COLUMNS = "SELECT attname FROM pg_attribute WHERE attrelid = to_regclass(?) AND attnum > 0 AND NOT attisdropped"


def is_url(name: str) -> bool:
    """Return whether what a user has named is a PostgreSQL database."""
    return name.startswith(_SCHEMES)


@dataclass(frozen=True)
class PostgresUrl:
    """A database to import. As text, it is shown without its user and its password."""

    url: str = field(repr=False)

    def __post_init__(self) -> None:
        """Raise MissingExtra without the driver, and UsageError if the URL is malformed."""
        if not find_spec("psycopg"):
            raise MissingExtra("Importing from PostgreSQL", "postgres")
        try:
            check_url(self.url)
        except BadSetting as error:
            raise UsageError(error.message, error.next_step) from None

    def __str__(self) -> str:
        from psycopg.conninfo import conninfo_to_dict

        parts = conninfo_to_dict(self.url)
        return f"postgresql://{parts.get('host', '')}/{parts.get('dbname', '')}"

    def records(self, options: Options) -> Source:
        """Yield the database's records, and a skip if it cannot be read to the end."""
        import psycopg

        name = str(self)
        try:
            with self._connect() as connection:
                connection.read_only = True
                connection.execute(_SETTINGS)
                database = _Postgres(name, connection)
                yield from databases.choose_format(database, options, load_registry()).read(database, options)
        except databases.UnknownTables as error:
            yield Skipped(name, f"{error}. For another schema, add ?options=-csearch_path%3DSCHEMA to the URL")
        except psycopg.Error as error:
            yield Skipped(name, f"the database was not read to the end ({_cause_of(error)})")

    def _connect(self) -> "psycopg.Connection[Any]":
        from psycopg.rows import dict_row

        from sourcekeep.ledger.db import postgres_waits

        return postgres_waits.connect(
            self.url, lambda waited: waited > _MAX_SILENT_SECONDS, prepare_threshold=None, row_factory=dict_row
        )


def _cause_of(error: "psycopg.Error") -> str:
    """Return what went wrong. The message of a failed statement may quote a row, so only its kind is given."""
    if error.sqlstate or not str(error):
        return type(error).__name__
    first_line = str(error).splitlines()[0]
    return first_line.rpartition(": ")[2].strip()


class _Postgres:
    def __init__(self, name: str, connection: "psycopg.Connection[Any]"):
        self.name = name
        self._connection = connection

    def columns(self, table: str) -> set[str]:
        return {row["attname"] for row in self.rows(_COLUMNS, table)}

    def rows(self, query: str, *values: object) -> list[Row]:
        return self._connection.execute(query.replace("?", "%s"), values).fetchall()
