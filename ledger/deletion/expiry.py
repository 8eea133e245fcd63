"""The sweep: destroy each key whose deadline has passed. The data was unreadable from that second already."""

from sqlalchemy import and_, or_
from sqlmodel import col

from sourcekeep.ledger.core import guarded, tenants, timekeeping
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.core.timekeeping import ClockDoubted
from sourcekeep.ledger.db.tables import Deletion, SegmentRow, SinkRow
from sourcekeep.ledger.deletion import clock_jumps, erasure, purging, shredding
from sourcekeep.ledger.deletion.deletions import Plan, destroy_keys, finished_receipts, shortfalls
from sourcekeep.ledger.deletion.holds import Holds
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.results import Swept


def plan_expiry(tx: Transaction, tenant: str, found: list[Segment]) -> Plan:
    plan = Plan.start(tx, tenant)
    source = [(s, s.source_deadline) for s in found if s.source_kept and s.source_deadline <= tx.clock.latest]
    memory = [(s, s.memory_deadline) for s in found if s.memory_kept and s.memory_deadline <= tx.clock.latest]
    for due, destroy in ((source, plan.destroy_source), (memory, plan.destroy_memory)):
        for (segment, _), allowed in zip(due, plan.ask("expire", due), strict=True):
            if allowed:
                destroy(segment)
    return plan


def sweep(ledger: Ledger, permit: Permit, *, dry_run: bool = False, trust_clock: bool = False) -> Swept:
    with ledger.exclusive():
        shredding.finish_deletions(ledger)
        with ledger.read() as tx:
            tenants.require(tx, permit.tenant)
        if not dry_run and timekeeping.worth_keeping(tx.state, tx.clock):
            with ledger.write():  # every write notes the time, so that a quiet spell is not later taken for a jump
                pass
        if trust_clock and not dry_run:
            with ledger.write() as tx:
                clock_jumps.confirm(tx)
                tx.record(permit, "clock.trust")
        committed = [] if dry_run else erasure.commit_deferred(ledger, permit)
        with ledger.read() as tx:
            if trust_clock:
                tx.clock = tx.clock.confirmed()
            plan = plan_expiry(tx, permit.tenant, _due(tx, permit.tenant))
            plans = [plan, *erasure.plan_deferred(tx, permit.tenant).values()] if dry_run else []
            counts = [(each.events, each.items().total()) for each in plans]
        if plan.after and not dry_run:
            with ledger.write() as tx:
                plan = plan_expiry(tx, permit.tenant, _due(tx, permit.tenant))
                committed.append(plan.commit(permit, "sweep"))
            destroy_keys(ledger, committed[-1])
    receipts = [] if dry_run else finished_receipts(ledger, permit.tenant, committed)
    if "clock" in plan.blockers:
        raise ClockDoubted(tx.clock.jump)
    counts += [(receipt["events"], receipt["items"]) for receipt in receipts]
    with ledger.read() as tx:
        unpurged = [row.name for row in purging.listed(tx, SinkRow.tenant == permit.tenant) if row.fault]
        awaiting = guarded.rows(tx, Deletion, Deletion.tenant == permit.tenant, col(Deletion.awaiting))
    return Swept(
        dry_run,
        sum(events for events, _ in counts),
        sum(items for _, items in counts),
        sorted(plan.blocking_holds),
        next((receipt for receipt in receipts if receipt["kind"] == "sweep"), None),
        [receipt for receipt in receipts if receipt["kind"] == "erasure"],
        unpurged,
        shortfalls(ledger, *receipts, *(row.receipt for row in awaiting), sinks=unpurged),
    )


def overdue_seconds(tx: Transaction, tenant: str) -> float:
    """For how long a key that no hold keeps has outlived its deadline."""
    holds = Holds(tx, tenant)
    due = (s.source_deadline if s.source_kept else s.memory_deadline for s in _due(tx, tenant) if not holds.on(s))
    return tx.now - min(due, default=tx.now)


def _due(tx: Transaction, tenant: str) -> list[Segment]:
    """Segments that await an erasure are left to it."""
    source = and_(col(SegmentRow.source_kept), col(SegmentRow.source_deadline) <= tx.clock.latest)
    memory = and_(col(SegmentRow.memory_kept), col(SegmentRow.memory_deadline) <= tx.clock.latest)
    return segments.load(tx, SegmentRow.tenant == tenant, or_(source, memory), ~col(SegmentRow.doomed))
