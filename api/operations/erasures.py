"""Operations that destroy data: an erasure, which shows its effect on verdicts first, and the sweep."""

from dataclasses import replace

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.deletion import deletions, erasure, expiry
from sourcekeep.ledger.deletion.deletions import Plan
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.repair.verdict import recoverability
from sourcekeep.results import Erasure, Receipt, Swept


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
    selector.require_some()
    ledger, permit = call.ledger, call.permit
    with ledger.exclusive():
        with erasure.refusals_recorded(ledger, permit, selector), ledger.read() as tx:
            plan = erasure.plan_erasure(tx, call.tenant, selector, defer=defer, exact=exact)
            preview = _preview(call.service, plan, selector, defer)
        if dry_run:
            return preview
        require_confirmed(confirmation, preview.confirmation)
        receipt_id = erasure.commit_erasure(ledger, permit, selector, defer=defer, exact=exact)
    (receipt,) = deletions.finished_receipts(ledger, call.tenant, [receipt_id])
    return with_receipt(preview, ledger, receipt)


@operation("sweep")
def sweep(call: Permitted, *, dry_run: bool = False, trust_clock: bool = False) -> Swept:
    """Destroy the keys of what has expired, and finish deferred erasures. `trust_clock` accepts a clock's jump."""
    if trust_clock:
        call.authorize("clock.trust")
    return expiry.sweep(call.ledger, call.permit, dry_run=dry_run, trust_clock=trust_clock)


def _preview(service: Service, plan: Plan, selector: Selector, defer: bool) -> Erasure:
    """What the subject adds to their own histories meanwhile is erased too, so it is no part of the confirmation."""
    keys = service.ledger.keys
    own = keys.subject(plan.tenant, selector.subject) if selector.subject else None
    others = {segment.history for segment in plan.after.values() if own and segment.subject != own}
    asked = canonical([plan.tenant, vars(selector), defer])
    return Erasure(
        dry_run=True,
        events=plan.events,
        items=plan.items().total(),
        deferred=plan.deferred,
        holds=sorted(plan.blocking_holds),
        stores=recoverability.changes(service.runtime, plan.tx, plan.after),
        waiting=plan.waiting,
        others_histories=len(others),
        similar_subjects=plan.similar_subjects,
        confirmation=keys.hash("erasure", asked, *erasure.others_reached(plan, selector)).hex(),
    )


def with_receipt(preview: Erasure, ledger: Ledger, receipt: Receipt) -> Erasure:
    """Return a preview as it was carried out."""
    return replace(
        preview,
        dry_run=False,
        events=receipt["events"],
        items=receipt["items"],
        deferred=receipt["events_deferred"],
        receipt=receipt,
        unpurged_sinks=deletions.unpurged_sinks(receipt),
        incomplete=deletions.shortfalls(ledger, receipt),
        confirmation=None,
    )
