"""Pages for an erasure, which is always previewed before it is confirmed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from fastapi import Response

from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visit, Visitor
from sourcekeep.api.http.fields import Id
from sourcekeep.api.operations import erasure_requests, erasures
from sourcekeep.errors import PreviewChanged
from sourcekeep.ledger.deletion.erasure_plans import Blocked
from sourcekeep.results import Erasure

routes = router()


@dataclass(frozen=True)
class _Target:
    """What an Erase button stands for: a subject, one of their histories, or whatever an erasure request names."""

    subject: str | None  # None only for a request whose subject has no name on record
    history: str | None = None
    request: str | None = None


@routes.post("/erasures/preview")
def preview_erasure(visit: Visitor) -> Response:
    """Show what an erasure would destroy, and change nothing."""
    target = _Target(**visit.follow("target", visit.field("target")))
    return _preview_page(visit, target)


@routes.post("/erasures")
def confirm_erasure(visit: Visitor) -> Response:
    """Erase what was previewed, and show the receipt. If the erasure would now reach further, preview it again."""
    previewed = visit.follow("previewed", visit.field("confirmation"))
    target = _Target(**previewed["target"])
    try:
        report = _erasure_of(visit, target)(
            defer=previewed["defer"],
            exact=visit.is_ticked("exact"),
            dry_run=False,
            confirmation=previewed["confirmation"],
        )
    except PreviewChanged:
        return _preview_page(visit, target, changed=True)

    if report.receipt and visit.may("receipts.read"):
        return redirect(f"/receipts/{report.receipt['id']}")
    return visit.page("receipt", receipt=report.receipt)


@routes.post("/erasure-requests/{id}/decline")
def decline_request(visit: Visitor, id: Id) -> Response:
    """Close an erasure request, and erase nothing."""
    erasure_requests.decline_request(visit, id)
    return redirect("/subjects")


def _preview_page(visit: Visit, target: _Target, *, changed: bool = False) -> Response:
    """Preview an erasure or, if something blocks it, a deferred one."""
    erase = _erasure_of(visit, target)
    blocked = None
    try:
        preview = erase(defer=False, dry_run=True)
    except Blocked as refusal:
        blocked = refusal
        preview = erase(defer=True, dry_run=True)

    # Nothing else makes the reference that confirm_erasure() takes.
    previewed = visit.reference(
        "previewed", target=target, defer=blocked is not None, confirmation=preview.confirmation
    )
    return visit.page(
        "erasure",
        status=409 if changed else 200,
        target=target,
        preview=preview,
        blocked=blocked,
        changed=changed,
        confirmation=previewed,
    )


def _erasure_of(visit: Visit, target: _Target) -> Callable[..., Erasure]:
    """Return the operation that erases the target. It still takes `defer`, `exact`, `dry_run` and `confirmation`."""
    if target.request:
        return partial(erasure_requests.carry_out_request, visit, target.request, target.subject)
    return partial(erasures.erase, visit, target.subject, target.history)
