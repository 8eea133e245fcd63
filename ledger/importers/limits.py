"""The limits that keep a file's cost in memory and time near its size. Each is checked before the cost is paid."""

import re

MAX_VALUES = 2_000_000  # in one record; parsed, even an empty object takes some thirty times its bytes
MAX_UNREADABLE_IN_A_ROW = 100_000
MAX_EMPTY_LINES = 2_000_000  # a spreadsheet may save all of its 1,048,576 rows
_EMPTY_LINES_FOR_EACH_OTHER = 10

TOO_MANY_VALUES = f"it holds over {MAX_VALUES:,} values"
STRING = rb'"(?:[^"\\]++|\\.)*+"'
_TO_NEXT_VALUE = rb'(?:[^"\[{,]++|' + STRING + rb")*+[\[{,]"


class OverLimit(Exception):
    """The rest of a file, or of the archive around it, will not be read. The message says why."""


class MostlyUnreadable(OverLimit):
    """A file has given nothing but unreadable records for too long."""


def too_many_values(text: bytes, limit: int = MAX_VALUES) -> bool:
    """Tell without parsing whether JSON has over `limit` commas and opening brackets outside its strings."""
    if len(text) <= limit or sum(map(text.count, (b",", b"[", b"{"))) <= limit:
        return False
    return bool(re.match(rb"(?:%b){%d}+" % (_TO_NEXT_VALUE, limit + 1), text, re.DOTALL))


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
