"""Routes for erasure requests."""

from fastapi import Response
from pydantic import Field

from sourcekeep.api.http.deletion import Exact, incomplete
from sourcekeep.api.http.guard import Authenticated, Body, Confirmation, Id, Name, Page, router
from sourcekeep.api.operations import erasure_requests
from sourcekeep.ledger.deletion.erasure_requests import RequestPage
from sourcekeep.results import Erasure, ErasureRequest

routes = router("deletion")


class NewRequest(Body):
    subject: Name
    history: Name | None = None
    id: Name | None = Field(default=None, description="Your own. With it, sending the request again adds nothing.")


class CarryOut(Body):
    subject: Name | None = Field(default=None, description="Needed only where no history of their own is held.")
    dry_run: bool = False
    defer: bool = False
    exact: Exact = False
    confirmation: Confirmation = None


@routes.post("/erasure-requests", status_code=201)
def file_request(call: Authenticated, body: NewRequest) -> ErasureRequest:
    return erasure_requests.file_request(call, body.subject, body.history, body.id)


@routes.get("/erasure-requests")
def list_requests(call: Authenticated, page: Page, subject: Name | None = None, closed: bool = False) -> RequestPage:
    """The open ones, oldest first; with `closed`, the others too."""
    return erasure_requests.list_requests(call, subject, closed=closed, **page)


@routes.post("/erasure-requests/{id}/carry-out", responses=incomplete(Erasure))
def carry_out_request(call: Authenticated, id: Id, response: Response, body: CarryOut | None = None) -> Erasure:
    done = erasure_requests.carry_out_request(call, id, **(body or CarryOut()).model_dump())
    response.status_code = 202 if done.incomplete else 200
    return done


@routes.post("/erasure-requests/{id}/decline")
def decline_request(call: Authenticated, id: Id) -> ErasureRequest:
    return erasure_requests.decline_request(call, id)
