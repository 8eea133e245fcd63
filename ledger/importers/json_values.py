"""Stream the JSON values of a file: one a line, or the members of an array, in any Unicode encoding."""

import io
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import IO, Any

import orjson

from sourcekeep.ledger.events import Skip
from sourcekeep.ledger.importers.decoding import HEAD_BYTES, as_utf8
from sourcekeep.ledger.importers.json_cutting import MAX_VALUE_BYTES, REMARKS, WRAPPER, Cutter

MAX_DEPTH = 200
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]++|\\.)*+")|,(?=\s*[]}])', re.DOTALL)


@dataclass(slots=True)
class Value:
    where: str
    data: Any
    raw: bytes | None  # the line as it came, if it is exactly `data`
    array: int = 0  # which of the file's arrays it is a member of


def read_values(stream: IO[bytes], name: str) -> Iterator[Value | Skip]:
    return read_utf8(*as_utf8(stream), name)


def read_utf8(stream: IO[bytes], head: bytes, name: str) -> Iterator[Value | Skip]:
    return _lines(stream, name) if _one_a_line(past_remarks(head)) else _document(stream, name)


def embedded(text: Any) -> Any:
    """The JSON object or array that a string spells. Anything else is given back as it is."""
    if isinstance(text, str) and text.lstrip()[:1] in ("{", "["):
        value = parse_value(text.encode(), "")
        return value.data if isinstance(value, Value) else text
    return text


def to_json(data: Any) -> bytes:
    try:
        # orjson's result keeps its whole working buffer, which is many times the size of a message.
        text = bytes(memoryview(orjson.dumps(data, default=_number)))
    except TypeError:  # an integer beyond 64 bits, or great depth
        if too_deep(data):
            raise ValueError(TOO_DEEP) from None
        text = json.dumps(data, ensure_ascii=False, default=_number).encode()
        orjson.loads(text)  # what could not be read back must not be stored
    if text.count(b"[") + text.count(b"{") > MAX_DEPTH and too_deep(data):
        raise ValueError(TOO_DEEP)
    return text


def too_deep(data: Any) -> bool:
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        containers = [
            item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)
        ]
        if not containers:
            return False
        level = [child for container in containers for child in container]
    return True


def _number(value: object) -> float:
    if not isinstance(value, Decimal):
        raise TypeError
    return float(value)


def past_remarks(head: bytes) -> bytes:
    return REMARKS.sub(b"", head, count=1)


def _one_a_line(head: bytes) -> bool:
    lines = [line for line in head.split(b"\n", 50)[:50] if past_remarks(line)]
    if not lines or lines[0].lstrip()[:1] not in (b"[", b"{"):
        return True
    if len(lines) == 1:  # an array streams, as does one under a wrapper; anything else is bounded as a line
        return not (lines[0].lstrip()[:1] == b"[" or (len(head) >= HEAD_BYTES // 4 and WRAPPER.match(head.lstrip())))
    if lines[0].rstrip().endswith((b"[", b"{", b"},", b"],")):
        return _is_whole(lines[1]) and len(lines) > 2 and _is_whole(lines[2])
    return any(map(_is_whole, lines[:5]))


def _is_whole(line: bytes) -> bool:
    return line[:1] in (b"[", b"{") and isinstance(parse_value(line, ""), Value)


def _lines(stream: IO[bytes], name: str) -> Iterator[Value | Skip]:
    for number, line in enumerate(iter(partial(stream.readline, MAX_VALUE_BYTES), b""), 1):
        if len(line) == MAX_VALUE_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = stream.readline(HEAD_BYTES)
            yield Skip(f"{name}:{number}", f"the line is over {MAX_VALUE_BYTES >> 20} MiB")
        elif line := line.strip():
            try:
                yield Value(f"{name}:{number}", orjson.loads(line), line)
            except orjson.JSONDecodeError:
                value = parse_value(line, f"{name}:{number}")
                yield from [value] if isinstance(value, Value) else _run_together(line, value)


def _run_together(line: bytes, failure: Value | Skip) -> Iterator[Value | Skip]:
    """Objects that share a line, as writers leave them that crash or race."""
    line = line.strip(b"\0\x1a")
    found = list(_document(io.BytesIO(line), "")) if line[:1] == b"{" else []
    if any(isinstance(value, Value) for value in found):
        yield from (Value(failure.where, each.data, None) if isinstance(each, Value) else failure for each in found)
    elif past_remarks(line):
        yield failure


def parse_value(line: bytes, where: str) -> Value | Skip:
    try:
        return Value(where, orjson.loads(line), line)
    except orjson.JSONDecodeError:
        pass
    # What orjson refuses and people's files hold: a BOM mid-file, Windows-1252, NaN, raw tabs, lone surrogates,
    # a comma before a closing bracket.
    try:
        text = line.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = line.decode("cp1252", "replace")
    try:
        mended = json.dumps(
            json.loads(_STRING_OR_LAST_COMMA.sub(lambda m: m[1] or "", text), strict=False), ensure_ascii=False
        )
        return Value(
            where,
            json.loads(
                mended.encode("utf-16", "surrogatepass").decode("utf-16", "replace"), parse_constant=lambda _: None
            ),
            None,
        )
    except RecursionError:
        return Skip(where, TOO_DEEP)
    except ValueError as error:
        detail = (
            f" ({error.msg.lower().removesuffix(' at').removesuffix(' starting')}, at column {error.colno})"
            if isinstance(error, json.JSONDecodeError)
            else ""
        )
        return Skip(where, f"it is not valid JSON{detail}")


def _document(stream: IO[bytes], name: str) -> Iterator[Value | Skip]:
    count = 0
    try:
        for count, piece in enumerate(Cutter(stream).pieces(), 1):
            value = parse_value(piece.text, f"{name}: record {count}")
            if isinstance(value, Value):
                value = Value(value.where, _with_subjects(value.data, piece.wrapper), None, piece.array)
            yield value
    except ValueError as error:
        yield Skip(f"{name}: record {count + 1}", f"{error}, so the rest of the file was not read")


def _with_subjects(data: Any, wrapper: bytes) -> Any:
    around = parse_value(wrapper, "") if wrapper and isinstance(data, dict) else None
    if not isinstance(around, Value):
        return data
    return {key: around.data[key] for key in ("subject", "also_about") if key in around.data} | data
