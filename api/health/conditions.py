"""The conditions that metrics, webhooks and `doctor` warn of."""

from dataclasses import dataclass

from sourcekeep.api.operations import verdicts
from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import IntegrityFailure, KeyMissing
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.db.tables import SinkRow, StoreRow
from sourcekeep.ledger.deletion import erasure_requests, expiry, purging
from sourcekeep.repair.stores import schedules
from sourcekeep.repair.stores.options import StoreOptions
from sourcekeep.results import Verdict

_LEAST_GRACE = 300


@dataclass(frozen=True)
class StoreCondition:
    id: str
    name: str  # its id, if its name may be a person's
    kind: str
    verdict: Verdict
    drill_failed: bool
    drill_overdue: bool
    expiring: bool


@dataclass(frozen=True)
class Conditions:
    stores: list[StoreCondition]
    sweep_overdue_seconds: float  # 0 unless keys have outlived their deadline by more than a sweep or two
    unpurged_sinks: list[str]  # they did not answer, and may hold what was deleted
    open_requests: list[str]  # the ids of erasure requests, oldest first
    oldest_request_seconds: float
    clock_jump_seconds: float  # how far a doubted system clock is ahead of the ledger's time, or else 0


@operation("verdict.read", reports_faults=True)
def observe(call: Permitted, *, reread: bool = False) -> Conditions:
    """Return the tenant's conditions. Without `reread`, adopted stores are taken as they were last read."""
    service, caller = call.service, call.caller
    with service.ledger.unchecked() as tx:
        rows, now = guarded.rows(tx, StoreRow, StoreRow.tenant == caller.tenant, order=StoreRow.name), tx.now
        unpurged = [row.name for row in purging.listed(tx, SinkRow.tenant == caller.tenant) if row.fault]
        requests = erasure_requests.still_open(tx, caller.tenant)
    return Conditions(
        [_store(call, row, now, reread) for row in rows if call.may_use_store("verdict.read", row.name)],
        _sweep_overdue(service, caller.tenant),
        unpurged,
        [request.id for request in requests],
        now - requests[0].created if requests else 0.0,
        tx.clock.jump,
    )


def _store(call: Call, row: StoreRow, now: float, reread: bool) -> StoreCondition:
    verdict = verdicts.recoverable(call, row.name, reread=reread)
    options, drill = StoreOptions.of_stored(row.options), verdict.last_drill
    scheduled = bool(options.drill_every or options.drill_cron)
    # Overdue is when a second turn has come, with none taken.
    overdue = scheduled and now > schedules.fresh_until(options, parse_time(drill.at) + 1 if drill else row.created)
    expiring = (
        verdict.valid_until is not None
        and parse_time(verdict.valid_until) - now <= call.service.settings.alerts.expiry_warning
    )
    return StoreCondition(
        row.id, row.public_name, row.kind, verdict, bool(drill and not drill.passed), overdue, expiring
    )


def _sweep_overdue(service: Service, tenant: str) -> float:
    try:
        with service.ledger.read() as tx:
            late = expiry.overdue_seconds(tx, tenant)
    except (KeyMissing, IntegrityFailure):
        return 0.0  # every verdict reports that
    return late if late > max(2 * service.settings.sweep.every, _LEAST_GRACE) else 0.0
