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
_OPENING = (b"[", b"{")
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
# The keys under which a large object's array of records is read a member at a time.
WRAPPED = ("conversations", "data", "resourceSpans", "resourceLogs", "batches", "spans")
WRAPPER = re.compile(
    rb"(\{(?:\s*" + STRING + rb"\s*:\s*" + _FLAT + rb"\s*,)*?)"
    rb'\s*"(?:' + "|".join(WRAPPED).encode() + rb')"\s*:\s*\['
)
_CUT_SHORT = "it is not valid JSON (the file ends inside it)"


class Piece(NamedTuple):
    """The text of one record, not yet parsed."""

    text: bytes
    array: int  # which of the file's arrays it is a member of, from 1; 0 if it is in none
    wrapper: bytes = b""  # an object of the fields before and after its array


class _TooLarge(ValueError):
    """A value goes on beyond a limit."""


class Cutter:
    """Cuts one document. Its buffer holds what has been read and not yet given out."""

    def __init__(self, read: Callable[[int], bytes]):
        """`read` is asked for a number of bytes, may give any number, and gives none at the end."""
        self._read = read
        self._buffer = bytearray()
        self._array_count = 0

    def pieces(self) -> Iterator[Piece]:
        """Yield each value of the file, or for an array each member. Raises ValueError where it cannot go on."""
        while first := self._peek():
            if first == b"[":
                del self._buffer[:1]
                yield from self._members()
                continue
            wrapper = WRAPPER.match(bytes(self._buffer[: 1 << 16]))
            if wrapper and not self._is_small():
                del self._buffer[: wrapper.end()]
                yield from self._wrapped_members(fields_before=wrapper[1])
            else:
                yield Piece(self._take(depth=0), array=0)

    def _is_small(self) -> bool:
        try:
            self._find_closing(depth=0, limit=MAX_WHOLE_BYTES)
        except _TooLarge:
            return False
        return True

    def _members(self) -> Iterator[Piece]:
        """Yield the members of an array that has been opened."""
        self._array_count += 1
        while self._peek() != b"]":
            yield Piece(self._take(depth=0), self._array_count)
        del self._buffer[:1]

    def _wrapped_members(self, fields_before: bytes) -> Iterator[Piece]:
        """Yield the members of an object's array, once the fields after it are read: those may name subjects."""
        self._array_count += 1
        with scratch() as waiting:
            self._set_array_aside(waiting)
            self._peek()
            wrapper = fields_before + self._take(depth=1)
            chunks = iter(waiting)
            array = Cutter(lambda _: next(chunks, b""))
            for member in array._members():
                yield Piece(member.text, self._array_count, wrapper)

    def _set_array_aside(self, waiting: Scratch) -> None:
        """Move the rest of an array that has been opened, with its closing bracket, to `waiting`."""
        position = 0
        depth = 1
        while depth:
            match = _TO_OUTER_BRACKET.match(self._buffer, position)
            assert match  # The pattern matches an empty text too.
            position = match.end()
            bracket = match[1]
            if bracket in _OPENING:
                depth += 1
            elif bracket:
                depth -= 1
            if bracket and depth:
                continue

            # The array has closed, or no whole token is left in the buffer.
            if position:
                waiting.append(bytes(self._buffer[:position]))
                del self._buffer[:position]
                position = 0
            if bracket:
                return
            if len(self._buffer) > MAX_VALUE_BYTES:
                raise _TooLarge(f"a text in it is over {MAX_VALUE_BYTES >> 20} MiB")
            if not self._fill(rescanned=len(self._buffer)):
                raise ValueError(_CUT_SHORT)

    def _peek(self) -> bytes:
        """Drop what stands between values, and return the next byte without taking it. It is empty at the end."""
        while True:
            if gap := _GAP.match(self._buffer):
                del self._buffer[: gap.end()]
            if self._buffer or not self._fill():
                return bytes(self._buffer[:1])

    def _take(self, depth: int) -> bytes:
        """Remove and return the next value, or the rest of one that has `depth` brackets open."""
        if depth or self._buffer.startswith(_OPENING):
            end = self._find_closing(depth, MAX_VALUE_BYTES)
        else:
            end = self._find_scalar_end()
        text = bytes(memoryview(self._buffer)[:end])
        del self._buffer[:end]
        return text

    def _find_closing(self, depth: int, limit: int) -> int:
        """Return where the brackets close. Raises _TooLarge if that is beyond `limit` bytes, or too many values."""
        position = 0
        opened = 0
        while opened <= MAX_VALUES:
            match = _TO_BRACKET.match(self._buffer, position)
            assert match  # The pattern matches an empty text too.
            position = match.end()
            bracket = match[1]
            if bracket in _OPENING:
                depth += 1
                opened += 1
            elif bracket:
                depth -= 1
                if depth == 0:
                    return position
            elif len(self._buffer) > limit:
                raise _TooLarge(f"it is over {limit >> 20} MiB")
            elif not self._fill(rescanned=len(self._buffer) - position):
                raise ValueError(_CUT_SHORT)
        raise _TooLarge(TOO_MANY_VALUES)

    def _find_scalar_end(self) -> int:
        if self._buffer.startswith((b"]", b"}")):
            return 1
        while len(self._buffer) <= MAX_VALUE_BYTES:
            match = _SCALAR.match(self._buffer)
            end = match.end() if match else 0
            if 0 < end < len(self._buffer):
                return end
            if not self._fill(rescanned=len(self._buffer)):
                if not end:
                    raise ValueError(_CUT_SHORT)
                return end
        raise _TooLarge(f"it is over {MAX_VALUE_BYTES >> 20} MiB")

    def _fill(self, rescanned: int = 0) -> bool:
        """Read more, and return whether there was any.

        It reads at least as much as must be scanned again, which keeps the cost of a long string linear.
        """
        size = max(_CHUNK, min(rescanned, MAX_WHOLE_BYTES))
        more = self._read(size)
        self._buffer += more
        return bool(more)
