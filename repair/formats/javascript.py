"""JSON as JavaScript reads and writes it, which is what Vex hashes. The rules are ECMA-262's."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from decimal import Decimal
from typing import Any, NoReturn

_ARRAY_INDEX = re.compile("0|[1-9][0-9]{0,9}")
_SURROGATE = re.compile("[\ud800-\udfff]")


def parse(text: str) -> Any:
    """ValueError if it is not JSON. Every number is a double, so a long integer loses its last digits."""
    return json.loads(text, parse_int=_integer, parse_constant=_refuse)


def stringify(value: Any) -> str:
    if isinstance(value, float):
        return _number(value)
    if isinstance(value, list):
        return f"[{','.join(map(stringify, value))}]"
    if isinstance(value, dict):
        return join(members(value), value)
    return _SURROGATE.sub(lambda half: f"\\u{ord(half[0]):04x}", json.dumps(value, ensure_ascii=False))


def members(value: Mapping[str, Any]) -> dict[str, str]:
    return {key: f"{stringify(key)}:{stringify(each)}" for key, each in value.items()}


def join(written: Mapping[str, str], order: Iterable[str]) -> str:
    """An object of these members. Keys that could index an array come first, whatever the order."""
    return "{" + ",".join(written[key] for key in sorted(order, key=_place)) + "}"


def _place(key: str) -> int:
    last = 2**32 - 1
    return min(int(key), last) if _ARRAY_INDEX.fullmatch(key) else last


def _number(value: float) -> str:
    """Python finds the same shortest digits, but turns to exponents sooner and pads them."""
    if not math.isfinite(value):
        return "null"
    text = repr(value or 0.0)
    if "e" not in text:
        return text.removesuffix(".0")
    digits, exponent = text.split("e")
    return f"{Decimal(text):f}" if -7 < int(exponent) < 21 else f"{digits}e{int(exponent):+d}"


def _integer(text: str) -> int | float:
    return int(text) if abs(value := float(text)) < 2**53 else value


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is not JSON")
