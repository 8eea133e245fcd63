"""The keyed hash (MAC) that shows that Sourcekeep wrote a guarded row, and that nobody has changed it since."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from hashlib import blake2b
from typing import Any

import orjson

from sourcekeep.ledger.db.tables import Guarded, table

Values = dict[str, Any]  # a row's values, by the name of their column
_JSON_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS


@cache
def columns(model: type[Guarded]) -> tuple[str, ...]:
    """Return the names of the columns that the keyed hash covers: all but `mac` itself."""
    return tuple(str(column.name) for column in table(model).columns if column.name != "mac")


@cache
def key_column(model: type[Guarded]) -> str:
    """Return the name of the primary key, which is one column in every guarded table."""
    column = next(iter(table(model).primary_key))
    return str(column.name)


def row_key(model: type[Guarded], row: Mapping[Any, Any]) -> str:
    """Return the row's primary key as text, which is how the journal names the row."""
    return key_as_text(row[key_column(model)])


def key_as_text(key: object) -> str:
    """Return a primary key as the journal spells it."""
    if isinstance(key, bytes):
        return key.hex()
    return str(key)


def mac(key: bytes, model: type[Guarded], values: Sequence[Any]) -> bytes:
    """Return the keyed hash of a row's values and its table's name.

    The values must be in the order of columns(), and of the types that the database gives back.
    """
    message = orjson.dumps((model.__tablename__, values), default=_encode_bytes, option=_JSON_OPTIONS)
    return blake2b(message, key=key, digest_size=16).digest()


def is_authentic(key: bytes, model: type[Guarded], row: Mapping[Any, Any]) -> bool:
    """Return whether a stored row's keyed hash matches its other columns."""
    values = [row[name] for name in columns(model)]
    return bool(row["mac"] == mac(key, model, values))


def with_mac(key: bytes, model: type[Guarded], row: Mapping[Any, Any]) -> Values:
    """Return the row's values as they are to be stored, with their keyed hash."""
    values = {name: row[name] for name in columns(model)}
    for name, number_type in _number_types(model).items():
        values[name] = number_type(values[name])  # 0 would come back from a column of floats as 0.0
    values["mac"] = mac(key, model, list(values.values()))
    return values


@cache
def _number_types(model: type[Guarded]) -> dict[str, Callable[[Any], Any]]:
    """Return the type of each column that always holds an int, a float or a bool."""
    number_types = {}
    for name in columns(model):
        annotation: Any = model.model_fields[name].annotation
        if annotation in (int, float, bool):
            number_types[name] = annotation
    return number_types


def _encode_bytes(value: bytes) -> list[str]:
    return [value.hex()]  # in a list, so that no text can pass for bytes
