"""Find the date that stands in for a message's missing time, in formats that have no fixed name for it."""

from collections.abc import Iterable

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
        fields = {key.lower().replace("_", ""): value for key, value in data.items()}
        for key in _KEYS:
            if key in fields and (time := as_date(fields[key], options)):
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
