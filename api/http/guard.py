"""What stands before every route under /v1: the token, the rate, the role and the body's limits, in that order."""

import logging
import re
import threading
import time
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, field
from functools import cache
from typing import Annotated, Any, get_args, get_origin
from urllib.parse import urlencode

from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, StringConstraints, model_validator
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sourcekeep.api.http import bodies, private_parameters, problems
from sourcekeep.api.http.admission import ADMISSIONS, Admission, PassedRoles, RoleQuestion, require_role
from sourcekeep.api.http.gathering import Gathering
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations import failures
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadInput, Denied, RateLimited, SourcekeepError, TooLarge, UsageError
from sourcekeep.ledger.access import tokens
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.names import SLUG

log = logging.getLogger("sourcekeep")
_SCHEME = "HTTPBearer"
_BURST_SECONDS = 2
_DEFAULT_PURPOSE = "operations"
_SMALL_BODY = 16 << 10  # bytes; a body this small has come with its headers
_PARSED_IN_PLACE = 4096  # bytes; handing a smaller body to a thread takes longer than parsing it
_bearers: Gathering[str, tokens.Bearer] = Gathering(tokens.authenticate_all, patience=0.01)
_refused = bodies.RefusedBodies()

Handler = Callable[[Request], Coroutine[Any, Any, Response]]
Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=MAX_NAME_LENGTH)]
Slug = Annotated[str, StringConstraints(pattern=SLUG)]
StoreName = Annotated[str, Path(pattern=SLUG)]
Id = Annotated[str, Path(pattern=r"^\w+$", max_length=64)]
Confirmation = Annotated[
    str | None,
    Field(pattern=r"^[0-9a-f]{1,64}$", description="From the preview or the verdict. The act then reaches no further."),
]
Count = Annotated[int, Query(ge=0, le=2**53)]


class Body(BaseModel):
    """A misspelt field is an error, since ignoring one could widen an erasure."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _refuse_first_unknown_field(cls, data: Any) -> Any:
        """Stop at the first, where pydantic would build an error for each of a million."""
        if isinstance(data, dict):
            known = _field_names(cls)
            for name in data:
                if name not in known:
                    raise ValueError(f"there is no field '{name[:64]}'")
        return data


@cache
def _field_names(model: type[BaseModel]) -> frozenset[str]:
    aliases = {each.alias for each in model.model_fields.values() if each.alias}
    return frozenset(aliases | model.model_fields.keys())


@dataclass
class Rates:
    """A token bucket for each principal."""

    buckets: dict[str, tuple[float, float]] = field(default_factory=dict)
    lock: threading.Lock = field(default_factory=threading.Lock)

    def admit(self, principal: str, per_second: float) -> None:
        now, burst = time.monotonic(), max(1.0, _BURST_SECONDS * per_second)
        with self.lock:
            left, then = self.buckets.get(principal, (burst, now))
            left = min(burst, left + (now - then) * per_second)
            self.buckets[principal] = left - (left >= 1), now
        if left < 1:
            raise RateLimited(
                f"This token may make {per_second:g} requests a second.", "wait, or send more events in each"
            )


@dataclass(frozen=True)
class Asked(Call):
    """An authenticated request."""

    jobs: Jobs
    received: int  # the ledger's version when it came


async def _asked(
    request: Request,
    purpose: Annotated[Slug, Query(description="Checked by policy, and recorded.")] = _DEFAULT_PURPOSE,
    tenant: Annotated[
        Slug | None, Query(description="Default: the token's own. Only an admin of all tenants may name another.")
    ] = None,
) -> Asked:
    (principal, version), state = request.state.bearer, request.app.state
    return Asked(state.service, Caller(principal, tenant or principal.tenant, purpose), state.jobs, version)


async def _page(
    cursor: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,18}$", description="`next_cursor` of the page before.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> dict[str, Any]:
    return {"after": -1 if cursor is None else int(cursor), "limit": limit}


Authenticated = Annotated[Asked, Depends(_asked)]
Page = Annotated[dict[str, Any], Depends(_page)]


class _ParsedRequest(Request):
    """A request whose body the guard reads, so that FastAPI finds it parsed already."""

    async def read(self, *, bulk: bool) -> None:
        body = await bodies.read(self, self.app.state.service.settings.limits.max_request_bytes, bulk=bulk)
        self.state.body_size = len(body)
        if len(body) > _PARSED_IN_PLACE:
            self._json = await run_in_threadpool(bodies.parse, body, bulk=bulk)
        elif body:
            self._json = bodies.parse(body, bulk=bulk)
        self._body = body[:1]  # FastAPI needs only to know whether there was one


def _is_list(annotation: Any) -> bool:
    return any(get_origin(each) is list for each in (annotation, *get_args(annotation)))


class GuardedRoute(APIRoute):
    def __init__(self, *arguments: Any, openapi_extra: dict[str, Any] | None = None, **options: Any):
        super().__init__(*arguments, openapi_extra={"security": [{_SCHEME: []}], **(openapi_extra or {})}, **options)

    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()
        parameters = {each.alias for each in self.dependant.query_params}
        lists = {each.alias for each in self.dependant.query_params if _is_list(each.field_info.annotation)}
        admission = ADMISSIONS[self.name] if self.body_field else None

        async def answer(request: Request) -> Response:
            scheme, _, token = request.headers.get("authorization", "").partition(" ")
            await authenticate(request, token.strip() if scheme.lower() == "bearer" else "")
            in_headers = private_parameters.from_headers(request, parameters)
            query = [*request.query_params.multi_items(), *in_headers]
            bodies.refuse_repeats(name for name, _ in query if name not in lists)
            scope = request.scope
            if in_headers:
                scope = {**scope, "query_string": urlencode(query).encode()}
            parsed = _ParsedRequest(scope, request.receive)
            response = await (_handle_body(parsed, admission, handle) if admission else handle(parsed))
            if in_headers:
                response.headers[private_parameters.APPLIED] = ", ".join(name for name, _ in in_headers)
            return response

        async def guarded(request: Request) -> Response:
            try:
                response = await answer(request)
            except SourcekeepError as error:
                response = problems.from_error(error)
            except RequestValidationError as error:
                response = problems.from_validation(error)
            except HTTPException as error:
                response = problems.problem(error.status_code, "bad_request", str(error.detail))
            except ClientDisconnect:
                response = Response(status_code=400)
            except Exception as error:
                response = problems.from_error(failures.explain_and_log(error, self.path))
            response.headers["Cache-Control"] = "no-store"
            log.debug("%s %s %d", request.method, self.path, response.status_code)  # not the URL, which names subjects
            size_read = getattr(request.state, "body_size", None)
            if size_read is None and _may_be_large(request) and not isinstance(response, StreamingResponse):
                return bodies.EarlyReply(response)
            if size_read and response.status_code >= 400:
                _refused.add(size_read)
            return response

        return guarded


async def authenticate(request: Request, token: str) -> tokens.Bearer:
    """Counts the request against the token's rate."""
    service: Service = request.app.state.service
    request.state.bearer = bearer = await _bearers.ask(service.ledger, token)
    service.follow_settings()
    request.app.state.rates.admit(bearer.principal.id, service.settings.limits.requests_per_second)
    return bearer


async def _handle_body(request: _ParsedRequest, admission: Admission, handle: Handler) -> Response:
    """Answer a request to a route that takes a body. A caller without the role is denied, whatever the body holds.

    The role is checked before the body is read. A check that passed stands for later small bodies, until the caller is
    denied. That saves an everyday append a second question to the policy, since the route asks its own each time.
    """
    question = _role_question(request, admission.action)
    passed: PassedRoles = request.app.state.passed_roles
    remembered = question in passed and not _may_be_large(request)
    if not remembered:
        await _require_role(request, question)
    try:
        await request.read(bulk=admission.bulk)
        return await handle(request)
    except Denied:
        passed.discard(question)
        raise
    except (RequestValidationError, BadInput, TooLarge, UsageError):
        if remembered:  # the body was refused before the route could ask, and the policy may have changed
            await _require_role(request, question)
        raise


def _may_be_large(request: Request) -> bool:
    return "transfer-encoding" in request.headers or int(request.headers.get("content-length") or 0) > _SMALL_BODY


def _role_question(request: Request, action: str) -> RoleQuestion:
    principal = request.state.bearer.principal
    tenant = request.query_params.get("tenant", principal.tenant)
    purpose = request.query_params.get("purpose", _DEFAULT_PURPOSE)
    if not (re.fullmatch(SLUG, tenant) and re.fullmatch(SLUG, purpose)):
        raise UsageError("A tenant or a purpose has up to 64 letters, digits, dots, dashes and underscores.")
    return RoleQuestion(principal.id, tenant, purpose, action)


async def _require_role(request: Request, question: RoleQuestion) -> None:
    """Ask the policy, and remember the answer only if it allows."""
    state = request.app.state
    caller = Caller(request.state.bearer.principal, question.tenant, question.purpose)
    state.passed_roles.discard(question)
    await run_in_threadpool(require_role, state.service.ledger, caller, question.action)
    state.passed_roles.add(question)


def router(tag: str, prefix: str = "/v1") -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=GuardedRoute, responses=problems.RESPONSES)


def describe_token(app: FastAPI) -> None:
    """Complete the OpenAPI document. A dependency would say the same, but would also run for every request."""
    without = app.openapi

    def openapi() -> dict[str, Any]:
        document = without()
        document["components"]["securitySchemes"] = {_SCHEME: {"type": "http", "scheme": "bearer"}}
        for operations in document["paths"].values():
            for operation in operations.values():
                private_parameters.describe(operation)
        return document

    app.openapi = openapi  # type: ignore[method-assign]
