"""Commands: histories, histories set, events, export."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sourcekeep.api.cli import inputs, rendering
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
    warn,
)

histories_group = group(app, "histories", "List histories, with their classes, counts, deadlines and holds.")


@command(histories_group, None, "histories --subject alice")
def histories(call: Invocation, subject: Subject = None, history: History = None) -> None:
    """List histories, with their classes, counts, deadlines and holds."""
    from sourcekeep.ledger.reading import list_histories
    from sourcekeep.ledger.selection import Selector

    page = list_histories(call.ledger, call.caller, Selector(subject, history))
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
    from sourcekeep.api.governance import set_retention
    from sourcekeep.ledger.selection import Selector

    act = partial(set_retention, call.service, call.caller, Selector(subject, history), retention)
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
    from sourcekeep.ledger.reading import list_events
    from sourcekeep.ledger.selection import Selector

    page = list_events(call.ledger, call.caller, Selector(subject, history), original=original)
    if page.unreadable:
        warn(f"WARNING: {rendering.count(page.unreadable, 'event')} did not open.\n  Next: sourcekeep verify")
    lines = (
        f"{e.time[:19]}Z {e.subject}/{e.history}/{e.id} {e.role}{' (corrected)' if e.corrected else ''}"
        + (f" (branch {e.branch}): " if e.branch else ": ")
        + e.text.replace("\n", "\n    ")
        for e in page.events
    )
    call.reply(page, lambda _: "\n".join(lines) or "No events.", 7 if page.unreadable else 0)


@command(app, "export", "export --subject alice --out alice.json --purpose subject_access")
def export(
    call: Invocation,
    subject: RequiredSubject,
    out: Annotated[Path | None, typer.Option(help="Write it here, in plain text. Default: standard output.")] = None,
) -> None:
    """Export all that is held about one person, source and derived, with provenance."""
    from sourcekeep.repair.exports import export_subject

    out = out and inputs.writable(out)
    found = export_subject(call.runtime, call.caller, subject)
    status = 7 if found.unreadable else 0
    if status:
        warn(f"WARNING: the export is incomplete: {found.unreadable:,} values did not open.\n  Next: sourcekeep verify")
    if out is None:
        call.as_json = True
        return call.reply(found, "", status)
    inputs.write_json(out, found)
    counts = {"file": str(out), "events": len(found.events), "items": sum(len(each.items) for each in found.stores)}
    return call.reply(
        counts,
        "Wrote {events:,} events and {items:,} items to {file}. Erasure does not reach that file.".format(**counts),
        status,
    )
