"""Operations that say whether a store can be recovered, now and later."""

from collections.abc import Callable
from functools import cache

from sourcekeep.api.operations.calls import Permitted, call_as_owner, operation
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import IntegrityFailure, KeyMissing, StorageFailure
from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.base.times import moment
from sourcekeep.ledger.core import gate
from sourcekeep.policy.decisions import Topic
from sourcekeep.repair.operations import outlook
from sourcekeep.repair.operations.outlook import Outlook
from sourcekeep.repair.upkeep import health_records, timetable
from sourcekeep.repair.verdict import by_subject, recoverability
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.repair.verdict.verdict import EXIT_STATUS
from sourcekeep.results import Status, StoreVerdict, StoreVerdicts, SubjectVerdicts, Verdict


@operation("verdict.read", reports_faults=True)
def recoverable(
    call: Permitted,
    store: str,
    subject: str | None = None,
    generation: int | None = None,
    at: str | None = None,
) -> Verdict:
    """Return the verdict on a store, or on one subject in it.

    `at` is a time, or a duration from now, to forecast for. An adopted store is taken as it was last read.
    """
    forecast_time = moment(at, call.ledger.config.clock, +1)
    return recoverability.recoverable(call.runtime, call.permit, store, subject, generation, forecast_time)


@operation("verdict.read", reports_faults=True)
def recoverable_all(call: Permitted, at: str | None = None) -> StoreVerdicts:
    """Return the verdict on each of the tenant's stores that the caller may ask about, and the worst of all."""
    with call.ledger.unchecked() as tx:
        listed = health_records.list_stores(tx, call.tenant)

    lines = []
    for store in listed:
        if call.may_use_store("verdict.read", store.name):
            verdict = recoverable(call, store.name, at=at)
            lines.append(StoreVerdict(call.tenant, store.name, verdict.status, verdict.reasons))
    return _with_worst_status(lines, hides_stores=len(lines) < len(listed))


def recoverable_in_every_tenant(service: Service, purpose: str, at: str | None = None) -> StoreVerdicts:
    """Return the verdict on every store of the ledger, as its owner gets them."""
    tenants = timetable.tenants(service.ledger)
    answers = [recoverable_all(call_as_owner(service, tenant, purpose), at) for tenant in tenants]
    lines = [line for answer in answers for line in answer.stores]
    return _with_worst_status(lines, hides_stores=any(answer.hides_stores for answer in answers))


@operation("verdict.read", reports_faults=True)
def recoverable_by_subject(
    call: Permitted, store: str, wanted: by_subject.Wanted, generation: int | None = None, at: str | None = None
) -> SubjectVerdicts:
    """Return the verdict on a store, with one page of its subjects' verdicts.

    Only a caller who may list histories is given names, and that goes into the audit trail as such a list does.
    """
    may_name = _record_naming(call)

    def add_subjects(verdict: Verdict, counted: StoreTotals) -> Verdict:
        page = by_subject.list_subjects(counted, wanted, may_name)
        return SubjectVerdicts(**vars(verdict), subjects=page.verdicts, next_cursor=page.next_cursor)

    forecast_time = moment(at, call.ledger.config.clock, +1)
    verdict = recoverability.recoverable(
        call.runtime, call.permit, store, None, generation, forecast_time, add_to=add_subjects
    )
    return SubjectVerdicts(**vars(verdict))  # A ledger that cannot be relied on has no subjects to list.


def _record_naming(call: Permitted) -> Callable[[str], bool]:
    """Return what tells whether the caller may be given a name that is kept in a retention class."""
    if call.permit.fault:
        return lambda retention: False
    policy = gate.policy_in_force(call.ledger)

    @cache
    def may_name(retention: str) -> bool:
        return gate.allows(policy, call.caller, "histories.list", Topic(retention=retention))

    if not any(map(may_name, call.ledger.config.classes)):
        return lambda retention: False
    try:
        audited_reads.record_read(call.ledger, call.permit, "histories.list", None, None, selector="tenant")
    except (KeyMissing, IntegrityFailure, StorageFailure):  # No name is given without an entry, but a verdict is.
        return lambda retention: False
    return may_name


@operation("verdict.read")
def store_outlook(call: Permitted, store: str) -> Outlook:
    """Return a store's recent drills, and the evidence that retention will leave it."""
    return outlook.outlook(call.runtime, call.permit, store)


def _with_worst_status(lines: list[StoreVerdict], *, hides_stores: bool) -> StoreVerdicts:
    statuses: list[Status] = [line.status for line in lines]
    if hides_stores:
        statuses.append("unproven")  # Their own verdicts would leak, and leaving them out would be an all-clear.
    return StoreVerdicts(max(statuses, key=EXIT_STATUS.__getitem__, default=None), lines, hides_stores)
