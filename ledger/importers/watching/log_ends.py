"""Find how much of a file is written whole, and read just that much."""

import codecs
import io
from collections.abc import Iterator
from hashlib import sha256
from typing import IO, Any

from sourcekeep.ledger.importers.json_cutting import MAX_VALUE_BYTES
from sourcekeep.ledger.importers.json_values import Value, parse_value

_LOG_SUFFIXES = (".jsonl", ".ndjson")
_LONGEST_FIRST_LINE = 1 << 20
_STEP_BYTES = 4 << 10
_HASHED_AT_ONCE = 1 << 20


def is_log(stream: IO[bytes], name: str) -> bool:
    """Return whether a file is JSON in UTF-8, with one object to a line."""
    stream.seek(0)
    line = stream.readline(_LONGEST_FIRST_LINE).removeprefix(codecs.BOM_UTF8)
    if b"\0" in line or line.startswith((b"\x1f\x8b", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return False
    if name.endswith(_LOG_SUFFIXES):
        return True
    return line.startswith(b"{") and line.endswith(b"\n") and _is_whole(line)


def end_of_log(stream: IO[bytes], size: int) -> int:
    """Return where a log ends, without a last line that is an unfinished object."""
    start = start_of_last_line(stream, size)
    if size - start > MAX_VALUE_BYTES:  # No more of it will make it readable.
        return size
    line = read_between(stream, start, size).removeprefix(codecs.BOM_UTF8).lstrip()
    if line.startswith((b"{", b"[")) and not _is_whole(line):
        return start
    return size


def start_of_last_line(stream: IO[bytes], end: int) -> int:
    """Return the position after the last line break before `end`, or 0 if there is none."""
    while end > 0:
        start = max(0, end - _STEP_BYTES)
        line_break = read_between(stream, start, end).rfind(b"\n")
        if line_break >= 0:
            return start + line_break + 1
        end = start
    return 0


def read_between(stream: IO[bytes], start: int, end: int) -> bytes:
    """Return the bytes from `start` up to `end`."""
    stream.seek(start)
    return stream.read(end - start)


def hashes_up_to(stream: IO[bytes], *ends: int) -> Iterator[bytes]:
    """Yield a hash of all the file's bytes before each of these positions, which must rise. It is read only once."""
    stream.seek(0)
    running = sha256()
    for end in ends:
        while data := stream.read(max(0, min(_HASHED_AT_ONCE, end - stream.tell()))):
            running.update(data)
        yield running.digest()


def up_to(stream: IO[bytes], end: int) -> IO[bytes]:
    """Return a stream of a file's first bytes, which takes no notice of what is appended meanwhile."""
    stream.seek(0)
    return io.BufferedReader(_Shortened(stream, end))


def _is_whole(line: bytes) -> bool:
    return isinstance(parse_value(line, ""), Value)


class _Shortened(io.RawIOBase):
    def __init__(self, stream: IO[bytes], size: int):
        self._stream = stream
        self._left = size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(min(len(buffer), self._left))
        buffer[: len(data)] = data
        self._left -= len(data)
        return len(data)
