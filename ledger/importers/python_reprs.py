"""Read the data that a Python program has logged with `str()`, where it should have written JSON."""

import ast
import re

import orjson

from sourcekeep.ledger.importers.fields import Json
from sourcekeep.ledger.importers.json_values import to_json

_MOST_CHARACTERS = 256 << 10  # Python's parser needs some hundred bytes for each.
_DATA = re.compile(r"\[?\{'.*[\]}]", re.DOTALL)
_OBJECT = re.compile(r"[A-Z]\w*\(\w+=.*\)|\[[A-Z]\w*\(\w+=.*\)\]|content=['\"].* additional_kwargs=\{.*", re.DOTALL)


def is_data(text: str) -> bool:
    """Return whether a text looks like a dict, or a list of dicts."""
    return bool(_DATA.fullmatch(text.strip()))


def is_object(text: str) -> bool:
    """Return whether a text looks like an object of some class, such as `Reply(text='Hi')`, or a list of those."""
    return bool(_OBJECT.fullmatch(text.strip()))


def parse(text: str) -> Json:
    """Return the dict or the list of dicts that a text spells, or else None. Nothing in it is run."""
    if len(text) > _MOST_CHARACTERS or not is_data(text):
        return None
    try:
        return orjson.loads(to_json(ast.literal_eval(text.strip())))
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return None
