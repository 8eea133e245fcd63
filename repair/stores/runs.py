"""The record of finished drills and repairs, on which verdicts and estimates rest."""

from typing import Any

from sqlmodel import col

from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Run, StoreRow
from sourcekeep.policy.decisions import FOREVER
from sourcekeep.repair.stores import schedules, stores
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import LastDrill, Reason, Spend

_KEPT = 50  # of each kind, for each store; a verdict reads them all


def record(tx: Transaction, store: Store, run: Run) -> None:
    row = stores.find_again(tx, store)
    run.id, run.finished = queries.next_id(tx.db, Run), tx.now
    guarded.save(tx, run)

    # Refreshes that pass must push out neither a proof nor a failure.
    alike = Run.store == row.id, Run.kind == run.kind, Run.from_scratch == run.from_scratch, Run.passed == run.passed
    old = {each.id for each in guarded.rows(tx, Run, *alike, order=col(Run.id).desc())[_KEPT:]}
    guarded.remove(tx, Run, col(Run.id).in_(old))
    row.runs = {each: until for each, until in row.runs.items() if int(each) not in old} | {str(run.id): FOREVER}
    guarded.save(tx, row)


def of_store(tx: Transaction, row: StoreRow) -> list[Run]:
    """All of a store's runs, the newest first. The store's row must be of this transaction."""
    found = guarded.rows(tx, Run, Run.store == row.id, order=col(Run.id).desc())
    if {str(run.id) for run in found} != row.runs.keys():
        raise guarded.Altered(tx, Run)
    return found


def latest(tx: Transaction, store: Store, *where: Any) -> Run | None:
    return guarded.first(tx, Run, Run.store == store.row.id, *where, order=col(Run.id).desc())


def recent_drills(tx: Transaction, store: Store, limit: int) -> list[Run]:
    """Newest first."""
    return guarded.rows(tx, Run, Run.store == store.row.id, Run.kind == "drill", order=col(Run.id).desc(), limit=limit)


def fresh_until(store: Store, run: Run) -> float:
    """A run is proof for as long as the strictest schedule that the store has had since allows."""
    return min(store.row.runs.get(str(run.id), 0), schedules.fresh_until(store.options, run.finished))


def fix_freshness(tx: Transaction, store: Store) -> None:
    """Call this before a store's options change, so that a longer interval lengthens the life of no earlier proof."""
    store.row.runs = {str(run.id): fresh_until(store, run) for run in of_store(tx, store.row)}


def next_drill(tx: Transaction, store: Store, last: float) -> float | None:
    """When a scheduled drill falls due: by the schedule, or sooner if the proof would lapse before that."""
    due = schedules.next_drill(store.options, last)
    proof = latest(tx, store, col(Run.passed), col(Run.from_scratch)) if due else None
    lapse = store.row.runs.get(str(proof.id), FOREVER) if proof else FOREVER
    return min(due, lapse) if due and last < lapse else due


def summary(run: Run) -> LastDrill:
    reasons = [Reason(**reason) for reason in run.report["reasons"]]
    return LastDrill(
        run.kind, run.passed, iso_second(run.finished), Spend(**run.report["spent"]), run.report["sampled"], reasons
    )


def scaled(store: Store, run: Run, size: int) -> Spend:
    """What the run would spend on `size` bytes, at today's prices. Loading the model and the gates do not grow."""
    spent, building = Spend(**run.report["spent"]), Spend(**run.report["building"])
    total = spent.plus(building, run.report["margin"] * size / max(1, run.size) - 1)
    usd = (
        None if store.unpriced() else round(store.spec.usd(total.tokens - total.output_tokens, total.output_tokens), 9)
    )
    if usd is not None and store.reader:
        usd = max(usd, total.usd or 0.0)
    return Spend(total.tokens, usd, total.seconds, total.model_calls, total.output_tokens)
