"""The limits that keep a file's cost in memory and time near its size. Each is checked before the cost is paid."""

from collections.abc import Iterator
from typing import NamedTuple

MAX_VALUES = 2_000_000  # in one record; parsed, even an empty object takes some thirty times its bytes
MAX_UNREADABLE_IN_A_ROW = 100_000
MAX_EMPTY_LINES = 2_000_000  # a spreadsheet may save all of its 1,048,576 rows
_EMPTY_LINES_FOR_EACH_OTHER = 10
_SCANNED_AT_ONCE = 32 << 10

TOO_MANY_VALUES = f"it holds over {MAX_VALUES:,} values"
STRING = rb'"(?:[^"\\]++|\\.)*+"'


class OverLimit(Exception):
    """The rest of a file, or of the archive around it, will not be read. The message says why."""


class MostlyUnreadable(OverLimit):
    """A file has given nothing but unreadable records for too long."""


class Stretch(NamedTuple):
    """A short stretch of JSON, cut at its quotes. A string that crosses an end of the stretch is there in part."""

    strings: list[bytes]
    gaps: list[bytes]  # what is outside the strings; gaps[n] comes before strings[n], and may be empty


def mask_escapes(text: bytes) -> bytes:
    """Return JSON of the same length in which every quote begins or ends a string, and every backslash an escape."""
    return text.replace(b"\\\\", b"__").replace(b'\\"', b"__")


def stretches(text: bytes) -> Iterator[Stretch]:
    """Tell the strings of JSON from its structure, without parsing it or copying it whole."""
    in_string = False
    cut_escape = b""
    for start in range(0, len(text), _SCANNED_AT_ONCE):
        masked = mask_escapes(cut_escape + text[start : start + _SCANNED_AT_ONCE])
        cut_escape = b"\\" if masked.endswith(b"\\") else b""
        parts = masked.split(b'"')
        if in_string:
            parts.insert(0, b"")
        in_string = len(parts) % 2 == 0
        yield Stretch(strings=parts[1::2], gaps=parts[::2])


def too_many_values(text: bytes, limit: int = MAX_VALUES) -> bool:
    """Return, without parsing it, whether JSON has over `limit` commas and opening brackets outside its strings."""
    if len(text) <= limit or _count_values(text) <= limit:
        return False
    values = 0
    for stretch in stretches(text):
        values += _count_values(b"".join(stretch.gaps))
        if values > limit:
            return True
    return False


def _count_values(structure: bytes) -> int:
    return structure.count(b",") + structure.count(b"[") + structure.count(b"{")


def check_unreadable(in_a_row: int) -> None:
    """Raise MostlyUnreadable if so many records in a row could not be read that the file is not worth reading on."""
    if in_a_row > MAX_UNREADABLE_IN_A_ROW:
        raise MostlyUnreadable(f"over {MAX_UNREADABLE_IN_A_ROW:,} records in a row are unreadable")


class EmptyLines:
    """Counts the lines of one file that hold nothing, of which a tiny archive can hold billions."""

    def __init__(self) -> None:
        self._count = 0

    def add(self, line_number: int) -> None:
        """Count this line as empty. Raises OverLimit if the file is little else."""
        self._count += 1
        others = line_number - self._count
        if self._count > MAX_EMPTY_LINES + _EMPTY_LINES_FOR_EACH_OTHER * others:
            raise OverLimit(f"it has over {MAX_EMPTY_LINES:,} empty lines")
