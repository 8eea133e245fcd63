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


def require_no_other_links(messages: Sequence[JsonObject], *, id_keys: Collection[str], parent_key: str) -> None:
    """Raise ValueError if a chat's messages name each other in fields other than these. Leave their texts out.

    This is for a chat whose tree has not been found. Read as a list, it would have its edits and retries in the thread.
    """
    columns: dict[json_leaves.Path, dict[int, Json]] = defaultdict(dict)  # each field's values, by message
    for number, message in enumerate(messages):
        for leaf in json_leaves.leaves(message, with_bookkeeping=False):
            if isinstance(leaf.value, str) and leaf.value and json_leaves.EACH_ITEM not in leaf.path:
                columns[leaf.path][number] = leaf.value

    owners: dict[Json, tuple[json_leaves.Path, int]] = {}  # by what may be an id, its field and its message
    for path, column in columns.items():
        if len(set(column.values())) == len(messages):  # Each message has an id, and no two have the same.
            owners |= {value: (path, number) for number, value in column.items()}

    for path, column in columns.items():
        for number, value in column.items():
            id_path, owner = owners.get(value, (path, number))
            is_known_link = path == (parent_key,) and id_path[0] in id_keys
            if owner != number and not is_known_link:
                fields = f"'{json_leaves.expression(id_path)}' and '{json_leaves.expression(path)}'"
                raise ValueError(f"its messages are linked by {fields}, which is not how this format links them")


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
