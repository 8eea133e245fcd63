"""Read and write guarded rows: all that verdicts, holds, deadlines and deletions rest on.

Someone may be able to write to the database without having the keys. Two rules keep their edits from counting:

1. Each row has a keyed hash of its columns, which is checked whenever the row is read. So it cannot be forged.
2. The journal keeps each row's latest version, or the word that it was removed. So it cannot be dropped or put back
   to an earlier state unnoticed. That is checked before a row is overwritten, and before a verdict or a deletion.

A restore follows the same two rules: see replaying.py.
"""

from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from sqlalchemy import Executable, Result, String, bindparam, cast, select

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.db import queries, row_macs
from sourcekeep.ledger.db.tables import Guarded, Removal, table
from sourcekeep.ledger.journal.journal import Journal

if TYPE_CHECKING:
    from sourcekeep.ledger.core.ledger import Transaction

Row = TypeVar("Row", bound=Guarded)
Difference = Literal["changed", "added", "dropped"]


class Altered(IntegrityFailure):
    def __init__(self, tx: "Transaction", model: type[Guarded]):
        super().__init__(
            f"A row of '{model.__tablename__}' was changed or dropped outside Sourcekeep.",
            tx.ledger.config.restore_in_place,
        )


def rows(tx: "Transaction", model: type[Row], *where: Any, order: Any = None, limit: int | None = None) -> list[Row]:
    """Load rows, and raise if one is not authentic. An unchecked transaction takes them as they are."""
    return _load(tx, model, select(table(model)).where(*where).order_by(order).limit(limit), {})


def by_keys(tx: "Transaction", model: type[Row], keys: Iterable[str | bytes]) -> list[Row]:
    """As rows(), for those of these primary keys that exist."""
    return [row for batch in batching.batches(keys) for row in _load(tx, model, _by_keys(model), {"keys": batch})]


def first(tx: "Transaction", model: type[Row], *where: Any, order: Any = None) -> Row | None:
    return next(iter(rows(tx, model, *where, order=order, limit=1)), None)


def save(tx: "Transaction", row: Guarded) -> None:
    """Write a row that is new, or that was loaded and then changed."""
    model = type(row)
    values = {name: getattr(row, name) for name in row_macs.columns(model)}
    if row.changed != tx.version:
        require_latest(tx, model, [values[row_macs.key_column(model)]])
    row.changed = tx.version
    overwrite(tx, model, [values])


def overwrite(tx: "Transaction", model: type[Guarded], values: Iterable[Mapping[str, Any]]) -> None:
    """Write rows whose content owes nothing to the rows that they may replace."""
    key = tx.ledger.keys.rows
    queries.upsert(tx.db, model, [row_macs.with_mac(key, model, {**row, "changed": tx.version}) for row in values])


def remove(tx: "Transaction", model: type[Guarded], *where: Any) -> None:
    """Delete rows, and leave word of it for the journal, so that no restore brings them back."""
    key = table(model).c[row_macs.key_column(model)]
    removed = tx.db.execute(table(model).delete().where(*where).returning(key)).mappings().all()
    overwrite(tx, Removal, [{"id": removal_id(model, row_macs.row_key(model, row))} for row in removed])


def remove_keys(tx: "Transaction", model: type[Guarded], keys: list[str]) -> None:
    """As remove(), by the keys that the journal uses. The word is left whether or not the row is there."""
    column = table(model).c[row_macs.key_column(model)]
    for batch in batching.batches(keys):
        queries.remove(tx.db, model, cast(column, String).in_(batch))
    overwrite(tx, Removal, [{"id": removal_id(model, key)} for key in keys])


def require_latest(tx: "Transaction", model: type[Guarded], keys: Iterable[str | int] | None = None) -> None:
    """Raise unless the rows with these keys, or else all the table's rows, are as Sourcekeep last left them."""
    if not tx.checked:
        return
    for batch in [None] if keys is None else batching.batches(keys):
        if differences(tx, tx.journal, model, batch):
            raise Altered(tx, model)


def differences(
    tx: "Transaction", journal: Journal, model: type[Guarded], keys: list[str | int] | None = None
) -> Counter[Difference]:
    """Count the rows that are forged, out of date or missing. Other writers may go on meanwhile."""
    latest = journal.versions(model, None if keys is None else list(map(str, keys)))

    found: Counter[Difference] = Counter()
    try:
        for row in _stored(tx, model, keys).mappings():
            entry = latest.pop(row_macs.row_key(model, row), None)
            if not row_macs.is_authentic(tx.ledger.keys.rows, model, row):
                found["changed" if entry else "added"] += 1
            elif entry and row["changed"] < entry.number <= tx.version:
                found["added" if entry.removed else "changed"] += 1
    except (TypeError, ValueError):  # SQLite lets a column hold any value
        return Counter({"changed": 1})

    for key, entry in latest.items():
        if not entry.removed and entry.number <= tx.version and not _removed_since(tx, model, key, entry.number):
            found["dropped"] += 1
    return found


def _load(tx: "Transaction", model: type[Row], query: Executable, values: dict[str, Any]) -> list[Row]:
    try:
        found = tx.db.execute(query, values).mappings().all()
    except (TypeError, ValueError):  # SQLite lets a column hold any value
        raise Altered(tx, model) from None
    if tx.checked and not all(row_macs.is_authentic(tx.ledger.keys.rows, model, row) for row in found):
        raise Altered(tx, model)
    return [model(**row) for row in found]


def _stored(tx: "Transaction", model: type[Guarded], keys: list[str | int] | None) -> Result[*tuple[Any, ...]]:
    if keys is None:
        return queries.stream(tx.db, select(table(model)))
    return tx.db.execute(_by_keys(model), {"keys": keys})


@cache
def _by_keys(model: type[Guarded]) -> Executable:
    """Every append asks, and building a statement takes longer than running it."""
    key = table(model).c[row_macs.key_column(model)]
    return select(table(model)).where(key.in_(bindparam("keys", expanding=True)))


def _removed_since(tx: "Transaction", model: type[Guarded], key: str, version: int) -> bool:
    """The journal hears of a removal only after its commit."""
    removal = first(tx, Removal, Removal.id == removal_id(model, key))
    return removal is not None and removal.changed >= version


def removal_id(model: type[Guarded], key: str) -> str:
    return f"{model.__tablename__}/{key}"
