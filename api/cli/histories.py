"""Commands: histories, histories set, events, export."""

import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.invocation import (
    DryRun,
    History,
    Invocation,
    RequiredSubject,
    Subject,
    Yes,
    app,
    command,
    group,
    say,
    warn,
)
from sourcekeep.api.presenters import rendering
from sourcekeep.errors import SourcekeepError

if TYPE_CHECKING:
    from sourcekeep import results
    from sourcekeep.ledger.reading.event_listing import EventStream

histories_group = group(app, "histories", "List histories, with their classes, counts, deadlines and holds.")


@command(histories_group, None, "histories --subject alice")
def list_histories(call: Invocation, subject: Subject = None, history: History = None) -> None:
    """List histories, with their classes, counts, deadlines and holds."""
    from sourcekeep.api.operations import histories

    page = histories.list_histories(call.as_owner, subject, history)
    rows = [
        (
            h.subject,
            h.history,
            h.retention,
            h.events,
            sum(h.gone.values()),
            h.source_deadline or "forever",
            h.memory_deadline or "forever",
            " ".join(h.holds),
        )
        for h in page.histories
    ]
    header = ["SUBJECT", "HISTORY", "CLASS", "EVENTS", "GONE", "SOURCE UNTIL", "MEMORY UNTIL", "HOLDS"]
    text = rendering.table(header, rows, "No history is held. Record one with: sourcekeep ingest FILE")
    call.reply(
        page,
        text + (f"\n{rendering.count(page.never_retained, 'event')} never retained." if page.never_retained else ""),
    )


@command(histories_group, "set", "histories set --subject alice --retention support")
def set_histories(
    call: Invocation,
    retention: Annotated[str, typer.Option(help="The new class.")],
    subject: Subject = None,
    history: History = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Move histories to another retention class, after showing what that destroys."""
    from sourcekeep.api.operations import deadlines

    act = partial(deadlines.set_retention, call.as_owner, subject, history, retention)
    moved = call.after_preview(act, rendering.moved, dry_run=dry_run, yes=yes, harmless=lambda each: not each.histories)
    call.reply(moved, rendering.moved)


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
        warn(f"WARNING: {rendering.count(stream.unreadable, 'event')} did not open.\n  Next: sourcekeep verify")
        call.exit_status = 7
    if failure:
        warn(f"Error: the list is incomplete. {failure.message}")
        call.exit_status = failure.exit_status


def _print_as_text(stream: "EventStream") -> None:
    empty = True
    for page in stream:
        say("\n".join(map(_event_line, page)))
        empty = False
    if empty:
        say("No events.")


def _event_line(event: "results.Event") -> str:
    corrected = " (corrected)" if event.corrected else ""
    branch = f" (branch {event.branch})" if event.branch else ""
    text = event.text.replace("\n", "\n    ")
    return f"{event.time[:19]}Z {event.subject}/{event.history}/{event.id} {event.role}{corrected}{branch}: {text}"


def _print_as_json(stream: "EventStream") -> SourcekeepError | None:
    """Print one JSON object, a page at a time. A failure after the first page becomes its `error`, and is returned."""
    import orjson

    pages = iter(stream)
    first_page = next(pages, [])
    write = sys.stdout.buffer.write
    write(b'{"events":' + orjson.dumps(first_page).removesuffix(b"]"))
    failure = None
    try:
        for page in pages:
            write(b"," + orjson.dumps(page)[1:-1])
    except SourcekeepError as error:
        failure = error
    rest: dict[str, object] = {"unreadable": stream.unreadable, "next_cursor": None}
    if failure:
        rest["error"] = {"code": failure.code, "message": failure.message, "next_step": failure.next_step}
    write(b"]," + orjson.dumps(rest, option=orjson.OPT_APPEND_NEWLINE).removeprefix(b"{"))
    sys.stdout.flush()
    return failure


@command(app, "export", "export --subject alice --out alice.json --purpose subject_access")
def export(
    call: Invocation,
    subject: RequiredSubject,
    out: Annotated[Path | None, typer.Option(help="Write it here, in plain text. Default: standard output.")] = None,
    include_others: Annotated[
        bool,
        typer.Option("--include-others", help="Add the text of other people's histories that are also about them."),
    ] = False,
) -> None:
    """Export all that is held about one person, source and derived, with provenance."""
    from sourcekeep.api.operations import exports

    out = out and inputs.writable(out)
    found = exports.export_subject(call.as_owner, subject, include_others=include_others)
    if found.withheld:
        withheld = rendering.count(found.withheld, "event")
        warn(f"Left out: {withheld} of other people's histories, which are only listed. --include-others adds them.")
    status = 7 if found.unreadable else 0
    if status:
        warn(f"WARNING: the export is incomplete: {found.unreadable:,} values did not open.\n  Next: sourcekeep verify")
    if out is None:
        call.as_json = True
        return call.reply(found, "", status)
    inputs.write_json(out, found)
    items = sum(len(each.items) for each in found.stores)
    counts = {"file": str(out), "events": len(found.events), "items": items, "withheld": found.withheld}
    return call.reply(
        counts,
        "Wrote {events:,} events and {items:,} items to {file}. Erasure does not reach that file.".format(**counts),
        status,
    )
