"""Read and write guarded rows: all that verdicts, holds, deadlines and deletions rest on.

Someone may be able to write to the database without having the keys. Two rules keep their edits from counting:

1. Each row has a keyed hash of its columns, which is checked whenever the row is read. So it cannot be forged.
2. The journal keeps each row's latest version, or the fact that it was removed. So it cannot be dropped or put back
   to an earlier state unnoticed. That is checked before a row is overwritten, and before a verdict or a deletion.

An unchecked transaction applies neither rule. A restore follows both: see admin/replaying.py.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any, Literal, TypeVar

from sqlalchemy import Column, Executable, MappingResult, String, bindparam, cast, select

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.snapshot import Snapshot
from sourcekeep.ledger.db import queries, row_macs
from sourcekeep.ledger.db.tables import Guarded, Removal, table
from sourcekeep.ledger.journal.journal import Journal

Row = TypeVar("Row", bound=Guarded)
Key = str | int | bytes  # a row's primary key
Difference = Literal["changed", "added", "dropped"]  # what was done to a row outside Sourcekeep

UNDECODABLE = (TypeError, ValueError)  # what reading an edited row may raise, since SQLite lets a column hold any value


class Altered(IntegrityFailure):
    """A row of a guarded table is not as Sourcekeep left it."""

    def __init__(self, tx: Snapshot, model: type[Guarded]):
        super().__init__(
            f"A row of '{model.__tablename__}' was changed or dropped outside Sourcekeep.",
            tx.ledger.config.restore_in_place,
        )


# Reading


def rows(tx: Snapshot, model: type[Row], *where: Any, order: Any = None, limit: int | None = None) -> list[Row]:
    """Return the rows that meet all the conditions. Raise Altered if one is not authentic."""
    query = select(table(model)).where(*where).order_by(order).limit(limit)
    return _load(tx, model, query, {})


def first(tx: Snapshot, model: type[Row], *where: Any, order: Any = None) -> Row | None:
    """Return the first row that meets all the conditions, or None. Raise Altered if it is not authentic."""
    matches = rows(tx, model, *where, order=order, limit=1)
    if not matches:
        return None
    return matches[0]


def by_keys(tx: Snapshot, model: type[Row], keys: Iterable[str | bytes]) -> list[Row]:
    """Return the rows that have these primary keys, as far as they exist. Raise Altered if one is not authentic."""
    matches = []
    for batch in batching.batches(keys):
        matches += _load(tx, model, _select_by_keys(model), {"keys": batch})
    return matches


# Writing


def save(tx: Snapshot, row: Guarded) -> None:
    """Write a row that is new, or that was loaded and then changed. Raise Altered if the stored one is out of date."""
    save_all(tx, type(row), [row])


def save_all(tx: Snapshot, model: type[Row], changed_rows: Iterable[Row]) -> None:
    """Do as `save` does for several rows of one table, with one look at the journal for them all."""
    key_column = row_macs.key_column(model)
    by_key = {getattr(row, key_column): row for row in changed_rows}
    # This transaction has checked and written the others already.
    require_latest(tx, model, [key for key, row in by_key.items() if row.changed != tx.version])

    values = []
    for row in by_key.values():
        row.changed = tx.version
        values.append({name: getattr(row, name) for name in row_macs.columns(model)})
    overwrite(tx, model, values)


def overwrite(tx: Snapshot, model: type[Guarded], values: Iterable[Mapping[str, Any]]) -> None:
    """Write rows without checking those that they replace. Their content must owe nothing to those."""
    mac_key = tx.ledger.keys.rows
    new_rows = []
    for row in values:
        versioned = {**row, "changed": tx.version}
        new_rows.append(row_macs.with_mac(mac_key, model, versioned))
    queries.upsert(tx.db, model, new_rows)


def remove(tx: Snapshot, model: type[Guarded], *where: Any) -> None:
    """Delete the rows that meet all the conditions, and record that for the journal, so that no restore undoes it."""
    statement = table(model).delete().where(*where).returning(_primary_key(model))
    removed = tx.db.execute(statement).mappings().all()
    keys = [row_macs.row_key(model, row) for row in removed]
    _record_removals(tx, model, keys)


def remove_keys(tx: Snapshot, model: type[Guarded], keys: list[str]) -> None:
    """Delete rows by their keys as the journal spells them. Each removal is recorded, even if there was no such row."""
    key_as_text = cast(_primary_key(model), String)
    for batch in batching.batches(keys):
        queries.remove(tx.db, model, key_as_text.in_(batch))
    _record_removals(tx, model, keys)


def removal_id(model: type[Guarded], key: str) -> str:
    """Return the id of the Removal that says that this row was removed on purpose."""
    return f"{model.__tablename__}/{key}"


# Comparing with the journal


def require_latest(tx: Snapshot, model: type[Guarded], keys: Iterable[Key] | None = None) -> None:
    """Raise Altered unless the rows with these keys, or else all the table's rows, are as Sourcekeep last left them."""
    if not tx.checked:
        return
    if keys is None:
        if differences(tx, tx.journal, model):
            raise Altered(tx, model)
        return
    for batch in batching.batches(keys):
        if differences(tx, tx.journal, model, batch):
            raise Altered(tx, model)


def differences(
    tx: Snapshot, journal: Journal, model: type[Guarded], keys: list[Key] | None = None
) -> Counter[Difference]:
    """Count the rows that are forged, out of date or missing, among those with these keys or in the whole table.

    Other writers may go on meanwhile, so an entry of the journal that is newer than the transaction does not count.
    """
    keys_as_text = None
    if keys is not None:
        keys_as_text = [row_macs.key_as_text(key) for key in keys]
    unmatched = journal.versions(model, keys_as_text)

    counts: Counter[Difference] = Counter()
    try:
        for row in _stored_rows(tx, model, keys):
            entry = unmatched.pop(row_macs.row_key(model, row), None)
            authentic = row_macs.is_authentic(tx.ledger.keys.rows, model, row)
            if entry is None:
                if not authentic:
                    counts["added"] += 1
            elif not authentic:
                counts["changed"] += 1
            elif row["changed"] < entry.number <= tx.version:  # An earlier state of the row was put back.
                if entry.removed:
                    counts["added"] += 1
                else:
                    counts["changed"] += 1
    except UNDECODABLE:
        return Counter({"changed": 1})

    for key, entry in unmatched.items():
        expected = not entry.removed and entry.number <= tx.version
        if expected and not _removed_since(tx, model, key, entry.number):
            counts["dropped"] += 1
    return counts


def _load(tx: Snapshot, model: type[Row], query: Executable, parameters: dict[str, Any]) -> list[Row]:
    try:
        stored = tx.db.execute(query, parameters).mappings().all()
    except UNDECODABLE:
        raise Altered(tx, model) from None
    if tx.checked:
        for row in stored:
            if not row_macs.is_authentic(tx.ledger.keys.rows, model, row):
                raise Altered(tx, model)
    return [model(**row) for row in stored]


def _stored_rows(tx: Snapshot, model: type[Guarded], keys: list[Key] | None) -> MappingResult:
    if keys is None:
        return queries.stream(tx.db, select(table(model))).mappings()
    return tx.db.execute(_select_by_keys(model), {"keys": keys}).mappings()


def _record_removals(tx: Snapshot, model: type[Guarded], keys: list[str]) -> None:
    removals = [{"id": removal_id(model, key)} for key in keys]
    overwrite(tx, Removal, removals)


def _removed_since(tx: Snapshot, model: type[Guarded], key: str, version: int) -> bool:
    """Return whether the database records a removal of the row. The journal hears of one only after its commit."""
    removal = first(tx, Removal, Removal.id == removal_id(model, key))
    return removal is not None and removal.changed >= version


@cache  # Every append needs one, and building a statement takes longer than running it.
def _select_by_keys(model: type[Guarded]) -> Executable:
    keys: Any = bindparam("keys", expanding=True)
    return select(table(model)).where(_primary_key(model).in_(keys))


def _primary_key(model: type[Guarded]) -> Column[Any]:
    return table(model).c[row_macs.key_column(model)]
