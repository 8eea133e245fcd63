"""Operations on legal holds."""

from sourcekeep import results
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.deletion import deletions, erasure, holds
from sourcekeep.results import Released


@operation("holds.manage")
def add_hold(call: Permitted, subject: str, history: str | None, reason: str, *, exact: bool = False) -> results.Hold:
    """Hold a subject's data, or one history. `exact` says that other spellings of the subject are other people."""
    return holds.add(call.ledger, call.permit, subject, history, reason, exact=exact)


@operation("holds.list")
def list_holds(call: Permitted, subject: str | None = None) -> list[results.Hold]:
    """Return the holds in force, oldest first."""
    return holds.in_force(call.ledger, call.permit, subject)


@operation("holds.manage")
def release_hold(call: Permitted, hold_id: str) -> Released:
    """Release a hold, and finish the deferred erasures that only it blocked."""
    holds.release(call.ledger, call.permit, hold_id)
    with outages.after_commit(outages.Effect(f"The release of {hold_id}", "sourcekeep sweep")):
        receipts = erasure.finish_deferred(call.ledger, call.permit)
    return Released(hold_id, receipts, deletions.shortfalls(call.ledger, *receipts))
