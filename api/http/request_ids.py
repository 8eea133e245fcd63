"""Give each request an id, answer with it, and log one line under it."""

import logging
import re
import secrets
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sourcekeep.api.observability import logs
from sourcekeep.ledger.access.tokens import Bearer

log = logging.getLogger("sourcekeep.requests")
_HEADER = b"x-request-id"
_ACCEPTED_ID = re.compile(rb"[\w.-]{1,64}")
_POLLED_ROUTES = ("/healthz", "/readyz")


class RequestIds:
    """ASGI middleware that keeps the X-Request-Id that a request came with, or makes one up."""

    def __init__(self, app: ASGIApp):
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request_id = _request_id(scope)
        status = 500  # unless a reply is begun
        started = time.perf_counter()

        async def send_with_id(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (_HEADER, request_id.encode())]
            await send(message)

        earlier_fields = logs.FIELDS.set({"request_id": request_id})
        try:
            await self._app(scope, receive, send_with_id)
        finally:
            _log_request(scope, status, time.perf_counter() - started)
            logs.FIELDS.reset(earlier_fields)


def _request_id(scope: Scope) -> str:
    given = next((value for name, value in scope["headers"] if name == _HEADER), b"")
    if _ACCEPTED_ID.fullmatch(given):
        return given.decode()
    return secrets.token_hex(12)


def _log_request(scope: Scope, status: int, seconds: float) -> None:
    """Log the route's pattern, and never the URL, which names subjects."""
    route = getattr(scope.get("route"), "path", None)
    level = _log_level(route, status)
    if not log.isEnabledFor(level):
        return
    fields = {
        "method": scope["method"],
        "route": route,
        "status": status,
        "principal": _principal_id(scope),
        "ms": round(seconds * 1000, 1),
    }
    # log.log() would walk the stack to find its caller, for every request.
    record = log.makeRecord(
        log.name, level, fn="", lno=0, msg="request", args=(), exc_info=None, extra={"fields": fields}
    )
    log.handle(record)


def _log_level(route: str | None, status: int) -> int:
    if status >= 500:
        return logging.WARNING
    if route in _POLLED_ROUTES:
        return logging.DEBUG
    return logging.INFO


def _principal_id(scope: Scope) -> str | None:
    bearer: Bearer | None = scope.get("state", {}).get("bearer")
    if bearer is None:
        return None
    return bearer.principal.id
