"""Carry out an erasure request whose names are not on record, by the keyed hashes that it holds.

That is so if nothing is kept about its subject, or only other people's histories that are also about them. Even an
erasure of nothing gives a receipt, purges the sinks, and leaves a tombstone for what may yet arrive from a spool.
"""

from dataclasses import replace

from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db.tables import ErasureRequestRow
from sourcekeep.ledger.deletion import committing, erasure, request_targets, resuming, shredding
from sourcekeep.ledger.deletion.committing import Origin
from sourcekeep.ledger.deletion.erasure import Effects
from sourcekeep.ledger.histories import tombstones
from sourcekeep.results import Erasure


def erase(
    ledger: Ledger,
    permit: Permit,
    request: ErasureRequestRow,
    effects: Effects,
    *,
    defer: bool,
    exact: bool,
    dry_run: bool,
    confirmation: str | None,
) -> Erasure:
    """Take the steps of erasure.erase for the request. It is left to the caller to close it."""
    subject_hash = request.subject.hex()
    asked = [request.id, defer]

    # 0. Preview.
    with erasure.recording_refusal(ledger, permit, subject_hash), ledger.read() as tx:
        plan = request_targets.plan_by_hashes(tx, request, defer=defer, exact=exact)
        changes = effects.verdict_changes(plan)
        if dry_run:
            return replace(erasure.describe(plan, asked, changes), adopted=effects.adopted_items(plan))

    # 1. Commit, once any earlier deletion that was interrupted is out of the way.
    with ledger.exclusive():
        shredding.finish_deletions(ledger)
        with erasure.recording_refusal(ledger, permit, subject_hash), ledger.write() as tx:
            plan = request_targets.plan_by_hashes(tx, request, defer=defer, exact=exact)
            preview = erasure.describe(plan, asked, changes)
            require_confirmed(confirmation, preview.confirmation)

            histories = {segment.history for segment in [*plan.after.values(), *plan.shared_by_others]}
            tombstones.leave(tx, {request.history or request.subject, *plan.person, *histories})
            origin = Origin(selector=request_targets.scope(request))
            receipt_id = committing.commit(plan, permit, "erasure", subject_hash, origin)

    # 2 to 6.
    [receipt] = resuming.finish(ledger, request.tenant, [receipt_id])
    return erasure.with_receipt(preview, ledger, receipt)
