"""The fields that PAM's SDK allows in an entry, and how to make an entry that it accepts.

The SDK is stricter than the specification. It refuses unknown fields, and it fills in its defaults before it hashes.
"""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from sourcekeep.repair.formats.pam_entries import PamEntry, canonical_json, content_id, is_string_list, to_tags
from sourcekeep.repair.formats.records import JsonObject


class _FieldType(NamedTuple):
    default: Any
    accepts: Callable[[Any], bool]


def _is_object_list(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(element, dict) for element in value)


def _is_fraction(value: Any) -> bool:
    return type(value) in (int, float) and 0 <= value <= 1


def _one_of(*choices: str) -> _FieldType:
    return _FieldType(default=choices[0], accepts=lambda value: value in choices)


_TEXT = _FieldType(default="", accepts=lambda value: isinstance(value, str))
_OPTIONAL_TEXT = _FieldType(default=None, accepts=lambda value: isinstance(value, str | None))
_COUNT = _FieldType(default=0, accepts=lambda value: type(value) is int)
_FRACTION = _FieldType(default=0.5, accepts=_is_fraction)
_OBJECT = _FieldType(default={}, accepts=lambda value: isinstance(value, dict))
_STRINGS = _FieldType(default=[], accepts=is_string_list)
_OBJECTS = _FieldType(default=[], accepts=_is_object_list)

_COMMON_FIELDS = {
    "parent_ids": _STRINGS,
    "created_at": _TEXT,
    "tags": _STRINGS,
    "schema_version": _TEXT._replace(default="1.0"),
}
_SCHEMAS = {
    "episodic": {
        **_COMMON_FIELDS,
        "timestamp": _TEXT,
        "actor": _TEXT,
        "observation": _TEXT,
        "salience": _FRACTION,
        "event_type": _one_of("observation", "interaction", "outcome", "reflection"),
    },
    "semantic": {
        **_COMMON_FIELDS,
        "subject": _TEXT,
        "predicate": _TEXT,
        "object": _TEXT,
        "confidence": _FRACTION,
        "source_event_ids": _STRINGS,
    },
    "procedural": {
        **_COMMON_FIELDS,
        "name": _TEXT,
        "description": _TEXT,
        "body": _TEXT,
        "parameters": _OBJECTS,
        "language": _one_of("natural", "python", "javascript", "typescript", "shell", "other"),
        "preconditions": _STRINGS,
        "usage_count": _COUNT,
        "last_used": _OPTIONAL_TEXT,
    },
    "working": {
        **_COMMON_FIELDS,
        "goals": _STRINGS,
        "subgoals": _OBJECTS,
        "scratch": _TEXT,
        "pending_actions": _OBJECTS,
    },
    "identity": {
        **_COMMON_FIELDS,
        "persona": _TEXT,
        "custom_instructions": _TEXT,
        "preferences": _OBJECT,
        "language": _TEXT._replace(default="en"),
        "policies": _STRINGS,
    },
}
_SDK_NAMES = {"version": "schema_version", "params": "parameters"}  # by the specification's name for the field


def with_defaults(component: str, fields: JsonObject) -> JsonObject:
    """Return an entry's fields as the SDK hashes them: with every default, and with each fraction as a float."""
    schema = _SCHEMAS[component]
    defaults = {name: field_type.default for name, field_type in schema.items()}
    complete = defaults | fields
    for name, field_type in schema.items():
        if field_type is _FRACTION and _is_fraction(complete[name]):
            complete[name] = float(complete[name])
    return complete


def new_entry(component: str, fields: JsonObject) -> PamEntry:
    """Return an entry with these fields, the SDK's defaults for the others, and the id that the SDK gives it."""
    complete = with_defaults(component, fields)
    entry_id = content_id(complete, sdk=True)
    return PamEntry(component, {"id": entry_id, **complete})


def convert(entry: PamEntry, new_ids: Mapping[str, str], now: str) -> PamEntry:
    """Return an entry that the SDK accepts. `new_ids` maps each entry converted so far to its new id.

    The entry keeps its id if the SDK accepts it and its parents kept theirs. Otherwise its tags record the old id
    and the fields that had to change.
    """
    fields, rejected = _fit_to_schema(entry)
    if not fields.get("created_at"):
        fields["created_at"] = now
    parent_ids = fields.get("parent_ids", ())
    fields["parent_ids"] = [new_ids[parent] for parent in parent_ids if parent in new_ids]
    if "source_event_ids" in fields:
        fields["source_event_ids"] = [new_ids.get(event, event) for event in fields["source_event_ids"]]

    changes = {"original_id": entry.id}
    if rejected:
        changes["original_fields"] = canonical_json(rejected, sdk=True)
    else:
        converted = new_entry(entry.component, fields)
        if converted.id == entry.id:
            return converted
    fields["tags"] = fields.get("tags", []) + to_tags(changes)
    return new_entry(entry.component, fields)


def _fit_to_schema(entry: PamEntry) -> tuple[JsonObject, JsonObject]:
    """Return the entry's fields as far as the SDK can take them, and the original fields that it rejects."""
    schema = _SCHEMAS[entry.component]
    fitted: JsonObject = {}
    rejected: JsonObject = {}
    for name, value in entry.fields.items():
        if name == "id":
            continue
        sdk_name = _SDK_NAMES.get(name, name)
        if sdk_name in entry.fields:  # if an entry has both names, one must not overwrite the other
            sdk_name = name
        field_type = schema.get(sdk_name)
        if field_type is not None and field_type.accepts(value):
            fitted[sdk_name] = value
            continue

        rejected[name] = value
        # The specification has objects where the SDK has text, and the reverse. The nearest value stands in.
        if field_type is _TEXT and value:
            fitted[sdk_name] = canonical_json(value, sdk=False)
        elif field_type is _OBJECTS and is_string_list(value):
            fitted[sdk_name] = [{"description": text} for text in value]
    return fitted, rejected
