"""Operations that destroy data. Their steps are in ledger/deletion/erasure.py and ledger/deletion/sweeping.py."""

from functools import partial

from sourcekeep.api.operations import failures, traces
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.deletion import erasure, other_people, sweeping
from sourcekeep.ledger.deletion.erasure import Effects
from sourcekeep.ledger.deletion.erasure_plans import ErasureOrder
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import selection
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.repair.adoption import erasure_previews
from sourcekeep.repair.operations import tenant_closing
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.verdict import previews
from sourcekeep.results import Erasure, Swept, VerdictChange


def prepare_effects(runtime: Runtime, tenant: str, order: ErasureOrder | None, *, dry_run: bool) -> Effects:
    """Do the slow part of finding an erasure's effects. Call this before the ledger is locked."""

    def verdict_changes(plan: Plan) -> list[VerdictChange]:
        return previews.verdict_changes(runtime, plan.tx, plan.after)

    # Only a preview reads the adopted stores beforehand. An erasure reads them afterwards.
    readings = erasure_previews.read_adopted(runtime, tenant, order) if dry_run else []
    previews.prepare(runtime, tenant)
    return Effects(verdict_changes, partial(erasure_previews.left_behind, readings))


@operation("erase", each_class=True)
def erase(
    call: Permitted,
    subject: str | None = None,
    history: str | None = None,
    event: str | None = None,
    *,
    defer: bool = False,
    exact: bool = False,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> Erasure:
    """Erase a subject, a history or an event, with all that was derived from it."""

    selector = Selector(subject, history, event)
    if subject and not history:
        selector = selection.whole_person(call.ledger, call.permit, subject)
    order = ErasureOrder(selector, defer=defer, exact=exact)

    effects = prepare_effects(call.runtime, call.tenant, order, dry_run=dry_run)
    report = erasure.erase(call.ledger, call.permit, order, effects, dry_run=dry_run, confirmation=confirmation)
    return other_people.as_shown_to(call.ledger, call.permit, report)


@operation("sweep")
def sweep(call: Permitted, *, dry_run: bool = False, trust_clock: bool = False) -> Swept:
    """Destroy the keys of what has expired, and finish deferred erasures. `trust_clock` accepts a clock's jump."""
    if trust_clock:
        call.authorize("clock.trust")
    if dry_run:
        return sweeping.preview(call.ledger, call.permit, trust_clock=trust_clock)

    swept = sweeping.sweep(call.ledger, call.permit, trust_clock=trust_clock)
    tenant_closing.finish(call.runtime, call.permit)
    _record_overdue_spans(call)
    return swept


def _record_overdue_spans(call: Permitted) -> None:
    """Leave no span waiting for a server that has stopped. The sweep is done by now, so a failure is only logged."""
    try:
        traces.record_overdue(call.service, call.tenant)
    except SourcekeepError as error:
        failures.explain_and_log(error, "Recording the spans that waited")
