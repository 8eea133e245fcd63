"""Cut a JSON document into its records without parsing them, so that a bad one costs only itself.

A streaming parser cannot do that: it stops for good at the first NaN, stray byte or lone surrogate.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from sourcekeep.ledger.importers.limits import MAX_VALUES, STRING, TOO_MANY_VALUES
from sourcekeep.ledger.keys.scratch import Scratch, scratch

MAX_VALUE_BYTES = 256 << 20
MAX_WHOLE_BYTES = 16 << 20  # a larger wrapper is read a member at a time
_CHUNK = 1 << 20
_TO_BRACKET = re.compile(rb'(?:[^"\[\]{}]++|' + STRING + rb")*+([\[\]{}])?", re.DOTALL)
_SCALAR = re.compile(STRING + rb'|[^"\[\]{},\n]++', re.DOTALL)
_REMARK = rb"(?://|#|```)[^\n]*+"
REMARKS = re.compile(rb"(?:\s++|" + _REMARK + rb")*+")  # comments, and the fence around a pasted answer
_GAP = re.compile(rb"(?:[\s,\x1a]++|" + _REMARK + rb")*+")
_FLAT = rb"(?:" + STRING + rb'|[\w.+-]++|[\[{](?:[^"\[\]{}]++|' + STRING + rb")*+[\]}])"
# As _TO_BRACKET, but it passes over the innermost arrays and objects, whose brackets change no depth.
_TO_OUTER_BRACKET = re.compile(
    rb'(?:[^"\[\]{}]++|' + STRING + rb'|[\[{](?:[^"\[\]{}]++|' + STRING + rb")*+[\]}])*+([\[\]{}])?", re.DOTALL
)
WRAPPED = ("conversations", "data", "resourceSpans", "resourceLogs", "batches", "spans")
WRAPPER = re.compile(
    rb"(\{(?:\s*" + STRING + rb"\s*:\s*" + _FLAT + rb"\s*,)*?)"
    rb'\s*"(?:' + "|".join(WRAPPED).encode() + rb')"\s*:\s*\['
)
_CUT_SHORT = "it is not valid JSON (the file ends inside it)"


class Piece(NamedTuple):
    text: bytes
    array: int
    wrapper: bytes = b""  # an object of the fields before and after its array


class _TooLarge(ValueError):
    """A value goes on beyond a limit."""


class Cutter:
    def __init__(self, read: Callable[[int], bytes]):
        """`read` is asked for a number of bytes, may give any number, and gives none at the end."""
        self._read, self._buffer, self._arrays = read, bytearray(), 0

    def pieces(self) -> Iterator[Piece]:
        """Each value of the file, or for an array each member. Raises ValueError where it cannot go on."""
        while first := self._next():
            if first == b"[":
                del self._buffer[:1]
                yield from self._members()
                continue
            wrapper = WRAPPER.match(bytes(self._buffer[: 1 << 16]))
            if wrapper and not self._is_small():
                del self._buffer[: wrapper.end()]
                yield from self._wrapped_members(wrapper[1])
            else:
                yield Piece(self._take(0), 0)

    def _is_small(self) -> bool:
        try:
            self._end(0, MAX_WHOLE_BYTES)
        except _TooLarge:
            return False
        return True

    def _members(self) -> Iterator[Piece]:
        self._arrays += 1
        while self._next() != b"]":
            yield Piece(self._take(0), self._arrays)
        del self._buffer[:1]

    def _wrapped_members(self, before: bytes) -> Iterator[Piece]:
        """The fields after the array may say whom it is about, so no member is given out before they are read."""
        self._arrays += 1
        with scratch() as waiting:
            self._set_array_aside(waiting)
            self._next()
            wrapper = before + self._take(1)
            chunks = iter(waiting)
            for member in Cutter(lambda _: next(chunks, b""))._members():
                yield Piece(member.text, self._arrays, wrapper)

    def _set_array_aside(self, waiting: Scratch) -> None:
        """Move the rest of an array that has been opened, with its closing bracket, to `waiting`."""
        at, depth = 0, 1
        while depth and (found := _TO_OUTER_BRACKET.match(self._buffer, at)):
            at, bracket = found.end(), found[1]
            if bracket:
                depth += 1 if bracket in b"[{" else -1
            if at and not (bracket and depth):
                waiting.append(bytes(self._buffer[:at]))
                del self._buffer[:at]
                at = 0
            if bracket:
                continue
            if len(self._buffer) > MAX_VALUE_BYTES:
                raise _TooLarge(f"a text in it is over {MAX_VALUE_BYTES >> 20} MiB")
            if not self._fill(len(self._buffer)):
                raise ValueError(_CUT_SHORT)

    def _next(self) -> bytes:
        while True:
            gap = _GAP.match(self._buffer)
            del self._buffer[: gap.end() if gap else 0]
            if self._buffer or not self._fill():
                return bytes(self._buffer[:1])

    def _take(self, depth: int) -> bytes:
        if depth or self._buffer.startswith((b"[", b"{")):
            end = self._end(depth, MAX_VALUE_BYTES)
        else:
            end = self._scalar_end()
        text = bytes(memoryview(self._buffer)[:end])
        del self._buffer[:end]
        return text

    def _end(self, depth: int, limit: int) -> int:
        """Return where the brackets close. Raises _TooLarge if that is beyond `limit` bytes, or too many values."""
        at = opened = 0
        while opened <= MAX_VALUES and (found := _TO_BRACKET.match(self._buffer, at)):
            at, bracket = found.end(), found[1]
            if bracket in (b"[", b"{"):
                depth += 1
                opened += 1
            elif bracket:
                depth -= 1
                if depth == 0:
                    return at
            elif len(self._buffer) > limit:
                raise _TooLarge(f"it is over {limit >> 20} MiB")
            elif not self._fill(len(self._buffer) - at):
                raise ValueError(_CUT_SHORT)
        raise _TooLarge(TOO_MANY_VALUES)

    def _scalar_end(self) -> int:
        if self._buffer.startswith((b"]", b"}")):
            return 1
        while len(self._buffer) <= MAX_VALUE_BYTES:
            found = _SCALAR.match(self._buffer)
            end = found.end() if found else 0
            if 0 < end < len(self._buffer):
                return end
            if not self._fill(len(self._buffer)):
                if not end:
                    raise ValueError(_CUT_SHORT)
                return end
        raise _TooLarge(f"it is over {MAX_VALUE_BYTES >> 20} MiB")

    def _fill(self, rescanned: int = 0) -> bool:
        """Reads at least as much as must be scanned again, which keeps a long string linear."""
        more = self._read(max(_CHUNK, min(rescanned, MAX_WHOLE_BYTES)))
        self._buffer += more
        return bool(more)
