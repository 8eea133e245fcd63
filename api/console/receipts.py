"""Pages for the receipts of erasures and sweeps."""

from fastapi import Response

from sourcekeep.api.console.responses import download_json
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.fields import Id, Page
from sourcekeep.api.operations import receipts, signatures

routes = router()

_PAGE_SIZE = 100


@routes.get("/receipts")
def receipts_page(visit: Visitor, page: Page) -> Response:
    """List the receipts, newest first."""
    listing = receipts.list_receipts(visit, after=page["after"], limit=_PAGE_SIZE, newest_first=True)
    return visit.page("receipts", listing=listing)


@routes.get("/receipts/{id}")
def receipt_page(visit: Visitor, id: Id) -> Response:
    """Show what a deletion destroyed, what it does not cover, and how to check its signature."""
    receipt = receipts.get_receipt(visit, id)
    first_key = signatures.verifier_keys(visit.service)[-1]  # It checks the receipts of every later key too.
    return visit.page("receipt", receipt=receipt, verifier_key=first_key)


@routes.get("/receipts/{id}/signed")
def download_receipt(visit: Visitor, id: Id) -> Response:
    """Give the receipt as it was signed."""
    receipt = receipts.get_receipt(visit, id)
    return download_json(receipt, f"{receipt['id']}.json")
