"""Routes for erasure requests."""

from fastapi import Response
from pydantic import Field

from sourcekeep.api.http.accepted import flag_if_incomplete, may_be_incomplete
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Confirmation, Exact, Id, Name, Page
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import erasure_requests
from sourcekeep.ledger.deletion.erasure_requests import RequestPage
from sourcekeep.results import Erasure, ErasureRequest

routes = router("deletion")


class NewRequest(Body):
    """Who asked to be forgotten, wholly or in one history."""

    subject: Name
    history: Name | None = None
    id: Name | None = Field(default=None, description="Your own. With it, sending the request again adds nothing.")


class CarryOut(Body):
    subject: Name | None = Field(default=None, description="If it is given, the request must be about this subject.")
    dry_run: bool = False
    defer: bool = False
    exact: Exact = False
    confirmation: Confirmation = None


@routes.post("/erasure-requests", status_code=201)
def file_request(call: Authenticated, body: NewRequest) -> ErasureRequest:
    """Report that a person asked to be forgotten, for the privacy role to decide."""
    return erasure_requests.file_request(call, body.subject, body.history, body.id)


@routes.get("/erasure-requests")
def list_requests(call: Authenticated, page: Page, subject: Name | None = None, closed: bool = False) -> RequestPage:
    """List the open requests, oldest first. With `closed`, list the others too."""
    return erasure_requests.list_requests(call, subject, closed=closed, **page)


@routes.post("/erasure-requests/{id}/carry-out", responses=may_be_incomplete(Erasure))
def carry_out_request(call: Authenticated, id: Id, response: Response, body: CarryOut | None = None) -> Erasure:
    """Erase what a request names, and close it."""
    body = body or CarryOut()
    erasure = erasure_requests.carry_out_request(call, id, **body.model_dump())
    flag_if_incomplete(response, erasure)
    return erasure


@routes.post("/erasure-requests/{id}/decline")
def decline_request(call: Authenticated, id: Id) -> ErasureRequest:
    """Close a request without erasing anything."""
    return erasure_requests.decline_request(call, id)
