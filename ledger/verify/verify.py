"""Verify a ledger, and put the damage that is found on record, where verdicts see it.

1. Finish any deletion that was interrupted, so that what it left is not taken for damage.
2. Run every check on one view of the ledger.
3. Record the damage, and the verification itself.

Writers go on meanwhile. If one of them deletes something, the steps are repeated with the writers held off.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import IntegrityFailure, KeyMissing, OutOfStep, SourcekeepError
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import database
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.ledger.deletion import shredding
from sourcekeep.ledger.histories import damage_records, kept_totals
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.verify import item_checks, log_checks, row_checks, signed_documents
from sourcekeep.ledger.verify.findings import Findings, Verification

TotalsCheck = Callable[[Transaction, Findings], None]


@dataclass(frozen=True)
class Scope:
    """What a verification is asked besides the checks of the ledger itself."""

    check_totals: TotalsCheck  # The ledger keeps the stores' running totals, but only repair/ can count them.
    checkpoint: str | None = None  # one that the log must extend
    only_tenant: str | None = None  # the one tenant whose stores may be named


def verify(ledger: Ledger, permit: Permit, scope: Scope) -> Verification:
    """Check the whole ledger. Lost keys and damage are reported, not raised."""
    if permit.fault:
        return failure(permit.fault)
    try:
        Keyring.load(ledger.keystore)  # The keys that the ledger has in memory may since have been lost.
        with damage_records.noting_unsoundness(ledger):
            report = _attempt(ledger, permit, scope)
            while report is None:
                with ledger.exclusive():
                    report = _attempt(ledger, permit, scope)
            return report
    except (IntegrityFailure, KeyMissing) as error:
        return failure(error)


def failure(error: SourcekeepError) -> Verification:
    """Return the report of a verification that an error kept from running."""
    findings = Findings()
    findings.add_error(error)
    return findings.report()


def _attempt(ledger: Ledger, permit: Permit, scope: Scope) -> Verification | None:
    """Take the three steps. Return None if a deletion came between them."""
    _finish_deletions(ledger)  # 1

    findings = Findings(scope.only_tenant)
    with ledger.read() as tx:
        ledger.update_journals()
        deleted_through = tx.state.shred_through
        damage = _run_checks(tx, findings, scope)  # 2
    report = findings.report()

    with ledger.write() as tx:
        if tx.state.shred_through != deleted_through:
            return None
        _record(tx, permit, report, damage)  # 3
    return report


def _finish_deletions(ledger: Ledger) -> None:
    try:
        shredding.finish_deletions(ledger)
    except OutOfStep:
        raise
    except IntegrityFailure:
        return  # The checks will say what stands in its way.


def _run_checks(tx: Transaction, findings: Findings, scope: Scope) -> dict[int, int]:
    """Run every check, and return the damage that is to go on record. A check that does not finish counts as failed."""
    damage = {damage_records.ROWS_ALTERED: 1, damage_records.DATABASE_UNSOUND: 1}
    with _noting_failure(findings):
        if row_checks.check_guarded_rows(tx, findings):
            damage[damage_records.ROWS_ALTERED] = 0
    if not database.is_sound(tx.db):
        findings.add("database", "SQLite finds the database's structure damaged.", RESTORE_LEDGER)
    with _noting_failure(findings):
        log_checks.check_tree(tx, findings)
    with _noting_failure(findings):
        log_checks.check_acts(tx, findings)
    with _noting_failure(findings):
        damage |= log_checks.check_events(tx, findings)
        damage[damage_records.DATABASE_UNSOUND] = 0
    with _noting_failure(findings):
        row_checks.check_destroyed_keys(tx, findings)
    with _noting_failure(findings):
        item_checks.check_items(tx, findings)
    if findings.report().ok:  # Other damage would make the totals differ too.
        with _noting_failure(findings):
            scope.check_totals(tx, findings)
    if scope.checkpoint is not None:
        with _noting_failure(findings):
            signed_documents.check_checkpoint(tx, findings, scope.checkpoint)
    return damage


@contextmanager
def _noting_failure(findings: Findings) -> Iterator[None]:
    """Turn a check's failure into a finding. It must not cost what the others find, on which verdicts rest."""
    try:
        yield
    except (TypeError, ValueError, AttributeError, KeyError):  # SQLite lets a column hold any value.
        findings.add("malformed", "A row holds a value of the wrong kind.", RESTORE_LEDGER)
    except guarded.Altered as error:
        # The comparison with the journal may have said already which row it is.
        if not findings.any_mended_by(error.next_step):
            findings.add_error(error)
    except IntegrityFailure as error:
        findings.add_error(error)


def _record(tx: Transaction, permit: Permit, report: Verification, damage: dict[int, int]) -> None:
    damage_records.record_damage(tx, damage)
    tx.state.verified = tx.now
    if not report.ok:  # The next verdict and the next repair of each store must then look at everything.
        for store_id in tx.db.execute(select(col(StoreRow.id))).scalars().all():
            kept_totals.forget(tx, store_id, items_doubted=True)
    codes = [finding.code for finding in report.findings]
    trail_is_damaged = any(code.startswith(("log_", "act_")) for code in codes)
    if not trail_is_damaged:
        tx.record(permit, "verify", ok=report.ok, findings=codes)
