"""Pages for listing and revoking tokens."""

from fastapi import Response

from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.fields import Id
from sourcekeep.api.operations import tokens

routes = router()


@routes.get("/tokens")
def tokens_page(visit: Visitor) -> Response:
    """List the tenant's tokens."""
    return visit.page("tokens", tokens=tokens.list_tokens(visit))


@routes.post("/tokens/{id}/revoke")
def revoke_token(visit: Visitor, id: Id) -> Response:
    """Revoke a token, and go back to the list."""
    tokens.revoke_token(visit, id)
    return redirect("/tokens")
