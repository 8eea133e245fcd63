"""The guarded row that vouches for a store's running totals, and says which of them are out of date.

repair/verdict/running_totals.py counts them. It notices by itself when a segment changes or a deadline passes. Whoever
writes a store's items, or finds damage that the totals cannot know of, says so here.
"""

from collections.abc import Iterable

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import KeptTotals, StoreRow
from sourcekeep.ledger.histories import pages

_MOST_OUTDATED = 1000  # subjects; beyond that, nobody has been using the totals


def load(tx: Transaction, store_id: str) -> KeptTotals:
    """Return a store's row, or a new and unsaved one. Raise guarded.Altered if it is not as Sourcekeep left it."""
    guarded.require_latest(tx, KeptTotals, [store_id])
    stored = guarded.by_keys(tx, KeptTotals, [store_id])
    if stored:
        return stored[0]
    return KeptTotals(store=store_id)


def owner_of_pages(store_id: str) -> str:
    """Return the name under which the pages of a store's totals are kept."""
    return f"{store_id}/totals"


def note_written(tx: Transaction, store: StoreRow, subjects: Iterable[bytes], active_before: int | None) -> None:
    """Record that the items of only these subjects differ from those that the store had under `active_before`."""
    row = load(tx, store.id)
    if not row.root or row.generation != active_before or len(row.outdated) > _MOST_OUTDATED:
        forget(tx, store.id)
        return

    row.generation = store.active
    row.outdated = sorted({*row.outdated, *(subject.hex() for subject in subjects)})
    guarded.save(tx, row)


def forget(tx: Transaction, store_id: str, *, items_doubted: bool | None = None) -> None:
    """Have a store's totals counted afresh.

    A caller who has opened all its items says whether any was damaged. If so, its next repair opens them all too.
    """
    if items_doubted is None:
        items_doubted = load(tx, store_id).items_doubted
    guarded.overwrite(tx, KeptTotals, [KeptTotals(store=store_id, items_doubted=items_doubted).model_dump()])
    pages.keep_only(tx, owner_of_pages(store_id), [])


def remove(tx: Transaction, store_id: str) -> None:
    """Delete the totals of a store that is being removed."""
    guarded.remove(tx, KeptTotals, KeptTotals.store == store_id)
    pages.keep_only(tx, owner_of_pages(store_id), [])
