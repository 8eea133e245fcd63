"""Read the fields that every format has. A bad value raises ValueError, whose message never quotes content."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any
from unicodedata import normalize

from sourcekeep.ledger.base.spelled_dates import DateOrder
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.policy.decisions import FOREVER

MAX_NAME_LENGTH = 1024
NO_SUBJECT = "it names no subject: pass --subject or --subject-field, or add a 'subject' field"
_SPELLINGS = {
    "user": "user human customer client caller visitor prompter you me",
    "assistant": "assistant ai model bot chatbot agent support operator gpt chatgpt claude gemini bard bing copilot",
    "system": "system developer",
    "tool": "tool function observation ipython tool_result tool_response function_response",
}
ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def name_of(value: Any, field: str) -> str | None:
    """An id or a name. A whole number means the same as its digits."""
    if type(value) is str:
        if len(value) > MAX_NAME_LENGTH:
            raise ValueError(f"'{field}' is over {MAX_NAME_LENGTH} characters")
        return value.strip() or None
    if value is None:
        return None
    if type(value) is int or (isinstance(value, float | Decimal) and abs(float(value)) < 2**53 and value == int(value)):
        return str(int(value))
    raise ValueError(f"'{field}' must be text or a whole number")


def known_role(value: Any) -> str | None:
    if not isinstance(value, str):
        return None
    return ROLES.get(value) or ROLES.get("_".join(re.findall(r"\w+", normalize("NFKC", value[:50]).lower())))


def role_of(value: Any) -> str:
    role = known_role(value)
    if role is None:
        raise ValueError("'role' must be user, assistant, system or tool")
    return role


def time_of(value: Any, order: DateOrder | None = None) -> float | None:
    if type(value) is str and len(value) >= 20:
        try:  # ISO 8601 with a zone is the commonest spelling, and is read here in a third of the time
            moment = datetime.fromisoformat(value)
            if moment.tzinfo and 0 <= (seconds := moment.timestamp()) <= FOREVER:
                return seconds
        except (ValueError, OverflowError):
            pass
    if value is None or value == "":
        return None
    return parse_time(float(value) if isinstance(value, Decimal) else value, order)


def first_of(data: Mapping[str, Any], *keys: str) -> Any:
    return next((data[key] for key in keys if data.get(key) is not None), None)


def subjects_of(value: Any) -> tuple[str, ...]:
    if value is None:
        return ()
    names = (name_of(each, "also_about") for each in (value if isinstance(value, list) else [value]))
    return tuple(filter(None, names))


def also_about(*scopes: Any) -> tuple[str, ...]:
    """The other subjects that any of these objects names."""
    return tuple(other for scope in scopes for other in subjects_of(folded(object_of(scope)).get("also_about")))


def object_of(value: Any) -> dict[str, Any]:
    """For parts that a format may leave out or set to null."""
    return value if isinstance(value, dict) else {}


def list_of(value: Any) -> list[Any]:
    return value if isinstance(value, list) else []


def folded(data: dict[str, Any]) -> dict[str, Any]:
    """Field names match whatever their case."""
    return {key.strip().lower(): value for key, value in data.items()} | data


def without(data: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in data.items() if key not in keys}


def at_path(data: Any, path: str) -> Any:
    """The value at a dotted path. A key may itself hold dots, and a number is a place in a list."""
    if isinstance(data, list):
        data = {str(at): each for at, each in enumerate(data)}
    if not isinstance(data, dict):
        return None
    if path in data:
        return data[path]
    found = (at_path(value, path[len(key) + 1 :]) for key, value in data.items() if path.startswith(f"{key}."))
    return next((value for value in found if value is not None), None)
