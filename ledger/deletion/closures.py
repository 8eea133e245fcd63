"""The ledger's part in closing a tenant: one erasure of all that it has, and a mark that keeps anything new out.

The mark is in the tenant's guarded row, so no restore undoes it. repair/operations/tenant_closing.py lists the steps.
"""

from collections.abc import Set

from sourcekeep.ledger.access import tokens
from sourcekeep.ledger.core import guarded, tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import HoldRow, LinkRow, SinkRow
from sourcekeep.ledger.deletion import committing, erasure_plans, erasure_requests, sink_rows
from sourcekeep.ledger.deletion.committing import Origin
from sourcekeep.ledger.deletion.plans import Plan, SelectedEvents
from sourcekeep.ledger.histories import segments, tombstones, waiting_traces


def plan_closure(tx: Transaction, tenant: str, outside_subjects: Set[bytes]) -> Plan:
    """Work out the erasure of a whole tenant. What a hold or a minimum retention blocks is deferred.

    `outside_subjects` are the keyed hashes of those who have items in its adopted stores.
    """
    tenants.require(tx, tenant)
    plan = Plan.start(tx, tenant)
    erasure_plans.refuse_if_held_in_traces(plan, waiting_traces.subjects_with_calls(tx, tenant))

    everything = segments.in_scope(tx, tenant)
    plan.note_pools(everything)
    erasure_plans.erase_or_restrict(plan, [SelectedEvents(segment, segment.all_events) for segment in everything])

    # Whoever the ledger knows of may have items in a sink, even if none of their events is kept.
    holds = guarded.rows(tx, HoldRow, HoldRow.tenant == tenant, HoldRow.released == 0)
    plan.outside_subjects.update(outside_subjects)
    plan.outside_subjects.update(subject for segment in everything for subject in segment.subjects())
    plan.outside_subjects.update(request.subject for request in erasure_requests.still_open(tx, tenant))
    plan.outside_subjects.update(hold.subject for hold in holds)
    linked = guarded.rows(tx, LinkRow, LinkRow.tenant == tenant)
    plan.person = {bytes.fromhex(row.subject): None for row in linked}

    on_whole_subjects = [hold.id for hold in holds if not hold.name]
    has_sinks = bool(sink_rows.open_sinks(tx, SinkRow.tenant == tenant))
    if has_sinks and on_whole_subjects and plan.holds_block_erasure(on_whole_subjects):
        plan.waiting = True
    return plan


def commit_closure(plan: Plan, permit: Permit) -> str:
    """Commit the erasure, mark the tenant as closed and revoke its tokens. Return the id of the receipt to come."""
    tx = plan.tx
    tombstones.leave(tx, plan.subjects())
    waiting_traces.erase_tenant(tx, plan.tenant)
    receipt_id = committing.commit(plan, permit, "erasure", origin=Origin(selector="tenant"))

    row = tx.tenant(plan.tenant)
    row.closed = receipt_id
    guarded.save(tx, row)
    tx.record(permit, "tenant.close", receipt=receipt_id)

    for token in tokens.unrevoked(tx, plan.tenant):
        tokens.mark_revoked(tx, permit, token)
    erasure_requests.close_all(tx, plan.tenant, receipt_id)
    return receipt_id
