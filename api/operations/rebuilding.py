"""Operations that rebuild a store, or go back to an earlier build."""

from collections.abc import Callable

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.core import gate
from sourcekeep.policy.decisions import Topic
from sourcekeep.repair.engine import sharing
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration import observation
from sourcekeep.repair.operations import repairs, rollbacks
from sourcekeep.repair.operations.repair_requests import RepairRequest
from sourcekeep.repair.operations.reports import DrillReport, RepairReport
from sourcekeep.repair.operations.rollbacks import Rollback, RolledBack


@operation("repair")
def repair(call: Permitted, store: str, request: RepairRequest, watch: Watch | None = None) -> RepairReport:
    """Build a new generation from source, within the store's limits, and switch to it."""
    if request.subject:
        gate.authorize(call.ledger, call.caller, "repair", Topic(subject=request.subject, store=store))
    return repairs.repair(call.runtime, call.permit, store, request, watch)


@operation("repair")
def activate(call: Permitted, store: str, waiting_id: str | None = None, watch: Watch | None = None) -> RepairReport:
    """Bring the waiting generation up to date, check it again, and switch to it. With an id, refuse any other."""
    request = repairs.activating_request(call.runtime, call.permit, store, waiting_id)
    return repair(call, store, request, watch)


@operation("repair")
def assist_repair(call: Permitted, store: str, watch: Watch, go_on: Callable[[], bool]) -> None:
    """Build shares of a repair that another worker leads, until none is left or `go_on` says no."""
    sharing.assist(call.runtime, call.permit, store, watch, go_on)


@operation("drill")
def drill(call: Permitted, store: str, sample: int | None = None, watch: Watch | None = None) -> DrillReport:
    """Rebuild a store into scratch, grade it, and throw it away. `sample` limits the number of histories."""
    return observation.drill(call.runtime, call.permit, store, sample, watch)


@operation("repair")
def preview_rollback(call: Permitted, store: str) -> Rollback | None:
    """Return what a rollback would change, or None if there is no generation to go back to."""
    return rollbacks.preview(call.runtime, call.permit, store)


@operation("repair")
def roll_back(call: Permitted, store: str, expected: int | None = None, *, dry_run: bool = False) -> RolledBack:
    """Go back to the previous generation. With `expected`, refuse unless that is its number."""
    return rollbacks.roll_back(call.runtime, call.permit, store, expected, dry_run=dry_run)
