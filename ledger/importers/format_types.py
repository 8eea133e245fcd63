"""The ways to define a format: over parsed JSON values, over a database, or over a file's bytes as a plug-in does."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, JsonObject
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

ReadValues = Callable[[Iterable[Value], Options], Iterator[Record | Skipped]]
Row = dict[str, Any]  # by the names of its columns


@dataclass(frozen=True)
class JsonFormat:
    """A format whose files are JSON. It is handed values that are already decoded, parsed and within the limits."""

    name: str  # what --format calls it
    precedence: int  # The lowest is tried first, so a format that recognises less has a lower number.
    recognises: Callable[[Json], bool]
    read: ReadValues


class Database(Protocol):
    """Another program's database, in SQLite or PostgreSQL, which can only be read."""

    name: str  # for messages; it holds no password

    def columns(self, table: str) -> set[str]:
        """Return the names of a table's columns. There are none if there is no such table."""

    def rows(self, query: str, *values: object) -> list[Row]:
        """Return the rows of a query, in which each `?` stands for one of the values."""


@dataclass(frozen=True)
class DatabaseFormat:
    """A format that is a set of tables. A product that also writes JSON may use one name for both formats."""

    name: str  # what --format calls it
    recognises: Callable[[Database], bool]
    read: Callable[[Database, Options], Iterator[Record | Skipped]]


@dataclass(frozen=True)
class StreamFormat:
    """A format that reads a file's bytes itself. `sourcekeep.plugins.Importer` describes its two functions."""

    name: str  # what --format calls it
    detect: Callable[[bytes], bool]
    read: Callable[[BinaryIO], Iterable[JsonObject]]
    is_plugin: bool = False

    @property
    def label(self) -> str:
        """Return what a message calls this format's code."""
        if self.is_plugin:
            return f"the plug-in '{self.name}'"
        return f"the importer '{self.name}'"
