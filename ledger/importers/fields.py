"""Read the fields that every format has. A bad value raises ValueError, whose message never quotes content."""

import re
from collections.abc import Mapping
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeAlias
from unicodedata import normalize

from sourcekeep.ledger.base.spelled_dates import DateOrder
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.policy.decisions import FOREVER

# What was parsed from a user's file. It may have any shape, so it is checked where it is used.
Json: TypeAlias = Any
JsonObject: TypeAlias = dict[str, Json]

MAX_NAME_LENGTH = 1024
NO_SUBJECT = "it names no subject: pass --subject or --subject-field, or add a 'subject' field"
_SPELLINGS = {
    "user": "user human customer client caller visitor prompter you me",
    "assistant": "assistant ai model bot chatbot agent support operator gpt chatgpt claude gemini bard bing copilot",
    "system": "system developer",
    "tool": "tool function observation ipython tool_result tool_response function_response",
}
ROLES = {spelling: role for role, spellings in _SPELLINGS.items() for spelling in spellings.split()}


def name_of(value: Json, field: str) -> str | None:
    """Return an id or a name as text, or None if it is blank. A whole number means the same as its digits."""
    if type(value) is str:
        if len(value) > MAX_NAME_LENGTH:
            raise ValueError(f"'{field}' is over {MAX_NAME_LENGTH} characters")
        return value.strip() or None
    if value is None:
        return None
    if type(value) is int or _is_exact_whole_number(value):
        return str(int(value))
    raise ValueError(f"'{field}' must be text or a whole number")


def _is_exact_whole_number(value: Json) -> bool:
    if not isinstance(value, float | Decimal):
        return False
    return abs(float(value)) < 2**53 and value == int(value)


def is_set(fields: JsonObject, *keys: str) -> bool:
    """Return whether any of these switches is on. An object or a list is neither on nor off."""
    for key in filter(fields.get, keys):
        if isinstance(fields[key], list | dict):
            raise ValueError(f"'{key}' must be true or false")
        return True
    return False


def known_role(value: Json) -> str | None:
    """Return the role that a word such as 'Customer:' stands for, or None if it is no known spelling of one."""
    if not isinstance(value, str):
        return None
    if value in ROLES:
        return ROLES[value]
    words = re.findall(r"\w+", normalize("NFKC", value[:50]).lower())
    return ROLES.get("_".join(words))


def role_of(value: Json) -> str:
    """Return the role that a word stands for. Raises ValueError if it is no known spelling of one."""
    role = known_role(value)
    if role is None:
        raise ValueError("'role' must be user, assistant, system or tool")
    return role


def time_of(value: Json, order: DateOrder | None = None) -> float | None:
    """Return a time as seconds since 1970, or None if the field is empty."""
    if type(value) is str and len(value) >= 20:
        try:  # ISO 8601 with a zone is the commonest spelling, and is read here in a third of the time.
            parsed = datetime.fromisoformat(value)
            if parsed.tzinfo:
                seconds = parsed.timestamp()
                if 0 <= seconds <= FOREVER:
                    return seconds
        except (ValueError, OverflowError):
            pass
    if value is None or value == "":
        return None
    if isinstance(value, Decimal):
        value = float(value)
    return parse_time(value, order)


def first_of(data: Mapping[str, Json], *keys: str) -> Json:
    """Return the value of the first of these keys that is there and not null."""
    for key in keys:
        value = data.get(key)
        if value is not None:
            return value
    return None


def subjects_of(value: Json) -> tuple[str, ...]:
    """Return the subjects in an 'also_about' field, which may hold one or a list."""
    if value is None:
        return ()
    names = [name_of(item, "also_about") for item in one_or_many(value)]
    return tuple(filter(None, names))


def also_about(*scopes: Json) -> tuple[str, ...]:
    """Return the other subjects that any of these objects names."""
    subjects: list[str] = []
    for scope in scopes:
        fields = with_lower_keys(as_object(scope))
        subjects += subjects_of(fields.get("also_about"))
    return tuple(subjects)


def as_object(value: Json) -> JsonObject:
    """Return the value if it is an object, or else an empty one. Formats leave parts out, or set them to null."""
    return value if isinstance(value, dict) else {}


def as_list(value: Json) -> list[Json]:
    """Return the value if it is a list, or else an empty one."""
    return value if isinstance(value, list) else []


def one_or_many(value: Json) -> list[Json]:
    """Return the value if it is a list, or else a list of that one value."""
    return value if isinstance(value, list) else [value]


def with_lower_keys(data: JsonObject) -> JsonObject:
    """Return a copy in which each field is also found under its name in lower case."""
    lowered = {key.strip().lower(): value for key, value in data.items()}
    return lowered | data


def without(data: JsonObject, *keys: str) -> JsonObject:
    """Return a copy that lacks these keys."""
    return {key: value for key, value in data.items() if key not in keys}


def at_path(data: Json, path: str) -> Json:
    """Return the value at a dotted path, or None. A key may itself hold dots, and a number is a place in a list."""
    if isinstance(data, list):
        data = {str(index): item for index, item in enumerate(data)}
    if not isinstance(data, dict):
        return None
    if path in data:
        return data[path]
    for key, child in data.items():
        prefix = f"{key}."
        if path.startswith(prefix):
            value = at_path(child, path.removeprefix(prefix))
            if value is not None:
                return value
    return None
