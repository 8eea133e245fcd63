"""mem0's `expiration_date`: the last day, in UTC, on which its searches and listings show a memory.

mem0 only hides such a memory. It stays in the store, where an erasure must still find it, and an `update` can give it
another date or none.
"""

from collections.abc import Mapping
from datetime import UTC, date, datetime
from typing import Any

FIELD = "expiration_date"  # the name of the argument, and of the field of metadata


def last_day(fields: Mapping[str, Any]) -> date | None:
    """Return the date in a memory's metadata or a call's arguments. None is also for one that mem0 cannot read."""
    value = fields.get(FIELD)
    if isinstance(value, datetime):
        return value.date()
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        return None


def has_passed(day: date | None, now: float) -> bool:
    """Return whether a memory with this last day is hidden at the time `now`."""
    return day is not None and day < datetime.fromtimestamp(now, UTC).date()


def is_expired(metadata: Mapping[str, Any], now: float) -> bool:
    """Return whether a memory with this metadata is hidden at the time `now`."""
    return has_passed(last_day(metadata), now)
