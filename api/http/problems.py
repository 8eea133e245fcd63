"""Errors as RFC 9457 problem details."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from sourcekeep.errors import SourcekeepError, UsageError

MEDIA_TYPE = "application/problem+json"
_DETAIL_LENGTH = 4000  # a message may quote what the request held
_HEADERS = {401: {"WWW-Authenticate": "Bearer"}, 413: {"Connection": "close"}, 429: {"Retry-After": "1"}}


class Problem(BaseModel):
    type: str
    title: str
    status: int
    detail: str
    code: str
    next_step: str | None = None


RESPONSES: dict[int | str, dict[str, Any]] = {
    status: {"description": meaning, "content": {MEDIA_TYPE: {"schema": Problem.model_json_schema()}}}
    for status, meaning in (
        ("4XX", "Refused"),
        ("503", "The keys, the journal, the policy engine or a model is unavailable"),
    )
}


def problem(status: int, code: str, detail: str, headers: Mapping[str, str] | None = None, **more: object) -> Response:
    body = {
        "type": f"urn:sourcekeep:{code}",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": detail[:_DETAIL_LENGTH],
        "code": code,
    }
    return Response(orjson.dumps(body | more), status, {**_HEADERS.get(status, {}), **(headers or {})}, MEDIA_TYPE)


def from_error(error: SourcekeepError) -> Response:
    return problem(
        error.http_status, error.code, error.message, None, **{"next_step": error.next_step, **error.details}
    )


def from_validation(error: RequestValidationError) -> Response:
    """FastAPI's own reply would repeat the input."""
    faults = []
    for fault in error.errors()[:5]:
        place = ".".join(str(part)[:64] for part in fault["loc"])
        faults.append(f"{place}: {fault['msg'].removeprefix('Value error, ')[:500]}")
    return from_error(UsageError(f"The request is not valid. {'; '.join(faults)}."))


def install(app: FastAPI) -> None:
    @app.exception_handler(HTTPException)
    def _http(request: Request, error: HTTPException) -> Response:
        return problem(error.status_code, HTTPStatus(error.status_code).name.lower(), str(error.detail), error.headers)
