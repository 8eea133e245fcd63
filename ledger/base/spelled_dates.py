"""Dates as people and spreadsheets spell them. Nothing is filled in or guessed: every word must be understood.

A time decides when an event expires, and is part of the content that a second import must match. python-dateutil is
not used, because version 4.0 gives a wrong time for these, and raises no error:

    14:30 GMT+0100, as JavaScript writes it   the offset's sign is inverted
    2026/3/4, with the day first              3 April
    3/14/2026, with the day first             the stated order is ignored
    14/3/72                                   2072
    13:30 IST                                 the zone is dropped
    March 2026, or 13:30                      the rest is taken from today

It also refuses `2026/03/14 (Sat)`, `2026年3月14日` and a leap second. To guard against all that, we would first have to
split a date into its words and check them, which is all that this module does.
"""

import re
from datetime import UTC, datetime, timedelta, timezone
from typing import Literal

DateOrder = Literal["dmy", "mdy"]

_MONTH_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:length]: number for number, name in enumerate(_MONTH_NAMES.split(), 1) for length in (3, 4, 9)}
_WEEKDAY_NAMES = "monday tuesday wednesday thursday friday saturday sunday"
_WEEKDAYS = {name[:length] for name in _WEEKDAY_NAMES.split() for length in (3, 4, 5, 9)}
_FILLER = _WEEKDAYS | {"t", "at", "on", "of", "st", "nd", "rd", "th", "年", "月", "日"}
# Hours from UTC, for the zones of e-mail dates, and the European ones that have a single meaning.
_ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_CLOCK = re.compile(
    r"(?<!\d)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?=\s*[ap]\.?m\b))"
    r"\s*(?:(?P<half>[ap])\.?m\b\.?)?"
    rf"\s*(?:(?P<zone>{'|'.join(_ZONES)})\b)?"
    r"\s*(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?![\d/.-])(?: [a-z]{3,4}$)?)?"
)
# A zone's name in brackets after its offset, as JavaScript and Java add it, says nothing more.
_ZONE_REMARK = re.compile(r"(?<=[-+]\d{4}) \(.*\)$|(?<=[-+]\d\d:\d\d)\[.*\]$")
_WORD = re.compile(r"\d+|[^\W\d_]+")
_MAX_LENGTH = 100


class AmbiguousDate(ValueError):
    """A date can be read with the day or the month first, and nobody has said which."""

    def __init__(self) -> None:
        super().__init__(
            "a date could have the day or the month first: pass --date-order dmy or --date-order mdy,"
            " or write it year first"
        )


def parse(text: str, order: DateOrder | None) -> datetime:
    """Return the time that a text spells. No zone means UTC. Raises AmbiguousDate, or else a bare ValueError."""
    clock, words = _split(text)
    year, month, day = _read_date(words, order)
    if clock is None:
        return datetime(year, month, day, tzinfo=UTC)

    hour = int(clock["hour"])
    if clock["half"]:
        if hour > 12:
            raise ValueError
        hour %= 12
        if clock["half"] == "p":
            hour += 12
    minute = int(clock["minute"] or 0)
    seconds = float((clock["second"] or "0").replace(",", "."))
    if seconds >= 61:  # 60 is a leap second.
        raise ValueError
    return datetime(year, month, day, hour, minute, tzinfo=_read_zone(clock)) + timedelta(seconds=seconds)


def order_shown(text: str) -> DateOrder | None:
    """Return the order of day and month, if this date can be read in only one."""
    _, words = _split(text[:_MAX_LENGTH])
    is_numeric = len(words) == 3 and all(map(str.isdecimal, words))
    if not is_numeric or len(words[0]) > 2:
        return None
    first = int(words[0])
    second = int(words[1])
    if first > 12 >= second:
        return "dmy"
    if second > 12 >= first:
        return "mdy"
    return None


def _split(text: str) -> tuple[re.Match[str] | None, list[str]]:
    """Return the time of day if there is one, and the words of the date."""
    if len(text) > _MAX_LENGTH:
        raise ValueError
    text = _ZONE_REMARK.sub("", text.lower())
    clock = _CLOCK.search(text)
    if clock:
        text = f"{text[: clock.start()]} {text[clock.end() :]}"
    words = [word for word in _WORD.findall(text) if word not in _FILLER]
    return clock, words


def _read_date(words: list[str], order: DateOrder | None) -> tuple[int, int, int]:
    """Return the year, month and day of three numbers, or of two numbers and a month's name."""
    numbers = [word for word in words if word.isdecimal()]
    months = [_MONTHS[word] for word in words if word in _MONTHS]
    if len(words) != 3 or len(numbers) < 2 or len(numbers) + len(months) != 3:
        raise ValueError
    first = int(numbers[0])
    second = int(numbers[1])
    is_year_first = len(numbers[0]) == 4
    if months and is_year_first:
        return first, months[0], second
    if is_year_first:
        return first, second, int(numbers[2])

    year = _read_year(numbers[-1])
    if months:
        return year, months[0], first
    if order is None:
        if first != second and first <= 12 and second <= 12:
            raise AmbiguousDate
        order = "dmy" if first > 12 else "mdy"
    if order == "dmy":
        return year, second, first
    return year, first, second


def _read_year(digits: str) -> int:
    year = int(digits)
    if len(digits) != 2:
        return year
    if year < 70:
        return 2000 + year
    return 1900 + year


def _read_zone(clock: re.Match[str]) -> timezone:
    if clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        if clock["sign"] == "-":
            offset = -offset
        return timezone(offset)
    if clock["zone"]:
        return timezone(timedelta(hours=_ZONES[clock["zone"]]))
    return UTC
