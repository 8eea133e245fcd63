"""The console's routers, its files, and signing in and out."""

import re
from importlib import resources
from typing import Literal
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from sourcekeep.api.console import erasures, oversight, sessions, stores, subjects
from sourcekeep.api.console.visits import Visitor, form_of, redirect, render, router
from sourcekeep.api.http.guard import authenticate
from sourcekeep.errors import Unauthenticated
from sourcekeep.names import SLUG

routes = router()
ROUTERS = (routes, stores.routes, subjects.routes, erasures.routes, oversight.routes)
_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


@routes.get("/static/{name}")
def static_file(name: Literal["base.css", "console.css", "console.js", "icon.svg"]) -> Response:
    content = (resources.files("sourcekeep.api") / "static" / name).read_bytes()
    return Response(content, media_type=_MEDIA_TYPES[name.partition(".")[2]])


@routes.get("/sign-in")
def sign_in_form() -> Response:
    return _form()


@routes.post("/sign-in")
async def sign_in(request: Request) -> Response:
    form, origin = await form_of(request), urlsplit(request.headers.get("origin", ""))
    token, purpose = form.get("token", "").strip(), form.get("purpose", "").strip() or "operations"
    if origin.scheme == "http" and not sessions.is_loopback(origin.hostname):
        return _form(400, "Beyond this machine the console needs HTTPS. Put a proxy with TLS in front of it.")
    if not re.fullmatch(SLUG, purpose):
        return _form(400, "A purpose is one word, such as operations.")
    try:
        await authenticate(request, token)
    except Unauthenticated:
        return _form(401, "That token is unknown, has expired or was revoked.")
    response = redirect("/")
    await run_in_threadpool(sessions.begin, request.app.state.service.ledger, request, response, token, purpose)
    return response


@routes.post("/sign-out")
def sign_out(visit: Visitor, request: Request) -> Response:
    response = redirect("/sign-in")
    sessions.end(visit.ledger, request, response, visit.session)
    return response


def _form(status: int = 200, fault: str | None = None) -> Response:
    return render("sign_in", status, visit=None, fault=fault)
