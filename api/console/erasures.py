"""Pages for an erasure, which is always previewed, and for receipts."""

from typing import Any

import orjson
from fastapi import Response

from sourcekeep.api.console.visits import Visit, Visitor, download, redirect, router
from sourcekeep.api.http.guard import Id, Page
from sourcekeep.api.operations import erasure_requests, erasures, receipts
from sourcekeep.errors import PreviewChanged
from sourcekeep.ledger.deletion.erasure import Blocked
from sourcekeep.results import Erasure

routes = router()
_SHOWN = 100


@routes.post("/erasures/preview")
def preview_erasure(visit: Visitor) -> Response:
    return _preview(visit, visit.follow("target", visit.field("target")))


def _preview(visit: Visit, target: dict[str, Any], *, changed: bool = False) -> Response:
    """Only this makes the reference that `confirm_erasure` takes."""
    try:
        preview, blocked = _erase(visit, **target, defer=False, dry_run=True), None
    except Blocked as refusal:
        preview, blocked = _erase(visit, **target, defer=True, dry_run=True), refusal
    shown = {"target": target, "defer": blocked is not None, "confirmation": preview.confirmation}
    return visit.page(
        "erasure",
        status=409 if changed else 200,
        target=target,
        preview=preview,
        blocked=blocked,
        changed=changed,
        confirmation=visit.reference("previewed", **shown),
    )


@routes.post("/erasures")
def confirm_erasure(visit: Visitor) -> Response:
    shown = visit.follow("previewed", visit.field("confirmation"))
    target = shown.pop("target")
    try:
        receipt = _erase(visit, **target, **shown, exact="exact" in visit.form, dry_run=False).receipt
    except PreviewChanged:
        return _preview(visit, target, changed=True)
    if receipt and visit.may("receipts.read"):
        return redirect(f"/receipts/{receipt['id']}")
    return visit.page("receipt", receipt=receipt)


def _erase(
    visit: Visit, subject: str | None, history: str | None = None, request: str | None = None, **how: Any
) -> Erasure:
    if request:
        return erasure_requests.carry_out_request(visit, request, subject, **how)
    return erasures.erase(visit, subject, history, **how)


@routes.post("/erasure-requests/{id}/decline")
def decline_erasure_request(visit: Visitor, id: Id) -> Response:
    erasure_requests.decline_request(visit, id)
    return redirect("/subjects")


@routes.get("/receipts")
def receipts_page(visit: Visitor, page: Page) -> Response:
    found = receipts.list_receipts(visit, after=page["after"], limit=_SHOWN, newest_first=True)
    return visit.page("receipts", found=found)


@routes.get("/receipts/{id}")
def receipt_page(visit: Visitor, id: Id) -> Response:
    receipt = receipts.get_receipt(visit, id)
    return visit.page("receipt", receipt=receipt, key=str(visit.ledger.signer.verifier))


@routes.get("/receipts/{id}/signed")
def download_receipt(visit: Visitor, id: Id) -> Response:
    receipt = receipts.get_receipt(visit, id)
    return download(orjson.dumps(receipt, option=orjson.OPT_INDENT_2), f"{receipt['id']}.json", "application/json")
