"""Read a request's body within its limit, and dispose of one that was left unread or was refused."""

import asyncio
import gc
from contextlib import suppress

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from starlette.types import Receive, Scope, Send

from sourcekeep.api.http import json_bodies
from sourcekeep.errors import TooLarge

_ORDINARY_BYTES = 1 << 20  # the limit of a route that takes no data in bulk
_SMALL_BYTES = 16 << 10  # A body this small has come with its headers.
_PARSED_IN_PLACE_BYTES = 4096  # Handing a smaller body to a thread takes longer than parsing it.
_DISCARD_SECONDS = 5
_COLLECT_AFTER_BYTES = 1 << 20
_COLLECT_DELAY_SECONDS = 0.01  # Until it has answered, the request's own task holds the error.


class ParsedRequest(Request):
    """A request whose body we read and parse, so that FastAPI finds that done already."""

    async def read_and_parse(self, *, bulk: bool, raw: bool = False) -> None:
        """Take in the body, or refuse it. Only `bulk` data has the higher limits, and a `raw` body is not parsed."""
        body = await self._read(bulk=bulk)
        self.state.body_size = len(body)
        if raw:
            self._body = body
            return
        if len(body) > _PARSED_IN_PLACE_BYTES:
            self._json = await run_in_threadpool(json_bodies.parse, body, bulk=bulk)
        elif body:
            self._json = json_bodies.parse(body, bulk=bulk)
        self._body = body[:1]  # FastAPI needs only to know whether there was one.

    async def _read(self, *, bulk: bool) -> bytes:
        limit = self.app.state.service.settings.limits.max_request_bytes
        origin = "(limits.max_request_bytes)"
        if not bulk and limit > _ORDINARY_BYTES:
            limit = _ORDINARY_BYTES
            origin = "on this route"
        body = await body_within(self, limit)
        if body is None:
            raise TooLarge(f"A request may have {limit:,} bytes {origin}.", "send less in each request")
        return body


async def body_within(request: Request, limit: int) -> bytes | None:
    """Return the request's body, or None as soon as it is known to have more than `limit` bytes."""
    if _declared_length(request) > limit:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def bytes_read(request: Request) -> int | None:
    """Return the size of the body that a ParsedRequest read, or None if it read none to its end."""
    return getattr(request.state, "body_size", None)


def may_be_large(request: Request) -> bool:
    """Return whether part of the body may still be on its way."""
    return "transfer-encoding" in request.headers or _declared_length(request) > _SMALL_BYTES


def _declared_length(request: Request) -> int:
    return int(request.headers.get("content-length") or 0)


class RefusedBodies:
    """Free the memory of bodies that were parsed and then refused.

    An error and the frames of its traceback refer to each other, so only the cycle collector frees what those frames
    hold. It goes by the number of new objects and not by their size, and would leave gigabytes waiting.
    """

    def __init__(self) -> None:
        self._bytes = 0

    def add(self, size: int) -> None:
        """Note a refused body, and collect once enough have added up."""
        self._bytes += size
        if self._bytes >= _COLLECT_AFTER_BYTES:
            self._bytes = 0
            asyncio.get_running_loop().call_later(_COLLECT_DELAY_SECONDS, gc.collect)


class EarlyReply(Response):
    """A reply that is sent while the body is still coming, and then discards the rest of it for a few seconds.

    A connection that is closed with input unread is reset, and most clients would then lose the reply.
    """

    def __init__(self, reply: Response):
        super().__init__(reply.body, reply.status_code, reply.headers)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await send({"type": "http.response.start", "status": self.status_code, "headers": self.raw_headers})
        await send({"type": "http.response.body", "body": self.body, "more_body": True})
        with suppress(TimeoutError):
            async with asyncio.timeout(_DISCARD_SECONDS):
                await _discard_body(receive)
        await send({"type": "http.response.body"})


async def _discard_body(receive: Receive) -> None:
    while True:
        message = await receive()
        if not message.get("more_body"):
            return
