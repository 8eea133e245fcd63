"""Choose the importer for one plain file by its content, and run it."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice
from typing import IO, Any

from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.base.spelled_dates import AmbiguousDate
from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import (
    anthropic_messages,
    bystanders,
    chatgpt,
    claude_ai,
    claude_code,
    codex,
    derived_stores,
    langchain,
    letta,
    limits,
    locomo,
    longmemeval,
    native,
    openai_chat,
    otel,
    sharegpt,
    tables,
)
from sourcekeep.ledger.importers.json_values import UNDECODABLE, Value, embedded, past_remarks, read_utf8
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.table_rows import Header

# In the order in which they are tried.
IMPORTERS = {
    "chatgpt": chatgpt,
    "claude-ai": claude_ai,
    "letta": letta,
    "locomo": locomo,
    "longmemeval": longmemeval,
    "codex": codex,
    "claude-code": claude_code,
    "otel": otel,
    "langchain": langchain,
    "anthropic": anthropic_messages,
    "openai": openai_chat,
    "native": native,
    "sharegpt": sharegpt,
}
_VALUES_TRIED = 200
_JSON = re.compile(rb'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[{"\]]|$)|"\s*[\[{])')
_JSON_LINE = re.compile(rb'^[\[{] ?["{].*[\]}]\s*$', re.MULTILINE)
_UNKNOWN = "it is in no format that Sourcekeep reads: see --format in 'sourcekeep ingest --help'"
_UNSURE = "it may be a transcript, but does not show who speaks: name the file itself to import it"


class NotHistory(Exception):
    """Raised before anything of the file is given out. A `bystander` is surely no transcript."""

    def __init__(self, reason: str, *, derived: bool = False, bystander: bool = False):
        super().__init__(reason)
        self.derived = derived
        self.bystander = bystander


def read(stream: IO[bytes], name: str, options: Options, named: bool) -> Iterator[Record | Skip]:
    """A file that the user has not `named`, but that lies in a folder or archive, must show more clearly what it is."""
    raw_head = stream.read(decoding.HEAD_BYTES)
    json_encoding = decoding.encoding_of(raw_head, options.encoding or decoding.UNICODE)
    utf8, head = decoding.as_utf8(raw_head, stream, json_encoding)
    is_json = bool(_JSON.match(past_remarks(head))) and not name.lower().endswith(".md")
    if kind := derived_stores.in_bytes(head):
        raise NotHistory(derived_stores.refusal(kind, name), derived=True)
    is_notes = derived_stores.is_notes(name, head)
    bystander = not named and bystanders.is_bystander(name, head, is_notes=is_notes)
    header = None
    if options.format in ("csv", "tsv") or not (is_json or options.format):
        encoding = decoding.encoding_of(raw_head, options.encoding)
        text_head = tables.whole_lines(raw_head, encoding)
        header = tables.header_of(text_head, options)
        if header and (options.columns.keys() - {"subject"} or _is_transcript(header, named, options)):
            options.report_encoding(name, encoding)
            text = decoding.text_stream(decoding.rejoin(raw_head, stream), encoding)
            return tables.read(text, text_head, name, header, options)
        if options.format in ("csv", "tsv") and head.strip():
            raise NotHistory(tables.NO_HEADER, bystander=bystander)
    if is_json or not head.strip() or (options.format and named) or _has_json_lines(name, head):
        values = map(_with_advice, read_utf8(utf8, head, name, options.subject_field))
        records = _read_json(values, name, options, named, bystander)
        if not json_encoding.startswith(decoding.UNICODE):
            options.report_encoding(name, json_encoding)
        return records
    if is_notes and (named or bystander):
        raise NotHistory(derived_stores.refusal(derived_stores.NOTES, name), bystander=bystander)
    if header and not named:
        raise NotHistory(_UNSURE, bystander=bystander and header.line > 1)
    raise NotHistory(f"{_UNKNOWN}. If it is a table, {tables.NO_HEADER}", bystander=bystander)


def _with_advice(value: Value | Skip) -> Value | Skip:
    if isinstance(value, Skip) and value.reason == UNDECODABLE:
        return replace(value, reason=tables.WRONG_ENCODING)
    return value


def _is_transcript(header: Header, named: bool, options: Options) -> bool:
    if not named:
        return bool(header.columns.keys() & {"role", "name", "history"})
    return len(header.columns) > 1 or header.line == 1 or bool(options.format)


def _has_json_lines(name: str, head: bytes) -> bool:
    """A log's first line may be cut, or be a remark."""
    start = b"\n".join(head.split(b"\n", 5)[:5])
    return not name.lower().endswith((".md", ".html")) and b"```" not in start and bool(_JSON_LINE.search(start))


def _read_json(
    values: Iterator[Value | Skip], name: str, options: Options, named: bool, bystander: bool
) -> Iterator[Record | Skip]:
    head: list[Value | Skip] = []
    found = None
    for value in islice(values, _VALUES_TRIED):
        head += _decoded(value)
        if isinstance(last := head[-1], Value):
            if kind := derived_stores.in_json(last.data):
                raise NotHistory(derived_stores.refusal(kind, name), derived=True)
            if found := (named and options.format) or _format_of(last.data, named):
                break
    if found:
        return _run(options.format or found, chain(head, values), name, options)
    skips = [value for value in head if isinstance(value, Skip)]
    if len(skips) == len(head) and not bystander:
        return iter(skips[:1])
    if not named and any(_format_of(value.data, True) for value in head if isinstance(value, Value)):
        raise NotHistory(_UNSURE, bystander=bystander)
    raise NotHistory(_UNKNOWN, bystander=bystander)


def _decoded(value: Value | Skip) -> list[Value | Skip]:
    """Some files are JSON that was encoded twice."""
    if isinstance(value, Value) and isinstance(value.data, str):
        data = embedded(value.data)
        return [Value(value.where, each, None) for each in (data if isinstance(data, list) and data else [data])]
    return [value]


def _format_of(data: Any, named: bool) -> str | None:
    found: str | None
    if isinstance(data, dict) and "text" in data and "content" not in data and not claude_code.recognises(data):
        found = "native"  # whatever its other fields hold
    else:
        found = next((name for name, importer in IMPORTERS.items() if importer.recognises(data)), None)
    if found != "native":
        return found
    # Read as native, a message whose speaker is under another key would be given to the person.
    first = data[0] if isinstance(data, list) else data
    if sharegpt.speaker_of(first) and "role" not in map(str.lower, first):
        return "sharegpt"
    return found if named or native.is_certain(data) else None


def _run(format: str, values: Iterator[Value | Skip], name: str, options: Options) -> Iterator[Record | Skip]:
    skips: list[Skip] = []
    try:
        for record in IMPORTERS[format].read(_readable(values, skips), options):
            if skips:
                yield from skips
                skips.clear()
            yield record
    except AmbiguousDate as error:
        skips.append(Skip(name, f"it was not read to the end, because {error}"))
    except limits.OverLimit:
        yield from skips[: limits.MAX_UNREADABLE_IN_A_ROW]
        raise
    yield from skips


def _readable(values: Iterator[Value | Skip], skips: list[Skip]) -> Iterator[Value]:
    for value in values:
        if isinstance(value, Skip):
            skips.append(value)
            limits.check_unreadable(len(skips))
        elif type(value.data) is str:
            yield from (each for each in _decoded(value) if isinstance(each, Value))
        else:
            yield value
