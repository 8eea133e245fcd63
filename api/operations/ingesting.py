"""The operation that imports users' files."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO

from sourcekeep.api.operations.calls import Call, asks_as_it_goes
from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.deletion import purging
from sourcekeep.ledger.importers.files import Reader, files_in
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.ingest.ingest import Ingest
from sourcekeep.results import Ingested

_REPEATS_WITHIN = 20  # a warning is dropped if it is among this many of the last

# Given what is being done, it yields a function that takes the bytes read and their total, if that is known.
Progress = Callable[[str], AbstractContextManager[Callable[[float, float | None], None]]]


def _no_progress(doing: str) -> AbstractContextManager[Callable[[float, float | None], None]]:
    return nullcontext(lambda done, total: None)


@asks_as_it_goes("events.append")
def ingest(
    call: Call,
    sources: Sequence[Path | BinaryIO],
    options: Options,
    *,
    retention: str | None = None,
    dry_run: bool = False,
    progress: Progress = _no_progress,
) -> Ingested:
    """Record the histories in files, archives, folders and streams. Running it again adds nothing."""
    if options.subject_field is not None and not options.subject_field.strip():
        raise UsageError("--subject-field is empty.", "name a field, or leave it out")
    for source in sources:
        if isinstance(source, Path) and not source.exists():
            raise NotFound(f"There is no file {source}.")

    job = Ingest(call.ledger, call.caller, retention, dry_run=dry_run)
    report = job.report
    encodings: dict[str, str] = {}

    def warn(text: str) -> None:
        line = f"WARNING: {text}"
        if line not in report.warnings[-_REPEATS_WITHIN:]:
            report.warnings.append(line)

    options = replace(options, warn=warn, report_encoding=encodings.__setitem__)
    for source in sources:
        _ingest_source(job, source, options, progress)
    purging.catch_up(call.ledger)  # a correction in a file must reach the sinks

    if report.new_tenant:
        verb = "would start" if dry_run else "started"
        warn(f"there was no tenant '{report.new_tenant}', so this import {verb} it.")
    return Ingested(**vars(report), encodings=encodings)


def _ingest_source(job: Ingest, source: Path | BinaryIO, options: Options, progress: Progress) -> None:
    reader = Reader(options)
    if isinstance(source, Path):
        path = source
        size = _size_of(path)
        files = reader.of_path(path)
    else:
        path = Path("-")
        size = 0
        files = reader.of_stream(source, "stdin")

    seen_before = job.report.seen
    warnings_before = len(job.report.warnings)
    with progress(f"Reading {path.name}") as update:

        def show_progress() -> None:
            update(min(reader.bytes_read, size), size or None)

        for records in files:
            job.add(records, show_progress, ahead=size > 0)

    if job.report.seen == seen_before and len(job.report.warnings) == warnings_before:
        options.warn(f"{path} holds no events.")
    if reader.passed_over:
        job.report.warnings.append(f"Passed over, as not histories: {first_few(reader.passed_over)}.")


def _size_of(path: Path) -> int:
    files = files_in(path, []) if path.is_dir() else [path]
    return sum(file.stat().st_size for file in files)
