"""The fields beside a vector: written as mem0 reads them, and read as the common frameworks name them."""

import json
from collections.abc import Mapping
from contextlib import suppress
from hashlib import md5
from typing import Any

from sourcekeep.ledger.base.times import iso, parse_time
from sourcekeep.ledger.core.sinks import Held

MARKS = "sourcekeep"
_NESTS = ("payload", "metadata", "cmetadata", "metadata_", "meta")
_TEXTS = ("data", "text", "content", "page_content", "document", "memory")


def payload(item: Held) -> dict[str, Any]:
    text, time = item.text.replace("\0", ""), iso(item.time or 0).replace("Z", "+00:00")  # jsonb refuses NUL
    return {
        "data": text,
        "hash": md5(text.encode(), usedforsecurity=False).hexdigest(),
        "text_lemmatized": text,
        "user_id": item.subject,
        "created_at": time,
        "updated_at": time,
        "source_ids": list(item.source_ids),
        "source_histories": list(item.source_histories),
        **({"history": item.history} if item.history else {}),
        MARKS: list(item.marks),
    }


def read(item_id: object, record: Mapping[str, Any]) -> Held:
    fields = _flattened(record)
    text = next((fields[name] for name in _TEXTS if isinstance(fields.get(name), str)), "")
    subject, history = _name(fields.get("user_id", fields.get("subject"))), _name(fields.get("history"))
    ids = _names(fields.get("source_ids", fields.get("source_id")))
    edited = fields.get("updated_at") not in (None, fields.get("created_at"))
    return Held(str(item_id), text, subject, history, ids, _time(fields), _names(fields.get(MARKS)), edited)


def _flattened(record: Mapping[str, Any]) -> dict[str, Any]:
    fields = {name: value for name, value in record.items() if value is not None}
    for nest in _NESTS:
        if isinstance(inner := _decoded(fields.get(nest)), dict):
            fields = _flattened(inner) | fields
    return fields


def _decoded(value: object) -> object:
    """Stores whose metadata must be scalar hold lists and objects as JSON text."""
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) and value.startswith(("[", "{")) else value
    return value


def _name(value: object) -> str | None:
    return str(value).strip() or None if isinstance(value, str | int) else None


def _names(value: object) -> tuple[str, ...]:
    value = _decoded(value)
    return tuple(filter(None, map(_name, value if isinstance(value, list) else [value])))


def _time(fields: Mapping[str, Any]) -> float | None:
    with suppress(ValueError):
        return parse_time(fields.get("created_at"))
    return None
