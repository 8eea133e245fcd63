"""Read a list of subjects, one a line, as an editor or a spreadsheet saves it.

A line that is misread would leave its person unerased. So what looks like a table or like JSON is refused.
"""

import io
import re

from sourcekeep.errors import BadInput
from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH

_ONE_A_LINE = "save the subjects as plain text, one a line"
_OR_QUOTE = "if that is one name, put it in double quotes"
_DELIMITERS = "\t;,"
_EMPTY_CELLS_BACKWARDS = re.compile(f'^(?:(?:"")?[{_DELIMITERS}] *)+')
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_HEADING = re.compile("subjects?|sep=", re.IGNORECASE)  # Excel takes a first line of "sep=;" for a setting.
_CODE_FENCE = re.compile(r"```\w*")  # around a list that was copied from a chat or a ticket
_SURNAME_FIRST = re.compile(r"[^\W\d_][^,;@\d\t]*, [^,;@\d\t]+")
_ROUNDED_NUMBER = re.compile(r"\d(?:[.,]\d+)?E\+\d\d")
_NOT_TEXT = re.compile(f"[\\x00-\\x08\\x0e-\\x1f{decoding.UNDECODED}]")
_JSON = re.compile(r'[\[{]\s*(?:["{]|$)')
_BYTE_ORDER_MARK = "\ufeff"  # Files that were joined have one at the start of each.


def read_subjects(content: bytes) -> list[str]:
    """Return the subjects in a file's bytes, in their order. Raise BadInput if it is no such list, or has none.

    Empty lines, empty cells and a heading of "subject" are skipped. A name in double quotes is taken as it stands.
    """
    encoding = decoding.encoding_of(content)
    subjects: list[str] = []
    for number, line in enumerate(decoding.text_stream(io.BytesIO(content), encoding), start=1):
        cell = _without_empty_cells(line.removeprefix(_BYTE_ORDER_MARK))
        if subjects and _HEADING.fullmatch(cell):
            raise _refusal(number, "is a heading with lines above it", f"remove any title; {_OR_QUOTE}")
        subject = _name_in(cell, number)
        is_heading = not subjects and _HEADING.fullmatch(subject)
        if subject and not is_heading and not _CODE_FENCE.fullmatch(cell):
            subjects.append(subject)

    if not subjects:
        raise BadInput("The list names no subject, so nothing was erased.", _ONE_A_LINE)
    return subjects


def _without_empty_cells(line: str) -> str:
    """A spreadsheet writes a delimiter for each empty column, on either side, and may put quotes in the empty cell."""
    cell = line.strip().lstrip(f"{_DELIMITERS} ")
    backwards = cell[::-1]  # A pattern that is anchored at the end would take quadratic time.
    return _EMPTY_CELLS_BACKWARDS.sub("", backwards)[::-1].strip()


def _name_in(cell: str, number: int) -> str:
    if _NOT_TEXT.search(cell):
        raise _refusal(number, "is not text, or is in another encoding", f"{_ONE_A_LINE}, in UTF-8")
    if len(cell) > MAX_NAME_LENGTH:
        raise _refusal(number, f"is longer than a name's {MAX_NAME_LENGTH:,} characters", _ONE_A_LINE)

    quoted = _QUOTED.fullmatch(cell)
    if quoted:
        return quoted[1].replace('""', '"').strip()

    if _JSON.match(cell):
        raise _refusal(number, "looks like JSON", f"{_ONE_A_LINE}; {_OR_QUOTE}")
    if _ROUNDED_NUMBER.fullmatch(cell):
        raise _refusal(number, "is a number that a spreadsheet has rounded", f"format its column as text; {_OR_QUOTE}")
    if _has_several_cells(cell):
        raise _refusal(number, "has several columns", f"keep only the column of subjects; {_OR_QUOTE}")
    if cell.startswith('"') and cell.count('"') % 2:
        raise _refusal(number, "opens a quotation that it does not close", "put each name on one line")
    return cell


def _has_several_cells(line: str) -> bool:
    return any(delimiter in line for delimiter in _DELIMITERS) and not _SURNAME_FIRST.fullmatch(line)


def _refusal(number: int, fault: str, next_step: str) -> BadInput:
    return BadInput(f"Line {number:,} of the list {fault}, so nothing was erased.", next_step)
