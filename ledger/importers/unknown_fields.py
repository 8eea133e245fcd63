"""Find what an object holds under names that its importer does not know, when the field that it expects is missing.

A product may rename a field, or move it into an object of its own. Such data of a tool is kept as JSON. Such words of
a message are named, since nothing shows whose they are.
"""

from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.importers import json_leaves
from sourcekeep.ledger.importers.fields import JsonObject, without

# A field whose name ends in one of these only labels its object.
_LABELS = frozenset({
    "id", "name", "type", "role", "state", "status", "timestamp", "at", "signature", "metadata", "options", "control",
    "title", "description",
})  # fmt: skip


def data_in(fields: JsonObject, *known: str) -> JsonObject:
    """Return the fields that hold some text or data, other than labels and the known ones."""
    return {
        key: value
        for key, value in without(fields, *known).items()
        if value and isinstance(value, str | list | dict) and _LABELS.isdisjoint(json_leaves.words_of(key)[-1:])
    }


def require_no_words(fields: JsonObject, *known: str, expected: str) -> None:
    """Raise ValueError if a field other than the known ones holds a sentence. `expected` is where that belongs."""
    found = json_leaves.sentences(without(fields, *known))
    names = {f"'{json_leaves.expression(leaf.path)}'": None for leaf in found if json_leaves.has_phrase(leaf.value)}
    if names:
        raise ValueError(f"it has text in {first_few(list(names))}, where this format has it in '{expected}'")
