"""Write a caller's values as JSON."""

from collections.abc import Mapping
from datetime import date

import orjson

from sourcekeep.errors import BadInput


def to_json(value: object) -> bytes:
    """Return a value as JSON, with times in ISO 8601. Raises BadInput if JSON has no form for it."""
    try:
        return orjson.dumps(value)
    except TypeError:
        pass
    try:
        return orjson.dumps(_mended(value))
    except (TypeError, RecursionError):
        raise BadInput("A value cannot be written as JSON.", "pass text, numbers, times, lists and dicts") from None


def _mended(value: object) -> object:
    if isinstance(value, str):
        # Text that was cut in the middle of a character holds a lone surrogate, which UTF-8 cannot.
        return value.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, Mapping):
        return {_mended(str(key)): _mended(member) for key, member in value.items()}
    if isinstance(value, date):
        return value.isoformat()
    if isinstance(value, list | tuple):
        return [_mended(member) for member in value]
    return value
