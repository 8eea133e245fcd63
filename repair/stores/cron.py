"""Cron expressions of five fields, in UTC. cronsim reads them, as Debian's cron does."""

import re
from datetime import UTC, datetime

from cronsim import CronSim, CronSimError

_FIELDS = 5  # cronsim would also take six, of which the first is the second

# Two spellings that other crons know, and cronsim does not.
_LAST_DAY = re.compile(r"\blast\b", re.IGNORECASE)
_RANGE_TO_SUNDAY = re.compile(r"(?<!sun)(?<!0)-sun\b", re.IGNORECASE)


def validate(expression: str) -> str:
    """Return the expression as it is. Raise ValueError if it is malformed, or names no time that will ever come."""
    if not _fires(expression):
        raise ValueError("not a cron expression of five fields that ever fires, such as '0 3 * * 1' (in UTC)")
    return expression


def next_time(expression: str, after: float) -> float:
    """Return the first time, later than `after`, at which a valid expression fires."""
    times = _times(expression, datetime.fromtimestamp(int(after), UTC))
    return next(times).timestamp()


def upgrade(stored: str) -> str:
    """Return a valid expression for one that a store has on record.

    Release 0.1.0 accepted some that mean nothing to cron. Each of those is respelled to say what that release took it
    for, so that its store still opens, and is still drilled.
    """
    if _fires(stored):
        return stored
    expression = re.sub(r"\d", lambda digit: str(int(digit[0])), stored)  # It took the digits of any script.
    expression = re.sub(
        r"(?i)\b(last|[a-z]{3}(?:-[a-z]{3})?)[^\s,]*", r"\1", expression
    )  # It ignored text after names.
    other_fields, _, weekdays = " ".join(expression.split()).rpartition(" ")
    weekdays = re.sub(r"-[89]", "-7", weekdays)  # A range could end past Sunday, if its step jumped the end.
    weekdays = re.sub(r"^\*(?=.)", "0-7", weekdays)  # Either field of days could match, unless one was a lone star.
    return f"{other_fields} {weekdays}"


def _fires(expression: str) -> bool:
    if len(expression.split()) != _FIELDS:
        return False
    try:
        next(_times(expression, datetime.now(UTC)))
    except (CronSimError, ValueError, StopIteration):  # cronsim stops after 50 years without a match
        return False
    return True


def _times(expression: str, after: datetime) -> CronSim:
    expression = _LAST_DAY.sub("L", expression)
    expression = _RANGE_TO_SUNDAY.sub("-7", expression)
    return CronSim(expression, after)
