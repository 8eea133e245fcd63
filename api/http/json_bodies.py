"""Parse a request's body as JSON, in memory that is a small multiple of its size."""

import codecs
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any

import pydantic_core

from sourcekeep.api.http.fields import refuse_repeats
from sourcekeep.api.operations.json_size import ValueAllowance
from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.importers.limits import mask_escapes, too_many_values

_ORDINARY_VALUES = 20_000
_HARMLESS_BYTES = 4096  # No body this small can use up its allowance of memory.
_MOST_MENDED = 100_000
_MOST_FIELDS = 64  # more than any route's body has
# These patterns are for text that mask_escapes() has been over.
_UP_TO_A_BRACKET = re.compile(rb'(?P<before>(?:[^"\[\]{}]++|"[^"]*+")*+)(?P<bracket>[\[\]{}])')
_STRING = re.compile(rb'(?P<quoted>"[^"]*+")(?P<colon>\s*+:)?')
_LONE_SURROGATE = re.compile(
    rb"\\ud(?:[89ab][0-9a-f]{2}(?!\\ud[c-f])|(?<!\\ud[89ab]..\\ud)[c-f][0-9a-f]{2})", re.IGNORECASE
)


def parse(body: bytes, *, bulk: bool) -> Any:
    """Return the JSON value of a body. Refuse one that has too many values, or gives one of its own fields twice."""
    body = body.removeprefix(codecs.BOM_UTF8)
    if not bulk and too_many_values(body, _ORDINARY_VALUES):
        message = f"A request may hold {_ORDINARY_VALUES:,} JSON values on this route."
        raise TooLarge(message, "send less in each request")
    if len(body) > _HARMLESS_BYTES:
        ValueAllowance.for_bulk(len(body)).spend(body)
    value = _load(body)
    if isinstance(value, dict) and _may_repeat_a_name(body, value):
        refuse_repeats(_top_level_names(body))
    return value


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
    halves = _LONE_SURROGATE.finditer(mask_escapes(body))
    for half in islice(halves, _MOST_MENDED):
        if mended is None:
            mended = bytearray(body)
        mended[half.start() : half.end()] = rb"\ufffd"
    return mended


def _may_repeat_a_name(body: bytes, value: dict[str, Any]) -> bool:
    """Make a quick test that spares most bodies a second scan."""
    if len(value) > _MOST_FIELDS:
        return False  # It will be refused anyway.
    if b"\\u00" in body:
        return True  # A name may be spelled in two ways.
    return any(body.count(pydantic_core.to_json(name)) > 1 for name in value)


def _top_level_names(body: bytes) -> Iterator[str]:
    """Yield the field names of the outermost object of valid JSON, repeats included."""
    masked = mask_escapes(body).rstrip()
    depth = 0
    for stretch in _UP_TO_A_BRACKET.finditer(masked):
        if depth == 1:
            for string in _STRING.finditer(masked, *stretch.span("before")):
                if string["colon"]:
                    start, end = string.span("quoted")
                    yield _load(body[start:end])
        if stretch["bracket"] in b"[{":
            depth += 1
        else:
            depth -= 1
