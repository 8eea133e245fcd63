"""Routes for erasures, sweeps, holds and receipts."""

from dataclasses import dataclass

from fastapi import Response
from pydantic import Field

from sourcekeep import results
from sourcekeep.api.http.accepted import flag_if_incomplete, may_be_incomplete
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Confirmation, Exact, Id, Name, Page
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import erasure_lists, erasures, holds, receipts
from sourcekeep.ledger.deletion.receipts import ReceiptPage
from sourcekeep.results import Erasure, Receipt, Released, Swept

routes = router("deletion")


class Erase(Body):
    """What to erase: a subject, a history, or one event."""

    subject: Name | None = None
    history: Name | None = None
    event: Name | None = None
    dry_run: bool = False
    defer: bool = False
    exact: Exact = False
    confirmation: Confirmation = None


class EraseList(Body):
    """The subjects to erase, each of whom gets an outcome and a receipt."""

    subjects: list[Name] = Field(min_length=1, max_length=erasure_lists.MAX_SUBJECTS)
    dry_run: bool = False
    defer: bool = False
    exact: Exact = False
    confirmation: Confirmation = None


class Sweep(Body):
    dry_run: bool = False


class NewHold(Body):
    """A legal hold on a subject, or on one of their histories."""

    subject: Name
    history: Name | None = None
    reason: str = Field(min_length=1, max_length=10_000)
    exact: Exact = False


@dataclass(frozen=True)
class HoldList:
    holds: list[results.Hold]


@routes.post("/erasures", responses=may_be_incomplete(Erasure))
def erase(call: Authenticated, body: Erase, response: Response) -> Erasure:
    """Erase what the body names, and answer once the keys are destroyed and the receipt is signed."""
    erasure = erasures.erase(call, **body.model_dump())
    flag_if_incomplete(response, erasure)
    return erasure


@routes.post("/erasure-lists", responses=may_be_incomplete(results.ListErasure))
def erase_subjects(call: Authenticated, body: EraseList, response: Response) -> results.ListErasure:
    """Erase a list of subjects. One that is blocked does not stop the others, so look at each `outcome`."""
    erasure = erasure_lists.erase_subjects(call, **body.model_dump())
    flag_if_incomplete(response, erasure)
    return erasure


@routes.post("/sweeps")
def sweep(call: Authenticated, body: Sweep | None = None) -> Swept:
    """Destroy the keys that have passed their deadlines."""
    body = body or Sweep()
    return erasures.sweep(call, dry_run=body.dry_run)


@routes.post("/holds", status_code=201)
def add_hold(call: Authenticated, body: NewHold) -> results.Hold:
    """Keep data from erasure and expiry until the hold is released."""
    return holds.add_hold(call, body.subject, body.history, body.reason, exact=body.exact)


@routes.get("/holds")
def list_holds(call: Authenticated, subject: Name | None = None) -> HoldList:
    """List the legal holds in force, of the tenant, or of one subject."""
    return HoldList(holds.list_holds(call, subject))


@routes.delete("/holds/{id}", responses=may_be_incomplete(Released))
def release_hold(call: Authenticated, id: Id, response: Response) -> Released:
    """Release a hold, and finish the deferred erasures that only it blocked."""
    released = holds.release_hold(call, id)
    flag_if_incomplete(response, released)
    return released


@routes.get("/receipts")
def list_receipts(call: Authenticated, page: Page) -> ReceiptPage:
    """List the receipts of deletions, a page at a time."""
    return receipts.list_receipts(call, **page)


@routes.get("/receipts/{id}")
def get_receipt(call: Authenticated, id: Id) -> Receipt:
    """Return one deletion's receipt."""
    return receipts.get_receipt(call, id)
