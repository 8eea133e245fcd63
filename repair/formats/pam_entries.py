"""The entries of Portable Agent Memory: their ids, their links to each other, their text and our tags on them.

An entry belongs to one of five components, and its id is the hash of its other fields. The format has two dialects,
its specification's and its SDK's, which spell the hashed text differently.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from graphlib import TopologicalSorter
from typing import Any, NamedTuple, TypeGuard

from sourcekeep.repair.formats.metadata import read_text
from sourcekeep.repair.formats.records import PRODUCER, JsonObject
from sourcekeep.repair.formats.trust import hash_text

# The components, in the order in which they are written, and the most entries that the format allows in each.
MAX_ENTRIES = {
    "episodic": 100_000,
    "semantic": 50_000,
    "procedural": 10_000,
    "working": 1000,
    "identity": 100,
}
TRIPLE_FIELDS = ("subject", "predicate", "object")  # the fields of a semantic entry that make up its fact

_TEXT_FIELDS = {
    "episodic": ("observation",),
    "semantic": TRIPLE_FIELDS,
    "procedural": ("name", "description", "body", "preconditions"),
    "working": ("goals", "subgoals", "scratch", "pending_actions"),
    "identity": ("persona", "preferences", "policies", "custom_instructions"),
}
_TAG_PREFIX = f"{PRODUCER}:"


class PamEntry(NamedTuple):
    """One entry of a file, with the name of the component that holds it."""

    component: str
    fields: JsonObject

    @property
    def id(self) -> str:
        """The id that the entry claims. `content_id` gives the one that it should have."""
        return str(self.fields["id"])

    @property
    def links(self) -> list[str]:
        """The ids of its parents, and then of the events that it cites. The latter need not be in the file."""
        links = list(self.fields.get("parent_ids", ()))
        cited = self.fields.get("source_event_ids")
        if is_string_list(cited):
            links += cited
        return links


def is_string_list(value: object) -> TypeGuard[list[str]]:
    """Tell whether a value from a file is a list that holds only strings."""
    return isinstance(value, list) and all(isinstance(element, str) for element in value)


def canonical_json(value: object, *, sdk: bool) -> str:
    """Return the text that is hashed for a value. The SDK escapes what is not ASCII, and the specification does not."""
    return json.dumps(value, sort_keys=True, separators=(",", ":"), ensure_ascii=sdk)


def content_id(fields: JsonObject, *, sdk: bool) -> str:
    """Return the id that an entry with these fields must have, in the SDK's dialect or the specification's."""
    content = {name: value for name, value in fields.items() if name != "id"}
    return hash_text(canonical_json(content, sdk=sdk))


def sdk_root_hash(entries: Iterable[PamEntry]) -> str:
    """Return the hash that the SDK signs. It covers the entries' ids, and not their order."""
    ids = sorted(entry.id for entry in entries)
    return hash_text(canonical_json(ids, sdk=True))


def parents_first(entries: Mapping[str, PamEntry]) -> list[PamEntry]:
    """Sort entries, given by id, so that each follows those that it links to. Raise CycleError if that cannot be."""
    graph = {}
    for entry in entries.values():
        graph[entry.id] = [link for link in entry.links if link in entries]
    order = TopologicalSorter(graph).static_order()
    return [entries[entry_id] for entry_id in order]


def to_tags(metadata: Mapping[str, str]) -> list[str]:
    """Return our own fields as tags.

    They can travel no other way: the SDK refuses unknown fields, and a signature does not cover the envelope.
    """
    return [f"{_TAG_PREFIX}{name}={value}" for name, value in metadata.items()]


def tags_with(entry: PamEntry, metadata: Mapping[str, str]) -> list[str]:
    """Return the entry's tags with these fields of ours, in place of any values that they had."""
    tags = entry.fields.get("tags")
    if not is_string_list(tags):
        tags = []
    if metadata.items() <= from_tags(entry).items():
        return tags
    replaced = tuple(f"{_TAG_PREFIX}{name}=" for name in metadata)
    others = [tag for tag in tags if not tag.startswith(replaced)]
    return others + to_tags(metadata)


def from_tags(entry: PamEntry) -> dict[str, str]:
    """Return the fields that `to_tags` put in an entry's tags. Other tags are ignored."""
    tags = entry.fields.get("tags")
    if not is_string_list(tags):
        return {}
    metadata = {}
    for tag in tags:
        if tag.startswith(_TAG_PREFIX):
            name, _, value = tag.removeprefix(_TAG_PREFIX).partition("=")
            metadata[name] = value
    return metadata


def text_of(entry: PamEntry) -> str:
    """Return the text that a reader or a search sees of an entry."""
    phrases: list[str] = []
    for name in _TEXT_FIELDS[entry.component]:
        value = entry.fields.get(name)
        if name == "predicate" and isinstance(value, str):
            value = value.replace("_", " ")
        phrases += _phrases(value)
    if entry.component == "semantic":  # a triple reads as one sentence
        return read_text(" ".join(phrases))
    return read_text("; ".join(phrases))


def _phrases(value: Any) -> Iterator[str]:
    """Yield each non-empty scalar within a value as text, after the keys that lead to it."""
    if isinstance(value, dict):
        for name, child in value.items():
            for phrase in _phrases(child):
                yield f"{name}: {phrase}"
    elif isinstance(value, list):
        for child in value:
            yield from _phrases(child)
    elif isinstance(value, str):
        if value:
            yield value
    elif value is not None:
        yield json.dumps(value)
