"""The clock, and times and durations as people write them."""

import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from sourcekeep.errors import UsageError
from sourcekeep.ledger.base import spelled_dates
from sourcekeep.ledger.base.spelled_dates import AmbiguousDate, DateOrder
from sourcekeep.policy.decisions import FOREVER

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)\s*([smhd])")
_EPOCH = re.compile(r"\d{9,19}(\.\d+)?")


class Clock:
    """The system's clock. It is passed in, so that tests and the demo can put another in its place."""

    def now(self) -> float:
        """Return the seconds since 1970."""
        return time.time()

    def uptime(self) -> tuple[str, float]:
        """Return the boot's id and the seconds since, which setting the clock cannot move, or ("", 0) if unknown."""
        try:
            boot_id = _first_word("/proc/sys/kernel/random/boot_id")
            seconds = float(_first_word("/proc/uptime"))
        except (OSError, ValueError, IndexError):
            return "", 0.0
        return boot_id, seconds


def _first_word(path: str) -> str:
    # Every transaction asks, and a text file takes four times as long to open.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(100).decode().split()[0]


@dataclass(frozen=True)
class Period:
    """The whole seconds from `start` up to, but not including, `end`."""

    start: int
    end: int

    def overlaps(self, began: float, ended: float | None) -> bool:
        """Return whether any of a stretch of time falls in the period. None is for one that has not ended."""
        return began < self.end and (ended is None or ended >= self.start)


def parse_duration(text: str) -> int:
    """Return the seconds in a duration such as 90d or forever. Raises ValueError if it is not one."""
    if text.strip().lower() == "forever":
        return FOREVER
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not a duration: write a number and s, m, h or d (such as 90d), or forever")
    number, unit = match.groups()
    seconds = math.ceil(float(number) * _UNITS[unit])
    return min(seconds, FOREVER)


def format_duration(seconds: int) -> str:
    """Return a duration in the largest unit that divides it, as parse_duration reads it."""
    if seconds >= FOREVER:
        return "forever"
    unit = next(unit for unit in "dhms" if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def parse_time(value: object, order: DateOrder | None = None) -> float:
    """Return seconds since 1970, from ISO 8601, a spelled date or an epoch number. No zone means UTC.

    Raises AmbiguousDate, or another ValueError. Neither quotes the value.
    """
    try:
        seconds = _from_text(value.strip(), order) if isinstance(value, str) else _from_epoch(value)
    except AmbiguousDate:
        raise
    except (ValueError, OverflowError):
        seconds = math.nan
    if not 0 <= seconds <= FOREVER:
        raise ValueError("the time is not understood: write it year first and after 1970, as in 2026-03-01T09:30:00Z")
    return seconds


def _from_text(text: str, order: DateOrder | None) -> float:
    if text[4:5] != "-" and _EPOCH.fullmatch(text):
        return _from_epoch(float(text))
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        parsed = spelled_dates.parse(text, order)
    if parsed.tzinfo is None:
        parsed = parsed.replace(tzinfo=UTC)
    return parsed.timestamp()


def _from_epoch(value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise ValueError
    # A number below 1e8 is more likely a year, a date or an offset than a time before 1974.
    if not 1e8 <= value < 1e20:
        raise ValueError
    seconds = float(value)
    while seconds > 1e11:  # milli-, micro- or nanoseconds
        seconds /= 1000
    return seconds


def moment(text: str | None, clock: Clock, direction: int) -> float | None:
    """Return the time that a user gave, as a date or as a duration. Raises UsageError if it is neither.

    A duration counts ahead of now if `direction` is +1, and back from now if it is -1.
    """
    if text is None:
        return None
    duration = text.lstrip("+")
    try:
        if _DURATION.fullmatch(duration):
            seconds = clock.now() + direction * parse_duration(duration)
        else:
            seconds = parse_time(text)
    except ValueError:
        raise UsageError(
            "A time is not understood.", "write it as 2026-03-01T09:30:00Z, as a date, or as a duration such as 30d"
        ) from None
    return max(0, min(FOREVER - 1, seconds))


def last_moment(text: str | None, clock: Clock) -> float | None:
    """Return the end of a period that a user gave. A date takes in its whole day, and a duration counts back."""
    if text is None:
        return None
    named = moment(text, clock, direction=-1)
    with suppress(ValueError):
        end_of_day = parse_time(f"{text.strip()} 23:59:59")
        if end_of_day - _UNITS["d"] + 1 == named:  # Otherwise the text had a time of its own.
            return end_of_day
    return named


def iso(seconds: float) -> str:
    """Return a time in ISO 8601 and UTC, with its microseconds if it has any."""
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def iso_second(seconds: float) -> str:
    """Return a time in ISO 8601 and UTC, cut to the whole second."""
    return iso(int(seconds))


def iso_deadline(seconds: int) -> str | None:
    """Return a deadline in ISO 8601, or None if it is unset or never comes."""
    if 0 < seconds < FOREVER:
        return iso(seconds)
    return None


def iso_if_set(seconds: float | None) -> str | None:
    """Return a time as `iso_second` does, or None if it is 0 or None."""
    if not seconds:
        return None
    return iso_second(seconds)
