"""Command: ingest."""

import sys
from collections import defaultdict
from collections.abc import Collection
from typing import TYPE_CHECKING, Annotated, BinaryIO, Literal

import typer

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import DryRun, Subject
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.cli.terminal import warn
from sourcekeep.api.presenters import history_text
from sourcekeep.api.presenters.layout import Verbatim, one_per_line
from sourcekeep.errors import UsageError
from sourcekeep.ledger.base import listing

if TYPE_CHECKING:
    from sourcekeep.api.operations.ingesting import Named
    from sourcekeep.results import Ingested

_STANDARD_INPUT = "-"
_MOST_WARNINGS = 20


@command(app, "ingest", "ingest chatgpt-export.zip --subject alice")
def ingest(
    call: Invocation,
    files: Annotated[
        list[str],
        typer.Argument(
            metavar="FILE...", help="Files, archives, folders, s3:// or postgresql:// URLs; - for standard input."
        ),
    ],
    subject: Subject = None,
    subject_field: Annotated[
        str | None, typer.Option(metavar="PATH", help="The field or column that names the subject, such as user.id.")
    ] = None,
    by_project: Annotated[
        bool, typer.Option("--by-project", help="Make a coding session's subject the folder in which it began.")
    ] = False,
    retention: Annotated[str | None, typer.Option(help="The class of new histories. Default: standard.")] = None,
    format: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="The format, such as chatgpt or csv. An unknown name lists them all. Default: told from the content.",
        ),
    ] = None,
    date_order: Annotated[
        Literal["dmy", "mdy"] | None, typer.Option(help="Whether 01/02/2026 has the day or the month first.")
    ] = None,
    encoding: Annotated[
        str | None,
        typer.Option(help="The encoding of files that are not Unicode. Default: a table's is detected."),
    ] = None,
    column: Annotated[
        list[str] | None, typer.Option(metavar="FIELD=HEADING", help="A table's column, such as text=Remark.")
    ] = None,
    role: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEAKER=ROLE", help="A speaker in a table or under --map, such as Sam=assistant."),
    ] = None,
    mapping: Annotated[
        list[str] | None,
        typer.Option(
            "--map",
            metavar="FIELD=EXPRESSION",
            help="For any other JSON: where messages, role, text, time, history, subject, id or name is, in JMESPath.",
        ),
    ] = None,
    dry_run: DryRun = False,
) -> None:
    """Record histories from files. Running it again adds nothing."""
    from sourcekeep.api.operations import ingesting

    options = ingesting.checked_options(
        subject=subject,
        format=format,
        subject_field=subject_field,
        by_project=by_project,
        date_order=date_order,
        encoding=encoding,
        columns=_by_field("--column", column or [], form="FIELD=HEADING", example="text=Remark"),
        roles=_roles(role or []),
        mapping=_by_field("--map", mapping or [], form="FIELD=EXPRESSION", example="text=body.plain"),
    )
    sources = [_source(name) for name in files]
    report = ingesting.ingest(
        call.as_owner,
        sources,
        options,
        retention=retention,
        dry_run=dry_run,
        progress=call.progress,
        may_start_processes=True,
    )
    warnings = [*history_text.skips(report.skipped), *_first_warnings(report.warnings)]
    if warnings:
        warn(one_per_line(warnings))
    call.reply(report, _text(report), 1 if report.unreadable else 0)


def _source(name: str) -> "Named | BinaryIO":
    from sourcekeep.api.operations.ingesting import parse_source

    if name != _STANDARD_INPUT:
        return parse_source(name)
    if not sys.stdin or sys.stdin.isatty():
        raise UsageError("Nothing is piped to standard input.", "pipe a file in, or name it")
    return sys.stdin.buffer


def _by_field(flag: str, given: list[str], *, form: str, example: str) -> dict[str, str]:
    """Read each FIELD=VALUE of a flag. A value may itself hold an equals sign."""
    values: dict[str, str] = {}
    for text in given:
        field, equals, value = text.partition("=")
        if not equals:
            raise UsageError(f"{flag} takes {form}.", f"write it as in {flag} {example}")
        _refuse_repeat(flag, field, values)
        values[field] = value
    return values


def _roles(flags: list[str]) -> dict[str, str]:
    """Read each SPEAKER=ROLE. A speaker's name may itself hold an equals sign."""
    roles: dict[str, str] = {}
    for flag in flags:
        speaker, _, role = flag.rpartition("=")
        speaker = speaker.strip().lower()
        _refuse_repeat("--role", speaker, roles)
        roles[speaker] = role
    return roles


def _refuse_repeat(flag: str, name: str, earlier: Collection[str]) -> None:
    if name in earlier:
        raise UsageError(f"{flag} is given more than once for '{name}'.", "keep the one that you mean")


def _first_warnings(warnings: list[str]) -> list[str]:
    left_out = len(warnings) - _MOST_WARNINGS
    if left_out <= 0:
        return warnings
    return [*warnings[:_MOST_WARNINGS], f"There are {left_out:,} more warnings; --json lists them."]


def _text(report: "Ingested") -> str:
    summary = history_text.ingest(report)
    if report.dry_run:
        summary = f"Would record{summary.removeprefix('Recorded')} Nothing was changed."

    files_by_encoding = defaultdict(list)
    for name, encoding in report.encodings.items():
        files_by_encoding[encoding].append(name)
    read_as = [f"Read {listing.first_few(names)} as {encoding}." for encoding, names in files_by_encoding.items()]
    lines = [summary, *history_text.reading(report), *read_as, *history_text.preview(report.preview)]
    return Verbatim(one_per_line(lines))
