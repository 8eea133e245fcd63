"""The operation that imports users' files."""

import codecs
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

from sourcekeep.api.operations.calls import Call, asks_as_it_goes
from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.base import second_process, storage
from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.base.s3 import S3Url
from sourcekeep.ledger.base.spelled_dates import DateOrder
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.deletion import purging
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.histories.selection import clean_name
from sourcekeep.ledger.importers import postgres_databases, reading_apart
from sourcekeep.ledger.importers.buckets import Objects
from sourcekeep.ledger.importers.files import Reader, Source, files_in
from sourcekeep.ledger.importers.mapping import check_mapping
from sourcekeep.ledger.importers.options import PROJECT_FIELD, Options
from sourcekeep.ledger.importers.postgres_databases import PostgresUrl
from sourcekeep.ledger.importers.reading_apart import ReaderApart
from sourcekeep.ledger.importers.table_headings import FIELDS
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.ledger.keys import sealing_apart
from sourcekeep.ledger.keys.sealing_apart import Sealer
from sourcekeep.results import Ingested

_ROLES = ("user", "assistant", "system", "tool")
_LARGE_BYTES = 16 << 20  # With less, other processes take longer to start than they save.
_REPEATS_WITHIN = 20  # a warning is dropped if it is among this many of the last

# Given what is being done, it yields a function that takes the bytes read and their total, if that is known.
Progress = Callable[[str], AbstractContextManager[Callable[[float, float | None], None]]]

Named = PathOrUrl | PostgresUrl  # what a user can import by its name
_Found = Path | Objects | PostgresUrl | BinaryIO


class _Opened(NamedTuple):
    """The plain files in a source, with what reads them and what seals their events."""

    reader: Reader | ReaderApart
    files: Iterator[Source]
    sealer: Sealer = sealing_apart.seal_here


class _Counts:
    """Counts the records that were read, whatever then becomes of them."""

    def __init__(self) -> None:
        self.formats: dict[str, int] = defaultdict(int)
        self.roles: dict[str, int] = defaultdict(int)

    def counting(self, source: Source) -> Source:
        """Pass on a file's records and skips."""
        for record in source:
            if isinstance(record, Record):
                self.formats[record.format] += 1
                self.roles[record.role] += 1
            yield record


def _no_progress(doing: str) -> AbstractContextManager[Callable[[float, float | None], None]]:
    return nullcontext(lambda done, total: None)


def parse_source(name: str) -> Named:
    """Return the file, the folder, the place in S3 or the database that a name stands for."""
    if postgres_databases.is_url(name):
        return PostgresUrl(name)
    return storage.parse(name)


def checked_options(
    *,
    subject: str | None,
    subject_field: str | None,
    by_project: bool,
    format: str | None,
    date_order: DateOrder | None,
    encoding: str | None,
    columns: Mapping[str, str],
    roles: Mapping[str, str],
    mapping: Mapping[str, str],
) -> Options:
    """Return what a user said about an import in the form that importers take, or raise UsageError."""
    if subject_field is not None and not subject_field.strip():
        raise UsageError("--subject-field is empty.", "name a field, or leave it out")
    if by_project and subject_field:
        raise UsageError("--by-project and --subject-field each say whose a history is.", "keep the one that you mean")
    if not set(columns).issubset(FIELDS):
        raise UsageError("--column takes FIELD=HEADING.", f"for FIELD, write one of: {', '.join(FIELDS)}")
    roles = {speaker.strip().lower(): role for speaker, role in roles.items()}
    if "" in roles or not set(roles.values()).issubset(_ROLES):
        raise UsageError("--role takes SPEAKER=ROLE.", f"for ROLE, write one of: {', '.join(_ROLES)}")
    if mapping and format:
        raise UsageError("--map and --format each say how to read a file.", "keep the one that you mean")
    check_mapping(mapping)
    return Options(
        subject=clean_name(subject, "subject"),
        format=format,
        subject_field=PROJECT_FIELD if by_project else subject_field,
        date_order=date_order,
        encoding=encoding and _codec_name(encoding),
        columns=columns,
        roles=roles,
        mapping=dict(mapping),
    )


@asks_as_it_goes("events.append")
def ingest(
    call: Call,
    sources: Sequence[Named | BinaryIO],
    options: Options,
    *,
    retention: str | None = None,
    dry_run: bool = False,
    progress: Progress = _no_progress,
    may_start_processes: bool = False,
) -> Ingested:
    """Record the histories in files, archives, folders, streams, S3 and PostgreSQL. Running it again adds nothing.

    With `may_start_processes`, one more process reads each large file or folder, and another seals the events.
    """
    if not sources:
        raise UsageError("No file is given.", "name a file, an archive or a folder")
    found = [_find(source) for source in sources]

    job = Ingest(call.ledger, call.caller, retention, dry_run=dry_run)
    report = job.report
    encodings: dict[str, str] = {}

    def warn(text: str) -> None:
        line = f"WARNING: {text}"
        if line not in report.warnings[-_REPEATS_WITHIN:]:
            report.warnings.append(line)

    options = replace(
        options, warn=warn, report_encoding=encodings.__setitem__, with_former_reading=job.needs_former_reading
    )
    counts = _Counts()
    for source in found:
        _ingest_source(job, source, options, counts, progress, may_start_processes)
    purging.catch_up(call.ledger)  # a correction in a file must reach the sinks

    if report.new_tenant:
        verb = "would start" if dry_run else "started"
        warn(f"there was no tenant '{report.new_tenant}', so this import {verb} it.")
    roles = {role: counts.roles[role] for role in _ROLES if role in counts.roles}
    return Ingested(**vars(report), encodings=encodings, formats=dict(counts.formats), roles=roles, preview=job.preview)


def _find(source: Named | BinaryIO) -> _Found:
    """Raise NotFound unless a source is there, so that a mistake in the last name comes before any import."""
    if isinstance(source, S3Url):
        return Objects.find(source)
    if isinstance(source, Path) and not source.exists():
        raise NotFound(f"There is no file {source}.")
    return source


def _ingest_source(
    job: Ingest,
    source: _Found,
    options: Options,
    counts: _Counts,
    progress: Progress,
    may_start_processes: bool,
) -> None:
    path: PathOrUrl
    if isinstance(source, Path):
        path = source
        size = _size_of(path)
    elif isinstance(source, Objects):
        path = source.url
        size = sum(source.sizes.values())
    elif isinstance(source, PostgresUrl):
        path = Path("PostgreSQL")
        size = 0
    else:
        path = Path("-")
        size = 0
    apart = may_start_processes and size >= _LARGE_BYTES and second_process.has_second_core()

    with _opened(source, options, apart=apart) as opened, progress(f"Reading {path.name}") as update:
        seen_before = job.report.seen
        warnings_before = len(job.report.warnings)

        def show_progress() -> None:
            update(min(opened.reader.bytes_read, size), size or None)

        for records in opened.files:
            job.add(counts.counting(records), show_progress, ahead=size > 0, sealer=opened.sealer)

    if job.report.seen == seen_before and len(job.report.warnings) == warnings_before:
        options.warn(f"{path} holds no events.")
    if opened.reader.passed_over:
        job.report.warnings.append(f"Passed over, as not histories: {first_few(opened.reader.passed_over)}.")


@contextmanager
def _opened(source: _Found, options: Options, *, apart: bool) -> Iterator[_Opened]:
    """Open a source. With `apart`, a path is read by a second process, and its events are sealed by a third."""
    if isinstance(source, Objects):
        reader = Reader(options)
        yield _Opened(reader, source.sources(reader))
    elif isinstance(source, PostgresUrl):
        yield _Opened(Reader(options), iter([source.records(options)]))
    elif not isinstance(source, Path):
        reader = Reader(options)
        yield _Opened(reader, reader.of_stream(source, "stdin"))
    elif apart:
        with reading_apart.reader(options) as reader_apart, sealing_apart.sealer() as sealer:
            yield _Opened(reader_apart, reader_apart.of_path(source), sealer)
    else:
        reader = Reader(options)
        yield _Opened(reader, reader.of_path(source))


def _size_of(path: Path) -> int:
    files = files_in(path, []) if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files)


def _codec_name(encoding: str) -> str:
    try:
        b"text".decode(encoding, "replace")  # This refuses the codecs that do not give text.
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise UsageError(f"'{encoding}' is not an encoding.", "name one such as cp1251, shift_jis or utf-8") from None
