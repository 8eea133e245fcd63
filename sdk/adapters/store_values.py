"""Read the subject and the text of an item in LangGraph's Store. Capture and the connector must agree on both."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

MARKS_FIELD = "sourcekeep"  # what publishing adds to a value; it is no part of the text
_TEXT_FIELDS = ("content", "text", "data", "memory")  # the earlier name wins


def subject_of(namespace: Sequence[str], value: Mapping[str, Any], subject_at: int = -1) -> str | None:
    """Return the value's `user_id`, or else the namespace's part at `subject_at`. None if there is neither."""
    user_id = value.get("user_id")
    if isinstance(user_id, str | int) and str(user_id).strip():
        return str(user_id).strip()
    try:
        return namespace[subject_at].strip() or None
    except IndexError:
        return None


def text_of(value: Mapping[str, Any]) -> str:
    """Return the text in one of the usual fields, or else the whole value as compact JSON.

    The JSON has sorted keys, so that it is the same whichever database the value was read from.
    """
    path = text_path(value)
    if not path:
        own_fields = {name: inner for name, inner in value.items() if name != MARKS_FIELD}
        return json.dumps(own_fields, ensure_ascii=False, separators=(",", ":"), sort_keys=True, default=str)
    text: Any = value
    for name in path:
        text = text[name]
    return str(text)


def text_path(value: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the names that lead from a value to its text, or none if it has no field of text."""
    content = value.get("content")
    if isinstance(content, Mapping) and isinstance(content.get("content"), str):  # as LangMem writes it
        return ("content", "content")
    for name in _TEXT_FIELDS:
        if isinstance(value.get(name), str):
            return (name,)
    return ()
