"""Undo what spreadsheets and databases do to the cells of a table."""

import re

# How exporters spell a missing value. In a column of text, these are what somebody said.
NULLS = frozenset({"null", "NULL", "NaN", "nan", "NaT", "N/A", "n/a", "#N/A", "\\N", "None", "-"})
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0+")
_TEXT_FORMULA = re.compile(r'="(.*)"')
_ROUNDED = re.compile(r"\d[.,]\d+E\+\d\d")
_TIME_OF_DAY = re.compile(r"\d\d?:")
_SERIAL_DAY = re.compile(r"[2-7]\d{4}(?:[.,]\d+)?")  # a spreadsheet's days since 1899-12-30
_DAYS_TO_1970 = 25569
_SECONDS_A_DAY = 86400


def restore_id(cell: str, field: str) -> str:
    """Return an id as it was before a spreadsheet took it for a number. Raises ValueError if digits were lost."""
    if _ROUNDED.fullmatch(cell):
        raise ValueError(f"a spreadsheet has rounded '{field}': format that column as text, and export it again")
    match = _WHOLE_NUMBER.fullmatch(cell) or _TEXT_FORMULA.fullmatch(cell)
    if match:
        return match[1]
    return cell


def time_in(fields: dict[str, str]) -> str | float | None:
    """Return a row's date and time as one value that `fields.time_of` reads, or None if it has neither."""
    text = fields.get("time", "")
    if not text or _TIME_OF_DAY.match(text):
        date = fields.get("date", "")
        text = f"{date} {text}".strip()
    if _SERIAL_DAY.fullmatch(text):
        days = float(text.replace(",", ".")) - _DAYS_TO_1970
        return round(days * _SECONDS_A_DAY)
    return text or None
