"""What stands before every page: its headers, the check of a form's origin, the session, and the CSRF token."""

import hmac
from collections.abc import Callable, Coroutine, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlsplit

from fastapi import APIRouter, Depends, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from sourcekeep.api.console import sessions
from sourcekeep.api.console.sessions import Session
from sourcekeep.api.http.bodies import body_within
from sourcekeep.api.http.guard import Asked, authenticate
from sourcekeep.api.operations import failures
from sourcekeep.api.presenters import pages
from sourcekeep.errors import Denied, SourcekeepError, TooLarge, Unauthenticated, UsageError
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.policy.decisions import Policy, Topic

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "Cache-Control": "no-store",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
# Each is shown to whoever may do one of its actions.
_SECTIONS = {
    ("/", "Stores"): ("verdict.read",),
    ("/subjects", "Subjects"): ("histories.list", "items.read"),
    ("/migrations", "Migrations"): ("stores.read",),
    ("/receipts", "Receipts"): ("receipts.read",),
    ("/audit", "Audit"): ("audit.read",),
    ("/tokens", "Tokens"): ("tokens.manage",),
}
_FORM_BYTES = 64 << 10


@dataclass(frozen=True)
class Visit(Asked):
    """A request from a browser that has signed in."""

    session: Session
    form: Mapping[str, str]

    def may(self, action: str, subject: str | None = None, *, store: str | None = None) -> bool:
        """For choosing what to show, so a no is not recorded. Whatever a page then calls asks for itself."""
        about = gate.topic(self.ledger, self.tenant, subject=subject, store=store)
        return gate.allows(self._policy, self.caller, action, about)

    def may_for_someone(self, action: str) -> bool:
        someone = self.caller.principal.subject or self.ledger.hashed(self.caller, "anyone")
        return gate.allows(self._policy, self.caller, action, Topic(subject=someone))

    @cached_property
    def sections(self) -> list[tuple[str, str]]:
        return [
            section
            for section, actions in _SECTIONS.items()
            if any(map(self.may_for_someone if section[0] == "/subjects" else self.may, actions))
        ]

    def field(self, name: str) -> str:
        if value := self.form.get(name, "").strip():
            return value
        raise UsageError(f"The {name} is empty.", "go back, and fill it in")

    def reference(self, kind: str, **fields: object) -> str:
        return self.session.reference(self.ledger, kind, **fields)

    def follow(self, kind: str, reference: str) -> Any:
        return self.session.follow(self.ledger, kind, reference)

    def subject_url(self, subject: str, page: str = "", **more: object) -> str:
        return f"/subjects/{self.reference('subject', subject=subject, **more)}{page}"

    def page(self, template: str, status: int = 200, **values: object) -> Response:
        return render(template, status, visit=self, now=self.ledger.config.clock.now(), **values)

    @cached_property
    def _policy(self) -> Policy:
        return gate.policy_in_force(self.ledger)


async def _visit(request: Request) -> Visit:
    state = request.app.state
    session = await run_in_threadpool(sessions.current, state.service.ledger, request)
    if session is None:
        raise Unauthenticated("Sign in first.")
    principal, version = await authenticate(request, session.token)
    form = await form_of(request) if request.method == "POST" else {}
    if request.method == "POST" and not hmac.compare_digest(form.get("csrf", "").encode(), session.csrf.encode()):
        raise Denied("That form is from another sign-in, so nothing was done.", "reload the page, and try again")
    caller = Caller(principal, principal.tenant, session.purpose)
    request.state.visit = visit = Visit(state.service, caller, state.jobs, version, session, form)
    return visit


Visitor = Annotated[Visit, Depends(_visit)]


async def form_of(request: Request) -> dict[str, str]:
    if _from_elsewhere(request):
        raise Denied("That form is from another site, so nothing was done.")
    if (body := await body_within(request, _FORM_BYTES)) is None:
        raise TooLarge(f"A form may have {_FORM_BYTES:,} bytes.")
    return dict(parse_qsl(body.decode(errors="replace")))


def _from_elsewhere(request: Request) -> bool:
    """Another port of this host is the same site to a cookie, but is not this origin."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")


def render(template: str, status: int = 200, **values: object) -> Response:
    return HTMLResponse(pages.templates().get_template(f"console/{template}.html").render(values), status)


def redirect(path: str) -> Response:
    return RedirectResponse(path, 303)


def download(content: bytes, name: str, media_type: str) -> Response:
    return Response(content, media_type=media_type, headers={"Content-Disposition": f'attachment; filename="{name}"'})


def _failure(request: Request, error: SourcekeepError) -> Response:
    visit: Visit | None = getattr(request.state, "visit", None)
    try:
        return render("failure", error.http_status, visit=visit, error=error)
    except SourcekeepError:  # the menu asks the policy, which may be what failed
        return render("failure", error.http_status, visit=None, error=error)


class _PageRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def answer(request: Request) -> Response:
            try:
                return await handle(request)
            except Unauthenticated:
                return redirect("/sign-in")
            except ClientDisconnect:
                return Response(status_code=400)
            except RequestValidationError:
                failure: SourcekeepError = UsageError("That address is not valid.")
            except SourcekeepError as error:
                failure = error
            except Exception as error:
                failure = failures.explain_and_log(error, self.path)
            return await run_in_threadpool(_failure, request, failure)

        async def with_headers(request: Request) -> Response:
            response = await answer(request)
            response.headers.update(HEADERS)
            return response

        return with_headers


def router() -> APIRouter:
    return APIRouter(route_class=_PageRoute, include_in_schema=False)
