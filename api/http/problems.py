"""Reply with errors as RFC 9457 problem details."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from sourcekeep.api.operations import failures
from sourcekeep.errors import SourcekeepError, UsageError

_MEDIA_TYPE = "application/problem+json"
_DETAIL_LENGTH = 4000  # A message may quote what the request held.
_MOST_FAULTS_TOLD = 5
_HEADERS_BY_STATUS = {
    401: {"WWW-Authenticate": "Bearer"},
    413: {"Connection": "close"},
    429: {"Retry-After": "1"},
}


class Problem(BaseModel):
    """An error, as RFC 9457 describes. Programs should go by `code`."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    next_step: str | None = None


def _documented(description: str) -> dict[str, Any]:
    return {"description": description, "content": {_MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}


# What the OpenAPI document says of every guarded route.
RESPONSES: dict[int | str, dict[str, Any]] = {
    "4XX": _documented("Refused"),
    "503": _documented("The keys, the journal, the policy engine or a model is unavailable"),
}


def for_no_route(error: HTTPException) -> Response:
    """Return the reply to a request that reached no route, as one with an unknown path or method."""
    code = HTTPStatus(error.status_code).name.lower()
    return problem(error.status_code, code, str(error.detail), headers=error.headers)


def from_exception(error: Exception, route: str) -> Response:
    """Return the reply for whatever a route raised. One that is not ours is also logged, under the route's path."""
    match error:
        case SourcekeepError():
            return _from_error(error)
        case RequestValidationError():
            return _from_error(_describe_invalid(error))
        case HTTPException():
            return problem(error.status_code, "bad_request", str(error.detail))
        case ClientDisconnect():
            return Response(status_code=400)
    return _from_error(failures.explain_and_log(error, route))


def problem(
    status: int,
    code: str,
    detail: str,
    *,
    headers: Mapping[str, str] | None = None,
    extensions: Mapping[str, object] | None = None,
) -> Response:
    """Return a problem reply. `extensions` are further members of its body."""
    body: dict[str, object] = {
        "type": f"urn:sourcekeep:{code}",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail[:_DETAIL_LENGTH],
        "code": code,
    }
    body.update(extensions or {})
    all_headers = dict(_HEADERS_BY_STATUS.get(status, {}))
    all_headers.update(headers or {})
    return Response(orjson.dumps(body), status_code=status, headers=all_headers, media_type=_MEDIA_TYPE)


def _from_error(error: SourcekeepError) -> Response:
    extensions = {"next_step": error.next_step, **error.details}
    return problem(error.http_status, error.code, error.message, extensions=extensions)


def _describe_invalid(error: RequestValidationError) -> UsageError:
    """Say where a request is not valid. FastAPI's own reply would repeat the input."""
    faults = []
    for fault in error.errors()[:_MOST_FAULTS_TOLD]:
        place = ".".join(str(part)[:64] for part in fault["loc"])
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{place}: {message[:500]}")
    return UsageError(f"The request is not valid. {'; '.join(faults)}.")
