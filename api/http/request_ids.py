"""Give each request an id, answer with it, and log one line under it."""

import logging
import re
import secrets
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sourcekeep.api.observability import logs

log = logging.getLogger("sourcekeep.requests")
_HEADER = b"x-request-id"
_ACCEPTED = re.compile(rb"[\w.-]{1,64}")
_PROBES = ("/healthz", "/readyz")


class RequestIds:
    def __init__(self, app: ASGIApp):
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        given = next((value for name, value in scope["headers"] if name == _HEADER), b"")
        request_id = given.decode() if _ACCEPTED.fullmatch(given) else secrets.token_hex(12)
        status, started = 500, time.perf_counter()

        async def answer(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                message["headers"] = [*message.get("headers", ()), (_HEADER, request_id.encode())]
            await send(message)

        token = logs.FIELDS.set({"request_id": request_id})
        try:
            return await self._app(scope, receive, answer)
        finally:
            _log(scope, status, time.perf_counter() - started)
            logs.FIELDS.reset(token)


def _log(scope: Scope, status: int, seconds: float) -> None:
    """The route's pattern, never the URL, which names subjects."""
    route = getattr(scope.get("route"), "path", None)
    level = logging.WARNING if status >= 500 else logging.DEBUG if route in _PROBES else logging.INFO
    if log.isEnabledFor(level):
        principal = bearer.principal.id if (bearer := scope.get("state", {}).get("bearer")) else None
        fields = {"method": scope["method"], "route": route, "status": status, "principal": principal}
        extra = {"fields": {**fields, "ms": round(seconds * 1000, 1)}}
        log.handle(
            log.makeRecord(log.name, level, "", 0, "request", (), None, extra=extra)
        )  # with no walk of the stack
