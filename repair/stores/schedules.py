"""When a store's drills fall due. It follows from the last one, so a restart forgets nothing."""

import re
from datetime import UTC, datetime, timedelta
from typing import TYPE_CHECKING, Any

from sourcekeep.ledger.base.times import parse_duration

if TYPE_CHECKING:
    from sourcekeep.repair.stores.options import StoreOptions

_UNSCHEDULED_FRESHNESS = 7 * 86400
_DAYS = ["sun", "mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def cron_trigger(expression: str) -> Any:
    """APScheduler counts weekdays from Monday and wants both day fields to match; cron does neither."""
    from apscheduler.triggers.combining import OrTrigger
    from apscheduler.triggers.cron import CronTrigger

    try:
        minute, hour, day, month, weekday = expression.split()
        weekday = ",".join(map(_weekdays, weekday.split(",")))
        days = [(day, weekday)] if "*" in (day, weekday) else [(day, "*"), ("*", weekday)]
        trigger = OrTrigger(
            [CronTrigger(minute=minute, hour=hour, day=d, month=month, day_of_week=w, timezone=UTC) for d, w in days]
        )
        if trigger.get_next_fire_time(None, datetime.now(UTC)) is None:
            raise ValueError
    except (ValueError, IndexError):
        raise ValueError("not a cron expression of five fields that ever fires, such as '0 3 * * 1' (in UTC)") from None
    return trigger


def next_drill(options: "StoreOptions", after: float) -> float | None:
    if options.drill_every:
        return after + parse_duration(options.drill_every)
    if options.drill_cron:
        start = datetime.fromtimestamp(int(after), UTC) + timedelta(seconds=1)
        return float(cron_trigger(options.drill_cron).get_next_fire_time(None, start).timestamp())
    return None


def fresh_until(options: "StoreOptions", passed_at: float) -> float:
    """A proof lasts for two drill intervals, or for 7 days where there is no schedule."""
    first = next_drill(options, passed_at)
    return (first and next_drill(options, first)) or passed_at + _UNSCHEDULED_FRESHNESS


def _weekdays(part: str) -> str:
    match = re.fullmatch(r"(?:(\d)(?:-(\d))?|\*)(?:/([1-7]))?", part)
    if match is None or part == "*":
        return part
    first, last = (int(match[1]), int(match[2] or match[1])) if match[1] else (0, 6)
    return ",".join(_DAYS[day] for day in range(first, last + 1, int(match[3] or 1)))
