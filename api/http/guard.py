"""What stands before every route under /v1: the token, the rate, the size and the depth, in that order."""

import json
import logging
import threading
import time
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from typing import Annotated, Any, get_args, get_origin

import orjson
from fastapi import APIRouter, Depends, FastAPI, Path, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field, StringConstraints
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sourcekeep.api.http import problems
from sourcekeep.api.http.gathering import Gathering
from sourcekeep.api.jobs import Jobs
from sourcekeep.api.logs import unexpected
from sourcekeep.api.wiring import Service
from sourcekeep.errors import BadInput, RateLimited, SourcekeepError, TooLarge, UsageError
from sourcekeep.ledger import tokens
from sourcekeep.ledger.core import Caller, Ledger
from sourcekeep.ledger.events import Skip
from sourcekeep.ledger.importers import json_values
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.names import SLUG
from sourcekeep.repair.runtime import Runtime

log = logging.getLogger("sourcekeep")
_SCHEME = "HTTPBearer"
_BURST_SECONDS = 2
_FIELDS = 32  # no body has more
_PARSED_IN_PLACE = 4096  # bytes; handing a smaller body to a thread takes longer than parsing it
_bearers: Gathering[str, tokens.Bearer] = Gathering(tokens.authenticate_all, patience=0.01)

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
class Asked:
    """An authenticated request."""

    service: Service
    jobs: Jobs
    caller: Caller
    received: int  # the ledger's version when it came

    @property
    def ledger(self) -> Ledger:
        return self.service.ledger

    @property
    def runtime(self) -> Runtime:
        return self.service.runtime


async def _asked(
    request: Request,
    purpose: Annotated[Slug, Query(description="Checked by policy, and recorded.")] = "operations",
    tenant: Annotated[
        Slug | None, Query(description="Default: the token's own. Only an admin may name another.")
    ] = None,
) -> Asked:
    (principal, version), state = request.state.bearer, request.app.state
    return Asked(state.service, state.jobs, Caller(principal, tenant or principal.tenant, purpose), version)


async def _page(
    cursor: Annotated[
        str | None, Query(pattern=r"^[0-9]{1,18}$", description="`next_cursor` of the page before.")
    ] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> dict[str, Any]:
    return {"after": -1 if cursor is None else int(cursor), "limit": limit}


Call = Annotated[Asked, Depends(_asked)]
Page = Annotated[dict[str, Any], Depends(_page)]


async def body_within(request: Request, limit: int) -> bytes | None:
    """None if it is larger."""
    if int(request.headers.get("content-length") or 0) > limit:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


class _GuardedRequest(Request):
    async def read(self, limit: int) -> None:
        if (body := await body_within(self, limit)) is None:
            raise TooLarge(
                f"A request may have {limit:,} bytes (limits.max_request_bytes).", "send fewer events in each"
            )
        self._body = body
        if body:
            self._json = _parse(body) if len(body) <= _PARSED_IN_PLACE else await run_in_threadpool(_parse, body)


def _parse(body: bytes) -> Any:
    value = json_values.parse_value(body, "")
    nested = body.count(b"[") + body.count(b"{") > json_values.MAX_DEPTH
    if isinstance(value, Skip) or (nested and json_values.too_deep(value.data)):
        raise BadInput(f"The body was refused: {value.reason if isinstance(value, Skip) else json_values.TOO_DEEP}.")
    # A name that occurs once in the whole body cannot be given twice, and that spares most bodies a second parse.
    if isinstance(value.data, dict) and any(body.count(orjson.dumps(name)) > 1 for name in islice(value.data, _FIELDS)):
        with suppress(ValueError):  # only the lenient parser takes it
            refuse_repeats(json.loads(body, object_pairs_hook=list))
    return value.data


def refuse_repeats(pairs: Iterable[tuple[str, object]]) -> None:
    """The last would win in silence, so that `subject=a&subject=b` would act on b alone."""
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise UsageError(f"'{name[:64]}' is given {count} times, but takes one value.", "send a request for each")


def _is_list(annotation: Any) -> bool:
    return any(get_origin(each) is list for each in (annotation, *get_args(annotation)))


class GuardedRoute(APIRoute):
    def __init__(self, *arguments: Any, openapi_extra: dict[str, Any] | None = None, **options: Any):
        super().__init__(*arguments, openapi_extra={"security": [{_SCHEME: []}], **(openapi_extra or {})}, **options)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        lists = {each.alias for each in self.dependant.query_params if _is_list(each.field_info.annotation)}

        async def guarded(request: Request) -> Response:
            try:
                response = await handle(await _admit(request, lists))
            except SourcekeepError as error:
                response = problems.from_error(error)
            except RequestValidationError as error:
                response = problems.from_validation(error)
            except HTTPException as error:
                response = problems.problem(error.status_code, "bad_request", str(error.detail))
            except ClientDisconnect:
                response = Response(status_code=400)
            except Exception as error:
                response = problems.from_error(unexpected(error, self.path))
            response.headers["Cache-Control"] = "no-store"
            log.debug("%s %s %d", request.method, self.path, response.status_code)  # not the URL, which names subjects
            return response

        return guarded


async def authenticate(request: Request, token: str) -> tokens.Bearer:
    """Counts the request against the token's rate."""
    service: Service = request.app.state.service
    request.state.bearer = bearer = await _bearers.ask(service.ledger, token)
    service.follow_settings()
    request.app.state.rates.admit(bearer.principal.id, service.settings.limits.requests_per_second)
    return bearer


async def _admit(request: Request, lists: set[str]) -> Request:
    """`lists` are the parameters of the query that may be repeated."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    await authenticate(request, token.strip() if scheme.lower() == "bearer" else "")
    refuse_repeats(pair for pair in request.query_params.multi_items() if pair[0] not in lists)
    guarded = _GuardedRequest(request.scope, request.receive)
    await guarded.read(request.app.state.service.settings.limits.max_request_bytes)
    return guarded


def router(tag: str, prefix: str = "/v1") -> APIRouter:
    return APIRouter(prefix=prefix, tags=[tag], route_class=GuardedRoute, responses=problems.RESPONSES)


def describe_token(app: FastAPI) -> None:
    """Complete the OpenAPI document. A dependency would say the same, but would also run for every request."""
    without = app.openapi

    def openapi() -> dict[str, Any]:
        document = without()
        document["components"]["securitySchemes"] = {_SCHEME: {"type": "http", "scheme": "bearer"}}
        return document

    app.openapi = openapi  # type: ignore[method-assign]
