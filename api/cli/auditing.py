"""Commands for auditors: verify, checkpoint, proof, audit and report."""

from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from sourcekeep.api.cli import inputs, outputs, terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import Subject
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import oversight_text
from sourcekeep.api.presenters.layout import count
from sourcekeep.errors import IntegrityFailure, SourcekeepError, UsageError
from sourcekeep.ledger.base import storage

if TYPE_CHECKING:
    from sourcekeep.ledger.verify.findings import Verification

Until = Annotated[str | None, typer.Option(help="A time, a duration ago, or a date, whose whole day is included.")]


@command(app, "verify", "verify --receipt receipt.json --key VERIFIER_KEY")
def verify(
    call: Invocation,
    checkpoint: Annotated[
        str | None, typer.Option(metavar="FILE", help="An earlier checkpoint that the log must extend; may be in S3.")
    ] = None,
    receipt: Annotated[
        str | None, typer.Option(metavar="FILE", help="Check a receipt or a signed report instead; may be in S3.")
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="VERIFIER_KEY", help="With it, a receipt needs no ledger.")] = None,
) -> None:
    """Check every sealed value, commitment and checkpoint. Exits 7 on any finding."""
    if "" in (checkpoint, receipt):  # An empty shell variable must not leave out a check.
        raise UsageError("A file's name is empty.", "sourcekeep verify --help")
    if (key and not receipt) or (receipt and checkpoint):
        raise UsageError("--key goes with --receipt, and --checkpoint with neither.", "sourcekeep verify --help")
    report = _verify_receipt(call, receipt, key) if receipt else _verify_ledger(call, checkpoint)
    call.reply(report, oversight_text.verification)
    if not report.ok:
        call.exit_status = IntegrityFailure.exit_status


def _verify_receipt(call: Invocation, receipt: str, key: str | None) -> "Verification":
    """Check a signed document. A report's page must also show just what the signed JSON in it says."""
    from sourcekeep.api.presenters import report_page
    from sourcekeep.ledger.verify import signed_documents

    text = inputs.read_text(storage.parse(receipt))
    carried = report_page.carried_json(text)
    verification = _verify_signature(call, carried or text, key)
    if verification.ok and carried and not report_page.shows_just(text, carried):
        return signed_documents.page_differs()
    return verification


def _verify_signature(call: Invocation, text: str, key: str | None) -> "Verification":
    from sourcekeep.api.operations import signatures

    if not key:
        return signatures.verify_statement(text, "\n".join(signatures.verifier_keys(call.service)))
    looks_like_key = key.count("+") > 1
    if not looks_like_key and storage.is_file(key_file := storage.parse(key)):
        key = inputs.read_text(key_file)
    report = signatures.verify_statement(text, key)
    if not report.ok:
        with suppress(SourcekeepError):  # If the key's own ledger is here, it knows the keys that came before.
            own_keys = signatures.verifier_keys(call.service)
            if key.strip() in own_keys:
                return signatures.verify_statement(text, "\n".join(own_keys))
    return report


def _verify_ledger(call: Invocation, checkpoint: str | None) -> "Verification":
    from sourcekeep.api.operations import oversight
    from sourcekeep.ledger.verify.verify import failure

    note = None
    if checkpoint:
        note = inputs.read_text(storage.parse(checkpoint))
    try:
        return oversight.verify_ledger(call.as_owner, note)
    except IntegrityFailure as error:  # The database does not even open.
        return failure(error)


@command(app, "checkpoint", "checkpoint > checkpoint.txt")
def checkpoint(call: Invocation) -> None:
    """Print the log's signed checkpoint, and (on standard error) the key that verifies it."""
    from sourcekeep.api.operations import oversight

    signed = oversight.checkpoint(call.as_owner)
    call.reply(signed, signed.checkpoint.removesuffix("\n"))
    if not call.as_json:
        terminal.warn(f"Verifier key: {signed.verifier_key}")
        for key in signed.earlier_keys:
            terminal.warn(f"Earlier key: {key}")


@command(app, "proof", "proof --index 17")
def proof(
    call: Invocation,
    index: Annotated[int | None, typer.Option(help="Prove that this leaf is in the log.")] = None,
    old_size: Annotated[int | None, typer.Option(help="Prove that the log extends its state at this size.")] = None,
    size: Annotated[int | None, typer.Option(help="The size of the checkpoint to prove against. Default: now.")] = None,
) -> None:
    """Print an RFC 6962 inclusion or consistency proof."""
    from sourcekeep.api.operations import oversight

    if index is not None and old_size is None:
        terminal.print_json(oversight.prove_inclusion(call.as_owner, index, size))
    elif old_size is not None and index is None:
        terminal.print_json(oversight.prove_consistency(call.as_owner, old_size, size))
    else:
        raise UsageError("Give --index or --old-size, and not both.", "sourcekeep proof --help")


@command(app, "audit", "audit --subject alice --since 30d --out audit.jsonl")
def audit(
    call: Invocation,
    action: Annotated[
        str | None, typer.Option(help="Only this action, such as events.read, search, denied or erase.")
    ] = None,
    principal: Annotated[
        str | None, typer.Option(help="A token's id or label, a person's id or name, owner or scheduler.")
    ] = None,
    subject: Subject = None,
    since: Annotated[str | None, typer.Option(help="Only entries from this time, or this long ago.")] = None,
    until: Until = None,
    out: Annotated[str | None, typer.Option(metavar="FILE", help="Export it as JSON Lines, here or to s3://.")] = None,
) -> None:
    """Print or export the audit trail."""
    from sourcekeep.api.operations import oversight

    file = None if out is None else outputs.writable_here_or_in_s3(out)
    page = oversight.audit_trail(
        call.as_owner, action=action, principal=principal, subject=subject, since=since, until=until
    )
    if file is None:
        call.reply(page, oversight_text.audit_table)
        return
    outputs.write_json(file, page.entries, lines=True)
    entries = len(page.entries)
    call.reply({"file": str(file), "entries": entries}, f"Wrote {count(entries, 'entry')} to {file}.")


@command(app, "report", "report --since 2026-01-01 --until 2026-03-31 --out first-quarter.html")
def period_report(
    call: Invocation,
    since: Annotated[str, typer.Option(help="A time, a date, or a duration ago.")],
    until: Until = None,
    out: Annotated[
        str | None, typer.Option(metavar="FILE", help="Write it here or to s3://: a page if it ends in .html, or JSON.")
    ] = None,
) -> None:
    """Sign a report for an auditor: how long each store was recoverable, drills, erasures, holds and restores.

    It holds no person's name or text. `verify --receipt` checks both the JSON and the page.
    """
    from sourcekeep.api.operations import oversight
    from sourcekeep.api.presenters import report_page, report_text

    file = None if out is None else outputs.writable_here_or_in_s3(out)
    report = oversight.period_report(call.as_owner, since, until)
    ending = "For the whole signed report, add: --out report.html"
    if file is not None:
        if str(file).lower().endswith((".html", ".htm")):
            storage.write_private(file, report_page.render(report).encode())
        else:
            outputs.write_json(file, report)
        ending = f"Wrote {file}."
    call.reply(report, f"{report_text.summary(report)}\n{ending}")
