"""Check every sealed value, commitment and checkpoint of a ledger."""

from contextlib import ExitStack, nullcontext
from typing import Any

import orjson

from sourcekeep.errors import IntegrityFailure, KeyMissing, OutOfStep, SourcekeepError
from sourcekeep.ledger import database, events, log_checks, receipts, row_checks, shredding
from sourcekeep.ledger.checkpoints import Checkpoint, Verifier
from sourcekeep.ledger.core import Caller, Ledger, Transaction
from sourcekeep.ledger.database import RESTORE_LEDGER
from sourcekeep.ledger.findings import Findings, Verification
from sourcekeep.ledger.keyring import Keyring
from sourcekeep.ledger.tables import JOURNALED


def verify(
    ledger: Ledger, caller: Caller, checkpoint: str | None = None, only_tenant: str | None = None
) -> Verification:
    """Writers go on meanwhile. If one of them deletes something, the check runs again with them held off."""
    try:
        ledger.authorize(caller, "verify")
        Keyring.load(ledger.keystore)
        attempts = (_attempt(ledger, caller, checkpoint, Findings(only_tenant), alone=alone) for alone in (False, True))
        return next(filter(None, attempts))
    except (IntegrityFailure, KeyMissing) as error:
        return failure(error)


def verify_receipt(text: str, verifier: Verifier) -> Verification:
    """`text` is a receipt or a drill's signed report, alone or within the reply of the command that made it."""
    findings = Findings()
    fault = receipts.fault(_within(text, "receipt", "report"), verifier)
    findings.checked["receipts"] = 1
    findings.add("receipt", f"The receipt is not valid: {fault}.", "sourcekeep receipt show ID", bool(fault))
    return findings.report()


def _within(text: str, *keys: str) -> Any:
    try:
        data = orjson.loads(text)
    except orjson.JSONDecodeError:
        return text
    return (
        next((data[key] for key in keys if key in data), data)
        if isinstance(data, dict) and "signature" not in data
        else data
    )


def failure(error: SourcekeepError) -> Verification:
    findings = Findings()
    mend = error.next_step if error.next_step not in (None, "sourcekeep verify") else None
    findings.add(error.code, error.message, mend or RESTORE_LEDGER)
    return findings.report()


def _attempt(
    ledger: Ledger, caller: Caller, checkpoint: str | None, findings: Findings, *, alone: bool
) -> Verification | None:
    with ledger.exclusive() if alone else nullcontext():
        with ExitStack() as stack:
            with ledger.exclusive():  # so that the journal and the snapshot are of one moment
                _finish_deletions(ledger)
                tx = stack.enter_context(ledger.read())
                ledger.update_journals()
                journaled = [(m, row_checks.journaled_digests(j, m)) for j in ledger.journals for m in JOURNALED]
            deleted_through = tx.state.shred_through
            try:
                for model, rows in journaled:
                    row_checks.check_governance(tx, model, rows, findings)
                damage = _check(tx, checkpoint, findings)
            except (TypeError, ValueError, AttributeError, KeyError):  # SQLite lets a column hold any value
                findings.add("malformed", "A row holds a value of the wrong kind.", RESTORE_LEDGER)
                damage = {}
        report = findings.report()
        with ledger.write() as tx:
            if tx.state.shred_through != deleted_through:
                return None
            altered = any(finding.code.startswith(("segments_", "malformed")) for finding in report.findings)
            events.record_damage(tx, damage | {events.SEGMENTS_ALTERED: int(altered)})
            tx.state.verified = tx.now
            if not any(finding.code.startswith(("log_", "act_")) for finding in report.findings):
                tx.record(caller, "verify", ok=report.ok, findings=[finding.code for finding in report.findings])
    return report


def _finish_deletions(ledger: Ledger) -> None:
    try:
        shredding.finish_deletions(ledger)
    except OutOfStep:
        raise
    except IntegrityFailure:
        return  # the checks will say what stands in its way


def _check(tx: Transaction, checkpoint: str | None, findings: Findings) -> dict[int, int]:
    if not database.is_sound(tx.db):
        findings.add("database", "SQLite finds the database's structure damaged.", RESTORE_LEDGER)
    log_checks.check_tree(tx, findings)
    log_checks.check_acts(tx, findings)
    damage = log_checks.check_events(tx, findings)
    row_checks.check_destroyed(tx, findings)
    row_checks.check_stores(tx, findings)
    if checkpoint is not None:
        _check_checkpoint(tx, checkpoint, findings)
    return damage


def _check_checkpoint(tx: Transaction, note: str, findings: Findings) -> None:
    try:
        old = Checkpoint.open(
            str(_within(note, "checkpoint")).replace("\r\n", "\n").strip() + "\n", tx.ledger.signer.verifier
        )
    except ValueError:
        findings.add("checkpoint", "The checkpoint was changed, or is not this ledger's.", "sourcekeep checkpoint")
        return
    if old.size > tx.log.size or tx.log.root(old.size) != old.root:
        cause = "was cut or rewritten" if old.origin == tx.state.origin else "was restored from a backup older than it"
        findings.add("checkpoint", f"The log does not extend the checkpoint: it {cause}.", RESTORE_LEDGER)
