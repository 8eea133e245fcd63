"""Gather the facts that a verdict depends on. Nothing is decided here."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace

from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Deletion, Generation, Run
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.stores import proving, recipes, runs
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import faults, loss_acceptance, totals
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.repair.verdict.totals import Totals
from sourcekeep.repair.verdict.verdict import Facts, Proof
from sourcekeep.results import Spend

_MATCHES_NO_RUN = ""  # in place of a fingerprint


@dataclass(frozen=True)
class Snapshot:
    """What a verdict is about, as one transaction sees it. Use it only while that transaction is open."""

    tx: Transaction
    store: Store
    generation: Generation | None
    totals: Totals  # as of `now`, and of the subject alone if there is one
    past_runs: list[Run]  # the newest first
    now: float  # later than the transaction's own time, in a forecast
    subject: bytes | None  # a keyed hash
    recipe: str  # today's fingerprints, as recipes.py gives them
    conditions: str


def take_snapshot(counted: StoreTotals) -> Snapshot:
    """Return a snapshot of what these totals are about."""
    store = counted.store
    try:
        recipe = recipes.recipe_fingerprint(store)
        conditions = recipes.conditions(store)
    except (NotFound, UsageError):  # A model has left the settings, so nothing is proven.
        recipe = conditions = _MATCHES_NO_RUN

    return Snapshot(
        tx=counted.tx,
        store=store,
        generation=counted.generation,
        totals=counted.total,
        past_runs=runs.list_runs(counted.tx, store.row),
        now=counted.now,
        subject=counted.subject,
        recipe=recipe,
        conditions=conditions,
    )


def gather_facts(snapshot: Snapshot) -> Facts:
    """Return all that `decide` needs: what past runs prove, and what is left of the evidence."""
    tx = snapshot.tx
    store = snapshot.store
    past_runs = snapshot.past_runs
    recipe = snapshot.recipe

    proof = None
    changed_model = None
    deciding_run = proving.deciding_run(past_runs, recipe, snapshot.conditions)
    if deciding_run:
        proof = _as_proof(store, deciding_run)
        changed_model = proving.changed_model(past_runs, deciding_run)

    of_runs = replace(
        _ledger_facts(tx, store, snapshot.now),
        proof=proof,
        proven_otherwise=bool(proving.full_rebuilds(past_runs)),
        changed_model=changed_model,
        adopted=bool(store.row.adopted),
        comparison=_last_comparison(snapshot),
        doubted_clock=faults.doubted_clock(tx),
    )
    return with_totals(of_runs, snapshot)


def with_totals(facts: Facts, snapshot: Snapshot) -> Facts:
    """Return the facts with all that follows from totals taken from this snapshot, such as one subject's."""
    counted = snapshot.totals
    refused_reader = None
    if snapshot.recipe != _MATCHES_NO_RUN:
        refused_reader = faults.refused_reader(snapshot.tx, snapshot.store, counted)
    return replace(
        _with_evidence(snapshot.tx, facts, snapshot.store, counted),
        orphans=counted.orphans,
        refused_reader=refused_reader,
        estimate=_estimate_rebuild(snapshot),
    )


def evidence_facts(tx: Transaction, store: Store, counted: Totals) -> Facts:
    """Return the facts about source events alone, with no orphans and no runs. Raise if a row was tampered with."""
    return _with_evidence(tx, _ledger_facts(tx, store, tx.now), store, counted)


def _ledger_facts(tx: Transaction, store: Store, now: float) -> Facts:
    faults.require_current_rows(tx, store)
    return Facts(now=now, retained=0, limits=store.limits, fault=faults.recorded_damage(tx))


def _with_evidence(tx: Transaction, facts: Facts, store: Store, counted: Totals) -> Facts:
    counted = counted.accepting(loss_acceptance.accepted_as_they_happen(store))
    loss_dates = {}
    if "expired" in counted.missing:
        loss_dates["expired"] = _when_expired(counted.expiries.values())
    if "erased" in counted.missing:
        loss_dates["erased"] = _when_erased(tx, counted.erasures.keys())

    return replace(
        facts,
        retained=counted.retained,
        missing=counted.missing,
        written_off=totals.add_counts([counted.baseline, counted.accepted]),
        loss_dates=loss_dates,
        unsourced=counted.unsourced,
    )


def _as_proof(store: Store, run: Run) -> Proof:
    return Proof(
        kind=run.kind,
        passed=run.passed,
        finished=run.finished,
        fresh_until=runs.fresh_until(store, run),
        failure=" ".join(reason["message"] for reason in run.report["reasons"]),
    )


def _estimate_rebuild(snapshot: Snapshot) -> Spend | None:
    """Scale the spend of the last full rebuild by today's recipe to today's size: the store's, or the one subject's."""
    for run in proving.full_rebuilds(snapshot.past_runs):
        if run.recipe == snapshot.recipe:
            return runs.scale_spend(snapshot.store, run, snapshot.totals.size)
    return None


def _last_comparison(snapshot: Snapshot) -> Proof | None:
    drill = proving.last_comparison(snapshot.past_runs, snapshot.recipe, snapshot.conditions)
    if drill is None:
        return None
    comparison = replace(_as_proof(snapshot.store, drill), passed=proving.passed_comparison(drill))
    adopted = adoptions.summary(snapshot.tx, snapshot.store)
    if adopted and adopted.fault:
        # Once the adopted store is lost nothing newer can be had, and its last comparison is the one that matters.
        return replace(comparison, fresh_until=math.inf)
    return comparison


def _when_expired(deadlines: Collection[float]) -> str:
    """Return a phrase to follow "expired"."""
    last_day = iso(max(deadlines))[:10]
    if len(deadlines) == 1:
        return f" on {last_day}"
    return f" by {last_day}"


def _when_erased(tx: Transaction, receipt_ids: Collection[str]) -> str:
    """Return a phrase to follow "were erased", or an empty one."""
    # A segment names only the last deletion that touched it, which may have been a sweep.
    erasure_ids = [receipt_id for receipt_id in receipt_ids if receipt_id.startswith("er_")]
    last = max(guarded.by_keys(tx, Deletion, erasure_ids), key=lambda deletion: deletion.version, default=None)
    if last is None:
        return ""
    day = last.statement["requested"][:10]
    if len(receipt_ids) == 1:
        return f" on {day} (receipt {last.id})"
    return f", the last on {day} (receipt {last.id})"
