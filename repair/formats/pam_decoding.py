"""Decode a file of Portable Agent Memory from JSON or CBOR. The file is one value, so its size is bounded first."""

import json
import math
from typing import Any

import cbor2

from sourcekeep.errors import BadInput, TooLarge
from sourcekeep.ledger.importers.json_values import MAX_DEPTH
from sourcekeep.ledger.importers.limits import too_many_values
from sourcekeep.repair.formats import cbor_size
from sourcekeep.repair.formats.records import JsonObject
from sourcekeep.repair.formats.trust import NotAuthentic

MAX_BYTES = 50 << 20  # PAM's SDK reads no more
_MAX_VALUES = 4_000_000  # over twenty for each entry that the format allows
_MAX_INTEGER_BITS = 4096
_MAGIC = b"PAM\x01"
_CBOR_MAP_HEADS = range(0xA0, 0xC0)


def is_cbor(data: bytes) -> bool:
    """Tell whether a file begins with PAM's magic bytes or with a CBOR map."""
    if not data:
        return False
    return data.startswith(_MAGIC) or data[0] in _CBOR_MAP_HEADS


def decode(data: bytes) -> JsonObject:
    """Return the file's envelope, which holds only values that JSON can spell. Nothing in it is verified yet."""
    _check_size(data)
    envelope = _parse(data)
    if not isinstance(envelope, dict) or not _is_bounded_json(envelope, max_length=len(data)):
        raise NotAuthentic("the file is damaged: it is not one object of plain JSON or CBOR values")

    version = str(envelope.get("pam_version", "1.0"))
    major_version, _, _ = version.partition(".")
    if major_version != "1":
        raise BadInput("The file is not of version 1 of Portable Agent Memory.", "export it as version 1.0")
    return envelope


def _check_size(data: bytes) -> None:
    advice = "ask its sender for a file for each subject, or for Vex"
    if len(data) > MAX_BYTES:
        raise TooLarge(f"Nothing was imported: the file is over PAM's limit of {MAX_BYTES >> 20} MiB.", advice)
    if is_cbor(data):
        too_many = cbor_size.too_many_items(data.removeprefix(_MAGIC), _MAX_VALUES)
    else:
        too_many = too_many_values(data, _MAX_VALUES)
    if too_many:
        raise TooLarge(f"Nothing was imported: the file holds over {_MAX_VALUES:,} values.", advice)


def _parse(data: bytes) -> Any:
    """Return the value that the file holds, or None if it does not parse."""
    try:
        if is_cbor(data):
            return cbor2.loads(data.removeprefix(_MAGIC))
        return json.loads(data)
    except (ValueError, RecursionError, cbor2.CBORError):
        return None


def _is_bounded_json(root: Any, max_length: int) -> bool:
    """Tell whether a value has only JSON's types, and its strings, lists and objects total at most `max_length`.

    CBOR has more types than JSON. It also has references, with which a small file could unfold without end.
    """
    length = 0
    unvisited = [(root, 0)]
    while unvisited:
        value, depth = unvisited.pop()
        if isinstance(value, str | list | dict):
            length += len(value)
        if length > max_length or depth > MAX_DEPTH or not _has_json_type(value):
            return False
        if isinstance(value, dict):
            value = [*value.keys(), *value.values()]
        if isinstance(value, list):
            unvisited.extend((child, depth + 1) for child in value)
    return True


def _has_json_type(value: Any) -> bool:
    if isinstance(value, dict):
        return all(isinstance(key, str) for key in value)
    if isinstance(value, int):
        return value.bit_length() <= _MAX_INTEGER_BITS
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, str | list | None)
