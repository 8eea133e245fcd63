"""End a migration, and release the probes and generations that it owns. Its runs stay on record."""

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Generation, Migration
from sourcekeep.repair.migration import records
from sourcekeep.repair.migration.stored import BEFORE_CUTOVER
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.stores import Store


def close(ledger: Ledger, permit: Permit, name: str) -> str:
    """Give up a plan, or end its window early. Return the state in which that leaves it."""
    with ledger.write() as tx:
        row = records.revisions(tx, permit.tenant, name)[-1]
        state = state_after_closing(row)
        release(tx, row, state)
        tx.record(permit, "migration.close", migration=row.id)
    return state


def close_if_window_ended(tx: Transaction, store: Store) -> None:
    """Release the old side of the store's last cutover, if the time to take it back has passed."""
    record = records.observing(tx, store)
    if record and records.state(record.row, tx.now) == "complete":
        release(tx, record.row, "complete")


def state_after_closing(row: Migration) -> str:
    """Return the state in which a migration ends if it is closed now. One that has ended stays as it is."""
    if row.state in BEFORE_CUTOVER:
        return "closed"
    if row.state == "observing":
        return "complete"
    return row.state


def release(tx: Transaction, row: Migration, final_state: str) -> None:
    """Drop a migration's probes, their outcomes and what it staged. Let its old generation be pruned like any other."""
    is_owned = col(Generation.owner).startswith(row.id, autoescape=True)
    for generation in guarded.rows(tx, Generation, is_owned):
        if generation.number is None:  # It was never active.
            generations.discard(tx, generation)
        else:
            generation.owner = ""
            guarded.save(tx, generation)
    row.state = final_state
    row.work = {name: value for name, value in row.work.items() if name not in ("probe_homes", "outcomes")}
    guarded.save(tx, row)
