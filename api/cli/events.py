"""Commands that give out raw events: events and export."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from sourcekeep.api.cli import outputs, terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import History, RequiredSubject, Subject
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.operations import failures
from sourcekeep.api.presenters import history_text, subject_text
from sourcekeep.api.presenters.layout import block, count
from sourcekeep.errors import IntegrityFailure, SourcekeepError, UsageError
from sourcekeep.ledger.base import storage

if TYPE_CHECKING:
    from sourcekeep.ledger.reading.event_listing import EventStream
    from sourcekeep.repair.operations.exports import SubjectExport

_HTML_SUFFIXES = (".html", ".htm")


@command(app, "events", "events --subject alice --purpose support")
def events(
    call: Invocation,
    subject: Subject = None,
    history: History = None,
    original: Annotated[
        bool, typer.Option("--original", help="With --json: add the record that each was read from.")
    ] = False,
) -> None:
    """Print raw events, in recorded order. The read goes into the audit trail."""
    from sourcekeep.api.operations import histories

    stream = histories.stream_events(call.as_owner, subject, history, original=original)
    failure = None
    if call.as_json:
        failure = _print_as_json(stream)
    else:
        _print_as_text(stream)

    if stream.unreadable:
        _warn_of_damage(call, f"{count(stream.unreadable, 'event')} did not open.")
    if failure:
        terminal.warn(f"Error: the list is incomplete. {failure.message}")
        call.exit_status = failure.exit_status


@command(app, "export", "export --subject alice --out alice.json --purpose subject_access")
def export(
    call: Invocation,
    subject: RequiredSubject,
    out: Annotated[Path | None, typer.Option(help="Write it here, in plain text. Default: standard output.")] = None,
    include_others: Annotated[
        bool,
        typer.Option("--include-others", help="Add the text of other people's histories that are also about them."),
    ] = False,
    include: Annotated[
        list[str] | None, typer.Option(metavar="ID", help="Add the text of one such history. It may be repeated.")
    ] = None,
    format: Annotated[
        Literal["json", "html"] | None,
        typer.Option(help="html is a page for the person to read. Default: html if --out ends in .html, or else json."),
    ] = None,
) -> None:
    """Export all that is held about one person, source and derived, with provenance. It says what it lacks."""
    from sourcekeep.api.operations import exports

    out = out and outputs.writable(out)
    as_html = format == "html" or (format is None and out is not None and out.suffix.lower() in _HTML_SUFFIXES)
    if as_html and out is None:
        raise UsageError("An export as HTML needs a file.", "add --out FILE.html")

    exported = exports.export_subject(call.as_owner, subject, include_others=include_others, include=include or ())
    if not exported.complete:
        terminal.warn(subject_text.export_gaps(exported))
    if exported.unreadable:
        call.exit_status = IntegrityFailure.exit_status
    if out is None:
        terminal.print_json(exported)
        return

    _write_export(out, exported, as_html=as_html)
    event_count = len(exported.events)
    item_count = sum(len(store.items) for store in exported.stores)
    summary = {
        "file": str(out),
        "events": event_count,
        "items": item_count,
        "withheld": exported.withheld,
        "linked": exported.linked,
        "complete": exported.complete,
        "lacks": exported.lacks,
    }
    text = f"Wrote {event_count:,} events and {item_count:,} items to {out}. Erasure does not reach that file."
    call.reply(summary, block(text, subject_text.including_linked(exported.linked)))


def _write_export(out: Path, exported: "SubjectExport", *, as_html: bool) -> None:
    from sourcekeep.api.presenters import pages

    if as_html:
        storage.write_private(out, pages.subject_export(exported).encode())
    else:
        outputs.write_json(out, exported)


def _print_as_text(stream: "EventStream") -> None:
    is_empty = True
    for page in stream:
        terminal.say(history_text.events(page))
        is_empty = False
    if is_empty:
        terminal.say("No events.")


def _print_as_json(stream: "EventStream") -> SourcekeepError | None:
    """Print one JSON object, a page at a time. A failure after the first page becomes its `error`, and is returned."""
    import orjson

    write = terminal.write_json
    pages = iter(stream)
    first_page = next(pages, [])
    write(b'{"events":[' + _inside_brackets(orjson.dumps(first_page)))

    failure = None
    try:
        for page in pages:
            write(b"," + _inside_brackets(orjson.dumps(page)))
    except SourcekeepError as error:
        failure = error

    last_fields: dict[str, object] = {"unreadable": stream.unreadable, "next_cursor": None}
    if failure:
        last_fields["error"] = failures.as_json(failure)
    write(b"]," + _inside_brackets(orjson.dumps(last_fields)) + b"}\n")
    sys.stdout.flush()
    return failure


def _inside_brackets(array_or_object: bytes) -> bytes:
    return array_or_object[1:-1]


def _warn_of_damage(call: Invocation, message: str) -> None:
    terminal.warn(block(f"WARNING: {message}", "Next: sourcekeep verify"))
    call.exit_status = IntegrityFailure.exit_status
