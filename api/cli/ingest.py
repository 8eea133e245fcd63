"""Command: ingest."""

import codecs
import sys
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, BinaryIO, Literal

import typer

from sourcekeep.api.cli.invocation import DryRun, Invocation, Subject, app, command, warn
from sourcekeep.api.presenters import rendering
from sourcekeep.errors import UsageError
from sourcekeep.ledger.base import listing

if TYPE_CHECKING:
    from sourcekeep.results import Appended

_STANDARD_INPUT = Path("-")


@command(app, "ingest", "ingest chatgpt-export.zip --subject alice")
def ingest(
    call: Invocation,
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="Files, archives or folders; - for standard input.")
    ],
    subject: Subject = None,
    subject_field: Annotated[
        str | None, typer.Option(metavar="PATH", help="The field or column that names the subject, such as user.id.")
    ] = None,
    retention: Annotated[str | None, typer.Option(help="The class of new histories. Default: standard.")] = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="One of native, chatgpt, claude-ai, claude-code, codex, openai, anthropic, sharegpt, langchain, otel,"
            " letta, locomo, longmemeval, csv and tsv, or a plug-in's name. Default: told from the content.",
        ),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Whether 01/02/2026 has the day or the month first.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(help="Of files that are not Unicode. Default: a table's is detected."),
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=HEADING", help="A table's column, such as text=Remark.")
    ] = None,
    role: Annotated[
        list[str] | None, typer.Option(metavar="SPEAKER=ROLE", help="A table's speaker, such as Sam=assistant.")
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Record histories from files. Running it again adds nothing."""
    from sourcekeep.api.operations import ingesting
    from sourcekeep.ledger.importers.options import Options

    options = Options(
        subject=subject,
        format=format,
        subject_field=subject_field,
        date_order=date_order,
        encoding=encoding and _codec(encoding),
        columns=_columns(column or []),
        roles=_roles(role or []),
    )
    sources = [_standard_input() if path == _STANDARD_INPUT else path for path in files]
    report = ingesting.ingest(
        call.as_owner, sources, options, retention=retention, dry_run=dry_run, progress=call.progress
    )
    for line in [*rendering.skips(report.skipped), *_some(report.warnings)]:
        warn(line)
    call.reply(report, _text(report, report.encodings), 1 if report.unreadable else 0)


def _standard_input() -> BinaryIO:
    if not sys.stdin or sys.stdin.isatty():
        raise UsageError("Nothing is piped to standard input.", "pipe a file in, or name it")
    return sys.stdin.buffer


def _text(report: "Appended", encodings: dict[str, str]) -> str:
    summary = rendering.ingest(report)
    if report.dry_run:
        summary = f"Would record{summary.removeprefix('Recorded')} Nothing was changed."
    by_encoding = defaultdict(list)
    for name, encoding in encodings.items():
        by_encoding[encoding].append(name)
    read_as = [f"Read {listing.first_few(names)} as {encoding}." for encoding, names in by_encoding.items()]
    return "\n".join([summary, *read_as])


def _some(lines: list[str]) -> list[str]:
    return (
        lines if len(lines) <= 20 else [*lines[:20], f"There are {len(lines) - 20:,} more warnings; --json lists them."]
    )


def _columns(given: list[str]) -> dict[str, str]:
    from sourcekeep.ledger.importers.table_rows import FIELDS

    pairs = [each.partition("=") for each in given]
    _require(
        all(field in FIELDS and equals for field, equals, _ in pairs), "--column", "FIELD=HEADING", "FIELD", FIELDS
    )
    _refuse_repeats("--column", [field for field, _, _ in pairs])
    return {field: heading for field, _, heading in pairs}


def _roles(given: list[str]) -> dict[str, str]:
    pairs, roles = [each.rpartition("=") for each in given], ("user", "assistant", "system", "tool")
    _require(
        all(speaker.strip() and role in roles for speaker, _, role in pairs), "--role", "SPEAKER=ROLE", "ROLE", roles
    )
    _refuse_repeats("--role", [speaker.strip().lower() for speaker, _, _ in pairs])
    return {speaker.strip().lower(): role for speaker, _, role in pairs}


def _refuse_repeats(flag: str, names: list[str]) -> None:
    for name in names:
        if names.count(name) > 1:
            raise UsageError(f"{flag} is given more than once for '{name}'.", "keep the one that you mean")


def _require(valid: bool, flag: str, form: str, part: str, choices: Collection[str]) -> None:
    if not valid:
        raise UsageError(f"{flag} takes {form}.", f"for {part}, write one of: {', '.join(choices)}")


def _codec(name: str) -> str:
    try:
        b"text".decode(name, "replace")  # refuses codecs that do not give text
        return codecs.lookup(name).name
    except (LookupError, ValueError):
        raise UsageError(f"'{name}' is not an encoding.", "name one such as cp1251, shift_jis or utf-8") from None
