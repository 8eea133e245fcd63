"""The conditions that metrics, webhooks, the console and `doctor` warn of."""

from dataclasses import dataclass

from sourcekeep.api.health import backup_health, budget_health, watch_health
from sourcekeep.api.health.watch_health import WatchHealth
from sourcekeep.api.operations import verdicts
from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.errors import IntegrityFailure, KeyMissing
from sourcekeep.ledger.base.times import parse_duration, parse_time
from sourcekeep.ledger.deletion import expiry
from sourcekeep.repair.quality.gates import Gate
from sourcekeep.repair.stores import schedules
from sourcekeep.repair.upkeep import health_records
from sourcekeep.repair.upkeep.health_records import ListedStore
from sourcekeep.results import LastDrill, Verdict

_SWEEPS_OF_GRACE = 2
_LEAST_GRACE_SECONDS = 300
_REFRESHES_OF_GRACE = 2
_LEAST_REFRESH_GRACE_SECONDS = 10


@dataclass(frozen=True)
class StoreCondition:
    """One store's verdict, and what about it needs attention."""

    id: str
    name: str  # its id, if its name may be a person's
    kind: str
    verdict: Verdict
    drill_failed: bool
    drill_overdue: bool
    expiring: bool  # whether required evidence expires within alerts.expiry_warning
    behind_seconds: float  # for at least how long its items have lacked an event
    refresh_overdue: bool
    gates: list[Gate]  # of the last drill


@dataclass(frozen=True)
class Conditions:
    """How one tenant stands."""

    stores: list[StoreCondition]  # those that the caller may see
    hides_stores: bool  # whether there are others
    sweep_overdue_seconds: float  # 0 unless keys have outlived their deadline by more than a sweep or two
    unpurged_sinks: list[str]  # They did not answer, and may hold what was deleted.
    watches: list[WatchHealth]
    open_requests: list[str]  # the ids of erasure requests, oldest first
    overdue_requests: list[str]  # those of them that are past their due date
    oldest_request_seconds: float
    clock_jump_seconds: float  # how far a doubted system clock is ahead of the ledger's time, or else 0
    failed_backups: list[str]  # `data` and `keys`, if the last scheduled backup of that failed
    overdue_backups: list[str]  # `data` and `keys`, if there is no backup of that or it is old
    rehearsal_failed: bool
    last_backup_time: float | None  # of the data
    backup_age: float | None  # in seconds
    key_backup_age: float | None
    budget_exhausted_until: str | None  # the end of the month, if its budget has run out


@operation("verdict.read", reports_faults=True)
def observe(call: Permitted) -> Conditions:
    """Return the tenant's conditions."""
    with call.ledger.unchecked() as tx:
        now = tx.now
        clock_jump = tx.clock.jump
        stores = health_records.list_stores(tx, call.tenant)
        unpurged_sinks = health_records.unpurged_sinks(tx, call.tenant)
        requests = health_records.open_requests(tx, call.tenant)

    visible = [store for store in stores if call.may_use_store("verdict.read", store.name)]
    oldest_request_seconds = 0.0
    if requests:
        oldest_request_seconds = now - requests[0].created
    data_backups, key_backups = backup_health.observe(call.service)

    return Conditions(
        stores=[_store_condition(call, store, now) for store in visible],
        hides_stores=len(visible) < len(stores),
        sweep_overdue_seconds=_sweep_overdue_seconds(call),
        unpurged_sinks=unpurged_sinks,
        watches=watch_health.observe(call.service, call.tenant),
        open_requests=[request.id for request in requests],
        overdue_requests=[request.id for request in requests if request.overdue],
        oldest_request_seconds=oldest_request_seconds,
        clock_jump_seconds=clock_jump,
        failed_backups=[backups.kind for backups in (data_backups, key_backups) if backups.failure],
        overdue_backups=[backups.kind for backups in (data_backups, key_backups) if backups.overdue],
        rehearsal_failed=bool(backup_health.observe_rehearsal(call.service).failure),
        last_backup_time=data_backups.last.made if data_backups.last else None,
        backup_age=now - data_backups.last.made if data_backups.last else None,
        key_backup_age=now - key_backups.last.made if key_backups.last else None,
        budget_exhausted_until=budget_health.exhausted_until(call.service),
    )


def _store_condition(call: Call, store: ListedStore, now: float) -> StoreCondition:
    verdict = verdicts.recoverable(call, store.name)
    last_drill = verdict.last_drill
    warn_until = now + call.service.settings.alerts.expiry_warning
    expiring = verdict.valid_until is not None and parse_time(verdict.valid_until) <= warn_until
    behind_seconds = 0.0
    if verdict.behind_since:
        behind_seconds = max(0.0, now - parse_time(verdict.behind_since))
    gates = []
    if last_drill:
        with call.ledger.unchecked() as tx:
            gates = health_records.last_drill_gates(tx, store.id)

    return StoreCondition(
        id=store.id,
        name=store.public_name,
        kind=store.kind,
        verdict=verdict,
        drill_failed=last_drill is not None and not last_drill.passed,
        drill_overdue=_is_drill_overdue(store, last_drill, now),
        expiring=expiring and not verdict.rolling,  # In a rolling store something always is, and it does no harm.
        behind_seconds=behind_seconds,
        refresh_overdue=_is_refresh_overdue(store, behind_seconds),
        gates=gates,
    )


def _is_drill_overdue(store: ListedStore, last_drill: LastDrill | None, now: float) -> bool:
    """Return whether a second scheduled turn has come, with none taken."""
    options = store.options()
    if not (options.drill_every or options.drill_cron):
        return False
    waiting_since = store.created
    if last_drill:
        waiting_since = parse_time(last_drill.at) + 1  # Its time was rounded down to the second.
    return now > schedules.fresh_until(options, waiting_since)


def _is_refresh_overdue(store: ListedStore, behind_seconds: float) -> bool:
    """Return whether an event has waited for two scheduled refreshes."""
    if not behind_seconds:
        return False
    interval = store.options().refresh_every
    if not interval:
        return False
    return behind_seconds > max(_REFRESHES_OF_GRACE * parse_duration(interval), _LEAST_REFRESH_GRACE_SECONDS)


def _sweep_overdue_seconds(call: Call) -> float:
    try:
        with call.ledger.read() as tx:
            overdue = expiry.overdue_seconds(tx, call.tenant)
    except (KeyMissing, IntegrityFailure):
        return 0.0  # Every verdict reports that.
    grace = max(_SWEEPS_OF_GRACE * call.service.settings.sweep.every, _LEAST_GRACE_SECONDS)
    if overdue <= grace:
        return 0.0
    return overdue
