"""Dates as people and spreadsheets spell them. Nothing is filled in or guessed: every word must be understood."""

import re
from datetime import datetime, timedelta, timezone
from typing import Literal

DateOrder = Literal["dmy", "mdy"]

_MONTHS = "january february march april may june july august september october november december"
_MONTH = {name[:size]: number for number, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, 9)}
_WEEKDAYS = "monday tuesday wednesday thursday friday saturday sunday"
_FILLER = {name[:size] for name in _WEEKDAYS.split() for size in (3, 4, 5, 9)}
_FILLER |= {"t", "at", "on", "of", "st", "nd", "rd", "th", "年", "月", "日"}
# Those of e-mail dates, and the European ones that have a single meaning.
_ZONES = {"z": 0, "ut": 0, "utc": 0, "gmt": 0, "cet": 1, "cest": 2, "eet": 2, "eest": 3}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
_CLOCK = re.compile(
    r"(?<!\d)(?P<hour>\d\d?)(?::(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?|(?=\s*[ap]\.?m\b))"
    r"\s*(?:(?P<half>[ap])\.?m\b\.?)?"
    rf"\s*(?:(?P<zone>{'|'.join(_ZONES)})\b)?"
    r"\s*(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?(?![\d/.-])(?: [a-z]{3,4}$)?)?"
)
_TOKEN = re.compile(r"\d+|[^\W\d_]+")
_LONGEST = 100


class AmbiguousDate(ValueError):
    def __init__(self) -> None:
        super().__init__(
            "a date could have the day or the month first: pass --date-order dmy or --date-order mdy,"
            " or write it year first"
        )


def parse(text: str, order: DateOrder | None) -> datetime:
    clock, words = _split(text)
    year, month, day = _date(words, order)
    if clock is None:
        return datetime(year, month, day, tzinfo=_zone(None))
    hour, second = int(clock["hour"]), float((clock["second"] or "0").replace(",", "."))
    if (clock["half"] and hour > 12) or second >= 61:
        raise ValueError
    hour = hour % 12 + 12 * (clock["half"] == "p") if clock["half"] else hour
    return datetime(year, month, day, hour, int(clock["minute"] or 0), tzinfo=_zone(clock)) + timedelta(seconds=second)


def order_shown(text: str) -> DateOrder | None:
    """The order, if this date can be read in only one."""
    words = _split(text[:_LONGEST])[1]
    if len(words) != 3 or not all(map(str.isdecimal, words)) or len(words[0]) > 2:
        return None
    return "dmy" if int(words[0]) > 12 >= int(words[1]) else "mdy" if int(words[1]) > 12 >= int(words[0]) else None


def _split(text: str) -> tuple["re.Match[str] | None", list[str]]:
    if len(text) > _LONGEST:
        raise ValueError
    # A zone's name in brackets after its offset, as JavaScript and Java add it, says nothing more.
    text = re.sub(r"(?<=[-+]\d{4}) \(.*\)$|(?<=[-+]\d\d:\d\d)\[.*\]$", "", text.lower())
    clock = _CLOCK.search(text)
    rest = f"{text[: clock.start()]} {text[clock.end() :]}" if clock else text
    return clock, [word for word in _TOKEN.findall(rest) if word not in _FILLER]


def _date(words: list[str], order: DateOrder | None) -> tuple[int, int, int]:
    numbers = [word for word in words if word.isdecimal()]
    named = [_MONTH[word] for word in words if word in _MONTH]
    if len(words) != 3 or len(numbers) < 2 or len(numbers) + len(named) != 3:
        raise ValueError
    if len(numbers[0]) == 4:
        return int(numbers[0]), named[0] if named else int(numbers[1]), int(numbers[-1])
    if named:
        return _year(numbers[1]), named[0], int(numbers[0])
    first, second, year = int(numbers[0]), int(numbers[1]), _year(numbers[2])
    if order is None and first != second and first <= 12 and second <= 12:
        raise AmbiguousDate
    return (year, second, first) if order == "dmy" or (order is None and first > 12) else (year, first, second)


def _year(digits: str) -> int:
    if len(digits) == 2:
        return int(digits) + (2000 if int(digits) < 70 else 1900)
    return int(digits)


def _zone(clock: "re.Match[str] | None") -> timezone:
    if clock and clock["sign"]:
        offset = timedelta(hours=int(clock["hours"]), minutes=int(clock["minutes"] or 0))
        return timezone(offset if clock["sign"] == "+" else -offset)
    return timezone(timedelta(hours=_ZONES[clock["zone"]] if clock and clock["zone"] else 0))
