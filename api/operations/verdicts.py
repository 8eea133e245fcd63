"""Operations that say whether a store can be recovered, now and later."""

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.base.times import moment
from sourcekeep.repair.operations import outlook
from sourcekeep.repair.operations.outlook import Outlook
from sourcekeep.repair.verdict import recoverability
from sourcekeep.results import Verdict


@operation("verdict.read", reports_faults=True)
def recoverable(
    call: Permitted,
    store: str,
    subject: str | None = None,
    generation: int | None = None,
    at: str | None = None,
) -> Verdict:
    """Return the verdict on a store, or on one subject in it.

    `at` is a time, or a duration from now, to forecast for. An adopted store is taken as it was last read.
    """
    forecast_time = moment(at, call.ledger.config.clock, +1)
    return recoverability.recoverable(call.runtime, call.permit, store, subject, generation, forecast_time)


@operation("verdict.read")
def store_outlook(call: Permitted, store: str) -> Outlook:
    """Return a store's recent drills, and the evidence that retention will leave it."""
    return outlook.outlook(call.runtime, call.permit, store)
