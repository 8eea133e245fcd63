"""Find the header and the separator of a CSV or TSV file, and stream its rows."""

import csv
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import IO

from sourcekeep.ledger.importers.limits import MAX_VALUES, EmptyLines

_SEPARATORS = ",\t;|"
_TITLE_LINES = 30
_MAX_ROW = 64 << 20  # characters
_MAX_LINES_IN_A_ROW = 500_000
_TOO_LARGE = f"the row is over {_MAX_ROW >> 20} MiB, or has over {MAX_VALUES:,} separators"
_HEADINGS = {
    "text": "text content message messagetext messagecontent messagebody body utterance msg transcript",
    "role": "role speakerrole senderrole authorrole messagerole sendertype authortype speakertype",
    "name": "speaker sender author from name speakername sendername authorname username participant who",
    "time": "timestamp datetime createdat sentat createtime created sent time ts timeutc timestamputc starttime",
    "date": "date day",
    "subject": "subject subjectid",
    "history": "history historyid conversationid conversation sessionid session threadid thread chatid chat ticketid"
    " ticket dialogueid dialogid convid callid",
    "id": "messageid msgid eventid id turnid",
    "also_about": "alsoabout",
    "corrects": "corrects",
    "prompt": "prompt question usermessage userinput input query user human",
    "reply": "response answer reply completion assistantmessage botresponse output assistant bot ai",
}
FIELDS = tuple(_HEADINGS)


@dataclass(frozen=True)
class Header:
    line: int
    separator: str
    headings: list[str]
    columns: dict[str, int]  # by field


def plain(heading: str) -> str:
    return re.sub(r"[\W_]+", "", heading.lower())


def find_header(lines: list[str], chosen: Mapping[str, str]) -> Header | None:
    """Of the first lines, the one that names the most columns, text among them."""
    found = []
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for separator in _SEPARATORS:
            cells = next(csv.reader([line[:10_000].replace("\0", "")], delimiter=separator, skipinitialspace=True), [])
            columns = _columns(cells, chosen)
            if "text" in columns or columns.keys() >= {"prompt", "reply"}:
                found.append(Header(number, separator, [cell.strip() for cell in cells], columns))
    return max(found, key=lambda header: len(header.columns), default=None)


def _columns(cells: list[str], chosen: Mapping[str, str]) -> dict[str, int]:
    places = {plain(cell): at for at, cell in reversed(list(enumerate(cells))) if plain(cell)}
    columns = {field: places[plain(heading)] for field, heading in chosen.items() if plain(heading) in places}
    for field, headings in _HEADINGS.items():
        free = [places[each] for each in headings.split() if each in places and places[each] not in columns.values()]
        if free and field not in chosen:
            columns[field] = free[0]
    return columns


def rows(text: IO[str], header: Header) -> Iterator[tuple[int, list[str] | str]]:
    """Each row under the header, with its first line's number: its cells, or why it cannot be read.

    A quote that is never closed would swallow the rows after it, so those are read again.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_ROW))
    source = _lines(text, header)
    again: deque[tuple[int, str]] = deque()
    taken: list[tuple[int, str]] = []
    empty_lines = EmptyLines()
    padding = f"{header.separator} \t\n\x1a"

    def feed() -> Iterator[str]:
        size = separators = 0
        while numbered := again.popleft() if again else next(source, None):
            number, line = numbered
            if not taken:
                size = separators = 0
                if not line.strip(padding):
                    empty_lines.add(number)
                    continue
            taken.append(numbered)
            size += len(line)
            separators += line.count(header.separator)
            if _is_too_large(size, separators) or len(taken) > _MAX_LINES_IN_A_ROW:
                raise csv.Error
            yield line

    while True:
        try:
            for cells in csv.reader(feed(), delimiter=header.separator, skipinitialspace=True, strict=True):
                yield taken[0][0], cells
                taken.clear()
            return
        except csv.Error:
            number, line = taken[0]
            if _is_too_large(len(line), line.count(header.separator)):
                yield number, _TOO_LARGE
            else:
                yield number, _loosely_quoted(line, header) or "a quote in it is not closed"
            again.extendleft(reversed(taken[1:]))
            taken.clear()


def _lines(text: IO[str], header: Header) -> Iterator[tuple[int, str]]:
    """The numbered lines under the header. Of one that is too long, only enough is kept to show that."""
    for number, line in enumerate(iter(partial(text.readline, _MAX_ROW + 1), ""), 1):
        rest = line
        while len(line) > _MAX_ROW and rest and not rest.endswith("\n"):
            rest = text.readline(1 << 20)
        if number > header.line:
            yield number, line


def _is_too_large(size: int, separators: int) -> bool:
    return size > _MAX_ROW or separators > MAX_VALUES


def _loosely_quoted(line: str, header: Header) -> list[str] | None:
    """A line with spaces after its closing quotes, or one whose quotes are only part of its text."""
    tidy = re.sub(rf'" +(?={re.escape(header.separator)}|$)', '"', line.rstrip("\n"))
    try:
        cells = next(csv.reader([tidy], delimiter=header.separator, skipinitialspace=True, strict=True))
    except csv.Error:
        cells = tidy.split(header.separator) if tidy.count('"') % 2 == 0 or header.separator == "\t" else []
    return cells if len(cells) == len(header.headings) else None
