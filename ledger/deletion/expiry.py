"""Decide which keys have expired. Each of a segment's two keys has its own deadline."""

from sqlalchemy import and_, or_
from sqlmodel import col

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.deletion.plans import DueKey, Plan
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segment_state import Segment


def plan_due(tx: Transaction, tenant: str) -> Plan:
    """Plan the destruction of all the tenant's keys that are due."""
    return plan_expiry(tx, tenant, due_segments(tx, tenant))


def plan_again(tx: Transaction, tenant: str, found_due: list[Segment]) -> Plan:
    """Do as `plan_due` does, but only for segments that an earlier transaction found due, and as they are now."""
    current = segments.by_id(tx, [segment.id for segment in found_due])
    return plan_expiry(tx, tenant, [segment for segment in current if not segment.doomed])


def plan_expiry(tx: Transaction, tenant: str, candidates: list[Segment]) -> Plan:
    """Plan the destruction of those of the segments' keys that are due, and that policy lets go."""
    plan = Plan.start(tx, tenant)
    now = tx.clock.latest
    source_keys = []
    memory_keys = []
    for segment in candidates:
        if segment.source_kept and segment.source_deadline <= now:
            source_keys.append(DueKey(segment, segment.source_deadline))
        if segment.memory_kept and segment.memory_deadline <= now:
            memory_keys.append(DueKey(segment, segment.memory_deadline))

    for segment in _unblocked(plan, source_keys):
        plan.condemn_source(segment)
    for segment in _unblocked(plan, memory_keys):
        plan.condemn_memory(segment)
    return plan


def overdue_seconds(tx: Transaction, tenant: str) -> float:
    """Return the longest time for which a key that no hold keeps has outlived its deadline."""
    due = due_segments(tx, tenant)
    holds = Holds(tx).read_for(due)
    deadlines = [_next_deadline(segment) for segment in due if not holds.on(segment)]
    return tx.now - min(deadlines, default=tx.now)


def _unblocked(plan: Plan, due: list[DueKey]) -> list[Segment]:
    blocked_ids = plan.blocked_expiries(due)
    return [key.segment for key in due if key.segment.id not in blocked_ids]


def _next_deadline(segment: Segment) -> int:
    if segment.source_kept:
        return segment.source_deadline
    return segment.memory_deadline


def due_segments(tx: Transaction, tenant: str) -> list[Segment]:
    """Return the segments with a key that is due. One that awaits an erasure as a whole is left to it."""
    now = tx.clock.latest
    source_due = and_(col(SegmentRow.source_kept), col(SegmentRow.source_deadline) <= now)
    memory_due = and_(col(SegmentRow.memory_kept), col(SegmentRow.memory_deadline) <= now)
    return segments.load(tx, SegmentRow.tenant == tenant, or_(source_due, memory_due), ~col(SegmentRow.doomed))
