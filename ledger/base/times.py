"""The clock, and times and durations as people write them."""

import math
import re
import time
from datetime import UTC, datetime

from sourcekeep.errors import UsageError
from sourcekeep.ledger.base import spelled_dates
from sourcekeep.ledger.base.spelled_dates import AmbiguousDate, DateOrder
from sourcekeep.policy.decisions import FOREVER

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION = re.compile(r"(\d{1,15}(?:\.\d{1,9})?)\s*([smhd])")
_EPOCH = re.compile(r"\d{9,19}(\.\d+)?")


class Clock:
    def now(self) -> float:
        return time.time()

    def uptime(self) -> tuple[str, float]:
        """The boot's id and the seconds since, which setting the clock cannot move; ("", 0) where unknown."""
        try:
            return _first_word("/proc/sys/kernel/random/boot_id"), float(_first_word("/proc/uptime"))
        except (OSError, ValueError, IndexError):
            return "", 0.0


def _first_word(path: str) -> str:
    """Every transaction asks, and a text file takes four times as long to open."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.read(100).decode().split()[0]


def parse_duration(text: str) -> int:
    if text.strip().lower() == "forever":
        return FOREVER
    match = _DURATION.fullmatch(text.strip())
    if match is None:
        raise ValueError(f"{text!r} is not a duration: write a number and s, m, h or d (such as 90d), or forever")
    return min(FOREVER, math.ceil(float(match[1]) * _UNITS[match[2]]))


def format_duration(seconds: int) -> str:
    if seconds >= FOREVER:
        return "forever"
    unit = next(unit for unit in "dhms" if seconds % _UNITS[unit] == 0)
    return f"{seconds // _UNITS[unit]}{unit}"


def parse_time(value: object, order: DateOrder | None = None) -> float:
    """Seconds since 1970, from ISO 8601, a spelled date or an epoch number. No zone means UTC."""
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
        moment = datetime.fromisoformat(text)
    except ValueError:
        moment = spelled_dates.parse(text, order)
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def _from_epoch(value: object) -> float:
    # A number below 1e8 is more likely a year, a date or an offset than a time before 1974.
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e8 <= value < 1e20:
        raise ValueError
    seconds = float(value)
    while seconds > 1e11:  # milli-, micro- or nanoseconds
        seconds /= 1000
    return seconds


def moment(text: str | None, clock: Clock, direction: int) -> float | None:
    """A time that a user gave: a date, or a duration ahead of now (+1) or before it (-1)."""
    if text is None:
        return None
    try:
        relative = _DURATION.fullmatch(text.lstrip("+"))
        return max(
            0, min(FOREVER - 1, clock.now() + direction * parse_duration(relative[0]) if relative else parse_time(text))
        )
    except ValueError:
        raise UsageError(
            "A time is not understood.", "write it as 2026-03-01T09:30:00Z, as a date, or as a duration such as 30d"
        ) from None


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


def iso_second(seconds: float) -> str:
    return iso(int(seconds))


def iso_deadline(seconds: int) -> str | None:
    """None stands for no deadline."""
    return iso(seconds) if 0 < seconds < FOREVER else None
