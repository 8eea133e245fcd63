"""Commands that destroy data: erase and sweep."""

import sys
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from sourcekeep.api.cli import inputs, outputs
from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, Exact, History, ReceiptFile, Subject, Yes
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import deletion_text, erasure_list_text
from sourcekeep.errors import Denied, StorageFailure, UsageError
from sourcekeep.results import Erasure, Receipt


@command(app, "erase", "erase --subject alice --receipt receipt.json")
def erase(
    call: Invocation,
    subject: Subject = None,
    history: History = None,
    event: Annotated[str | None, typer.Option(metavar="ID", help="One event of that history.")] = None,
    subjects_from: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Erase each subject in this file, one a line; - reads a pipe.")
    ] = None,
    dry_run: DryRun = False,
    defer: Annotated[
        bool, typer.Option("--defer", help="If a hold or minimum blocks it: restrict now, erase later.")
    ] = False,
    exact: Exact = False,
    yes: Yes = False,
    receipt: ReceiptFile = None,
    receipt_folder: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="With --subjects-from: also write each receipt here.")
    ] = None,
) -> None:
    """Erase a subject, a list of them, a history or an event, with all that was derived from it, for good."""
    from sourcekeep.api.operations import erasures

    if subjects_from:
        if subject or history or event:
            raise UsageError("A list names whole subjects.", "leave out --subject, --history and --event")
        if receipt:
            raise UsageError("Each subject of a list has a receipt.", "use --receipt-folder in place of --receipt")
        _erase_list(call, subjects_from, receipt_folder, defer=defer, exact=exact, dry_run=dry_run, yes=yes)
        return
    if receipt_folder:
        raise UsageError("--receipt-folder is for --subjects-from.", "use --receipt")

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


def _erase_list(
    call: Invocation, file: Path, receipt_folder: Path | None, *, defer: bool, exact: bool, dry_run: bool, yes: bool
) -> None:
    from sourcekeep.api.operations import erasure_lists
    from sourcekeep.ledger.importers.subject_lists import read_subjects

    content = sys.stdin.buffer.read() if str(file) == "-" else inputs.read_bytes(file)
    subjects = read_subjects(content)
    if receipt_folder and not dry_run:
        receipt_folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        outputs.writable(receipt_folder / "receipt.json")

    act = partial(erasure_lists.erase_subjects, call.as_owner, subjects, defer=defer, exact=exact)
    report = after_preview(act, erasure_list_text.list_erasure, dry_run=dry_run, yes=yes)
    for outcome in report.subjects:
        if receipt_folder and outcome.receipt:
            write_receipt(receipt_folder / f"{outcome.receipt['id']}.json", outcome.receipt)
    call.reply(report, erasure_list_text.list_erasure)

    if any(outcome.outcome == "blocked" for outcome in report.subjects):
        call.exit_status = Denied.exit_status
    elif report.incomplete:
        call.exit_status = 1
