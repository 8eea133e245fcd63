"""Commands that destroy data: erase and sweep."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sourcekeep.api.cli import outputs
from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, Exact, History, ReceiptFile, Subject, Yes
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import deletion_text
from sourcekeep.errors import StorageFailure
from sourcekeep.results import Erasure, Receipt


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
    receipt: ReceiptFile = None,
) -> None:
    """Erase a subject, a history or an event, with all that was derived from it, by destroying its keys."""
    from sourcekeep.api.operations import erasures

    receipt = receipt and outputs.writable(receipt)
    act = partial(erasures.erase, call.as_owner, subject, history, event, defer=defer, exact=exact)
    report = after_preview(act, deletion_text.erasure, dry_run=dry_run, yes=yes)
    reply_with_erasure(call, report, receipt)


@command(app, "sweep", "sweep --dry-run")
def sweep(
    call: Invocation,
    dry_run: DryRun = False,
    trust_clock: Annotated[
        bool, typer.Option("--trust-clock", help="Confirm that a jump of the system clock is right.")
    ] = False,
    receipt: ReceiptFile = None,
) -> None:
    """Destroy the keys of what has expired, and finish deferred erasures."""
    from sourcekeep.api.operations import erasures

    receipt = receipt and outputs.writable(receipt)
    report = erasures.sweep(call.as_owner, dry_run=dry_run, trust_clock=trust_clock)
    write_receipt(receipt, report.receipt)
    call.reply(report, deletion_text.sweep)
    if report.incomplete and not dry_run:
        call.exit_status = 1


def reply_with_erasure(call: Invocation, report: Erasure, receipt_file: Path | None) -> None:
    """Write an erasure's receipt if a file was given, and print its report. The command fails if it is incomplete."""
    write_receipt(receipt_file, report.receipt)
    call.reply(report, deletion_text.erasure)
    if report.incomplete:
        call.exit_status = 1


def write_receipt(path: Path | None, receipt: Receipt | None) -> None:
    """Write a receipt to a file, if there are both."""
    if path is None or receipt is None:
        return
    try:
        outputs.write_json(path, receipt)
    except OSError as error:
        message = f"The deletion is done, but its receipt could not be written to {path}: {error.strerror}."
        raise StorageFailure(message, f"sourcekeep receipt show {receipt['id']}") from error
