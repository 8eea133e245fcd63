"""Tell whether a table's cells hold words, or what a program has made of a request or a response."""

from sourcekeep.ledger.importers import json_leaves, python_reprs
from sourcekeep.ledger.importers.fields import Json, known_role
from sourcekeep.ledger.importers.json_values import decode


def is_data(cell: str) -> bool:
    """Return whether a cell spells an object or a list, as JSON or as Python prints it."""
    return _data_in(cell) is not None


def is_message(cell: str) -> bool:
    """Return whether a cell holds messages or their blocks. A model may reply in other data."""
    for leaf in json_leaves.leaves(_data_in(cell)):
        key = json_leaves.last_key(leaf.path)
        if key == "role" and known_role(leaf.value) and leaf.holders[0].keys() & {"content", "parts", "text"}:
            return True
        if key == "type" and leaf.value in ("text", "ai", "human") and leaf.holders[0].keys() & {"content", "text"}:
            return True
    return False


def are_json_strings(cells: list[str]) -> bool:
    """Return whether all these cells were written as JSON. People use quotation marks too, but no escapes."""
    are_quoted = all(cell.startswith('"') and decode(cell) != cell for cell in cells)
    return are_quoted and any("\\" in cell for cell in cells)


def _data_in(cell: str) -> Json:
    decoded = decode(cell)
    if isinstance(decoded, str):
        return python_reprs.parse(decoded)
    return decoded
