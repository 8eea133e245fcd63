"""Find what an object holds under names that its importer does not know, when the field that it expects is missing.

A product may rename a field, or move it into an object of its own. Such data of a tool is kept as JSON. Such words of
a message are named, since nothing shows whose they are. A renamed field keeps its values. So a *mark*, a value that the
product writes in only one field, shows where that field has gone.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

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


def require_field(fields: JsonObject, *known: str, expected: str) -> None:
    """Raise ValueError if a field that the product always writes is missing, and one that is not known holds data."""
    if expected in fields:
        return
    if names := paths_of(json_leaves.leaves(data_in(fields, *known))):
        raise ValueError(f"it has no '{expected}', and has data in {names}")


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


def require_no_other_links(
    messages: Sequence[JsonObject], *known: str, id_keys: Collection[str], parent_key: str
) -> None:
    """Raise ValueError if a chat's messages name each other in other fields than they should. `known` hold no links.

    This is for a chat whose tree has not been found. Read as a list, it would have its edits and retries in the thread.
    """
    columns: dict[str, dict[int, str]] = defaultdict(dict)  # each field's texts, by message
    for number, message in enumerate(messages):
        for key, value in message.items():
            if value and key not in known and (label := json_leaves.label_in(value)):
                columns[key][number] = label

    owners: dict[str, tuple[str, int]] = {}  # by what may be an id, its field and its message
    for key, column in columns.items():
        is_like_id = len(set(column.values())) == len(messages)
        if is_like_id and not json_leaves.is_bookkeeping_key(key):
            owners |= {label: (key, number) for number, label in column.items()}

    for key, column in columns.items():
        for number, label in column.items():
            id_key, owner = owners.get(label, (key, number))
            is_known_link = key == parent_key and id_key in id_keys
            if owner != number and not is_known_link and not json_leaves.is_bookkeeping_key(key):
                raise ValueError(
                    f"its messages are linked by '{id_key}' and '{key}', and not as this format links them"
                )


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
