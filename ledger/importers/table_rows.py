"""Find the header and the separator of a CSV or TSV file, and stream its rows."""

import csv
import io
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO

from sourcekeep.ledger.importers.limits import MAX_VALUES, EmptyLines
from sourcekeep.ledger.importers.table_headings import match_columns

_SEPARATORS = ",\t;|"
_TITLE_LINES = 30
_TITLE_CHARACTERS = 1 << 16
_MAX_ROW = 64 << 20  # characters
_MAX_LINES_IN_A_ROW = 500_000
_TOO_LARGE = f"the row is over {_MAX_ROW >> 20} MiB, or has over {MAX_VALUES:,} separators"

Row = tuple[int, list[str] | str]  # the number of its first line, and its cells or else why it cannot be read


@dataclass(frozen=True)
class Header:
    """The line that names a table's columns."""

    line: int
    separator: str
    headings: list[str]
    columns: dict[str, int]  # by field


def find_header(head: str, chosen: Mapping[str, str]) -> Header | None:
    """Return the one of a file's first lines that names the most columns, text among them.

    `chosen` holds the headings that the user gave, by field.
    """
    lines = io.StringIO(head[:_TITLE_CHARACTERS], newline=None).readlines()
    candidates = []
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        start = line[:10_000].replace("\0", "")
        for separator in _SEPARATORS:
            cells = next(csv.reader([start], delimiter=separator, skipinitialspace=True), [])
            columns = match_columns(cells, chosen)
            if "text" in columns or columns.keys() >= {"prompt", "reply"}:
                headings = [cell.strip() for cell in cells]
                candidates.append(Header(number, separator, headings, columns))
    return max(candidates, key=lambda header: len(header.columns), default=None)


def read_rows(text: IO[str], header: Header) -> Iterator[Row]:
    """Yield each row under the header. A bad row costs only its first line."""
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_ROW))
    feed = _LineFeed(text, header)
    while True:
        try:
            for cells in csv.reader(feed.lines(), delimiter=header.separator, skipinitialspace=True, strict=True):
                number, _ = feed.current_row[0]
                feed.current_row.clear()
                yield number, cells
            return
        except csv.Error:
            number, line = feed.give_up_row()
            if _is_too_large(len(line), line.count(header.separator)):
                yield number, _TOO_LARGE
            else:
                yield number, _split_loosely(line, header) or "a quote in it is not closed"


class _LineFeed:
    """Feeds lines to the CSV reader, within the limits on a row.

    A quote that is never closed would swallow the rows after it, so the current row's lines are kept to be read again.
    """

    def __init__(self, text: IO[str], header: Header):
        self._separator = header.separator
        self._unread = _numbered_lines(text, header)
        self._put_back: deque[tuple[int, str]] = deque()
        self._empty_lines = EmptyLines()
        self.current_row: list[tuple[int, str]] = []  # The caller clears this when the reader has a whole row.

    def lines(self) -> Iterator[str]:
        """Yield the lines that are left, but no empty ones between rows. Raises csv.Error if a row is too large."""
        padding = f"{self._separator} \t\n\x1a"
        size = 0
        separators = 0
        while True:
            numbered = self._put_back.popleft() if self._put_back else next(self._unread, None)
            if numbered is None:
                return
            number, line = numbered
            if not self.current_row:
                size = 0
                separators = 0
                if not line.strip(padding):
                    self._empty_lines.add(number)
                    continue
            self.current_row.append(numbered)
            size += len(line)
            separators += line.count(self._separator)
            if _is_too_large(size, separators) or len(self.current_row) > _MAX_LINES_IN_A_ROW:
                raise csv.Error
            yield line

    def give_up_row(self) -> tuple[int, str]:
        """Return the current row's first line with its number, and put the others back."""
        first, *others = self.current_row
        self._put_back.extendleft(reversed(others))
        self.current_row.clear()
        return first


def _numbered_lines(text: IO[str], header: Header) -> Iterator[tuple[int, str]]:
    """Yield the lines under the header. Of one that is too long, only enough is kept to show that."""
    lines = iter(partial(text.readline, _MAX_ROW + 1), "")
    for number, line in enumerate(lines, 1):
        if len(line) > _MAX_ROW:
            rest = line
            while rest and not rest.endswith("\n"):
                rest = text.readline(1 << 20)
        if number > header.line:
            yield number, line


def _is_too_large(size: int, separators: int) -> bool:
    return size > _MAX_ROW or separators > MAX_VALUES


def _split_loosely(line: str, header: Header) -> list[str] | None:
    """Return the cells of a line with spaces after its closing quotes, or whose quotes are only part of its text."""
    trimmed = re.sub(rf'" +(?={re.escape(header.separator)}|$)', '"', line.rstrip("\n"))
    try:
        cells = next(csv.reader([trimmed], delimiter=header.separator, skipinitialspace=True, strict=True))
    except csv.Error:
        has_open_quote = trimmed.count('"') % 2 == 1
        if has_open_quote and header.separator != "\t":
            return None
        cells = trimmed.split(header.separator)
    if len(cells) != len(header.headings):
        return None
    return cells
