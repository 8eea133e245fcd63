"""Stream the JSON values of a file: one a line, or the members of an array, in any Unicode encoding."""

import io
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import IO

import orjson

from sourcekeep.ledger.base.decoding import HEAD_BYTES, unicode_as_utf8
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, at_path, one_or_many
from sourcekeep.ledger.importers.json_cutting import MAX_VALUE_BYTES, REMARKS, WRAPPED, WRAPPER, Cutter
from sourcekeep.ledger.importers.limits import TOO_MANY_VALUES, EmptyLines, OverLimit, too_many_values
from sourcekeep.results import Skipped

MAX_DEPTH = 200
TOO_DEEP = f"it is nested more than {MAX_DEPTH} levels deep"
UNDECODABLE = "it has bytes that are not valid in the encoding it was read in"
_MAX_MENDED_BYTES = 32 << 20  # mending makes several copies of a record
_MOST_ENCODINGS = 3
_PADDING = b" \t\r\n\v\f\0\x1a"  # a crash leaves zeros, and DOS an end mark
_PLACE_IN_FILE = re.compile(r"(?::|: record )\d+(?:, item \d+)?$")
_OPENING_BRACE = ord("{")
_STRING_OR_LAST_COMMA = re.compile(r'("(?:[^"\\]++|\\.)*+")|,(?=\s*[]}])', re.DOTALL)


@dataclass(slots=True)
class Value:
    """One parsed record of a file."""

    where: str  # its place, for messages
    data: Json
    raw: bytes | None  # the line as it came, if it is exactly `data`
    array: int = 0  # which of the file's arrays it is a member of


def read_values(stream: IO[bytes], name: str) -> Iterator[Value | Skipped]:
    """Stream the values of a file in any Unicode encoding."""
    try:
        utf8_stream, head = unicode_as_utf8(stream)
        yield from read_utf8(utf8_stream, head, name)
    except OverLimit as error:
        yield Skipped(name, str(error))


def read_utf8(stream: IO[bytes], head: bytes, name: str, subject_field: str | None = None) -> Iterator[Value | Skipped]:
    """Stream the values of a file in UTF-8. A large wrapper's members inherit the fields that name its subjects."""
    if _is_one_value_a_line(strip_remarks(head)):
        return _read_lines(stream, name)
    return _read_document(stream, name, subject_field)


def file_of(where: str) -> Path:
    """Return the whole path of the file that a value's place lies in. An archive counts as a folder."""
    return Path(os.path.abspath(_PLACE_IN_FILE.sub("", where)))  # noqa: PTH100 (Path.absolute keeps a "..")


def parse_embedded(text: Json) -> Json:
    """Return the JSON object or array that a string spells. Anything else is given back as it is."""
    if not isinstance(text, str) or not text.lstrip().startswith(("{", "[")):
        return text
    value = parse_value(text.encode(errors="surrogatepass"), "")
    if isinstance(value, Skipped):
        return text
    return value.data


def decode(payload: Json) -> Json:
    """Return the value that a payload spells as JSON, once or several times over. Plain text is given back as it is."""
    for _ in range(_MOST_ENCODINGS):
        if not isinstance(payload, str) or not (payload.lstrip().startswith(('"', "{", "[")) or payload == "null"):
            break
        parsed = parse_value(payload.encode(errors="replace"), "")
        if not isinstance(parsed, Value):
            break
        payload = parsed.data
    return payload


def to_json(data: Json) -> bytes:
    """Return data as JSON in UTF-8. Raises ValueError if it is nested too deeply, or could not be read back."""
    try:
        # orjson's result keeps its whole working buffer, which is many times the size of a message.
        text = bytes(memoryview(orjson.dumps(data, default=_decimal_to_float)))
    except TypeError:  # an integer beyond 64 bits, or great depth
        if too_deep(data):
            raise ValueError(TOO_DEEP) from None
        text = json.dumps(data, ensure_ascii=False, default=_decimal_to_float).encode()
        orjson.loads(text)  # What could not be read back must not be stored.
    brackets = text.count(b"[") + text.count(b"{")
    if brackets > MAX_DEPTH and too_deep(data):
        raise ValueError(TOO_DEEP)
    return text


def too_deep(data: Json) -> bool:
    """Return whether data is nested more than MAX_DEPTH levels deep."""
    level = [data]
    for _ in range(MAX_DEPTH + 1):
        containers = [item for item in level if isinstance(item, dict | list)]
        if not containers:
            return False
        level = []
        for container in containers:
            if isinstance(container, dict):
                level += container.values()
            else:
                level += container
    return True


def _decimal_to_float(value: object) -> float:
    if not isinstance(value, Decimal):
        raise TypeError
    return float(value)


def strip_remarks(head: bytes) -> bytes:
    """Return the text without the blanks, comments and code fences that it begins with."""
    return REMARKS.sub(b"", head, count=1)


def _is_one_value_a_line(head: bytes) -> bool:
    first_lines = head.split(b"\n", 50)[:50]
    lines = [line for line in first_lines if strip_remarks(line)]
    if not lines:
        return True
    first = lines[0].strip()
    if not first.startswith((b"[", b"{")):
        return True
    if len(lines) == 1:
        # An array streams, as does a long one under a wrapper. Anything else is bounded as a line.
        is_array = first.startswith(b"[")
        is_long_wrapper = len(head) >= HEAD_BYTES // 4 and WRAPPER.match(head.lstrip())
        return not (is_array or is_long_wrapper)
    if first.endswith((b"[", b"{", b"},", b"],")):
        # It looks like the start of a document, but may be a log's line that was cut.
        return len(lines) > 2 and _is_whole_value(lines[1]) and _is_whole_value(lines[2])
    return any(map(_is_whole_value, lines[:5]))


def _is_whole_value(line: bytes) -> bool:
    return line.startswith((b"[", b"{")) and isinstance(parse_value(line, ""), Value)


def _read_lines(stream: IO[bytes], name: str) -> Iterator[Value | Skipped]:
    empty_lines = EmptyLines()
    lines = iter(partial(stream.readline, MAX_VALUE_BYTES), b"")
    for number, line in enumerate(lines, 1):
        if len(line) == MAX_VALUE_BYTES and not line.endswith(b"\n"):
            while line and not line.endswith(b"\n"):
                line = stream.readline(HEAD_BYTES)
            yield Skipped(f"{name}:{number}", f"the line is over {MAX_VALUE_BYTES >> 20} MiB")
            continue
        line = line.strip(_PADDING)
        if not line or (line[0] != _OPENING_BRACE and not strip_remarks(line)):
            empty_lines.add(number)
            continue
        value = parse_value(line, f"{name}:{number}")
        if isinstance(value, Value) or value.reason == TOO_MANY_VALUES:
            yield value
        else:
            yield from _split_shared_line(line, value)


def _split_shared_line(line: bytes, failure: Skipped) -> Iterator[Value | Skipped]:
    """Yield the objects that share a line, as writers leave them that crash or race, or else `failure`."""
    values: list[Value | Skipped] = []
    if line.startswith(b"{"):
        values += _read_document(io.BytesIO(line), "")
    if not any(isinstance(value, Value) for value in values):
        yield failure
        return
    for value in values:
        if isinstance(value, Value):
            yield Value(failure.where, value.data, None)
        else:
            yield failure


def parse_value(line: bytes, where: str) -> Value | Skipped:
    """Parse one record of UTF-8, or say why it cannot be."""
    if too_many_values(line):
        return Skipped(where, TOO_MANY_VALUES)
    try:
        return Value(where, orjson.loads(line), line)
    except orjson.JSONDecodeError:
        if len(line) > _MAX_MENDED_BYTES:
            return Skipped(
                where, f"it is not valid JSON in UTF-8, and is not mended beyond {_MAX_MENDED_BYTES >> 20} MiB"
            )
    try:
        return Value(where, _parse_leniently(line), None)
    except UnicodeDecodeError:
        return Skipped(where, UNDECODABLE)
    except RecursionError:
        return Skipped(where, TOO_DEEP)
    except json.JSONDecodeError as error:
        problem = error.msg.lower().removesuffix(" at").removesuffix(" starting")
        return Skipped(where, f"it is not valid JSON ({problem}, at column {error.colno})")
    except ValueError:
        return Skipped(where, "it is not valid JSON")


def _parse_leniently(line: bytes) -> Json:
    """Parse what orjson refuses and has only one meaning: a BOM, NaN, raw tabs, lone surrogates, trailing commas.

    json-repair is not used, because it guesses, even in its strict mode. Version 0.64 reads the two colliding lines
    `{"subject":"ann","text":"hi{"subject":"bob","text":"yo"}` as Ann saying "yo". It also takes a text that was cut
    short for a whole one, and drops the line end from `{"text":"a\\n",}`.
    """
    text = line.decode("utf-8-sig")
    text = _STRING_OR_LAST_COMMA.sub(lambda match: match[1] or "", text)
    # Writing it out again turns escaped surrogates into real ones, which UTF-16 then replaces if they are alone.
    text = json.dumps(json.loads(text, strict=False), ensure_ascii=False)
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return json.loads(text, parse_constant=lambda _: None)


def _read_document(stream: IO[bytes], name: str, subject_field: str | None = None) -> Iterator[Value | Skipped]:
    count = 0
    array = 0
    inherited: JsonObject = {}
    try:
        for count, piece in enumerate(Cutter(stream.read).pieces(), 1):
            where = f"{name}: record {count}"
            if piece.array != array:
                array = piece.array
                wrapper = _parse_wrapper(piece.wrapper)
                inherited = _subject_fields(wrapper, subject_field)
                has_second_array = any(as_list(wrapper.get(key)) for key in WRAPPED)
                if has_second_array:
                    yield Value(where, wrapper, None)
            value = parse_value(piece.text, where)
            if isinstance(value, Value):
                value = Value(where, _with_subjects(value.data, inherited), None, piece.array)
            yield value
    except ValueError as error:
        yield Skipped(f"{name}: record {count + 1}", f"{error}, so the rest of the file was not read")


def _parse_wrapper(text: bytes) -> JsonObject:
    """Parse the fields around an array. Without them, nobody can tell whom its members are about."""
    wrapper = parse_value(text or b"{}", "")
    if isinstance(wrapper, Skipped):
        raise ValueError(f"the object around it cannot be read ({wrapper.reason})")
    return dict(wrapper.data)


def _subject_fields(wrapper: JsonObject, subject_field: str | None) -> JsonObject:
    fields = {}
    for key, value in wrapper.items():
        if key.lower() in ("subject", "also_about"):
            fields[key.lower()] = value
    if subject_field:
        subject = at_path(wrapper, subject_field)
        if subject is not None:
            fields[subject_field] = subject
    return fields


def _with_subjects(member: Json, inherited: JsonObject) -> Json:
    """Give a member its wrapper's subjects. Its own subject wins, and it is also about the others of both."""
    if not inherited:
        return member
    if not isinstance(member, dict):
        return inherited | {"messages": member}
    merged = inherited | member
    if "also_about" in inherited and "also_about" in member:
        merged["also_about"] = one_or_many(inherited["also_about"]) + one_or_many(member["also_about"])
    return merged
