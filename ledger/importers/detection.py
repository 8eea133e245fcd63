"""Choose the format of one plain file by its content, and run that format's importer.

A file that the user has not named, but that lies in a folder or archive, must show more clearly what it is.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path

from sourcekeep.ledger.base import decoding
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import (
    bystanders,
    databases,
    derived_stores,
    former_reading,
    json_reading,
    langfuse_tables,
    map_suggestions,
    mapping,
    misreads,
    stream_formats,
    table_rows,
    tables,
)
from sourcekeep.ledger.importers.archives import Member
from sourcekeep.ledger.importers.fields import Json
from sourcekeep.ledger.importers.format_types import StreamFormat
from sourcekeep.ledger.importers.formats import claude_code, langfuse, native_events, sharegpt, slack
from sourcekeep.ledger.importers.former_reading import FormerReading
from sourcekeep.ledger.importers.json_values import UNDECODABLE, Value, read_utf8, strip_remarks
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.registry import TABLE_FORMATS, Registry
from sourcekeep.ledger.importers.table_rows import Header
from sourcekeep.results import Skipped

_VALUES_TRIED = 200
_JSON = re.compile(rb'\s*(?:\{\s*(?:["}]|$)|\[\s*(?:[\[{"\]]|$)|"\s*[\[{])')
_JSON_LINE = re.compile(rb'^[\[{] ?["{].*[\]}]\s*$', re.MULTILINE)
_UNKNOWN = "it is in no format that Sourcekeep reads: see --format in 'sourcekeep ingest --help'"
_LOG_APART = "it holds the latest changes of a SQLite database: put it beside that on this machine, and import that"
_CURSOR_TEXT_FILE = re.compile(r"(?:^|/)agent-transcripts/.+\.txt$")
_CURSOR_TEXT = "it is one of Cursor's older transcripts, in plain text, and only its .jsonl ones can be read: keep it"
_UNSURE = "it may be a transcript, but does not show who speaks: name the file itself to import it"


class NotHistory(Exception):
    """No importer reads a file. This is raised before any of the file's records is given out."""

    def __init__(self, reason: str, *, derived: bool = False, bystander: bool = False):
        super().__init__(reason)
        self.derived = derived  # The file is another product's derived memory.
        self.bystander = bystander  # The file was not named, and is surely no transcript.


class _File:
    """A plain file whose head has been read, and what the head shows."""

    def __init__(self, member: Member, options: Options):
        self.name = member.name
        self.named = member.named
        self.rest = member.stream
        self.raw_head = member.stream.read(decoding.HEAD_BYTES)
        self.json_encoding = decoding.encoding_of(self.raw_head, options.encoding or decoding.UNICODE)
        self.utf8_stream, self.head = decoding.as_utf8(self.raw_head, self.rest, self.json_encoding)

    @cached_property
    def is_notes(self) -> bool:
        return derived_stores.is_notes(self.name, self.head)

    @cached_property
    def is_bystander(self) -> bool:
        if self.named:
            return False
        return bystanders.is_bystander(self.name, self.head, is_notes=self.is_notes)

    @cached_property
    def starts_as_json(self) -> bool:
        if self.name.lower().endswith(".md"):
            return False
        return bool(_JSON.match(strip_remarks(self.head)))

    @property
    def is_empty(self) -> bool:
        return not self.head.strip()

    @property
    def has_json_lines(self) -> bool:
        """Look at the first five lines, since a log's first line may be cut, or be a remark."""
        if self.name.lower().endswith((".md", ".html")):
            return False
        start = b"\n".join(self.head.split(b"\n", 5)[:5])
        return b"```" not in start and bool(_JSON_LINE.search(start))


def read(member: Member, options: Options, registry: Registry) -> Iterator[Record | Skipped]:
    """Return the records of one plain file. Raises NotHistory if no importer reads it, or Misread."""
    file = _File(member, options)
    if member.path:
        options = replace(options, folder=member.path.parent)

    # 1. Derived memory cannot stand in for history.
    if kind := derived_stores.kind_of_head(file.head):
        raise NotHistory(derived_stores.refusal(kind, file.name), derived=True)

    # 2. Plug-ins come first, since the general readers below would take many of their files and misread them.
    if stream_format := _choose_stream_format(file, options, registry):
        return _read_stream(stream_format, file, options)

    # 3. A database is known by its tables.
    if databases.is_sqlite(file.raw_head) or databases.is_log(file.raw_head):
        return _read_database(file, member.path, options, registry)
    if options.format and options.format not in (*registry.json_formats, *TABLE_FORMATS) and not file.is_empty:
        raise NotHistory(f"it is no SQLite database, as the format '{options.format}' is", bystander=file.is_bystander)

    # 4. A table is known by its header.
    header = None
    must_be_table = options.format in TABLE_FORMATS
    may_be_table = not file.starts_as_json and options.format in (None, langfuse.FORMAT.name)
    if must_be_table or may_be_table:
        encoding = decoding.encoding_of(file.raw_head, options.encoding)
        text_head = tables.decode_head(file.raw_head, encoding)
        header = table_rows.find_header(text_head, options.columns)
        if header and _is_transcript(header, file, options):
            options.report_encoding(file.name, encoding)
            text = decoding.text_stream(decoding.rejoin(file.raw_head, file.rest), encoding)
            if langfuse_tables.should_read(header, options):
                return langfuse_tables.read(text, file.name, header, options)
            rows = tables.read(text, head=text_head, name=file.name, header=header, options=options)
            return former_reading.attach_to_rows(rows, encoding, options) if options.with_former_reading else rows
        if must_be_table and not file.is_empty:
            raise NotHistory(tables.NO_HEADER, bystander=file.is_bystander)

    # 5. A JSON format is known by the first value that one of them recognises.
    must_be_json = options.format and file.named
    if must_be_json or file.starts_as_json or file.is_empty or file.has_json_lines:
        records = _read_json(file, options, registry)
        if not file.json_encoding.startswith(decoding.UNICODE):
            options.report_encoding(file.name, file.json_encoding)
        return records

    raise _why_unread(file, header)


def _why_unread(file: _File, header: Header | None) -> NotHistory:
    if _CURSOR_TEXT_FILE.search(file.name):
        return NotHistory(_CURSOR_TEXT)
    if file.is_notes and (file.named or file.is_bystander):
        reason = derived_stores.refusal(derived_stores.NOTES, file.name)
        return NotHistory(reason, bystander=file.is_bystander)
    if header and not file.named:
        return NotHistory(_UNSURE, bystander=file.is_bystander and header.line > 1)
    if b"\0" in file.head:  # It is binary, so it is no table.
        return NotHistory(_UNKNOWN, bystander=file.is_bystander)
    return NotHistory(f"{_UNKNOWN}. If it is a table, {tables.NO_HEADER}", bystander=file.is_bystander)


def _choose_stream_format(file: _File, options: Options, registry: Registry) -> StreamFormat | None:
    if file.is_empty or options.mapping:
        return None
    # These formats may be binary, so their bytes are converted only if the user names an encoding.
    head = file.head if options.encoding else file.raw_head

    if options.format:
        chosen = registry.stream_formats.get(options.format)
        if chosen and file.is_bystander and not stream_formats.detects(chosen, head, options):
            raise NotHistory(_UNKNOWN, bystander=True)
        return chosen

    claiming = [format for format in registry.stream_formats.values() if stream_formats.detects(format, head, options)]
    if len(claiming) > 1:
        labels = " and ".join(format.label for format in claiming)
        raise NotHistory(f"it is recognised by {labels}: choose one with --format")
    return next(iter(claiming), None)


def _read_stream(format: StreamFormat, file: _File, options: Options) -> Iterator[Record | Skipped]:
    if options.encoding:
        options.report_encoding(file.name, file.json_encoding)
        stream = file.utf8_stream
    else:
        stream = decoding.rejoin(file.raw_head, file.rest)
    values = stream_formats.read_values(format, stream, file.name)
    return json_reading.run(partial(stream_formats.to_records, format), values, file.name, options)


def _read_database(file: _File, path: Path | None, options: Options, registry: Registry) -> Iterator[Record | Skipped]:
    if databases.is_log(file.raw_head):
        is_read = not file.named and databases.is_read_with_its_database(path)
        raise NotHistory(_LOG_APART, bystander=is_read)
    try:
        yield from databases.read_sqlite(file.name, decoding.rejoin(file.raw_head, file.rest), path, options, registry)
    except databases.UnknownTables as error:
        raise NotHistory(str(error), bystander=file.is_bystander) from None


def _is_transcript(header: Header, file: _File, options: Options) -> bool:
    if options.format == langfuse.FORMAT.name:
        return langfuse.has_headings(header.headings)
    if options.columns.keys() - {"subject"}:  # The user has said what its columns are.
        return True
    if not file.named:
        has_pairs = header.columns.keys() >= {"prompt", "reply"}
        return has_pairs or bool(header.columns.keys() & {"role", "name", "history"})
    return len(header.columns) > 1 or header.line == 1 or bool(options.format)


def _read_json(file: _File, options: Options, registry: Registry) -> Iterator[Record | Skipped]:
    parsed = read_utf8(file.utf8_stream, file.head, file.name, options.subject_field)
    values = map(_add_encoding_advice, parsed)
    if options.mapping:
        return _read_mapped(values, file, options)

    tried: list[Value | Skipped] = []
    for value in islice(values, _VALUES_TRIED):
        tried += json_reading.decode_again(value)
        latest = tried[-1]
        if isinstance(latest, Skipped):
            continue
        if kind := derived_stores.kind_of_json(latest.data):
            raise NotHistory(derived_stores.refusal(kind, file.name), derived=True)
        if file.named and options.format:
            detected: str | None = options.format
        else:
            detected = _format_of(latest.data, registry, named=file.named)
        if detected:
            format = registry.json_formats[options.format or detected]
            former = FormerReading(format.name, options)
            sampled = former.read_ahead(json_reading.take_sample(chain(tried, values)))
            return former.attach_to(json_reading.read_format(format, sampled, file.name, options))

    readable = [value for value in tried if isinstance(value, Value)]
    if not readable and not file.is_bystander:
        skips = [value for value in tried if isinstance(value, Skipped)]
        return iter(skips[:1])
    if not file.named and any(_format_of(value.data, registry, named=True) for value in readable):
        raise NotHistory(_UNSURE, bystander=file.is_bystander)
    if file.is_bystander:
        raise NotHistory(_UNKNOWN, bystander=True)
    raise NotHistory(f"it is JSON in no format that Sourcekeep knows. {map_suggestions.advice(readable)}")


def _read_mapped(values: Iterator[Value | Skipped], file: _File, options: Options) -> Iterator[Record | Skipped]:
    sampled = json_reading.take_sample(values)
    if file.is_bystander and not misreads.try_reading(mapping.read, sampled.sample, options).records:
        raise NotHistory(_UNKNOWN, bystander=True)
    former = FormerReading(None, options)
    return former.attach_to(json_reading.read_mapped(former.read_ahead(sampled), file.name, options))


def _add_encoding_advice(value: Value | Skipped) -> Value | Skipped:
    if isinstance(value, Skipped) and value.reason == UNDECODABLE:
        return replace(value, reason=tables.WRONG_ENCODING)
    return value


def _format_of(data: Json, registry: Registry, *, named: bool) -> str | None:
    """Return the name of the JSON format that this value shows, if any."""
    name = _first_match(data, registry)
    if name != "native":
        return name
    # Read as native, a message whose speaker is under another key would be given to the person.
    first = data[0] if isinstance(data, list) else data
    if sharegpt.role_of_speaker(first) and "role" not in map(str.lower, first):
        return "sharegpt"
    if named or native_events.is_certain(data):
        return "native"
    return None


def _first_match(data: Json, registry: Registry) -> str | None:
    has_only_text = isinstance(data, dict) and "text" in data and "content" not in data
    if has_only_text and not claude_code.recognises(data) and not slack.recognises(data):
        return "native"  # whatever its other fields hold
    for format in registry.json_formats.values():
        if format.recognises(data):
            return format.name
    return None
