"""Point a store at one side of a migration. The cutover, the rollback and their rehearsal all do it this way."""

from contextlib import suppress

from sqlmodel import col

from sourcekeep.errors import Conflict
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.migration.outcomes import SideName
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.operations import store_options
from sourcekeep.repair.stores import generations, live_items, recipes
from sourcekeep.repair.stores.stores import Store


class _RehearsalOver(Exception):
    """Ends a transaction, so that it is thrown away."""


def rehearse(record: Record) -> bool:
    """Switch to the staged new side and back to the staged old one, and return whether each opened whole.

    Nothing is committed.
    """
    opened_whole = []
    with suppress(_RehearsalOver), record.ledger.write() as tx:
        for side in ("new", "old"):
            current = record.reload(tx)
            staged = current.staged(tx, side)
            switch_models(tx, current, side)
            if record.is_adopted(side):
                continue  # Its items are outside, where a cutover leaves them as they are.
            switch_generation(tx, current, staged.id if staged else None)
            opened_whole.append(_opens_whole(tx, current.reload(tx).store))
        raise _RehearsalOver
    return all(opened_whole)


def switch_models(tx: Transaction, record: Record, side: SideName, **overrides: str | None) -> None:
    """Save one side's reader, and its writer, embedder or pipeline, as the store's options."""
    options = record.plan["options"][side] | overrides
    store_options.apply_options(record.store.runtime, tx, record.store.row, options)


def switch_to_adopted(tx: Transaction, record: Record) -> None:
    """Leave an adopted store with no active generation, as it was before the cutover."""
    record.store.row.active = None
    guarded.save(tx, record.store.row)


def switch_generation(tx: Transaction, record: Record, generation_id: int | None) -> None:
    """Make a generation the active one, just as it is. Raise Conflict if its items are not kept."""
    store = record.store
    generation = generations.find_latest(tx, store, Generation.id == generation_id, ~col(Generation.pruned))
    if generation is None:
        raise Conflict("The old generation is no longer whole.", record.command("rollback"))
    store.row.active = generation.id
    guarded.save(tx, store.row)


def _opens_whole(tx: Transaction, store: Store) -> bool:
    """Return whether the active generation has the store's recipe, and none of its items is corrupt or missing."""
    active = generations.active(tx, store)
    if active is None or active.fingerprint != recipes.fingerprint(recipes.recipe(store)):
        return False
    survey = store_evidence.survey_store(tx, store, store.makers)
    live = live_items.count_items(tx, active, survey, tx.now, open_rows=True)
    return not live.corrupt and not live.missing
