"""Find the date that stands in for a message's missing time, in formats that have no fixed name for it."""

from collections.abc import Iterable
from functools import lru_cache

from sourcekeep.ledger.base.spelled_dates import AmbiguousDate
from sourcekeep.ledger.importers.fields import Json, JsonObject
from sourcekeep.ledger.importers.options import Options

# In lower case and without underscores. When a chat began comes before when it last changed.
_KEYS = (
    *("createdat", "createtime", "created", "startedat", "starttime", "sessionstart", "sentat"),
    *("timestamp", "datetime", "date", "time", "ts"),
    *("updatedat", "updatetime", "updated", "lastupdated"),
)
_EARLIEST = 631_152_000  # 1990. A smaller number is a duration or a placeholder, and would make events expire at once.


def first_in(objects: Iterable[JsonObject], options: Options) -> float | None:
    """Return the date of the first of these objects that has one."""
    for data in objects:
        for key in _date_keys(tuple(data)):
            if time := as_date(data[key], options):
                return time
    return None


def as_date(value: Json, options: Options) -> float | None:
    """Return a value as seconds since 1970, or None if it is not surely a date."""
    try:
        time = options.time(value)
    except AmbiguousDate as error:
        options.warn(f"The date of some chats was not used, because {error}.")
        return None
    except ValueError:
        return None
    if time is None or time < _EARLIEST:
        return None
    return time


@lru_cache(maxsize=64)  # Most messages of a file have the same keys.
def _date_keys(keys: tuple[str, ...]) -> list[str]:
    """Return those of an object's keys that may hold its date, the likeliest first."""
    spelled = {key.lower().replace("_", ""): key for key in keys}
    return [spelled[key] for key in _KEYS if key in spelled]
