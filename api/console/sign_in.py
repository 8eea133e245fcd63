"""Pages for signing in with a token, and for signing out."""

import re
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from sourcekeep.api.console import sessions
from sourcekeep.api.console.forms import read_form
from sourcekeep.api.console.responses import redirect, render
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.authentication import authenticate
from sourcekeep.errors import Unauthenticated
from sourcekeep.names import SLUG

routes = router()


@routes.get("/sign-in")
def sign_in_page() -> Response:
    """Ask for a token and a purpose."""
    return render("sign_in", visit=None, fault=None)


@routes.post("/sign-in")
async def sign_in(request: Request) -> Response:
    """Begin a session if the token is valid and came over a safe connection. Otherwise, ask again."""
    form = await read_form(request)
    token = form.get("token", "").strip()
    purpose = form.get("purpose", "").strip() or "operations"

    origin = urlsplit(request.headers.get("origin", ""))
    if origin.scheme == "http" and not sessions.is_loopback(origin.hostname):
        return _refusal(400, "Beyond this machine the console needs HTTPS. Put a proxy with TLS in front of it.")
    if not re.fullmatch(SLUG, purpose):
        return _refusal(400, "A purpose is one word, such as operations.")
    try:
        await authenticate(request, token)
    except Unauthenticated:
        return _refusal(401, "That token is unknown, has expired or was revoked.")

    ledger = request.app.state.service.ledger
    response = redirect("/")
    await run_in_threadpool(sessions.begin, ledger, request, response, token, purpose)
    return response


@routes.post("/sign-out")
def sign_out(visit: Visitor, request: Request) -> Response:
    """End every session of the visitor's token."""
    response = redirect("/sign-in")
    sessions.end(visit.ledger, request, response, visit.session)
    return response


def _refusal(status: int, fault: str) -> Response:
    return render("sign_in", status, visit=None, fault=fault)
