"""Operations for auditors: verification, the audit trail, and proofs about the log."""

from functools import partial

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.access import audit, proofs
from sourcekeep.ledger.access.audit import AuditFilter, AuditPage, LastVerification
from sourcekeep.ledger.access.proofs import ConsistencyProof, InclusionProof, SignedCheckpoint
from sourcekeep.ledger.base.times import last_moment, moment
from sourcekeep.ledger.verify import verify
from sourcekeep.ledger.verify.findings import Verification
from sourcekeep.repair.operations import period_reports
from sourcekeep.repair.verdict import totals_check
from sourcekeep.results import PeriodReport


@operation("verify", reports_faults=True)
def verify_ledger(call: Permitted, checkpoint: str | None = None) -> Verification:
    """Check the whole ledger, and that it extends the checkpoint if one is given.

    Only the owner is told more of other tenants than that they have findings.
    """
    only_tenant = None if call.caller.principal.is_owner else call.tenant
    scope = verify.Scope(partial(totals_check.check_totals, call.runtime), checkpoint, only_tenant)
    return verify.verify(call.ledger, call.permit, scope)


@operation("audit.read")
def audit_trail(
    call: Permitted,
    *,
    action: str | None = None,
    principal: str | None = None,
    subject: str | None = None,
    since: str | None = None,
    until: str | None = None,
    after: int = -1,
    limit: int | None = None,
    newest_first: bool = False,
) -> AuditPage:
    """Return one page of the acts that match.

    `since` and `until` are times, or durations ago. A date as `until` takes in that whole day.
    """
    clock = call.ledger.config.clock
    wanted = AuditFilter(
        action=action,
        principal=principal,
        subject=subject,
        since=moment(since, clock, direction=-1),
        until=last_moment(until, clock),
    )
    return audit.trail(call.ledger, call.permit, wanted, after=after, limit=limit, newest_first=newest_first)


@operation("audit.read")
def period_report(call: Permitted, since: str, until: str | None = None) -> PeriodReport:
    """Sign a report of the tenant's verdicts, drills, erasures, holds and restores. The times are as for the trail."""
    clock = call.ledger.config.clock
    start = moment(since, clock, direction=-1) or 0
    return period_reports.sign(call.ledger, call.permit, start, last_moment(until, clock))


@operation("audit.read")
def last_verification(call: Permitted) -> LastVerification:
    """Return the last verification on record. Raise if the keys are gone, since that could not have been recorded."""
    call.ledger.check_keys()
    return audit.last_verification(call.ledger, call.permit)


@operation("log.read")
def checkpoint(call: Permitted) -> SignedCheckpoint:
    """Return the log's signed checkpoint, and the key that verifies it."""
    return proofs.checkpoint(call.ledger, call.permit)


@operation("log.read")
def prove_inclusion(call: Permitted, index: int, size: int | None = None) -> InclusionProof:
    """Prove that a leaf is in the log as it was at `size`, or as it is now."""
    return proofs.inclusion(call.ledger, call.permit, index, size)


@operation("log.read")
def prove_consistency(call: Permitted, old_size: int, size: int | None = None) -> ConsistencyProof:
    """Prove that the log at `size`, or as it is now, extends the log at `old_size`."""
    return proofs.consistency(call.ledger, call.permit, old_size, size)
