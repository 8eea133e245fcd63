"""The entries of Portable Agent Memory: their fields, their ids in both dialects, and the way into the SDK's."""

import json
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from sourcekeep.repair.formats.records import PRODUCER, text_in
from sourcekeep.repair.formats.trust import digest

Fields = dict[str, Any]
MOST_ENTRIES = {"episodic": 100_000, "semantic": 50_000, "procedural": 10_000, "working": 1000, "identity": 100}
_TAG = f"{PRODUCER}:"


class Node(NamedTuple):
    component: str
    fields: Fields

    @property
    def id(self) -> str:
        return str(self.fields["id"])

    @property
    def links(self) -> list[str]:
        """Its parents, and the events that it cites, which need not be in the file."""
        cited = self.fields.get("source_event_ids")
        return [*self.fields.get("parent_ids", ()), *(cited if is_names(cited) else ())]  # type: ignore[misc]


class _Field(NamedTuple):
    default: Any
    fits: Callable[[Any], bool]


def is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _one_of(*values: str) -> _Field:
    return _Field(values[0], lambda value: value in values)


_TEXT = _Field("", lambda value: isinstance(value, str))
_NAMES = _Field([], is_names)
_OBJECTS = _Field([], lambda value: isinstance(value, list) and all(isinstance(each, dict) for each in value))
_SHARE = _Field(0.5, lambda value: type(value) in (int, float) and 0 <= value <= 1)
_COMMON = {"parent_ids": _NAMES, "created_at": _TEXT, "tags": _NAMES, "schema_version": _TEXT._replace(default="1.0")}
_SDK = {
    "episodic": {
        **dict.fromkeys(("timestamp", "actor", "observation"), _TEXT),
        "salience": _SHARE,
        "event_type": _one_of("observation", "interaction", "outcome", "reflection"),
    },
    "semantic": {
        **dict.fromkeys(("subject", "predicate", "object"), _TEXT),
        "confidence": _SHARE,
        "source_event_ids": _NAMES,
    },
    "procedural": {
        **dict.fromkeys(("name", "description", "body"), _TEXT),
        "parameters": _OBJECTS,
        "language": _one_of("natural", "python", "javascript", "typescript", "shell", "other"),
        "preconditions": _NAMES,
        "usage_count": _Field(0, lambda value: type(value) is int),
        "last_used": _Field(None, lambda value: isinstance(value, str | None)),
    },
    "working": {"goals": _NAMES, "subgoals": _OBJECTS, "scratch": _TEXT, "pending_actions": _OBJECTS},
    "identity": {
        **dict.fromkeys(("persona", "custom_instructions"), _TEXT),
        "preferences": _Field({}, lambda value: isinstance(value, dict)),
        "language": _TEXT._replace(default="en"),
        "policies": _NAMES,
    },
}
_SPEC_NAMES = {"version": "schema_version", "params": "parameters"}
_SAYING = {
    "episodic": ("observation",),
    "semantic": ("subject", "predicate", "object"),
    "procedural": ("name", "description", "body", "preconditions"),
    "working": ("goals", "subgoals", "scratch", "pending_actions"),
    "identity": ("persona", "preferences", "policies", "custom_instructions"),
}


def canonical(value: object, *, escaped: bool) -> str:
    """The SDK escapes what is not ASCII; the specification does not."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=escaped)


def content_id(fields: Fields, *, sdk: bool) -> str:
    return digest(canonical({name: value for name, value in fields.items() if name != "id"}, escaped=sdk))


def filled(component: str, fields: Fields) -> Fields:
    """As the SDK hashes it: with every default, and each share as a float."""
    schema = _COMMON | _SDK[component]
    whole = {name: field.default for name, field in schema.items()} | fields
    return {
        name: float(value) if schema.get(name) is _SHARE and _SHARE.fits(value) else value
        for name, value in whole.items()
    }


def new_node(component: str, fields: Fields) -> Node:
    whole = filled(component, fields)
    return Node(component, {"id": content_id(whole, sdk=True), **whole})


def for_sdk(node: Node, new_ids: Mapping[str, str], now: str) -> Node:
    """The node itself if the SDK takes it and its parents kept their ids. Otherwise tags keep what had to change."""
    schema = _COMMON | _SDK[node.component]
    kept, unfit = {}, {}
    for given, value in node.fields.items():
        name = given if _SPEC_NAMES.get(given) in node.fields else _SPEC_NAMES.get(given, given)
        if name in schema and schema[name].fits(value):
            kept[name] = value
        elif name != "id":
            unfit[given] = value
            kept |= _nearest(name, value, schema.get(name))
    kept["created_at"] = kept.get("created_at") or now
    kept["parent_ids"] = [new_ids[each] for each in kept.get("parent_ids", ()) if each in new_ids]
    if "source_event_ids" in kept:
        kept["source_event_ids"] = [new_ids.get(each, each) for each in kept["source_event_ids"]]
    if not unfit and (same := new_node(node.component, kept)).id == node.id:
        return same
    notes = {"original_id": node.id} | ({"original_fields": canonical(unfit, escaped=True)} if unfit else {})
    return new_node(node.component, kept | {"tags": [*kept.get("tags", ()), *to_tags(notes)]})


def to_tags(fields: Mapping[str, str]) -> list[str]:
    """The SDK refuses unknown fields, and a signature does not cover the envelope, so ours travel as tags."""
    return [f"{_TAG}{name}={value}" for name, value in fields.items()]


def from_tags(node: Node) -> dict[str, str]:
    tags = node.fields["tags"] if is_names(node.fields.get("tags")) else []
    pairs = (tag.removeprefix(_TAG).partition("=") for tag in tags if tag.startswith(_TAG))
    return {name: value for name, _, value in pairs}


def text_of(node: Node) -> str:
    """What a reader or a search sees of it."""
    fields = node.fields
    if isinstance(predicate := fields.get("predicate"), str):
        fields = fields | {"predicate": predicate.replace("_", " ")}
    said = [phrase for name in _SAYING[node.component] for phrase in _phrases(fields.get(name))]
    return text_in((" " if node.component == "semantic" else "; ").join(said))


def _nearest(name: str, value: Any, field: _Field | None) -> Fields:
    """The specification has objects where the SDK has text, and the reverse."""
    if field is _TEXT and value:
        return {name: canonical(value, escaped=False)}
    return {name: [{"description": each} for each in value]} if field is _OBJECTS and is_names(value) else {}


def _phrases(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (f"{name}: {phrase}" for name, each in value.items() for phrase in _phrases(each))
    elif isinstance(value, list):
        yield from (phrase for each in value for phrase in _phrases(each))
    elif value not in (None, ""):
        yield value if isinstance(value, str) else json.dumps(value)
