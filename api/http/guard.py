"""Stand before every route that needs a token. A request passes these steps, in this order:

1. Its token is checked, and the request is counted against the token's rate (authentication.py).
2. Parameters that came in headers join those of the query (private_parameters.py), and none may come twice.
3. If the route takes a body, the caller's role is checked, and only then is the body read (admission.py).
4. FastAPI validates the input and runs the route, whose operation asks the policy.

An error at any step becomes a problem reply (problems.py).
"""

import logging
from typing import Any, get_args, get_origin
from urllib.parse import urlencode

from fastapi import APIRouter, Request, Response
from fastapi.responses import StreamingResponse
from fastapi.routing import APIRoute

from sourcekeep.api.http import admission, authentication, bodies, fields, openapi, private_parameters, problems
from sourcekeep.api.http.admission import Handler
from sourcekeep.api.operations import advice
from sourcekeep.errors import SourcekeepError

log = logging.getLogger("sourcekeep")
_refused_bodies = bodies.RefusedBodies()


def router(tag: str, prefix: str = "/v1") -> APIRouter:
    """Return a router whose routes are all guarded. `tag` groups them in the OpenAPI document."""
    return APIRouter(prefix=prefix, tags=[tag], route_class=GuardedRoute, responses=problems.RESPONSES)


class GuardedRoute(APIRoute):
    """A route whose requests pass the steps."""

    def __init__(self, *arguments: Any, openapi_extra: dict[str, Any] | None = None, **options: Any):
        openapi_extra = openapi.NEEDS_TOKEN | (openapi_extra or {})
        super().__init__(*arguments, openapi_extra=openapi_extra, **options)

    def get_route_handler(self) -> Handler:
        guard = _Guard(self, super().get_route_handler())
        return guard.answer

    def refusal(self, request: Request, problem: Response) -> Response:
        """Return the reply to a request that failed. A route of another protocol words the problem in its own way."""
        return problem


class _Guard:
    """Takes one route's requests through the steps. `run_route` is FastAPI's own handler."""

    def __init__(self, route: GuardedRoute, run_route: Handler):
        self._path = route.path  # It is logged in place of the URL, which names subjects.
        self._run_route = run_route
        self._refusal = route.refusal
        parameters = route.dependant.query_params
        self._accepted = {parameter.alias for parameter in parameters}
        self._repeatable = {parameter.alias for parameter in parameters if _is_list(parameter.field_info.annotation)}
        self._admission = None
        if route.body_field or route.name in admission.BY_ROUTE:
            self._admission = admission.BY_ROUTE[route.name]

    async def answer(self, request: Request) -> Response:
        try:
            response = await self._take_steps(request)
        except Exception as error:
            _address_to_caller(error, request)
            response = self._refusal(request, problems.from_exception(error, self._path))
        response.headers["Cache-Control"] = "no-store"
        log.debug("%s %s %d", request.method, self._path, response.status_code)
        return _dispose_of_body(request, response)

    async def _take_steps(self, request: Request) -> Response:
        # 1. The token and its rate.
        token = authentication.bearer_token(request)
        await authentication.authenticate(request, token, request.query_params.get("tenant"))

        # 2. The parameters.
        in_headers = private_parameters.from_headers(request, self._accepted)
        query = [*request.query_params.multi_items(), *in_headers]
        fields.refuse_repeats(name for name, _ in query if name not in self._repeatable)
        scope = request.scope
        if in_headers:
            scope = {**scope, "query_string": urlencode(query).encode()}
        request = bodies.ParsedRequest(scope, request.receive)

        # 3 and 4. The role and the body, and then the route.
        if self._admission:
            response = await admission.admit(request, self._admission, self._run_route)
        else:
            response = await self._run_route(request)

        if in_headers:
            private_parameters.acknowledge(response, in_headers)
        return response


def _address_to_caller(error: Exception, request: Request) -> None:
    """Name the tenant in the advice of an error that no operation raised, such as a refusal of the caller's role."""
    bearer = getattr(request.state, "bearer", None)
    if bearer and isinstance(error, SourcekeepError):
        advice.address_error(error, request.query_params.get("tenant") or bearer.principal.tenant)


def _dispose_of_body(request: Request, response: Response) -> Response:
    """Return the reply to send, having seen to a body that is still unread, or that was read and then refused."""
    bytes_read = bodies.bytes_read(request)
    if bytes_read is None and bodies.may_be_large(request) and not isinstance(response, StreamingResponse):
        return bodies.EarlyReply(response)
    if bytes_read and response.status_code >= 400:
        _refused_bodies.add(bytes_read)
    return response


def _is_list(annotation: Any) -> bool:
    """Return whether a type is a list, or a union that has one."""
    alternatives = (annotation, *get_args(annotation))
    return any(get_origin(alternative) is list for alternative in alternatives)
