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
TEXT_FIELD = "data"
LEMMAS_FIELD = "text_lemmatized"  # the text in which mem0 looks for keywords
USER_FIELD = "user_id"  # A name in it, at the top of a payload, is the subject whatever the other fields say.
# What `read_name` takes off both ends of a name. A query for a name must allow for it.
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))

# In each list, the earlier name wins.
_SUBJECT_FIELDS = (USER_FIELD, "subject", "agent_id", "run_id")
NESTING_FIELDS = ("payload", "metadata", "cmetadata", "metadata_", "meta")
_TEXT_FIELDS = ("data", "text", "content", "page_content", "document", "memory")


def to_publish(item: OutsideItem) -> Payload:
    """Return the payload under which an item is published: our defaults, then its metadata, then what must be ours."""
    text = item.text.replace("\0", "")  # PostgreSQL's jsonb refuses NUL
    payload: Payload = {"hash": hash_of(text), LEMMAS_FIELD: text, "created_at": write_time(item.time or 0)}
    if not _is_without_user(item):
        payload["user_id"] = item.subject
    if item.history:
        payload["history"] = item.history
    payload |= item.metadata
    payload.setdefault("updated_at", payload["created_at"])
    return payload | provenance(item) | {TEXT_FIELD: text}


def to_put(item: OutsideItem) -> Payload:
    """Return the payload under which an item is put back: its text, and its metadata as `completed_metadata` has it."""
    payload = completed_metadata(item)
    if TEXT_FIELD in payload:  # It came from another layout, where this name meant something else.
        payload[f"original_{TEXT_FIELD}"] = payload[TEXT_FIELD]
    payload[TEXT_FIELD] = item.text
    return payload


def completed_metadata(item: OutsideItem) -> Payload:
    """Return an item's metadata, with its subject and dates added where they are known and the metadata lacks them."""
    metadata = dict(item.metadata)
    if item.subject and metadata.get("user_id") is None and not _is_without_user(item):
        metadata["user_id"] = item.subject
    for name, time in (("created_at", item.time), ("updated_at", item.updated)):
        if time is not None and metadata.get(name) is None:
            metadata[name] = write_time(time)
    return metadata


def provenance(item: OutsideItem) -> Payload:
    """Return the fields by which a deletion finds a published item."""
    return {
        "source_ids": list(item.source_ids),
        "source_histories": list(item.source_histories),
        MARKS_FIELD: list(item.marks),
    }


def to_item(item_id: object, payload: Payload, text: str | None = None) -> OutsideItem:
    """Return the item that a payload describes. A field that is missing or not understood is left empty.

    `text` is given where the place keeps it apart from the payload.
    """
    fields = _flatten(payload)
    metadata = dict(payload)
    if text is None:
        text_field = _find_text_field(fields)
        text = fields.get(text_field, "")
        metadata.pop(text_field, None)
    source_ids = fields.get("source_ids", fields.get("source_id"))
    created_at = fields.get("created_at")
    updated_at = fields.get("updated_at")
    return OutsideItem(
        id=str(item_id),
        text=text,
        subject=subject_in(fields),
        history=read_name(fields.get("history")),
        source_ids=read_names(source_ids),
        time=read_time(created_at),
        marks=read_names(fields.get(MARKS_FIELD)),
        edited=updated_at is not None and updated_at != created_at,
        updated=read_time(updated_at),
        metadata=metadata,
    )


def subject_in(fields: Payload) -> str | None:
    """Return whose memory this is: its user's or, if it has none, its agent's or its run's."""
    for name in _SUBJECT_FIELDS:
        if subject := read_name(fields.get(name)):
            return subject
    return None


def from_columns(columns: Payload) -> Payload:
    """Return a table's row as one flat payload. An object whose fields clash with the other columns stays nested."""
    payload = dict(columns)
    for name in NESTING_FIELDS:
        nested = decode_if_json(columns.get(name))
        other_names = payload.keys() - {name}
        if isinstance(nested, dict) and other_names.isdisjoint(nested):
            del payload[name]
            payload |= nested
    return payload


def hash_of(text: str) -> str:
    """Return the hash by which mem0 tells that it has a text already."""
    return md5(text.encode(errors="replace"), usedforsecurity=False).hexdigest()


def write_time(seconds: float) -> str:
    """Return a time as mem0 writes it."""
    return iso(seconds).replace("Z", "+00:00")


def _is_without_user(item: OutsideItem) -> bool:
    """Tell whether the item is a memory of an agent or a run alone, whose id then stands as its subject."""
    scopes = [read_name(item.metadata.get(name)) for name in ("agent_id", "run_id")]
    return item.subject in scopes


def _flatten(payload: Payload) -> Payload:
    """Return the fields that are not null, with those of nested objects lifted to the top. An outer field wins."""
    fields = {name: value for name, value in payload.items() if value is not None}
    for name in NESTING_FIELDS:
        nested = decode_if_json(fields.get(name))
        if isinstance(nested, dict):
            fields = _flatten(nested) | fields
    return fields


def decode_if_json(value: object) -> object:
    """Decode a list or an object that is written as text, as it is in stores whose metadata must be scalar."""
    if not isinstance(value, str) or not value.startswith(("[", "{")):
        return value
    try:
        return json.loads(value)
    except ValueError:
        return value


def _find_text_field(fields: Payload) -> str:
    """Return the name of the field that holds the text, or "" if there is none."""
    for name in _TEXT_FIELDS:
        if isinstance(fields.get(name), str):
            return name
    return ""


def read_name(value: object) -> str | None:
    """Return a text or a number as a name, and anything else as None."""
    if not isinstance(value, str | int):
        return None
    return str(value).strip() or None


def read_names(value: object) -> tuple[str, ...]:
    """Return the names in a field that holds either one name or a list of them."""
    value = decode_if_json(value)
    if not isinstance(value, list):
        value = [value]
    return tuple(filter(None, map(read_name, value)))


def read_time(value: Any) -> float | None:
    """Return a time in seconds, or None if it is not understood."""
    try:
        return parse_time(value)
    except ValueError:
        return None
