"""JSON as JavaScript reads and writes it, which is what Vex hashes. The rules are those of ECMA-262."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NoReturn

_ARRAY_INDEX = re.compile("0|[1-9][0-9]{0,9}")
_MAX_ARRAY_LENGTH = 2**32 - 1  # every array index is below this
_EXACT_INTEGER_LIMIT = 2**53  # a double holds every integer below this
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(text: str) -> Any:
    """Parse JSON as `JSON.parse` does, or raise ValueError.

    Every number is a double, so a long integer loses its last digits.
    """
    return json.loads(text, parse_int=_parse_integer, parse_constant=_refuse_constant)


def stringify(value: Any) -> str:
    """Return the text that `JSON.stringify` writes for a value."""
    if isinstance(value, float):
        return _stringify_number(value)
    if isinstance(value, list):
        elements = ",".join(map(stringify, value))
        return f"[{elements}]"
    if isinstance(value, dict):
        return join_members(stringify_members(value), order=value)
    text = json.dumps(value, ensure_ascii=False)
    return _SURROGATE.sub(_escape_surrogate, text)


def stringify_members(fields: Mapping[str, Any]) -> dict[str, str]:
    """Return each member of an object as `"key":value`, by its key, so that they can be joined in several orders."""
    return {key: f"{stringify(key)}:{stringify(value)}" for key, value in fields.items()}


def join_members(members: Mapping[str, str], order: Iterable[str]) -> str:
    """Return the text of an object with the members that `order` names.

    As in JavaScript, keys that could index an array come first, whatever the order.
    """
    keys = sorted(order, key=_array_indexes_first)
    return "{" + ",".join(members[key] for key in keys) + "}"


def _array_indexes_first(key: str) -> int:
    """Return a sort key. All other keys get the same one, so a stable sort keeps their order."""
    if _ARRAY_INDEX.fullmatch(key):
        return min(int(key), _MAX_ARRAY_LENGTH)
    return _MAX_ARRAY_LENGTH


def _stringify_number(number: float) -> str:
    if not math.isfinite(number):
        return "null"
    if number == 0:  # JavaScript drops the sign of a negative zero
        return "0"
    # Python finds the same shortest digits, but turns to exponents sooner and pads them.
    text = repr(number)
    if "e" not in text:
        return text.removesuffix(".0")
    digits, exponent_text = text.split("e")
    exponent = int(exponent_text)
    if -7 < exponent < 21:
        return f"{Decimal(text):f}"
    return f"{digits}e{exponent:+d}"


def _escape_surrogate(match: re.Match[str]) -> str:
    return f"\\u{ord(match[0]):04x}"


def _parse_integer(text: str) -> int | float:
    double = float(text)
    if abs(double) < _EXACT_INTEGER_LIMIT:
        return int(text)
    return double


def _refuse_constant(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
