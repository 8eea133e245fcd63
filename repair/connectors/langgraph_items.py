"""Convert between an item and an entry of LangGraph's Store, which is a JSON value under a namespace and a key.

An item's metadata has the entry's `namespace`, `key`, `value`, `created_at` and `updated_at`. If the entry has a time
to live, it also has `expires_at` and `ttl_minutes`.
"""

import json
import uuid
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from hashlib import sha256
from typing import Any

from sourcekeep.adapters import store_values
from sourcekeep.adapters.store_values import MARKS_FIELD
from sourcekeep.plugins import OutsideItem, PlaceError
from sourcekeep.repair.connectors import payloads

_DEFAULT_NAMESPACE = "memories"
_TIME_FIELDS = ("created_at", "updated_at", "expires_at")


@dataclass(frozen=True)
class Entry:
    """One row of the table `store`."""

    prefix: str  # the namespace's parts, joined by periods
    key: str
    value: dict[str, Any]
    created_at: datetime | None = None
    updated_at: datetime | None = None
    expires_at: datetime | None = None
    ttl_minutes: float | None = None

    @property
    def address(self) -> tuple[str, str]:
        """The row's primary key."""
        return (self.prefix, self.key)

    @property
    def provenance(self) -> Mapping[str, Any]:
        """What publishing added to the value. It is empty if someone else wrote the value."""
        added = self.value.get(MARKS_FIELD)
        if not isinstance(added, dict):
            return {}
        return added

    @property
    def item_id(self) -> str:
        """The id made from the namespace and the key, unless the entry was published there under another id.

        By that id, the next publication knows that it need not embed the entry again.
        """
        address_id = _address_id(self)
        if self.provenance.get("at") == address_id:
            return str(self.provenance.get("id", address_id))
        return address_id


def from_row(row: Mapping[str, Any]) -> Entry:
    """Return the entry in a row of either database."""
    value = row["value"]
    if isinstance(value, str | bytes):
        value = json.loads(value)
    if not isinstance(value, dict):
        raise PlaceError("has a value that is not a JSON object")
    return _with_times(Entry(row["prefix"], row["key"], value), row)


def to_item(entry: Entry, subject_at: int) -> OutsideItem:
    """Return the item that an entry holds."""
    namespace = entry.prefix.split(".")
    metadata: dict[str, Any] = {"namespace": namespace, "key": entry.key, "value": entry.value}
    for name in _TIME_FIELDS:
        if time := getattr(entry, name):
            metadata[name] = time.isoformat()
    if entry.ttl_minutes is not None:
        metadata["ttl_minutes"] = entry.ttl_minutes
    source_ids = entry.provenance.get("source_ids", entry.value.get("source_ids"))
    return OutsideItem(
        id=entry.item_id,
        text=store_values.text_of(entry.value),
        subject=store_values.subject_of(namespace, entry.value, subject_at),
        history=payloads.read_name(entry.provenance.get("history")),
        source_ids=payloads.read_names(source_ids),
        time=payloads.read_time(metadata.get("created_at")),
        marks=payloads.read_names(entry.provenance.get(MARKS_FIELD)),
        edited=entry.updated_at != entry.created_at,
        updated=payloads.read_time(metadata.get("updated_at")),
        metadata=metadata,
    )


def to_put(item: OutsideItem) -> Entry:
    """Return the entry under which an item is put back. One from another kind of place is made to keep its id."""
    entry = _entry_of(item)
    if _has_address(item):
        return entry
    return _with_provenance(entry, item)


def to_publish(item: OutsideItem) -> Entry:
    """Return the entry under which an item is published. Its value gains one field, which has the marks."""
    entry = _entry_of(item)
    return _with_provenance(replace(entry, value=_with_text(entry.value, item.text)), item)


def _entry_of(item: OutsideItem) -> Entry:
    entry = _with_times(_undated_entry(item), item.metadata)
    created_at = entry.created_at or _parse_time(item.time) or datetime.now(UTC)
    updated_at = entry.updated_at or _parse_time(item.updated) or created_at
    return replace(entry, created_at=created_at, updated_at=updated_at)


def _undated_entry(item: OutsideItem) -> Entry:
    if _has_address(item):
        return _addressed_entry(item.metadata)
    return _default_entry(item)


def _has_address(item: OutsideItem) -> bool:
    return {"namespace", "key", "value"}.issubset(item.metadata)


def _addressed_entry(metadata: Mapping[str, Any]) -> Entry:
    namespace = metadata["namespace"]
    is_namespace = isinstance(namespace, list | tuple) and bool(namespace) and all(map(_is_label, namespace))
    if not is_namespace or not isinstance(metadata["value"], Mapping):
        raise PlaceError(
            "was sent an item whose namespace or value LangGraph does not allow",
            "make the namespace a list of texts without periods, and the value an object",
        )
    return Entry(".".join(namespace), str(metadata["key"]), dict(metadata["value"]))


def _is_label(label: object) -> bool:
    return isinstance(label, str) and label != "" and "." not in label and "\0" not in label


def _default_entry(item: OutsideItem) -> Entry:
    """Return an entry under ("memories", subject). A namespace allows no periods, so `user_id` has the true name."""
    value = {name: inner for name, inner in item.metadata.items() if name not in _TIME_FIELDS}
    value["content"] = item.text
    if not item.subject:
        return Entry(_DEFAULT_NAMESPACE, item.id, value)
    value["user_id"] = item.subject
    label = item.subject.replace(".", "_")
    return Entry(f"{_DEFAULT_NAMESPACE}.{label}", item.id, value)


def _with_text(value: dict[str, Any], text: str) -> dict[str, Any]:
    """Return the value with this text in its field of text. A value that has no such field stays as it is."""
    path = store_values.text_path(value)
    if not path:
        return value
    value = deepcopy(value)
    holder = value
    for name in path[:-1]:
        holder = holder[name]
    holder[path[-1]] = text
    return value


def _with_provenance(entry: Entry, item: OutsideItem) -> Entry:
    provenance = payloads.provenance(item) | {"id": item.id, "at": _address_id(entry)}
    if item.history:
        provenance["history"] = item.history
    return replace(entry, value=entry.value | {MARKS_FIELD: provenance})


def _with_times(entry: Entry, fields: Mapping[str, Any]) -> Entry:
    return replace(
        entry,
        created_at=_parse_time(fields.get("created_at")),
        updated_at=_parse_time(fields.get("updated_at")),
        expires_at=_parse_time(fields.get("expires_at")),
        ttl_minutes=fields.get("ttl_minutes"),
    )


def _parse_time(value: object) -> datetime | None:
    if isinstance(value, datetime):
        value = value.isoformat()
    seconds = payloads.read_time(value)
    if seconds is None:
        return None
    return datetime.fromtimestamp(seconds, UTC)


def _address_id(entry: Entry) -> str:
    """Return a UUID, so that the item can also be put where ids must be UUIDs."""
    digest = sha256(json.dumps(entry.address).encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=4))
