"""The permanent journal, kept beside the keys: the log's head, and the latest state of every guarded row.

It holds states rather than operations, so replaying it is idempotent, and two copies merge by keeping
the higher version of each entry. It is never ahead of a healthy database: one that is behind it was put back.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from itertools import compress
from typing import Any, NamedTuple, Protocol

import orjson
from pydantic.fields import FieldInfo
from sqlalchemy import Connection, bindparam, select

from sourcekeep.ledger.db import row_macs
from sourcekeep.ledger.db.row_macs import Values
from sourcekeep.ledger.db.tables import GUARDED, Guarded, Removal, State, table
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.keys.sealing import context, seal, unseal
from sourcekeep.ledger.log.stored_log import Log

REBUILD_JOURNAL = (
    "put the journal or its mirror back; if neither survives: sourcekeep restore LEDGER --yes --without-journal"
)
# Removals come first, since a row may be removed and made again in one transaction.
_COPIED: tuple[type[Guarded], ...] = (Removal, *GUARDED)
_CHANGED = [
    select(table(model)).where(table(model).c.changed.between(bindparam("first"), bindparam("last")))
    for model in _COPIED
]
_ANY_CHANGED = select(*(query.exists() for query in _CHANGED))  # most writes change one or two tables


class Entry(NamedTuple):
    kind: str
    id: str
    version: int
    sealed: bytes


class Version(NamedTuple):
    """Of the transaction that last wrote a row, or removed it."""

    number: int
    removed: bool


@dataclass(frozen=True)
class Head:
    version: int
    origin: str
    size: int
    root: str
    clock: float
    format: int = 1
    clock_version: int = 0
    boots: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, log: Log) -> "Head":
        state = log.state
        return cls(
            version=state.version,
            origin=state.origin,
            size=log.size,
            root=log.root().hex(),
            clock=state.clock,
            format=state.format,
            clock_version=state.clock_version,
            boots=state.boots,
        )

    def reached_by(self, log: Log) -> bool:
        """Whether the database holds all that this head vouches for. Only a restore changes the origin."""
        state = log.state
        if state.format < self.format:
            return False
        if state.version == self.version and not self._same_time(state):
            return False  # a trusted time that was moved ahead would expire everything
        if state.origin != self.origin:
            return state.version > self.version
        return state.version >= self.version and log.size >= self.size and log.root(self.size).hex() == self.root

    def _same_time(self, state: State) -> bool:
        return state.clock == self.clock and (self.format == 1 or state.boots == self.boots)


class Shelf(Protocol):
    """Where a journal's entries are kept."""

    def exists(self) -> bool: ...

    def create(self) -> None: ...

    def merge(self, entries: Iterable[Entry]) -> None:
        """Keep the higher version of each. The head is not durable before the others are."""

    def entries(self, kind: str | None = None, ids: list[str] | None = None) -> Iterable[Entry]: ...


@dataclass(frozen=True)
class Journal:
    shelf: Shelf
    keys: Keyring

    def exists(self) -> bool:
        return self.shelf.exists()

    def head(self) -> Head | None:
        entry = next(iter(self.shelf.entries("head")), None)
        if entry is None:
            return None
        return Head(**{name: value for name, value in self._open(entry).items() if name in Head.__match_args__})

    def catch_up(self, log: Log) -> None:
        """Copy the rows that changed since this journal's head. The database must have committed them."""
        head, version = self.head(), log.state.version
        if head is None or head.version < version:
            changed = self._changed_rows(log.db, head.version if head else -1, version)
            self.shelf.merge([*changed, self._entry("head", "", version, vars(Head.of(log)))])

    def versions(self, model: type[Guarded], keys: list[str] | None = None) -> dict[str, Version]:
        entries = self.shelf.entries(table(model).name, keys)
        return {entry.id: Version(entry.version, self._plain(entry) == b"null") for entry in entries}

    def rows(self, model: type[Guarded], keys: list[str] | None = None) -> Iterator[tuple[str, Values | None]]:
        """Each row's key, and its values or, if it was removed, None."""
        for entry in self.shelf.entries(table(model).name, keys):
            stored = self._open(entry)
            yield entry.id, None if stored is None else _values(model, stored)

    def _changed_rows(self, db: Connection, since: int, version: int) -> Iterator[Entry]:
        """A row that is not authentic is left out, so that an edit cannot be dressed as one of our writes."""
        between = {"first": since + 1, "last": version}
        for model, query in compress(zip(_COPIED, _CHANGED, strict=True), db.execute(_ANY_CHANGED, between).one()):
            found = db.execute(query, between)
            columns = list(map(str, found.keys()))
            for row in found:
                values = dict(zip(columns, row, strict=True))
                if row_macs.authentic(self.keys.rows, model, values):
                    yield self._entry_of(model, values)

    def _entry_of(self, model: type[Guarded], values: Values) -> Entry:
        del values["mac"]
        if model is Removal:
            kind, _, key = values["id"].partition("/")
            return self._entry(kind, key, values["changed"], None)
        return self._entry(table(model).name, row_macs.row_key(model, values), values["changed"], values)

    def _entry(self, kind: str, key: str, version: int, row: Values | None) -> Entry:
        plain = orjson.dumps(row, default=bytes.hex, option=orjson.OPT_NON_STR_KEYS)
        return Entry(kind, key, version, seal(self.keys.records, plain, context("journal", kind, key, version)))

    def _plain(self, entry: Entry) -> bytes:
        return unseal(self.keys.records, entry.sealed, context("journal", *entry[:3]))

    def _open(self, entry: Entry) -> Any:
        return orjson.loads(self._plain(entry))


def _values(model: type[Guarded], stored: Mapping[str, Any]) -> Values:
    """A column that is newer than the entry takes its default."""
    values = {}
    for name, described in _fields(model).items():
        if name not in stored:
            values[name] = described.default
        elif described.annotation is bytes:
            values[name] = bytes.fromhex(stored[name])
        else:
            values[name] = stored[name]
    return values


@cache
def _fields(model: type[Guarded]) -> dict[str, FieldInfo]:
    return {name: model.model_fields[name] for name in row_macs.columns(model)}
