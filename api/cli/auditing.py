"""Commands: verify, checkpoint, proof, audit, and receipt list and show."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.invocation import Invocation, Subject, app, command, group, warn
from sourcekeep.api.presenters import rendering
from sourcekeep.errors import IntegrityFailure, UsageError

if TYPE_CHECKING:
    from sourcekeep.ledger.verify.findings import Verification


@command(app, "verify", "verify --receipt receipt.json --key VERIFIER_KEY")
def verify(
    call: Invocation,
    checkpoint: Annotated[
        Path | None, typer.Option(metavar="FILE", help="An earlier checkpoint that the log must extend.")
    ] = None,
    receipt: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Check a receipt or a drill's report instead.")
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="VERIFIER_KEY", help="With it, a receipt needs no ledger.")] = None,
) -> None:
    """Check every sealed value, commitment and checkpoint. Exits 7 on any finding."""
    from sourcekeep.api.operations import oversight
    from sourcekeep.ledger.verify import verify as checks

    if (key and not receipt) or (receipt and checkpoint):
        raise UsageError("--key goes with --receipt, and --checkpoint with neither.", "sourcekeep verify --help")
    if receipt:
        report = _receipt(inputs.text_of(receipt), key or str(call.ledger.signer.verifier))
    else:
        note = inputs.text_of(checkpoint) if checkpoint else None
        try:
            report = oversight.verify_ledger(call.as_owner, note)
        except IntegrityFailure as error:  # the database does not even open
            report = checks.failure(error)
    call.reply(report, rendering.verification, 0 if report.ok else 7)


def _receipt(text: str, key: str) -> "Verification":
    from sourcekeep.ledger.log.checkpoints import Verifier
    from sourcekeep.ledger.verify.verify import verify_receipt

    try:
        return verify_receipt(
            text, Verifier.parse(key if key.count("+") > 1 or not Path(key).is_file() else inputs.text_of(Path(key)))
        )
    except ValueError:
        raise UsageError("--key is not a verifier key.", "take it from: sourcekeep checkpoint") from None


@command(app, "checkpoint", "checkpoint > checkpoint.txt")
def checkpoint(call: Invocation) -> None:
    """Print the log's signed checkpoint, and (on standard error) the key that verifies it."""
    from sourcekeep.api.operations import oversight

    signed = oversight.checkpoint(call.as_owner)
    call.reply(signed, signed.checkpoint.removesuffix("\n"))
    if not call.as_json:
        warn(f"Verifier key: {signed.verifier_key}")


@command(app, "proof", "proof --index 17")
def proof(
    call: Invocation,
    index: Annotated[int | None, typer.Option(help="Prove that this leaf is in the log.")] = None,
    old_size: Annotated[int | None, typer.Option(help="Prove that the log extends its state at this size.")] = None,
    size: Annotated[int | None, typer.Option(help="The size of the checkpoint to prove against. Default: now.")] = None,
) -> None:
    """Print an RFC 6962 inclusion or consistency proof."""
    from sourcekeep.api.operations import oversight

    call.as_json = True
    if index is not None and old_size is None:
        call.reply(oversight.prove_inclusion(call.as_owner, index, size), "")
    elif old_size is not None and index is None:
        call.reply(oversight.prove_consistency(call.as_owner, old_size, size), "")
    else:
        raise UsageError("Give --index or --old-size, and not both.", "sourcekeep proof --help")


@command(app, "audit", "audit --subject alice --since 30d --out audit.jsonl")
def audit(
    call: Invocation,
    action: Annotated[str | None, typer.Option(help="Such as events.read, search, denied or erase.")] = None,
    principal: Annotated[str | None, typer.Option(help="A token's id, owner or scheduler.")] = None,
    subject: Subject = None,
    since: Annotated[str | None, typer.Option(help="A time, or a duration ago.")] = None,
    until: Annotated[str | None, typer.Option(help="A time, or a duration ago.")] = None,
    out: Annotated[Path | None, typer.Option(metavar="FILE", help="Export it as JSON Lines.")] = None,
) -> None:
    """Print or export the audit trail."""
    from sourcekeep.api.operations import oversight

    out = out and inputs.writable(out)
    page = oversight.audit_trail(
        call.as_owner,
        action=action,
        principal=principal,
        subject=subject,
        since=since,
        until=until,
    )
    if out:
        inputs.write_json(out, page.entries, lines=True)
        return call.reply(
            {"file": str(out), "entries": len(page.entries)},
            f"Wrote {rendering.count(len(page.entries), 'entry')} to {out}.",
        )
    rows = (
        (
            e.index,
            e.time,
            e.principal,
            e.purpose,
            e.action,
            " ".join(f"{k}={v}" for k, v in e.details.items() if v and isinstance(v, str | int))[:100],
        )
        for e in page.entries
    )
    return call.reply(
        page,
        lambda _: rendering.table(
            ["INDEX", "TIME", "PRINCIPAL", "PURPOSE", "ACTION", "DETAILS"], rows, "No entry matches."
        ),
    )


receipt_group = group(app, "receipt", "The signed receipts of erasures and sweeps.")


@command(receipt_group, "list", "receipt list")
def list_receipts(call: Invocation) -> None:
    """List the receipts."""
    from sourcekeep.api.operations import receipts

    page = receipts.list_receipts(call.as_owner)
    rows = [
        [each[name] for name in ("id", "time", "kind", "status", "principal", "events", "items")]
        for each in page.receipts
    ]
    call.reply(
        page,
        rendering.table(
            ["RECEIPT", "TIME", "KIND", "STATUS", "ASKED BY", "EVENTS", "ITEMS"], rows, "Nothing has been deleted."
        ),
    )


@command(receipt_group, "show", "receipt show er_4kq7m2x9wtab > receipt.json")
def show_receipt(call: Invocation, receipt_id: Annotated[str, typer.Argument(metavar="ID")]) -> None:
    """Print a receipt, as JSON."""
    from sourcekeep.api.operations import receipts

    call.as_json = True
    call.reply(receipts.get_receipt(call.as_owner, receipt_id), "")
