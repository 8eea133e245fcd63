"""CSV that a spreadsheet shows as text, whatever was stored."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import astuple, fields
from typing import Any

import orjson

# Where a formula could begin. A spreadsheet may split at a semicolon or a tab and ignore the quotes, so a cell can
# begin after one of those too. Some take the full-width signs for the plain ones.
_FORMULA_START = re.compile(r"(?:^|(?<=[;\t\r\n]))(?=[ \"\x00-\x08\ufeff]*[=+\-@\uff1d\uff0b\uff0d\uff20])|^(?=\s)")


def records_as_csv(record_type: type[Any], records: Iterable[Any]) -> bytes:
    """Return instances of a dataclass as CSV, with a column for each of its fields."""
    header = [field.name for field in fields(record_type)]
    return as_csv(header, map(astuple, records))


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> bytes:
    """Return the rows as CSV, with an apostrophe before anything that could be taken for a formula."""
    text = io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerow(header)
    for row in rows:
        writer.writerow(map(_cell, row))
    return text.getvalue().encode("utf-8-sig", "replace")  # Without a byte order mark, Excel misreads UTF-8.


def _cell(value: object) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        value = orjson.dumps(value).decode()
    return _FORMULA_START.sub("'", value)
