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

from sourcekeep.ledger.base.decoding import HEAD_BYTES, unicode_as_utf8
from sourcekeep.ledger.histories.events import Skip
from sourcekeep.ledger.importers.fields import at_path
from sourcekeep.ledger.importers.json_cutting import MAX_VALUE_BYTES, REMARKS, WRAPPED, WRAPPER, Cutter
from sourcekeep.ledger.importers.limits import TOO_MANY_VALUES, EmptyLines, OverLimit, too_many_values

MAX_DEPTH = 200
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
UNDECODABLE = "it has bytes that are not valid in the encoding it was read in"
_MAX_MENDED_BYTES = 32 << 20  # mending makes several copies of a record
_PADDING = b" \t\r\n\v\f\0\x1a"  # a crash leaves zeros, and DOS an end mark
_OPENING_BRACE = ord("{")
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]++|\\.)*+")|,(?=\s*[]}])', re.DOTALL)


@dataclass(slots=True)
class Value:
    where: str
    data: Any
    raw: bytes | None  # the line as it came, if it is exactly `data`
    array: int = 0  # which of the file's arrays it is a member of


def read_values(stream: IO[bytes], name: str) -> Iterator[Value | Skip]:
    """Stream the values of a file in any Unicode encoding."""
    try:
        yield from read_utf8(*unicode_as_utf8(stream), name)
    except OverLimit as error:
        yield Skip(name, str(error))


def read_utf8(stream: IO[bytes], head: bytes, name: str, subject_field: str | None = None) -> Iterator[Value | Skip]:
    """Stream the values of a file in UTF-8. A large wrapper's members inherit the fields that name its subjects."""
    if _one_a_line(past_remarks(head)):
        return _lines(stream, name)
    return _document(stream, name, subject_field)


def embedded(text: Any) -> Any:
    """The JSON object or array that a string spells. Anything else is given back as it is."""
    if isinstance(text, str) and text.lstrip()[:1] in ("{", "["):
        value = parse_value(text.encode(errors="surrogatepass"), "")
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
    empty_lines = EmptyLines()
    for number, line in enumerate(iter(partial(stream.readline, MAX_VALUE_BYTES), b""), 1):
        if len(line) == MAX_VALUE_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = stream.readline(HEAD_BYTES)
            yield Skip(f"{name}:{number}", f"the line is over {MAX_VALUE_BYTES >> 20} MiB")
            continue
        line = line.strip(_PADDING)
        if not line or (line[0] != _OPENING_BRACE and not past_remarks(line)):
            empty_lines.add(number)
            continue
        value = parse_value(line, f"{name}:{number}")
        if isinstance(value, Value) or value.reason == TOO_MANY_VALUES:
            yield value
        else:
            yield from _run_together(line, value)


def _run_together(line: bytes, failure: Value | Skip) -> Iterator[Value | Skip]:
    """Objects that share a line, as writers leave them that crash or race."""
    found = list(_document(io.BytesIO(line), "")) if line[:1] == b"{" else []
    if any(isinstance(value, Value) for value in found):
        yield from (Value(failure.where, each.data, None) if isinstance(each, Value) else failure for each in found)
    else:
        yield failure


def parse_value(line: bytes, where: str) -> Value | Skip:
    """Parse one record of UTF-8, or say why it cannot be."""
    if too_many_values(line):
        return Skip(where, TOO_MANY_VALUES)
    try:
        return Value(where, orjson.loads(line), line)
    except orjson.JSONDecodeError:
        if len(line) > _MAX_MENDED_BYTES:
            return Skip(where, f"it is not valid JSON in UTF-8, and is not mended beyond {_MAX_MENDED_BYTES >> 20} MiB")
    # What orjson refuses and people's files hold: a BOM mid-file, NaN, raw tabs, lone surrogates,
    # a comma before a closing bracket.
    try:
        text = line.decode("utf-8-sig")
    except UnicodeDecodeError:
        return Skip(where, UNDECODABLE)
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


def _document(stream: IO[bytes], name: str, subject_field: str | None = None) -> Iterator[Value | Skip]:
    count = array = 0
    shared: dict[str, Any] = {}
    try:
        for count, piece in enumerate(Cutter(stream.read).pieces(), 1):
            where = f"{name}: record {count}"
            if piece.array != array:
                array = piece.array
                wrapper = _wrapper_of(piece.wrapper)
                shared = _subject_fields(wrapper, subject_field)
                if any(isinstance(wrapper.get(key), list) and wrapper[key] for key in WRAPPED):
                    yield Value(where, wrapper, None)  # it has a second array of records
            value = parse_value(piece.text, where)
            if isinstance(value, Value):
                value = Value(where, _with_subjects(value.data, shared), None, piece.array)
            yield value
    except ValueError as error:
        yield Skip(f"{name}: record {count + 1}", f"{error}, so the rest of the file was not read")


def _wrapper_of(text: bytes) -> dict[str, Any]:
    """Parse the fields around an array. Without them, nobody can tell whom its members are about."""
    wrapper = parse_value(text or b"{}", "")
    if isinstance(wrapper, Skip):
        raise ValueError(f"the object around it cannot be read ({wrapper.reason})")
    return dict(wrapper.data)


def _subject_fields(wrapper: dict[str, Any], subject_field: str | None) -> dict[str, Any]:
    shared = {key.lower(): value for key, value in wrapper.items() if key.lower() in ("subject", "also_about")}
    if subject_field and (subject := at_path(wrapper, subject_field)) is not None:
        shared[subject_field] = subject
    return shared


def _with_subjects(member: Any, shared: dict[str, Any]) -> Any:
    """Give a member its wrapper's subjects. Its own subject wins, and it is also about the others of both."""
    if not shared:
        return member
    if not isinstance(member, dict):
        return shared | {"messages": member}
    merged = shared | member
    if "also_about" in shared and "also_about" in member:
        merged["also_about"] = [*_listed(shared["also_about"]), *_listed(member["also_about"])]
    return merged


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
