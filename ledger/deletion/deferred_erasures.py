"""Finish the erasures that `--defer` left waiting, once no hold or minimum blocks them.

Each is finished as a new erasure, whose receipt names the one that it completes. deferred_receipts.py then makes the
first receipt name the new one.
"""

from dataclasses import replace

from sqlalchemy import or_
from sqlmodel import col

from sourcekeep.ledger.base import outages
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion, SegmentRow
from sourcekeep.ledger.deletion import committing, deferred_receipts, plans, resuming, shredding
from sourcekeep.ledger.deletion.committing import Origin
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.results import Receipt


def finish_unblocked(ledger: Ledger, permit: Permit) -> list[Receipt]:
    """Carry out the tenant's deferred erasures that nothing blocks any longer, and return their receipts."""
    receipt_ids = shred_unblocked(ledger, permit)
    signed = resuming.finish(ledger, permit.tenant, receipt_ids)
    deferred_receipts.sign_completed(ledger, signed)
    return signed


def shred_unblocked(ledger: Ledger, permit: Permit) -> list[str]:
    """Take steps 1 to 4 of each deferred erasure that nothing blocks any longer. Return the ids of their receipts."""
    receipt_ids: list[str] = []
    while _any_unblocked(ledger, permit.tenant):
        with ledger.exclusive():
            shredding.finish_deletions(ledger)
            with ledger.write() as tx:
                unblocked = plan_unblocked(tx, permit.tenant)
                if not unblocked:  # A hold, or another process, came first.
                    break
                original_id, plan = unblocked.popitem()
                receipt_id = _commit(plan, permit, original_id)
            with outages.after_commit(outages.effect_of_deletions([receipt_id])):
                shredding.finish_deletions(ledger)
        receipt_ids.append(receipt_id)
    return receipt_ids


def plan_unblocked(tx: Transaction, tenant: str) -> dict[str, Plan]:
    """Return a plan for each deferred erasure of which some part can now be done, by the id of its first receipt."""
    waiting = waiting_segments(tx, tenant)

    unblocked = {}
    for original_id in {segment.deletion for segment in waiting}:
        plan = _plan_rest(tx, tenant, [segment for segment in waiting if segment.deletion == original_id])
        if not plan.after:
            continue
        if _was_partly_taken_over(tx, original_id, waiting):
            plan.waiting = True
        unblocked[original_id] = plan
    return unblocked


def waiting_segments(tx: Transaction, tenant: str) -> list[Segment]:
    """Return the tenant's segments of which any part awaits erasure."""
    awaits_erasure = or_(col(SegmentRow.doomed), col(SegmentRow.restricted) != "0")
    return segments.load(tx, SegmentRow.tenant == tenant, awaits_erasure)


def _any_unblocked(ledger: Ledger, tenant: str) -> bool:
    with ledger.read() as tx:
        return bool(plan_unblocked(tx, tenant))


def _plan_rest(tx: Transaction, tenant: str, waiting: list[Segment]) -> Plan:
    plan = Plan.start(tx, tenant)
    blocked_ids = plan.blocked_erasures(waiting)
    for segment in waiting:
        if segment.id in blocked_ids:
            plan.deferred += segment.restricted.bit_count()
            plan.waiting = True
        else:
            plan.erase(plans.awaiting_erasure(segment))
    return plan


def _was_partly_taken_over(tx: Transaction, original_id: str, waiting: list[Segment]) -> bool:
    """Return whether any segment that this erasure deferred is still waiting, but now under a later erasure's id."""
    original = guarded.first(tx, Deletion, Deletion.id == original_id)
    if original is None:
        return False
    under_other_ids = {segment.id for segment in waiting if segment.deletion != original_id}
    return not under_other_ids.isdisjoint(original.segments["deferred"])


def _commit(plan: Plan, permit: Permit, original_id: str) -> str:
    """Commit in the name of whoever asked for the erasure, and not of whoever happened to unblock it."""
    asker_id = "unknown"
    origin = Origin(completes=original_id, selector=None, similar_subjects=0)
    original = guarded.first(plan.tx, Deletion, Deletion.id == original_id)
    if original:
        asker_id = original.statement["principal"]
        origin["selector"] = original.statement.get("selector")
        origin["similar_subjects"] = original.statement.get("similar_subjects", 0)
        origin["links_left"] = original.statement.get("links_left", 0)
    asker = replace(permit.principal, id=asker_id)
    return committing.commit(plan, replace(permit, principal=asker), "erasure", origin=origin)
