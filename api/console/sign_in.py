"""Pages for signing in, with a token or through the identity provider, and for signing out."""

import hmac
import re
from dataclasses import asdict
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import urlsplit

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool

from sourcekeep.api.console import cookies, sessions
from sourcekeep.api.console.forms import read_form
from sourcekeep.api.console.responses import redirect, render, root_of
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.authentication import DEFAULT_PURPOSE, authenticate, count_request
from sourcekeep.api.oidc.attempts import Attempt, refused_by_provider
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.operations.permissions import Permissions
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Denied, NotFound, SourcekeepError, Unauthenticated, UsageError
from sourcekeep.ledger.access import people, tokens
from sourcekeep.ledger.access.tokens import Bearer
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.names import SLUG

if TYPE_CHECKING:
    from sourcekeep.api.oidc.provider import Provider

routes = router()

_CALLBACK = "/sign-in/callback"
_ATTEMPT_SECONDS = 600
# The browser comes back from the provider's site, and would then leave out a strict cookie.
_ATTEMPT_COOKIE = cookies.SealedCookie("attempt", same_site="lax")
_REFUSALS = (Unauthenticated, Denied, UsageError)  # After one of these, the form is shown again.


class _Wishes(NamedTuple):
    """What the form asks for, besides who is signing in."""

    purpose: str
    tenant: str | None


@routes.get("/sign-in")
def sign_in_page(request: Request) -> Response:
    """Ask for a purpose, and for a token unless the identity provider is to be asked."""
    request.app.state.service.follow_settings()
    return _form_page(request)


@routes.post("/sign-in")
async def sign_in(request: Request) -> Response:
    """Begin a session if the token is valid, or send the browser to the provider. Otherwise, ask again."""
    form = await read_form(request)
    request.app.state.service.follow_settings()
    try:
        _require_https(request)
        wishes = _read_wishes(form)
        if "provider" in form:
            return await _send_to_provider(request, wishes)
        return await _sign_in_with_token(request, form.get("token", "").strip(), wishes)
    except _REFUSALS as refusal:
        return _form_page(request, refusal)


@routes.get(_CALLBACK)
async def return_from_provider(request: Request, state: str = "", code: str = "", error: str = "") -> Response:
    """Begin a session if this browser began the attempt, and the provider and policy both let the person in."""
    service: Service = request.app.state.service
    service.follow_settings()
    provider = _provider(request)
    try:
        attempt, wishes = await run_in_threadpool(_find_attempt, request, state)
        if not code:
            raise refused_by_provider(error)
        terms = await run_in_threadpool(sessions.terms_for_people, service)
        identity = await provider.redeem(attempt, code)
        bearer = await run_in_threadpool(people.admit, service.ledger, identity, provider.mappings, wishes.tenant)
        count_request(request, bearer)
        response = _onward_page(request, f"{root_of(request)}/")
        await run_in_threadpool(_begin_session, request, response, bearer, terms, wishes.purpose)
    except _REFUSALS as refusal:
        return _form_page(request, refusal)
    _ATTEMPT_COOKIE.delete(service.ledger, request, response)
    return response


@routes.post("/sign-out")
def sign_out(visit: Visitor, request: Request) -> Response:
    """End every session of the visitor's token, or of the person."""
    response = redirect("/sign-in")
    sessions.end(visit.ledger, request, response, visit.session)
    return response


async def _sign_in_with_token(request: Request, token: str, wishes: _Wishes) -> Response:
    service: Service = request.app.state.service
    terms = await run_in_threadpool(sessions.terms_for_people, service)
    bearer = await authenticate(request, token, wishes.tenant)
    if wishes.tenant not in (None, bearer.principal.tenant):
        raise UsageError("That token is for another tenant.", "leave the tenant empty")
    proof = terms if tokens.is_person(bearer.principal.id) else token
    response = redirect("/")
    await run_in_threadpool(_begin_session, request, response, bearer, proof, wishes.purpose)
    return response


def _begin_session(request: Request, response: Response, bearer: Bearer, proof: str, purpose: str) -> None:
    """Begin a session, unless policy would refuse its every page for that purpose."""
    service: Service = request.app.state.service
    caller = Caller(bearer.principal, bearer.principal.tenant, purpose)
    Permissions(Call(service, caller)).require_usable_purpose()
    sessions.begin(service.ledger, request, response, bearer, proof, purpose)


async def _send_to_provider(request: Request, wishes: _Wishes) -> Response:
    service: Service = request.app.state.service
    provider = _provider(request)
    public_url = service.settings.server.public_url or ""
    attempt = Attempt(redirect_uri=public_url.rstrip("/") + _CALLBACK)
    response = _onward_page(request, await provider.authorization_url(attempt))
    values = {
        "attempt": asdict(attempt),
        "wishes": wishes._asdict(),
        "expires": service.place.clock.now() + _ATTEMPT_SECONDS,
    }
    await run_in_threadpool(_ATTEMPT_COOKIE.set, service.ledger, request, response, values)
    return response


def _find_attempt(request: Request, state: str) -> tuple[Attempt, _Wishes]:
    """Return what this browser began. Raise unless the provider's answer is to just that."""
    service: Service = request.app.state.service
    values = _ATTEMPT_COOKIE.get(service.ledger, request)
    if values and service.place.clock.now() < values["expires"]:
        attempt = Attempt(**values["attempt"])
        if hmac.compare_digest(state.encode(), attempt.state.encode()):
            return attempt, _Wishes(**values["wishes"])
    raise Unauthenticated(
        "That sign-in took too long, or was not begun in this browser at the console's public address.", "try again"
    )


def _provider(request: Request) -> "Provider":
    provider: Provider | None = request.app.state.provider.current()
    if provider is None or provider.settings.client_id is None:
        raise NotFound("Single sign-on is not set up for this console.", "sign in with a token")
    return provider


def _require_https(request: Request) -> None:
    origin = urlsplit(request.headers.get("origin", ""))
    if origin.scheme == "http" and not cookies.is_loopback(origin.hostname):
        raise UsageError("Beyond this machine the console needs HTTPS.", "put a proxy with TLS in front of it")


def _read_wishes(form: dict[str, str]) -> _Wishes:
    purpose = form.get("purpose", "").strip() or DEFAULT_PURPOSE
    tenant = form.get("tenant", "").strip() or None
    if not re.fullmatch(SLUG, purpose):
        raise UsageError("A purpose is one word, such as operations.")
    if tenant and not re.fullmatch(SLUG, tenant):
        raise UsageError("A tenant is one word, such as default.")
    return _Wishes(purpose, tenant)


def _form_page(request: Request, refusal: SourcekeepError | None = None) -> Response:
    oidc = request.app.state.service.settings.oidc
    status = refusal.http_status if refusal else 200
    return render(
        "sign_in",
        status,
        root=root_of(request),
        visit=None,
        refusal=refusal,
        has_provider=bool(oidc and oidc.client_id),
    )


def _onward_page(request: Request, url: str) -> Response:
    """Answer with a page that goes on at once. A redirect would do on neither side of the provider.

    The content security policy keeps a form from leading to another site. And after a redirect that began on the
    provider's site, the browser would leave out the session's strict cookie.
    """
    return render("onward", root=root_of(request), visit=None, url=url)
