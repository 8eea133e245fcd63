"""Find what an object holds under names that its importer does not know, when the field that it expects is missing.

A product may rename a field, or move it into an object of its own. Such data of a tool is kept as JSON. Such words of
a message are named, since nothing shows whose they are. A renamed field keeps its values. So a *mark*, a value that the
product writes in only one field, shows where that field has gone.
"""

from collections.abc import Collection, Iterable

from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.importers import json_leaves
from sourcekeep.ledger.importers.fields import Json, JsonObject, without
from sourcekeep.ledger.importers.json_leaves import Leaf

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
    if names := paths_of(leaf for leaf in found if json_leaves.has_phrase(leaf.value)):
        raise ValueError(f"it has text in {names}, where this format has it in '{expected}'")


def require_no_marks(fields: JsonObject, *known: str, marks: Collection[str], expected: str) -> None:
    """Raise ValueError if the expected field is missing, and one of its marks is in a field that is not known."""
    if expected in fields:
        return
    others = without(fields, *known)
    if not _holds_mark(others, marks):
        return
    found = json_leaves.leaves(others, with_bookkeeping=False)
    if names := paths_of(leaf for leaf in found if leaf.value in marks):
        raise ValueError(f"it has in {names} what this format has under '{expected}'")


def paths_of(leaves: Iterable[Leaf]) -> str:
    """Name the first few of the fields that these values are in. The text is empty if there are none."""
    names = {f"'{json_leaves.expression(leaf.path)}'": None for leaf in leaves}
    return first_few(list(names)) if names else ""


def _holds_mark(data: Json, marks: Collection[str]) -> bool:
    """Look without noting any paths, which is many times faster. Most messages of a file pass through here."""
    waiting = [data]
    for value in waiting:
        if type(value) is str:
            if value in marks:
                return True
        elif type(value) is dict:
            waiting += value.values()
        elif type(value) is list:
            waiting += value
    return False
