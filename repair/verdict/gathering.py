"""Gather the facts that a verdict depends on. Nothing is decided here."""

import math
from dataclasses import dataclass, replace

from sqlmodel import col

from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.base.times import iso
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Deletion, Generation, Run
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.adoption import adoptions, store_evidence
from sourcekeep.repair.stores import orphans, proving, recipes, runs
from sourcekeep.repair.stores.evidence import Evidence, Losses, count_by_reason, subtract_losses, survey
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import faults, loss_acceptance
from sourcekeep.repair.verdict.verdict import Facts, Proof
from sourcekeep.results import Spend

_MATCHES_NO_RUN = ""  # in place of a fingerprint
_MAX_RECEIPTS_SEARCHED = 500


@dataclass(frozen=True)
class Snapshot:
    """What a verdict is about, as one transaction sees it. Use it only while that transaction is open."""

    tx: Transaction
    store: Store
    generation: Generation | None
    evidence: Evidence  # as of `now`, and of the subject alone if there is one
    past_runs: list[Run]  # the newest first
    now: float  # later than the transaction's own time, in a forecast
    subject: bytes | None = None  # a keyed hash


def gather_facts(snapshot: Snapshot) -> Facts:
    """Return all that `decide` needs: what is left of the evidence, and what past runs prove."""
    tx = snapshot.tx
    store = snapshot.store
    past_runs = snapshot.past_runs

    facts = evidence_facts(tx, store, snapshot.generation, snapshot.evidence, snapshot.now)
    orphan_counts = orphans.count_by_segment(snapshot.generation, snapshot.evidence, snapshot.now)

    try:
        recipe = recipes.recipe_fingerprint(store)
        conditions = recipes.conditions(store)
        refused_reader = faults.refused_reader(tx, store, snapshot.evidence)
    except (NotFound, UsageError):  # A model has left the settings, so nothing is proven.
        recipe = conditions = _MATCHES_NO_RUN
        refused_reader = None

    proof = None
    changed_model = None
    deciding_run = proving.deciding_run(past_runs, recipe, conditions)
    if deciding_run:
        proof = _as_proof(store, deciding_run)
        changed_model = proving.changed_model(past_runs, deciding_run)

    return replace(
        facts,
        orphans=sum(orphan_counts.values()),
        fault=facts.fault or refused_reader,
        proof=proof,
        proven_otherwise=bool(proving.full_rebuilds(past_runs)),
        changed_model=changed_model,
        estimate=_estimate_rebuild(snapshot, recipe),
        adopted=bool(store.row.adopted),
        comparison=_last_comparison(snapshot, recipe, conditions),
        doubted_clock=faults.doubted_clock(tx),
    )


def evidence_facts(
    tx: Transaction, store: Store, generation: Generation | None, evidence: Evidence, now: float
) -> Facts:
    """Return the facts about source events alone, with no orphans and no runs. Raise if a row was tampered with."""
    faults.require_current_rows(tx, store)
    missing = loss_acceptance.unaccepted(store, generation, evidence)
    written_off = subtract_losses(evidence.losses, missing)
    loss_dates = {
        "expired": _when_expired(_segments_lost_to("expired", missing, evidence)),
        "erased": _when_erased(tx, _segments_lost_to("erased", missing, evidence)),
    }
    return Facts(
        now=now,
        retained=evidence.retained,
        limits=store.limits,
        missing=count_by_reason(missing),
        written_off=count_by_reason(written_off),
        loss_dates=loss_dates,
        unsourced=store_evidence.count_unsourced(missing),
        fault=faults.recorded_damage(tx),
    )


def _as_proof(store: Store, run: Run) -> Proof:
    return Proof(
        kind=run.kind,
        passed=run.passed,
        finished=run.finished,
        fresh_until=runs.fresh_until(store, run),
        failure=" ".join(reason["message"] for reason in run.report["reasons"]),
    )


def _estimate_rebuild(snapshot: Snapshot, recipe: str) -> Spend | None:
    """Scale the spend of the last full rebuild by this recipe to the store's size today."""
    size = _size_of_whole_store(snapshot)
    for run in proving.full_rebuilds(snapshot.past_runs):
        if run.recipe == recipe:
            return runs.scale_spend(snapshot.store, run, size)
    return None


def _size_of_whole_store(snapshot: Snapshot) -> int:
    """Return the bytes that a rebuild would read. It takes in every subject, even if the verdict is on one."""
    if not snapshot.subject:
        return snapshot.evidence.size()
    store = snapshot.store
    in_scope = store.segments(snapshot.tx)
    return survey(snapshot.tx, in_scope, store.known_makers, snapshot.now).size()


def _last_comparison(snapshot: Snapshot, recipe: str, conditions: str) -> Proof | None:
    drill = proving.last_comparison(snapshot.past_runs, recipe, conditions)
    if drill is None:
        return None
    comparison = replace(_as_proof(snapshot.store, drill), passed=proving.passed_comparison(drill))
    adopted = adoptions.summary(snapshot.tx, snapshot.store)
    if adopted and adopted.fault:
        # Once the adopted store is lost nothing newer can be had, and its last comparison is the one that matters.
        return replace(comparison, fresh_until=math.inf)
    return comparison


def _segments_lost_to(reason: str, losses: Losses, evidence: Evidence) -> list[Segment]:
    return [evidence.segments[int(segment_id)] for segment_id, counts in losses.items() if reason in counts]


def _when_expired(expired: list[Segment]) -> str:
    """Return a phrase to follow "expired", or an empty one."""
    deadlines = {segment.source_deadline for segment in expired}
    if not deadlines:
        return ""
    last_day = iso(max(deadlines))[:10]
    if len(deadlines) == 1:
        return f" on {last_day}"
    return f" by {last_day}"


def _when_erased(tx: Transaction, erased: list[Segment]) -> str:
    """Return a phrase to follow "were erased", or an empty one."""
    receipt_ids = {segment.deletion for segment in erased}
    # A segment names only the last deletion that touched it, which may have been a sweep.
    erasure_ids = [receipt_id for receipt_id in receipt_ids if receipt_id.startswith("er_")]
    if not erasure_ids:
        return ""
    among_them = col(Deletion.id).in_(erasure_ids[:_MAX_RECEIPTS_SEARCHED])
    last = guarded.first(tx, Deletion, among_them, order=col(Deletion.version).desc())
    if last is None:
        return ""
    day = last.statement["requested"][:10]
    if len(receipt_ids) == 1:
        return f" on {day} (receipt {last.id})"
    return f", the last on {day} (receipt {last.id})"
