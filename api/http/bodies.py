"""Read a request's body and parse it as JSON, in memory that is a small multiple of its size."""

import asyncio
import codecs
import gc
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from typing import Any

import pydantic_core
from fastapi import Request, Response
from starlette.types import Receive, Scope, Send

from sourcekeep.api.operations.json_size import ValueAllowance
from sourcekeep.errors import BadInput, TooLarge, UsageError
from sourcekeep.ledger.importers.limits import mask_escapes, too_many_values

_ORDINARY_BYTES = 1 << 20
_ORDINARY_VALUES = 20_000
_DISCARD_SECONDS = 5
_MOST_MENDED = 100_000
_COLLECT_AFTER_BYTES = 1 << 20
_COLLECT_DELAY_SECONDS = 0.01  # until it has answered, the request's own task holds the error
# These patterns are for text that mask_escapes() has been over.
_UP_TO_A_BRACKET = re.compile(rb'((?:[^"\[\]{}]++|"[^"]*+")*+)([\[\]{}])')
_STRING = re.compile(rb'("[^"]*+")(\s*+:)?')
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f][0-9a-f]{2})", re.IGNORECASE
)


async def read(request: Request, max_request_bytes: int, *, bulk: bool) -> bytes:
    """Return the body, or refuse one that is too large. A route that takes no data in `bulk` has a lower limit."""
    if bulk or max_request_bytes <= _ORDINARY_BYTES:
        limit, origin = max_request_bytes, "(limits.max_request_bytes)"
    else:
        limit, origin = _ORDINARY_BYTES, "on this route"
    body = await body_within(request, limit)
    if body is None:
        raise TooLarge(f"A request may have {limit:,} bytes {origin}.", "send less in each request")
    return body


async def body_within(request: Request, limit: int) -> bytes | None:
    """Return the request's body, or None as soon as it is known to have more than `limit` bytes."""
    if int(request.headers.get("content-length") or 0) > limit:
        return None
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            return None
    return bytes(body)


def parse(body: bytes, *, bulk: bool) -> Any:
    """Return the JSON value of a body. Refuse one that has too many values, or gives one of its own fields twice."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if not bulk and too_many_values(body, _ORDINARY_VALUES):
        raise TooLarge(
            f"A request may hold {_ORDINARY_VALUES:,} JSON values on this route.", "send less in each request"
        )
    ValueAllowance.for_bulk(len(body)).spend(body)
    value = _load(body)
    if isinstance(value, dict) and _may_repeat_a_name(body, value):
        refuse_repeats(_top_level_names(body))
    return value


def refuse_repeats(names: Iterable[str]) -> None:
    """Refuse a name that comes twice. The last would win in silence, so `subject=a&subject=b` would act on b alone."""
    for name, count in Counter(names).items():
        if count > 1:
            raise UsageError(f"'{name[:64]}' is given {count} times, but takes one value.", "send a request for each")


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
                while (await receive()).get("more_body"):
                    pass
        await send({"type": "http.response.body"})


def _load(body: bytes) -> Any:
    """Parse with pydantic's parser, which refuses great depth. orjson would first reserve twelve times the size."""
    try:
        try:
            return pydantic_core.from_json(body, cache_strings="keys")
        except ValueError:
            mended = _mend_surrogates(body)
            if mended is None:
                raise
        return pydantic_core.from_json(mended, cache_strings="keys")
    except ValueError as error:
        raise BadInput(f"The body is not valid JSON in UTF-8: {error}.") from None


def _mend_surrogates(body: bytes) -> bytearray | None:
    """Replace each escaped half of a character, which cutting text can leave. Return None if there is none."""
    mended = None
    for match in islice(_LONE_SURROGATE.finditer(mask_escapes(body)), _MOST_MENDED):
        mended = mended or bytearray(body)
        mended[match.start() : match.end()] = rb"\ufffd"
    return mended


def _may_repeat_a_name(body: bytes, value: dict[str, Any]) -> bool:
    """A quick test that spares most bodies a second scan. One with more fields than any route has is refused anyway."""
    if len(value) > 64:
        return False
    return b"\\u00" in body or any(body.count(pydantic_core.to_json(name)) > 1 for name in value)


def _top_level_names(body: bytes) -> Iterator[str]:
    """Yield the field names of the outermost object of valid JSON, repeats included."""
    masked = mask_escapes(body).rstrip()
    depth = 0
    for stretch in _UP_TO_A_BRACKET.finditer(masked):
        if depth == 1:
            for string in _STRING.finditer(masked, *stretch.span(1)):
                if string[2]:
                    yield _load(body[string.start(1) : string.end(1)])
        depth += 1 if stretch[2] in b"[{" else -1
