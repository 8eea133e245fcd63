"""The permanent journal, kept beside the keys: the log's head, and the latest state of every guarded row.

It holds states rather than operations, so replaying it is idempotent, and two copies merge by keeping
the higher version of each entry. It is never ahead of a healthy database: one that is behind it was put back.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, fields
from functools import cache
from typing import Any, NamedTuple, Protocol, Self

import orjson
from pydantic.fields import FieldInfo
from sqlalchemy import Connection, bindparam, select

from sourcekeep.ledger.db import row_macs
from sourcekeep.ledger.db.row_macs import Values
from sourcekeep.ledger.db.tables import GUARDED, Guarded, Removal, State, table
from sourcekeep.ledger.keys.key_sets import FIRST, KeySet, KeySetGivenUp, KeySets
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.keys.sealing import context
from sourcekeep.ledger.log.stored_log import Log

REBUILD_JOURNAL = (
    "check that SOURCEKEEP_KEYS or [vault] leads to the newest keys, and put the journal or its mirror back; "
    "only if neither survives: sourcekeep restore LEDGER --yes --without-journal"
)
HEAD_KIND = "head"
_REMOVED = b"null"  # the entry of a removed row, once it is unsealed

# Removals come first, since a row may be removed and made again in one transaction.
_JOURNALLED: tuple[type[Guarded], ...] = (Removal, *GUARDED)
_SELECT_CHANGED = {
    model: select(table(model)).where(table(model).c.changed.between(bindparam("first"), bindparam("last")))
    for model in _JOURNALLED
}
# Most writes change one or two tables, so one query first asks which.
_WHICH_CHANGED = select(*(query.exists() for query in _SELECT_CHANGED.values()))


class Entry(NamedTuple):
    """The sealed state of one row, or the sealed head."""

    kind: str  # the name of the row's table, or HEAD_KIND
    id: str  # the row's key
    version: int  # of the transaction that wrote it
    sealed: bytes


class Version(NamedTuple):
    """The transaction that last wrote a row, and whether it removed the row."""

    number: int
    removed: bool


@dataclass(frozen=True)
class Head:
    """The state of the ledger up to which a journal is complete. It is stored under the names of these fields."""

    version: int
    origin: str
    size: int  # of the log
    root: str  # of the log, in hexadecimal
    clock: float
    # A head of storage format 1 lacks the rest.
    format: int = 1
    clock_version: int = 0
    boots: dict[str, Any] = field(default_factory=dict)
    key_revision: int = FIRST

    @classmethod
    def of(cls, log: Log) -> Self:
        """Return the head that describes the database as it is now."""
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
            key_revision=state.key_revision,
        )

    def reached_by(self, log: Log) -> bool:
        """Return whether the database holds all that this head vouches for."""
        state = log.state
        if state.format < self.format or state.key_revision < self.key_revision:
            return False
        if state.version == self.version and not self._has_same_time(state):
            return False  # a trusted time that was moved ahead would expire everything
        if state.origin != self.origin:  # only a restore changes the origin
            return state.version > self.version
        if state.version < self.version or log.size < self.size:
            return False
        return log.root(self.size).hex() == self.root

    def _has_same_time(self, state: State) -> bool:
        if state.clock != self.clock:
            return False
        return self.format == 1 or state.boots == self.boots


_HEAD_FIELDS = frozenset(head_field.name for head_field in fields(Head))


class Shelf(Protocol):
    """The place where a journal's entries are stored: a file, or Vault. It sees them only sealed."""

    def exists(self) -> bool:
        """Return whether the shelf is there to be read."""

    def create(self) -> None:
        """Make an empty shelf."""

    def merge(self, entries: Iterable[Entry]) -> None:
        """Store each entry, unless a higher version of it is there. The head is not durable before the others are."""

    def entries(self, kind: str | None = None, ids: list[str] | None = None) -> Iterable[Entry]:
        """Return all the entries, or only those of one kind, or only those with these ids."""


@dataclass(frozen=True)
class Journal:
    """Seals the ledger's state into the entries on one shelf, and opens them again.

    An entry whose key was lost and given up counts as absent.
    """

    shelf: Shelf
    keys: Keyring
    key_sets: KeySets
    stand_in_head: Head | None = None  # what a restore takes for the head, if that is such an entry

    def exists(self) -> bool:
        """Return whether the journal is there to be read. It may still have no head."""
        return self.shelf.exists()

    def head(self) -> Head | None:
        """Return how far the journal has followed the ledger, or None if it has no head."""
        for _, plain in self._open(HEAD_KIND):
            stored = orjson.loads(plain)
            known = {name: value for name, value in stored.items() if name in _HEAD_FIELDS}
            return Head(**known)
        return self.stand_in_head

    def catch_up(self, log: Log) -> None:
        """Copy the rows that changed since this journal's head, and move the head. They must have been committed."""
        head = self.head()
        version = log.state.version
        if head is None:
            first_version = 0
        elif head.version < version:
            first_version = head.version + 1
        else:
            return
        key_set = self.key_sets.in_force(log.state.key_revision)
        entries = [_entry_for_row(key_set, *row) for row in self._changed_rows(log.db, first_version, version)]
        entries.append(_seal(key_set, HEAD_KIND, "", version, vars(Head.of(log))))
        self.shelf.merge(entries)

    def versions(self, model: type[Guarded], keys: list[str] | None = None) -> dict[str, Version]:
        """Return, by row key, the latest version of every row of a table, or of the rows with these keys."""
        versions = {}
        for entry, plain in self._open(table(model).name, keys):
            removed = plain == _REMOVED
            versions[entry.id] = Version(entry.version, removed)
        return versions

    def rows(self, model: type[Guarded], keys: list[str] | None = None) -> Iterator[tuple[str, Values | None]]:
        """Yield the key and values of every row of a table, or of the rows with these keys. A removed row has None."""
        for entry, plain in self._open(table(model).name, keys):
            stored = orjson.loads(plain)
            if stored is None:
                yield entry.id, None
            else:
                yield entry.id, _column_values(model, stored)

    def _changed_rows(
        self, db: Connection, first_version: int, last_version: int
    ) -> Iterator[tuple[type[Guarded], Values]]:
        """Yield the table and the values of each row that was last written in this range of versions.

        A row that is not authentic is left out, so that an edit cannot be dressed as one of our writes.
        """
        versions = {"first": first_version, "last": last_version}
        changed_flags = db.execute(_WHICH_CHANGED, versions).one()
        for model, has_changed in zip(_JOURNALLED, changed_flags, strict=True):
            if not has_changed:
                continue
            rows = db.execute(_SELECT_CHANGED[model], versions)
            columns = list(map(str, rows.keys()))
            for row in rows:
                values = dict(zip(columns, row, strict=True))
                if row_macs.is_authentic(self.keys.rows, model, values):
                    yield model, values

    def _open(self, kind: str, ids: list[str] | None = None) -> Iterator[tuple[Entry, bytes]]:
        """Yield the entries of one kind, or those with these ids, each with its content."""
        for entry in self.shelf.entries(kind, ids):
            identity = context("journal", entry.kind, entry.id, entry.version)
            try:
                plain = self.key_sets.unseal("journal", entry.sealed, identity)
            except KeySetGivenUp:
                continue
            yield entry, plain


def _entry_for_row(key_set: KeySet, model: type[Guarded], values: Values) -> Entry:
    """Seal a row. A removal becomes an empty entry in the place of the row that it removed."""
    del values["mac"]
    version = values["changed"]
    if model is Removal:
        kind, _, row_key = values["id"].partition("/")
        return _seal(key_set, kind, row_key, version, None)
    row_key = row_macs.row_key(model, values)
    return _seal(key_set, table(model).name, row_key, version, values)


def _seal(key_set: KeySet, kind: str, entry_id: str, version: int, values: Values | None) -> Entry:
    plain = orjson.dumps(values, default=bytes.hex, option=orjson.OPT_NON_STR_KEYS)
    identity = context("journal", kind, entry_id, version)
    return Entry(kind, entry_id, version, key_set.seal("journal", plain, identity))


def _column_values(model: type[Guarded], stored: Mapping[str, Any]) -> Values:
    """Turn an entry's JSON back into a row. A column that is newer than the entry takes its default."""
    values = {}
    for name, column in _columns(model).items():
        if name not in stored:
            values[name] = column.default
        elif column.annotation is bytes:
            values[name] = bytes.fromhex(stored[name])
        else:
            values[name] = stored[name]
    return values


@cache
def _columns(model: type[Guarded]) -> dict[str, FieldInfo]:
    return {name: model.model_fields[name] for name in row_macs.columns(model)}
