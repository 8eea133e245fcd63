"""Convert between an item and its payload, the fields that are stored beside its vector.

A payload is written as mem0 reads it. It is read under any of the names that the common frameworks use.
"""

import json
from hashlib import md5
from typing import Any

from sourcekeep.ledger.base.times import iso, parse_time
from sourcekeep.plugins import OutsideItem

Payload = dict[str, Any]  # JSON, which another program may have written
MARKS_FIELD = "sourcekeep"

# In both lists, the earlier name wins.
_NESTING_FIELDS = ("payload", "metadata", "cmetadata", "metadata_", "meta")
_TEXT_FIELDS = ("data", "text", "content", "page_content", "document", "memory")


def from_item(item: OutsideItem) -> Payload:
    """Return the payload under which an item is published."""
    text = item.text.replace("\0", "")  # PostgreSQL's jsonb refuses NUL
    time = iso(item.time or 0).replace("Z", "+00:00")
    payload: Payload = {
        "data": text,
        "hash": md5(text.encode(), usedforsecurity=False).hexdigest(),
        "text_lemmatized": text,
        "user_id": item.subject,
        "created_at": time,
        "updated_at": time,
        "source_ids": list(item.source_ids),
        "source_histories": list(item.source_histories),
    }
    if item.history:
        payload["history"] = item.history
    payload[MARKS_FIELD] = list(item.marks)
    return payload


def to_item(item_id: object, payload: Payload) -> OutsideItem:
    """Return the item that a payload describes. A field that is missing or not understood is left empty."""
    fields = _flatten(payload)
    subject = fields.get("user_id", fields.get("subject"))
    source_ids = fields.get("source_ids", fields.get("source_id"))
    created_at = fields.get("created_at")
    updated_at = fields.get("updated_at")
    return OutsideItem(
        id=str(item_id),
        text=_find_text(fields),
        subject=_read_name(subject),
        history=_read_name(fields.get("history")),
        source_ids=_read_names(source_ids),
        time=_read_time(created_at),
        marks=_read_names(fields.get(MARKS_FIELD)),
        edited=updated_at is not None and updated_at != created_at,
    )


def _flatten(payload: Payload) -> Payload:
    """Return the fields that are not null, with those of nested objects lifted to the top. An outer field wins."""
    fields = {name: value for name, value in payload.items() if value is not None}
    for name in _NESTING_FIELDS:
        nested = _decode_if_json(fields.get(name))
        if isinstance(nested, dict):
            fields = _flatten(nested) | fields
    return fields


def _decode_if_json(value: object) -> object:
    """Decode a list or an object that is written as text, as it is in stores whose metadata must be scalar."""
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return value


def _find_text(fields: Payload) -> str:
    for name in _TEXT_FIELDS:
        value = fields.get(name)
        if isinstance(value, str):
            return value
    return ""


def _read_name(value: object) -> str | None:
    if not isinstance(value, str | int):
        return None
    return str(value).strip() or None


def _read_names(value: object) -> tuple[str, ...]:
    """Return the names in a field that holds either one name or a list of them."""
    value = _decode_if_json(value)
    if not isinstance(value, list):
        value = [value]
    return tuple(filter(None, map(_read_name, value)))


def _read_time(value: Any) -> float | None:
    try:
        return parse_time(value)
    except ValueError:
        return None
