"""Routes for erasures, sweeps, holds and receipts."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Response
from pydantic import Field

from sourcekeep.api.http.guard import Body, Call, Confirmation, Id, Name, Page, router
from sourcekeep.api.operations import governance
from sourcekeep.ledger.deletion import deletions, expiry, holds
from sourcekeep.ledger.histories.selection import Selector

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
    holds: list[holds.HoldView]


def incomplete(model: type) -> dict[int | str, dict[str, Any]]:
    return {202: {"model": model, "description": "The receipt is incomplete; `incomplete` says why."}}


@routes.post("/erasures", responses=incomplete(governance.Erasure))
def erase(call: Call, body: Erase, response: Response) -> governance.Erasure:
    """Answers once the keys are destroyed and the receipt is signed."""
    selector = Selector(body.subject, body.history, body.event)
    done = governance.erase(
        call.service, call.caller, selector, **body.model_dump(exclude={"subject", "history", "event"})
    )
    response.status_code = 202 if done.incomplete else 200
    return done


@routes.post("/sweeps")
def sweep(call: Call, body: Sweep | None = None) -> expiry.SweepReport:
    return expiry.sweep(call.ledger, call.caller, dry_run=bool(body and body.dry_run))


@routes.post("/holds", status_code=201)
def add_hold(call: Call, body: NewHold) -> holds.HoldView:
    return holds.add(call.ledger, call.caller, body.subject, body.history, body.reason, exact=body.exact)


@routes.get("/holds")
def list_holds(call: Call, subject: Name | None = None) -> HoldList:
    return HoldList(holds.in_force(call.ledger, call.caller, subject))


@routes.delete("/holds/{id}", responses=incomplete(governance.Released))
def release_hold(call: Call, id: Id, response: Response) -> governance.Released:
    released = governance.release_hold(call.service, call.caller, id)
    response.status_code = 202 if released.incomplete else 200
    return released


@routes.get("/receipts")
def list_receipts(call: Call, page: Page) -> deletions.ReceiptPage:
    return deletions.list_receipts(call.ledger, call.caller, **page)


@routes.get("/receipts/{id}")
def get_receipt(call: Call, id: Id) -> dict[str, Any]:
    return deletions.get_receipt(call.ledger, call.caller, id)
