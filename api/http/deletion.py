"""Routes for erasures, sweeps, holds and receipts."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Response
from pydantic import Field

from sourcekeep import results
from sourcekeep.api.http.guard import Authenticated, Body, Confirmation, Id, Name, Page, router
from sourcekeep.api.operations import erasures, holds, receipts
from sourcekeep.ledger.deletion.deletions import ReceiptPage
from sourcekeep.results import Erasure, Receipt, Released, Swept

routes = router("deletion")
Exact = Annotated[
    bool, Field(description="Subjects that differ only in case, spaces or Unicode form are other people.")
]


class Erase(Body):
    subject: Name | None = None
    history: Name | None = None
    event: Name | None = None
    dry_run: bool = False
    defer: bool = False
    exact: Exact = False
    confirmation: Confirmation = None


class Sweep(Body):
    dry_run: bool = False


class NewHold(Body):
    subject: Name
    history: Name | None = None
    reason: str = Field(min_length=1, max_length=10_000)
    exact: Exact = False


@dataclass(frozen=True)
class HoldList:
    holds: list[results.Hold]


def incomplete(model: type) -> dict[int | str, dict[str, Any]]:
    return {202: {"model": model, "description": "The receipt is incomplete; `incomplete` says why."}}


@routes.post("/erasures", responses=incomplete(Erasure))
def erase(call: Authenticated, body: Erase, response: Response) -> Erasure:
    """Answers once the keys are destroyed and the receipt is signed."""
    done = erasures.erase(call, **body.model_dump())
    response.status_code = 202 if done.incomplete else 200
    return done


@routes.post("/sweeps")
def sweep(call: Authenticated, body: Sweep | None = None) -> Swept:
    return erasures.sweep(call, dry_run=bool(body and body.dry_run))


@routes.post("/holds", status_code=201)
def add_hold(call: Authenticated, body: NewHold) -> results.Hold:
    return holds.add_hold(call, body.subject, body.history, body.reason, exact=body.exact)


@routes.get("/holds")
def list_holds(call: Authenticated, subject: Name | None = None) -> HoldList:
    return HoldList(holds.list_holds(call, subject))


@routes.delete("/holds/{id}", responses=incomplete(Released))
def release_hold(call: Authenticated, id: Id, response: Response) -> Released:
    released = holds.release_hold(call, id)
    response.status_code = 202 if released.incomplete else 200
    return released


@routes.get("/receipts")
def list_receipts(call: Authenticated, page: Page) -> ReceiptPage:
    return receipts.list_receipts(call, **page)


@routes.get("/receipts/{id}")
def get_receipt(call: Authenticated, id: Id) -> Receipt:
    return receipts.get_receipt(call, id)
