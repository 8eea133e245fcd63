"""Turn the server's replies into results, and its problem details into the errors that they were."""

from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar

import httpx2 as httpx
import orjson

from sourcekeep import errors
from sourcekeep.errors import SourcekeepError

Result = TypeVar("Result")
Reply = dict[str, Any]  # the server's JSON

# Proxies log addresses, so a request without a body carries these fields in headers, percent-encoded.
PRIVATE_FIELDS = {"subject": "Sourcekeep-Subject", "history": "Sourcekeep-History", "search": "Sourcekeep-Search"}
_APPLIED_HEADER = "Sourcekeep-Applied"
_PROBLEM_FIELDS = ("type", "title", "status", "detail", "code", "next_step")
_ERRORS_BY_STATUS: dict[int, type[SourcekeepError]] = {
    401: errors.Unauthenticated,
    403: errors.Denied,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
    422: errors.BadInput,
    429: errors.RateLimited,
}


def read_response(response: httpx.Response) -> Reply:
    """Return the JSON of a response, or raise the error that it reports."""
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        body = None

    status = response.status_code
    if isinstance(body, dict):
        if response.is_success:
            _require_applied(response)
            return body
        if str(body.get("type")).startswith("urn:sourcekeep:"):
            raise _to_error(status, body)

    problem = {
        "code": _ERRORS_BY_STATUS.get(status, errors.Unreachable).code,
        "detail": f"Something other than Sourcekeep answered, with the status {status}.",
        "next_step": "check SOURCEKEEP_URL, and any proxy",
    }
    raise _to_error(status, problem)


def to_result(kind: type[Result], data: object) -> Result:
    """Build a result from JSON. Fields that a newer server adds are ignored."""
    try:
        result: Result = _validator(kind)(data)  # type: ignore[arg-type]
    except ValueError:  # its message would quote content
        raise SourcekeepError(
            "The server's reply lacks fields that this client needs.", "check SOURCEKEEP_URL, and the server's version"
        ) from None
    return result


def _require_applied(response: httpx.Response) -> None:
    """Refuse a reply that ignored the subject or the history, since it would hold other people's data."""
    applied = response.headers.get_list(_APPLIED_HEADER, split_commas=True)
    for name, header in PRIVATE_FIELDS.items():
        if header in response.request.headers and name not in applied:
            raise SourcekeepError(
                f"The server did not confirm the header {header}, so its reply was discarded.",
                "upgrade the server, and let any proxy pass the Sourcekeep-* headers both ways",
            )


def _to_error(status: int, problem: Mapping[str, Any]) -> SourcekeepError:
    code = str(problem.get("code"))
    kind = _errors_by_code().get(code) or _ERRORS_BY_STATUS.get(status, SourcekeepError)
    details = {name: value for name, value in problem.items() if name not in _PROBLEM_FIELDS}

    error = kind.__new__(kind)  # Some constructors compose the message, which here is composed already.
    SourcekeepError.__init__(error, str(problem.get("detail")), problem.get("next_step"), details=details)
    error.code = code
    error.http_status = status
    return error


@cache
def _errors_by_code() -> dict[str, type[SourcekeepError]]:
    by_code: dict[str, type[SourcekeepError]] = {"blocked": errors.Denied}
    for kind in vars(errors).values():
        is_error = isinstance(kind, type) and issubclass(kind, SourcekeepError)
        if is_error and "code" in vars(kind):
            by_code[kind.code] = kind
    return by_code


@cache
def _validator(kind: type) -> Callable[[object], Any]:
    from pydantic import TypeAdapter  # It is slow to import, and capture does without it.

    return TypeAdapter(kind).validate_python
