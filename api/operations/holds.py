"""Operations on legal holds."""

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.deletion import deferred_erasures, holds, receipts
from sourcekeep.repair.operations import tenant_closing
from sourcekeep.results import Hold, Released


@operation("holds.manage")
def add_hold(call: Permitted, subject: str, history: str | None, reason: str, *, exact: bool = False) -> Hold:
    """Hold a subject's data, or one history. `exact` says that other spellings of the subject are other people."""
    return holds.add(call.ledger, call.permit, subject, history, reason, exact=exact)


@operation("holds.list")
def list_holds(call: Permitted, subject: str | None = None) -> list[Hold]:
    """Return the holds in force, oldest first."""
    return holds.in_force(call.ledger, call.permit, subject)


@operation("holds.manage")
def release_hold(call: Permitted, hold_id: str) -> Released:
    """Release a hold, and finish the deferred erasures that only it blocked."""
    holds.release(call.ledger, call.permit, hold_id)
    release = outages.Effect(f"The release of {hold_id}", "sourcekeep sweep")
    with outages.after_commit(release):
        finished = deferred_erasures.finish_unblocked(call.ledger, call.permit)
        tenant_closing.finish(call.runtime, call.permit)
    return Released(id=hold_id, erasures=finished, incomplete=receipts.explain_incomplete(call.ledger, finished))
