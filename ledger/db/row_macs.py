"""The keyed hash that shows a guarded row to be Sourcekeep's own work, and the plain form of such a row."""

from collections.abc import Callable, Mapping, Sequence
from functools import cache
from hashlib import blake2b
from typing import Any

import orjson

from sourcekeep.ledger.db.tables import Guarded, table

Values = dict[str, Any]  # by column
_OPTIONS = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS


@cache
def columns(model: type[Guarded]) -> tuple[str, ...]:
    """The names of the columns that the keyed hash covers: all but `mac` itself."""
    return tuple(str(name) for name in table(model).columns.keys() if name != "mac")  # noqa: SIM118


@cache
def key_column(model: type[Guarded]) -> str:
    return str(next(iter(table(model).primary_key)).name)


def row_key(model: type[Guarded], row: Mapping[Any, Any]) -> str:
    """The row's primary key as text, which is how the journal names it."""
    value = row[key_column(model)]
    return value.hex() if isinstance(value, bytes) else str(value)


def mac(key: bytes, model: type[Guarded], values: Sequence[Any]) -> bytes:
    """`values` are in the order of columns(), and of the types that the database gives back."""
    plain = orjson.dumps((model.__tablename__, values), default=_binary, option=_OPTIONS)
    return blake2b(plain, key=key, digest_size=16).digest()


def authentic(key: bytes, model: type[Guarded], row: Mapping[Any, Any]) -> bool:
    return bool(row["mac"] == mac(key, model, [row[name] for name in columns(model)]))


def with_mac(key: bytes, model: type[Guarded], row: Mapping[Any, Any]) -> Values:
    """Return the row as it is to be stored."""
    values = {name: row[name] for name in columns(model)}
    for name, convert in _numbers(model).items():
        values[name] = convert(values[name])  # 0 would come back from a column of floats as 0.0
    return values | {"mac": mac(key, model, list(values.values()))}


@cache
def _numbers(model: type[Guarded]) -> dict[str, Callable[[Any], Any]]:
    kinds: dict[str, Any] = {name: model.model_fields[name].annotation for name in columns(model)}
    return {name: kind for name, kind in kinds.items() if kind in (int, float, bool)}


def _binary(value: bytes) -> list[str]:
    """In a list, so that no text can pass for bytes."""
    return [value.hex()]
