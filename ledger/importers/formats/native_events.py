"""Recognise a file in Sourcekeep's own format. `importers/native.py` reads it."""

from sourcekeep.ledger.importers import native
from sourcekeep.ledger.importers.fields import Json, JsonObject, with_lower_keys
from sourcekeep.ledger.importers.format_types import JsonFormat

_EVENTS_TRIED = 20


def recognises(data: Json) -> bool:
    return any("text" in with_lower_keys(event) for event in _first_events(data))


def is_certain(data: Json) -> bool:
    """Return whether a value has more in common with this format than a field named 'text'."""
    for event in _first_events(data):
        keys = {key.lower() for key in event}
        if keys <= native.FIELDS or keys & {"subject", "history", "role"}:
            return True
    return False


def _first_events(data: Json) -> list[JsonObject]:
    events = native.list_events(data)[:_EVENTS_TRIED]
    return [event for event in events if isinstance(event, dict)]


FORMAT = JsonFormat("native", precedence=120, recognises=recognises, read=native.read)
