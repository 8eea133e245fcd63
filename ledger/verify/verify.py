"""Check every sealed value, commitment and checkpoint of a ledger."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import orjson

from sourcekeep.errors import IntegrityFailure, KeyMissing, OutOfStep, SourcekeepError
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import database
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.deletion import shredding
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.log import statements
from sourcekeep.ledger.log.checkpoints import Checkpoint, Verifier
from sourcekeep.ledger.verify import log_checks, row_checks
from sourcekeep.ledger.verify.findings import Findings, Verification


def verify(
    ledger: Ledger, permit: Permit, checkpoint: str | None = None, only_tenant: str | None = None
) -> Verification:
    """Writers go on meanwhile. If one of them deletes something, the check runs again with them held off."""
    if permit.fault:
        return failure(permit.fault)
    try:
        Keyring.load(ledger.keystore)
        attempts = (_attempt(ledger, permit, checkpoint, Findings(only_tenant), alone=alone) for alone in (False, True))
        with events.noting_unsoundness(ledger):
            return next(filter(None, attempts))
    except (IntegrityFailure, KeyMissing) as error:
        return failure(error)


def verify_receipt(text: str, verifier: Verifier) -> Verification:
    """`text` is a receipt or a drill's signed report, alone or within the reply of the command that made it."""
    findings = Findings()
    fault = statements.find_fault(_within(text, "receipt", "report"), verifier)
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
    _note(error, findings := Findings())
    return findings.report()


def _note(error: SourcekeepError, findings: Findings) -> None:
    mend = error.next_step if error.next_step not in (None, "sourcekeep verify") else None
    findings.add(error.code, error.message, mend or RESTORE_LEDGER)


def _attempt(
    ledger: Ledger, permit: Permit, checkpoint: str | None, findings: Findings, *, alone: bool
) -> Verification | None:
    with ledger.exclusive() if alone else nullcontext():
        _finish_deletions(ledger)
        with ledger.read() as tx:
            ledger.update_journals()
            deleted_through = tx.state.shred_through
            damage = _check(tx, checkpoint, findings)
        report = findings.report()
        with ledger.write() as tx:
            if tx.state.shred_through != deleted_through:
                return None
            events.record_damage(tx, damage)
            tx.state.verified = tx.now
            if not any(finding.code.startswith(("log_", "act_")) for finding in report.findings):
                tx.record(permit, "verify", ok=report.ok, findings=[finding.code for finding in report.findings])
    return report


def _finish_deletions(ledger: Ledger) -> None:
    try:
        shredding.finish_deletions(ledger)
    except OutOfStep:
        raise
    except IntegrityFailure:
        return  # the checks will say what stands in its way


def _check(tx: Transaction, checkpoint: str | None, findings: Findings) -> dict[int, int]:
    """Gives the damage that is to go on record. A check that does not finish counts as failed."""
    damage = {events.ROWS_ALTERED: 1, events.DATABASE_UNSOUND: 1}
    with _noting_failure(findings):
        damage[events.ROWS_ALTERED] = int(not row_checks.check_guarded(tx, findings))
    if not database.is_sound(tx.db):
        findings.add("database", "SQLite finds the database's structure damaged.", RESTORE_LEDGER)
    for check in (log_checks.check_tree, log_checks.check_acts):
        with _noting_failure(findings):
            check(tx, findings)
    with _noting_failure(findings):
        damage |= log_checks.check_events(tx, findings) | {events.DATABASE_UNSOUND: 0}
    for check in (row_checks.check_destroyed, row_checks.check_items):
        with _noting_failure(findings):
            check(tx, findings)
    if checkpoint is not None:
        with _noting_failure(findings):
            _check_checkpoint(tx, checkpoint, findings)
    return damage


@contextmanager
def _noting_failure(findings: Findings) -> Iterator[None]:
    """A check that cannot finish must not cost what the others find, on which verdicts rest."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, KeyError):  # SQLite lets a column hold any value
        findings.add("malformed", "A row holds a value of the wrong kind.", RESTORE_LEDGER)
    except guarded.Altered as error:
        if not findings.has(error.next_step):  # otherwise the comparison with the journal has said which row it is
            _note(error, findings)
    except IntegrityFailure as error:
        _note(error, findings)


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
