"""Where the server is, how a request is put to it, and how its problem details become errors again."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import date
from typing import Any, Self
from urllib.parse import quote

import httpx2 as httpx
import orjson

from sourcekeep import errors
from sourcekeep.errors import BadInput, SourcekeepError, Unreachable, UsageError
from sourcekeep.names import LOOPBACK

_BY_CODE: dict[str, type[SourcekeepError]] = {
    each.code: each
    for each in vars(errors).values()
    if isinstance(each, type) and issubclass(each, SourcekeepError) and "code" in vars(each)
} | {"blocked": errors.Denied}
_BY_STATUS: dict[int, type[SourcekeepError]] = {
    401: errors.Unauthenticated,
    403: errors.Denied,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
    422: BadInput,
    429: errors.RateLimited,
}
_PROBLEM_FIELDS = ("type", "title", "status", "detail", "code", "next_step")
# Proxies log addresses, so a request without a body carries these fields in headers, percent-encoded.
_PRIVATE_FIELDS = {"subject": "Sourcekeep-Subject", "history": "Sourcekeep-History"}
_APPLIED_HEADER = "Sourcekeep-Applied"


@dataclass(frozen=True)
class Request:
    """Fields that are None are left out."""

    method: str
    path: str
    fields: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Connection:
    url: str
    token: str = field(repr=False)
    purpose: str | None = None

    @classmethod
    def of(cls, url: str | None, token: str | None, purpose: str | None = None) -> Self:
        url = (os.environ.get("SOURCEKEEP_URL", "") if url is None else url).strip().rstrip("/")
        token = (os.environ.get("SOURCEKEEP_TOKEN", "") if token is None else token).strip()
        if not _is_address(url):
            raise UsageError(
                "The server's address is missing, or is not an http:// or https:// URL.",
                "set SOURCEKEEP_URL to what 'sourcekeep serve' prints",
            )
        if not (token and token.isascii() and token.isprintable()):
            raise UsageError(
                "The token is missing, or is not a token.",
                "set SOURCEKEEP_TOKEN to one from: sourcekeep token create --role agent",
            )
        return cls(url, token, purpose)

    def options(self, timeout: float) -> dict[str, Any]:
        """For an httpx client."""
        return {
            "base_url": f"{self.url}/v1/",
            "headers": {"authorization": f"Bearer {self.token}", "content-type": "application/json"},
            "timeout": httpx.Timeout(timeout, connect=min(timeout, 5)),
            "trust_env": httpx.URL(self.url).host not in LOOPBACK,
        }

    def arguments(self, request: Request) -> dict[str, Any]:
        """Return what httpx needs to send the request. No subject or history is put in its address."""
        fields = {name: value for name, value in request.fields.items() if value is not None}
        query = {"purpose": self.purpose} if self.purpose else {}
        if request.method == "POST":
            return {"method": "POST", "url": request.path, "params": query, "content": to_json(fields)}
        query |= orjson.loads(to_json(fields))
        headers = {
            header: quote(str(query.pop(name)), safe="") for name, header in _PRIVATE_FIELDS.items() if name in query
        }
        return {"method": request.method, "url": request.path, "params": query, "headers": headers}

    @contextmanager
    def sending(self) -> Iterator[None]:
        try:
            yield
        except httpx.HTTPError as error:
            raise Unreachable(
                f"No answer came from {httpx.URL(self.url).netloc.decode()} ({type(error).__name__}).",
                "check SOURCEKEEP_URL, and that 'sourcekeep serve' is running",
            ) from error


def reply_of(response: httpx.Response) -> dict[str, Any]:
    try:
        body = orjson.loads(response.content)
    except orjson.JSONDecodeError:
        body = None
    if isinstance(body, dict) and response.is_success:
        _require_applied(response)
        return body
    status = response.status_code
    if isinstance(body, dict) and str(body.get("type")).startswith("urn:sourcekeep:"):
        raise error_of(status, body)
    detail = f"Something other than Sourcekeep answered, with the status {status}."
    code = _BY_STATUS.get(status, Unreachable).code
    raise error_of(status, {"code": code, "detail": detail, "next_step": "check SOURCEKEEP_URL, and any proxy"})


def _require_applied(response: httpx.Response) -> None:
    """Refuse a reply that ignored the subject or the history, since it would hold other people's data."""
    applied = response.headers.get_list(_APPLIED_HEADER, split_commas=True)
    for name, header in _PRIVATE_FIELDS.items():
        if header in response.request.headers and name not in applied:
            raise SourcekeepError(
                f"The server did not confirm the header {header}, so its reply was discarded.",
                "upgrade the server, and let any proxy pass the Sourcekeep-* headers both ways",
            )


def error_of(status: int, problem: Mapping[str, Any]) -> SourcekeepError:
    code = str(problem.get("code"))
    kind = _BY_CODE.get(code) or _BY_STATUS.get(status, SourcekeepError)
    details = {name: value for name, value in problem.items() if name not in _PROBLEM_FIELDS}
    error = kind.__new__(kind)  # some constructors compose the message, which here is already composed
    SourcekeepError.__init__(error, str(problem.get("detail")), problem.get("next_step"), details=details)
    error.code, error.http_status = code, status
    return error


def to_json(value: object) -> bytes:
    try:
        try:
            return orjson.dumps(value)
        except TypeError:
            return orjson.dumps(_mended(value))
    except (TypeError, RecursionError):
        raise BadInput("A value cannot be written as JSON.", "pass text, numbers, times, lists and dicts") from None


def _mended(value: object) -> object:
    """Text cut in the middle of a character holds a lone surrogate, which UTF-8 cannot."""
    if isinstance(value, str):
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {_mended(str(key)): _mended(each) for key, each in value.items()}
    if isinstance(value, date):
        return value.isoformat()
    return list(map(_mended, value)) if isinstance(value, list | tuple) else value


def _is_address(url: str) -> bool:
    try:
        parsed = httpx.URL(url)
    except httpx.InvalidURL:
        return False
    return parsed.scheme in ("http", "https") and bool(parsed.host)
