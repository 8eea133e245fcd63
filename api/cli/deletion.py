"""Commands: erase, sweep, and hold add, release and list."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sourcekeep import results
from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.invocation import (
    DryRun,
    Exact,
    History,
    Invocation,
    RequiredSubject,
    Subject,
    Yes,
    app,
    command,
    group,
)
from sourcekeep.api.presenters import rendering
from sourcekeep.errors import StorageFailure

if TYPE_CHECKING:
    from sourcekeep.results import Erasure

Receipt = Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the signed receipt here.")]


@command(app, "erase", "erase --subject alice --receipt receipt.json")
def erase(
    call: Invocation,
    subject: Subject = None,
    history: History = None,
    event: Annotated[str | None, typer.Option(metavar="ID", help="One event of that history.")] = None,
    dry_run: DryRun = False,
    defer: Annotated[
        bool, typer.Option("--defer", help="If a hold or minimum blocks it: restrict now, erase later.")
    ] = False,
    exact: Exact = False,
    yes: Yes = False,
    receipt: Receipt = None,
) -> None:
    """Erase a subject, a history or an event, with all that was derived from it, by destroying its keys."""
    from sourcekeep.api.operations import erasures
    from sourcekeep.ledger.histories.selection import Selector

    Selector(subject, history, event).require_some()
    receipt = receipt and inputs.writable(receipt)
    act = partial(erasures.erase, call.as_owner, subject, history, event, defer=defer, exact=exact)
    report_erasure(call, call.after_preview(act, rendering.erasure, dry_run=dry_run, yes=yes), receipt)


def report_erasure(call: Invocation, report: "Erasure", receipt_file: Path | None) -> None:
    _write_receipt(receipt_file, report.receipt)
    call.reply(report, rendering.erasure, 1 if report.incomplete else 0)


def _write_receipt(path: Path | None, receipt: results.Receipt | None) -> None:
    if path and receipt:
        try:
            inputs.write_json(path, receipt)
        except OSError as error:
            raise StorageFailure(
                f"The deletion is done, but its receipt could not be written to {path}: {error.strerror}.",
                f"sourcekeep receipt show {receipt['id']}",
            ) from error


@command(app, "sweep", "sweep --dry-run")
def sweep(
    call: Invocation,
    dry_run: DryRun = False,
    trust_clock: Annotated[
        bool, typer.Option("--trust-clock", help="Confirm that a jump of the system clock is right.")
    ] = False,
    receipt: Receipt = None,
) -> None:
    """Destroy the keys of what has expired, and finish deferred erasures."""
    from sourcekeep.api.operations import erasures

    receipt = receipt and inputs.writable(receipt)
    report = erasures.sweep(call.as_owner, dry_run=dry_run, trust_clock=trust_clock)
    _write_receipt(receipt, report.receipt)
    counts = f"{rendering.count(report.events, 'event')} and {rendering.count(report.items, 'item')}"
    receipts = [f"Receipt: {each['id']}" for each in [*report.erasures, report.receipt] if each]
    held = report.holds and f"Kept past their deadlines by the hold {', '.join(report.holds)}."
    headline = f"{'This would destroy' if dry_run else 'Destroyed'} {counts}."
    text = rendering.block(headline, *receipts, held, *rendering.incomplete(report.incomplete))
    call.reply(report, text, 1 if report.incomplete and not dry_run else 0)


hold = group(app, "hold", "Legal holds, which block erasure and expiry.")


@command(hold, "add", "hold add --subject alice --reason 'Case 2026-114'")
def add_hold(
    call: Invocation,
    subject: RequiredSubject,
    reason: Annotated[str, typer.Option()],
    history: History = None,
    exact: Exact = False,
) -> None:
    """Hold a subject's data, or one history. It also covers what is recorded later."""
    from sourcekeep.api.operations import holds

    added = holds.add_hold(call.as_owner, subject, history, reason, exact=exact)
    call.reply(added, f"The hold {added.id} is in force.")


@command(hold, "release", "hold release ho_4kq7m2x9wtab")
def release_hold(call: Invocation, hold_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Release a hold, and finish the deferred erasures that only it blocked."""
    from sourcekeep.api.operations import holds

    released = holds.release_hold(call.as_owner, hold_id)
    finished = (
        f"Finished a deferred erasure of {rendering.count(r['events'], 'event')} (receipt {r['id']})."
        for r in released.erasures
    )
    text = rendering.block(f"Released {hold_id}.", *finished, *rendering.incomplete(released.incomplete))
    call.reply(released, text, 1 if released.incomplete else 0)


@command(hold, "list", "hold list")
def list_holds(call: Invocation, subject: Subject = None) -> None:
    """List the holds in force."""
    from sourcekeep.api.operations import holds

    found = holds.list_holds(call.as_owner, subject)
    rows = [(each.id, each.subject, each.history, each.created, each.reason) for each in found]
    call.reply(
        {"holds": found},
        rendering.table(["HOLD", "SUBJECT", "HISTORY", "SINCE", "REASON"], rows, "No hold is in force."),
    )
