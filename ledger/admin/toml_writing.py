"""Write settings as TOML, which the standard library can only read."""

import json
import re
from typing import Any

_BARE_KEY = re.compile(r"[A-Za-z0-9_-]+")


def to_toml(table: dict[str, Any], path: tuple[str, ...] = ()) -> str:
    """Return a table's plain values, and then its inner tables. `path` has the keys that lead to it."""
    plain_values = ""
    inner_tables = ""
    for key, value in table.items():
        inner_path = (*path, key)
        header = ".".join(map(_key, inner_path))
        if isinstance(value, dict):
            body = to_toml(value, inner_path)
            holds_only_tables = body.startswith("\n")
            if not holds_only_tables:
                inner_tables += f"\n[{header}]\n"
            inner_tables += body
        elif _is_list_of_tables(value):
            for element in value:
                inner_tables += f"\n[[{header}]]\n{to_toml(element, inner_path)}"
        else:
            plain_values += f"{_key(key)} = {_literal(value)}\n"
    return plain_values + inner_tables


def _is_list_of_tables(value: object) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return all(isinstance(element, dict) for element in value)


def _key(key: str) -> str:
    if _BARE_KEY.fullmatch(key):
        return key
    return _literal(key)


def _literal(value: object) -> str:
    """Spell a string, number, truth value or list, which JSON and TOML do alike."""
    return json.dumps(value, ensure_ascii=False)
