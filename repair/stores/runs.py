"""The record of finished drills and repairs, on which verdicts and estimates rest.

A store's row lists the id of each of its runs, with the time after which that run proves nothing.
"""

from dataclasses import replace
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

_KEPT = 50  # of each sort, for each store; a verdict reads them all
_NEWEST_FIRST = col(Run.id).desc()


def record(tx: Transaction, store: Store, run: Run) -> None:
    """Save a run that has just finished, and forget the oldest of its sort."""
    row = stores.reload_row(tx, store)
    run.id = queries.next_id(tx.db, Run)
    run.finished = tx.now
    guarded.save(tx, run)

    # Runs compete only with their own sort, so that refreshes that pass push out neither a proof nor a failure.
    same_sort = guarded.rows(
        tx,
        Run,
        Run.store == row.id,
        Run.kind == run.kind,
        Run.from_scratch == run.from_scratch,
        Run.passed == run.passed,
        order=_NEWEST_FIRST,
    )
    forgotten = {old.id for old in same_sort[_KEPT:]}
    guarded.remove(tx, Run, col(Run.id).in_(forgotten))

    row.runs = {run_id: lapse for run_id, lapse in row.runs.items() if int(run_id) not in forgotten}
    row.runs[str(run.id)] = FOREVER
    guarded.save(tx, row)


def list_runs(tx: Transaction, row: StoreRow) -> list[Run]:
    """Return all of a store's runs, the newest first. Raise if they are not the ones that its row lists.

    The row must have been read in this transaction.
    """
    runs = guarded.rows(tx, Run, Run.store == row.id, order=_NEWEST_FIRST)
    if {str(run.id) for run in runs} != row.runs.keys():
        raise guarded.Altered(tx, Run)
    return runs


def latest(tx: Transaction, store: Store, *where: Any) -> Run | None:
    """Return the newest of the store's runs that meet the conditions."""
    return guarded.first(tx, Run, Run.store == store.row.id, *where, order=_NEWEST_FIRST)


def recent_drills(tx: Transaction, store: Store, limit: int) -> list[Run]:
    """Return the store's last drills, the newest first."""
    return guarded.rows(tx, Run, Run.store == store.row.id, Run.kind == "drill", order=_NEWEST_FIRST, limit=limit)


def fresh_until(store: Store, run: Run) -> float:
    """Return when a run stops being proof, by the strictest schedule that the store has had since it finished."""
    by_earlier_schedules = store.row.runs.get(str(run.id), 0)
    by_todays_schedule = schedules.fresh_until(store.options, run.finished)
    return min(by_earlier_schedules, by_todays_schedule)


def cap_freshness(tx: Transaction, store: Store) -> None:
    """Write into the store's row when each run lapses by today's schedule. The caller must save the row.

    Call this before the options change, so that a longer interval lengthens the life of no earlier proof.
    """
    store.row.runs = {str(run.id): fresh_until(store, run) for run in list_runs(tx, store.row)}


def next_drill(tx: Transaction, store: Store, last: float) -> float | None:
    """Return when the drill after the one at `last` falls due, or None if the store has no schedule.

    That is sooner than the schedule says if the proof would lapse first.
    """
    scheduled = schedules.next_drill(store.options, last)
    if scheduled is None:
        return None
    proof = latest(tx, store, col(Run.passed), col(Run.from_scratch))
    if proof is None:
        return scheduled
    lapse = store.row.runs.get(str(proof.id), FOREVER)
    if last < lapse < scheduled:
        return lapse
    return scheduled


def summary(run: Run) -> LastDrill:
    """Return what users are shown of a run."""
    return LastDrill(
        kind=run.kind,
        passed=run.passed,
        at=iso_second(run.finished),
        spent=Spend(**run.report["spent"]),
        sampled=run.report["sampled"],
        reasons=[Reason(**reason) for reason in run.report["reasons"]],
    )


def scale_spend(store: Store, run: Run, size: int) -> Spend:
    """Return what the run would spend on `size` bytes of source, at today's prices.

    Only the building grows with the size. Loading the model and measuring the gates do not.
    """
    spent = Spend(**run.report["spent"])
    building = Spend(**run.report["building"])
    growth = run.report["margin"] * size / max(1, run.size)
    total = spent.plus(building, growth - 1)
    if store.unpriced():
        return replace(total, usd=None)
    if store.options.pipeline:  # Its prices are among the conditions of a proof.
        return total

    input_tokens = total.tokens - total.output_tokens
    usd = round(store.spec.usd(input_tokens, total.output_tokens), 9)
    pays_to_embed_items = store.item_embedder and store.item_embedder.usd_per_million_input
    if store.reader or pays_to_embed_items:  # Some of the tokens were another model's, which may be dearer.
        usd = max(usd, total.usd or 0.0)
    return replace(total, usd=usd)
