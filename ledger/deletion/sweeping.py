"""The sweep: destroy each key whose deadline has passed. The data was unreadable from that second already."""

from sourcekeep.ledger.base import outages
from sourcekeep.ledger.core import tenants, timekeeping
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.core.timekeeping import ClockDoubted
from sourcekeep.ledger.db.tables import Deletion, SinkRow
from sourcekeep.ledger.deletion import (
    answers,
    clock_jumps,
    committing,
    deferred_erasures,
    deferred_receipts,
    expiry,
    purging,
    receipts,
    shredding,
    sink_rows,
)
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.results import Receipt, Swept


def sweep(ledger: Ledger, permit: Permit, *, trust_clock: bool = False) -> Swept:
    """Destroy what has expired in the tenant, finish what earlier deletions left undone, and report both.

    0. Finish interrupted deletions, note the time, and begin the deferred erasures that nothing blocks any longer.
    1. In one transaction, check the holds, mark the expired segments and raise the tenant's epoch.
    2. Write the journal.
    3. Destroy the keys.
    4. Remove the rows.
    5. Purge the sinks, and our own copies of the keys.
    6. Read back what is left, and sign the receipts.

    `trust_clock` is the owner's word that a doubted system clock is right. Without it, the sweep does what it can and
    then raises ClockDoubted if it left anything for that reason.
    """
    tenant = permit.tenant

    # 0. Catch up.
    shredding.finish_deletions(ledger)
    _note_time(ledger, permit, trust_clock)
    receipt_ids = deferred_erasures.shred_unblocked(ledger, permit)

    # 1. Commit. The search for what is due keeps no writer out, and most sweeps end with it.
    with ledger.read() as tx:
        if trust_clock:
            tx.clock = tx.clock.confirmed()
        due = expiry.due_segments(tx, tenant)
        plan = expiry.plan_expiry(tx, tenant, due)
    if plan.after:
        with ledger.exclusive():
            shredding.finish_deletions(ledger)
            with ledger.write() as tx:
                plan = expiry.plan_again(tx, tenant, due)
                if plan.after:  # A hold, or another sweep, may have come first.
                    receipt_ids.append(committing.commit(plan, permit, "sweep"))

            # 2, 3 and 4. Write the journal, destroy the keys and remove the rows.
            with outages.after_commit(outages.effect_of_deletions(receipt_ids)):
                shredding.finish_deletions(ledger)

    with outages.after_commit(outages.effect_of_deletions(receipt_ids)):
        # 5. Purge, which also tries again each sink that was down. Other writers may go on meanwhile.
        purging.purge_copies(ledger, tenant, after_partial=True)

        # 6. Sign. If step 5 had nothing to purge, each receipt was signed straight after step 4.
        receipts.sign_answered(ledger, tenant)
        signed = receipts.load(ledger, receipt_ids)
        deferred_receipts.sign_completed(ledger, signed)

    _raise_if_clock_blocked(plan)
    return _report(
        ledger,
        plan,
        signed,
        dry_run=False,
        events=sum(receipt["events"] for receipt in signed),
        items=sum(receipt["items"] for receipt in signed),
    )


def preview(ledger: Ledger, permit: Permit, *, trust_clock: bool = False) -> Swept:
    """Report what `sweep` would destroy, and begin no deletion."""
    tenant = permit.tenant
    shredding.finish_deletions(ledger)
    with ledger.read() as tx:
        tenants.require(tx, tenant)
        if trust_clock:
            tx.clock = tx.clock.confirmed()
        expiry_plan = expiry.plan_due(tx, tenant)
        plans = [expiry_plan, *deferred_erasures.plan_unblocked(tx, tenant).values()]
        events = sum(plan.events for plan in plans)
        items = sum(plan.items_by_store().total() for plan in plans)

    _raise_if_clock_blocked(expiry_plan)
    return _report(ledger, expiry_plan, [], dry_run=True, events=events, items=items)


def _note_time(ledger: Ledger, permit: Permit, trust_clock: bool) -> None:
    with ledger.read() as tx:
        tenants.require(tx, permit.tenant)  # before anything is written in its name
    if timekeeping.worth_noting(tx.state, tx.clock):
        with ledger.write():
            pass  # every write notes the time, so that a quiet spell is not later taken for a jump
    if trust_clock:
        with ledger.write() as tx:
            clock_jumps.confirm(tx)
            tx.record(permit, "clock.trust")


def _raise_if_clock_blocked(plan: Plan) -> None:
    if "clock" in plan.blockers:
        raise ClockDoubted(plan.tx.clock.jump)


def _report(ledger: Ledger, plan: Plan, signed: list[Receipt], *, dry_run: bool, events: int, items: int) -> Swept:
    """Describe a sweep, together with whatever keeps any of the tenant's deletions incomplete."""
    with ledger.read() as tx:
        sinks = sink_rows.open_sinks(tx, SinkRow.tenant == plan.tenant)
        awaiting = answers.awaiting(tx, Deletion.tenant == plan.tenant)
    failed_sinks = [sink.name for sink in sinks if sink.fault]
    unanswered = [deletion.receipt for deletion in awaiting if deletion.receipt]
    return Swept(
        dry_run=dry_run,
        events=events,
        items=items,
        holds=sorted(plan.blocking_holds),
        receipt=next((receipt for receipt in signed if receipt["kind"] == "sweep"), None),
        erasures=[receipt for receipt in signed if receipt["kind"] == "erasure"],
        unpurged_sinks=failed_sinks,
        incomplete=receipts.explain_incomplete(ledger, signed + unanswered, failed_sinks=failed_sinks),
    )
