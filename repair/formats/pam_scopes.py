"""The scope of a capability token: which entries of a Portable Agent Memory file it covers.

The format's SDK and its specification spell scopes differently. Both are read into one `Scope`.
"""

from dataclasses import dataclass
from typing import Literal

from sourcekeep.errors import UsageError
from sourcekeep.repair.formats.pam_entries import MAX_ENTRIES, PamEntry, is_string_list
from sourcekeep.repair.formats.records import JsonObject

ScopeType = Literal["wildcard", "component", "entry_ids", "tag"]

_TYPES_WITH_VALUES: tuple[ScopeType, ...] = ("component", "entry_ids", "tag")
_TAG_OPERATORS = ("any_of", "all_of", "none_of")


@dataclass(frozen=True)
class Scope:
    """A rule that picks entries: all of them, or by their component, id or tags."""

    type: ScopeType = "wildcard"
    values: frozenset[str] = frozenset()
    tag_operator: str = "any_of"  # the SDK has no other
    episodic_only: bool = False  # the specification lets tags pick nothing else

    def covers(self, entry: PamEntry) -> bool:
        """Tell whether the entry is within this scope."""
        if self.episodic_only and entry.component != "episodic":
            return False
        if self.type == "wildcard":
            return True
        if self.type == "component":
            return entry.component in self.values
        if self.type == "entry_ids":
            return entry.id in self.values
        return self._accepts_tags(entry.fields.get("tags", []))

    def _accepts_tags(self, tags: object) -> bool:
        if not is_string_list(tags):
            return False
        if self.tag_operator == "all_of":
            return self.values.issubset(tags)
        if self.tag_operator == "none_of":
            return self.values.isdisjoint(tags)
        return not self.values.isdisjoint(tags)


def parse(text: str) -> Scope:
    """Return the scope that a user wrote, such as `component=semantic,episodic`, or raise UsageError."""
    if text.strip() == "wildcard":
        return Scope()

    name, _, listed = text.partition("=")
    scope_type = name.strip()
    values = frozenset(value.strip() for value in listed.split(","))
    if scope_type not in _TYPES_WITH_VALUES or "" in values:
        advice = "write wildcard, or component=, tag= or entry_ids= and values with commas between them"
        raise UsageError("The token's scope is not understood.", advice)
    if scope_type == "component" and not values <= MAX_ENTRIES.keys():
        raise UsageError("The token's scope names an unknown component.", f"choose from {', '.join(MAX_ENTRIES)}")
    return Scope(scope_type, values)


def to_sdk(scope: Scope) -> JsonObject:
    """Return a scope from `parse` as the SDK writes it."""
    if scope.type == "wildcard":
        return {"type": "wildcard", "value": "*"}
    return {"type": scope.type, "value": sorted(scope.values)}


def from_sdk(fields: JsonObject) -> Scope:
    """Read a token's `scope`. Raise ValueError if it is malformed."""
    scope_type = fields.get("type")
    if scope_type == "wildcard":
        return Scope()
    if scope_type not in _TYPES_WITH_VALUES:
        raise ValueError("its scope is of an unknown type")

    values = fields.get("value")
    if isinstance(values, str):
        values = [values]
    return Scope(scope_type, _read_values(values))


def from_specification(fields: JsonObject) -> Scope:
    """Read a token's `scope_expression`. Raise ValueError if it is malformed."""
    scope_type = fields.get("type")
    if scope_type == "wildcard":
        return Scope()
    if scope_type == "component":
        return Scope("component", _read_values(fields.get("components")))
    if scope_type == "entry_list":
        return Scope("entry_ids", _read_values(fields.get("entry_ids")))
    if scope_type == "tag_predicate" and fields.get("operator") in _TAG_OPERATORS:
        tags = _read_values(fields.get("tags"))
        return Scope("tag", tags, tag_operator=fields["operator"], episodic_only=True)
    raise ValueError("its scope is of an unknown type")


def _read_values(values: object) -> frozenset[str]:
    if not is_string_list(values):
        raise ValueError("its scope does not hold a list of names")
    return frozenset(values)
