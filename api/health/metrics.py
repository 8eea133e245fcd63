"""Prometheus metrics, for each tenant whose verdicts the caller may read. They are computed afresh for each scrape."""

from collections.abc import Callable, Mapping
from typing import Generic, NamedTuple, TypeVar

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from sourcekeep.api.health import conditions
from sourcekeep.api.health.conditions import Conditions, StoreCondition
from sourcekeep.api.health.watch_health import WatchHealth
from sourcekeep.api.operations import spending
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.repair.upkeep import timetable
from sourcekeep.repair.verdict.verdict import EXIT_STATUS
from sourcekeep.results import BudgetStanding, StoreSpending

Measured = TypeVar("Measured")
Labels = TypeVar("Labels", bound=tuple[str, ...])


class _Metric(NamedTuple, Generic[Measured]):
    name: str
    meaning: str
    read: Callable[[Measured], float | None]  # None leaves the sample out.


def _last_drill_time(store: StoreCondition) -> float | None:
    if not store.verdict.last_drill:
        return None
    return parse_time(store.verdict.last_drill.at)


def _last_drill_seconds(store: StoreCondition) -> float | None:
    if not store.verdict.last_drill:
        return None
    return store.verdict.last_drill.spent.seconds


def _valid_until_time(store: StoreCondition) -> float | None:
    if not store.verdict.valid_until:
        return None
    return parse_time(store.verdict.valid_until)


_TENANT_METRICS: list[_Metric[Conditions]] = [
    _Metric(
        "sweep_overdue_seconds",
        "How long keys have outlived their deadline.",
        lambda tenant: tenant.sweep_overdue_seconds,
    ),
    _Metric(
        "clock_jump_seconds",
        "How far a doubted system clock is ahead of the ledger.",
        lambda tenant: tenant.clock_jump_seconds,
    ),
    _Metric(
        "sinks_unpurged",
        "Sinks that did not answer, and may hold what was deleted.",
        lambda tenant: len(tenant.unpurged_sinks),
    ),
    _Metric(
        "erasure_requests_open",
        "Erasure requests that await a decision.",
        lambda tenant: len(tenant.open_requests),
    ),
    _Metric(
        "erasure_request_oldest_seconds",
        "How long the oldest of them has waited.",
        lambda tenant: tenant.oldest_request_seconds,
    ),
    _Metric(
        "erasure_requests_overdue",
        "Erasure requests that are past their due date.",
        lambda tenant: len(tenant.overdue_requests),
    ),
    _Metric(
        "backup_overdue",
        "1 if there is no backup of the data or of the keys, or it is old.",
        lambda tenant: bool(tenant.overdue_backups),
    ),
    _Metric("rehearsal_failed", "1 if the last rehearsal failed.", lambda tenant: tenant.rehearsal_failed),
    _Metric(
        "backup_failed",
        "1 if the last scheduled backup of the data or of the keys failed.",
        lambda tenant: bool(tenant.failed_backups),
    ),
    _Metric(
        "last_backup_timestamp_seconds", "When the data was last backed up.", lambda tenant: tenant.last_backup_time
    ),
    _Metric("backup_age_seconds", "The age of the last backup of the data.", lambda tenant: tenant.backup_age),
    _Metric("key_backup_age_seconds", "The age of the last backup of the keys.", lambda tenant: tenant.key_backup_age),
    _Metric(
        "budget_exhausted", "1 if the month's budget has run out.", lambda tenant: bool(tenant.budget_exhausted_until)
    ),
]
_WATCH_METRICS: list[_Metric[WatchHealth]] = [
    _Metric(
        "watch_failed", "1 if a watched folder is missing, or not all of it is read.", lambda watch: watch.is_failing
    ),
    _Metric("watch_unreadable_files", "Watched files that cannot be read whole.", lambda watch: watch.unreadable),
    _Metric("watch_last_look_timestamp_seconds", "When a watch last looked.", lambda watch: watch.last_look),
]

_STORE_METRICS: list[_Metric[StoreCondition]] = [
    _Metric("evidence_required", "Source events that a rebuild needs.", lambda store: store.verdict.evidence.required),
    _Metric(
        "evidence_retained", "Source events that a rebuild can use.", lambda store: store.verdict.evidence.retained
    ),
    _Metric("stale_events", "Events that the live items do not yet reflect.", lambda store: store.verdict.live.stale),
    _Metric(
        "behind_seconds",
        "For at least how long the live items have lacked an event.",
        lambda store: store.behind_seconds,
    ),
    _Metric("refresh_overdue", "1 if an event has waited for two refreshes.", lambda store: store.refresh_overdue),
    _Metric("drill_failed", "1 if the last drill failed.", lambda store: store.drill_failed),
    _Metric("drill_overdue", "1 if two scheduled drills have been missed.", lambda store: store.drill_overdue),
    _Metric("last_drill_timestamp_seconds", "When the last drill ended.", _last_drill_time),
    _Metric("last_drill_duration_seconds", "How long the last drill took.", _last_drill_seconds),
    _Metric(
        "source_expiring", "1 if required evidence expires within alerts.expiry_warning.", lambda store: store.expiring
    ),
    _Metric("valid_until_timestamp_seconds", "When retention next takes required evidence.", _valid_until_time),
]
_SPENDING_METRICS: list[_Metric[StoreSpending]] = [
    _Metric("month_spent_tokens", "Tokens that the store has spent in this month.", lambda store: store.tokens),
    _Metric("month_spent_usd", "What they cost, if every model has a price.", lambda store: store.usd),
]
_BUDGET_METRICS: list[_Metric[BudgetStanding]] = [
    _Metric("budget_tokens", "The month's cap on tokens.", lambda budget: budget.tokens_per_month),
    _Metric("budget_usd", "The month's cap on cost.", lambda budget: budget.usd_per_month),
    _Metric("budget_spent_tokens", "Tokens that all tenants have spent of it.", lambda budget: budget.tokens_spent),
    _Metric("budget_spent_usd", "Dollars that all tenants have spent of it.", lambda budget: budget.usd_spent),
]


@operation("verdict.read")
def exposition(call: Permitted, *, all_tenants: bool = False) -> bytes:
    """Return the metrics in Prometheus's text format: the tenant's, or those of all that policy lets the caller see."""
    names = _readable_tenants(call) if all_tenants else [call.tenant]
    tenants = {(name,): conditions.observe(call.in_tenant(name)) for name in names}
    stores = {(name, store.name): store for (name,), tenant in tenants.items() for store in tenant.stores}
    watches = {(name, watch.name): watch for (name,), tenant in tenants.items() for watch in tenant.watches}

    registry = CollectorRegistry()
    _add_metrics(registry, _TENANT_METRICS, ["tenant"], tenants)
    _add_metrics(registry, _STORE_METRICS, ["tenant", "store"], stores)
    _add_metrics(registry, _WATCH_METRICS, ["tenant", "watch"], watches)
    _add_verdicts(registry, stores)
    _add_gates(registry, stores)

    spent = spending.show_spending(call, all_tenants=all_tenants)
    spenders = {(line.tenant, line.store): line for line in spent.stores}
    _add_metrics(registry, _SPENDING_METRICS, ["tenant", "store"], spenders)
    _add_budget(registry, spent.budget)
    return generate_latest(registry)


def _readable_tenants(call: Permitted) -> list[str]:
    tenants = timetable.tenants(call.ledger)
    allowed = [tenant for tenant in tenants if call.in_tenant(tenant).may_use_store("verdict.read", None)]
    return sorted({call.tenant, *allowed})


def _add_metrics(
    registry: CollectorRegistry,
    metrics: list[_Metric[Measured]],
    labels: list[str],
    measured: Mapping[Labels, Measured],
) -> None:
    """Add a gauge for each metric, with a sample of each thing, which is given by the values of its labels."""
    for metric in metrics:
        gauge = _add_gauge(registry, metric.name, metric.meaning, *labels)
        for label_values, thing in measured.items():
            _set_if_known(gauge, label_values, metric.read(thing))


def _add_verdicts(registry: CollectorRegistry, stores: Mapping[tuple[str, str], StoreCondition]) -> None:
    labels = ("tenant", "store")
    statuses = _add_gauge(registry, "verdict", "1 for the store's verdict, 0 for the other two.", *labels, "status")
    reasons = _add_gauge(
        registry, "verdict_reason", "1 for each reason of the store's verdict.", *labels, "code", "cause"
    )
    for names, store in stores.items():
        for status in EXIT_STATUS:
            statuses.labels(*names, status).set(store.verdict.status == status)
        for reason in store.verdict.reasons:
            reasons.labels(*names, reason.code, reason.cause).set(1)


def _add_gates(registry: CollectorRegistry, stores: Mapping[tuple[str, str], StoreCondition]) -> None:
    labels = ("tenant", "store", "gate")
    scores = _add_gauge(registry, "gate_score", "What a gate measured in the last drill.", *labels)
    thresholds = _add_gauge(registry, "gate_threshold", "The threshold that it had then.", *labels)
    for names, store in stores.items():
        for gate in store.gates:
            _set_if_known(scores, (*names, gate.name), gate.value)
            _set_if_known(thresholds, (*names, gate.name), gate.threshold)


def _add_budget(registry: CollectorRegistry, budget: BudgetStanding) -> None:
    """Add the figures of the whole ledger. They have no label, so one that is unknown has no gauge at all."""
    for metric in _BUDGET_METRICS:
        value = metric.read(budget)
        if value is not None:
            _add_gauge(registry, metric.name, metric.meaning).set(value)


def _add_gauge(registry: CollectorRegistry, name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"sourcekeep_{name}", meaning, labels, registry=registry)


def _set_if_known(gauge: Gauge, labels: tuple[str, ...], value: float | None) -> None:
    if value is not None:
        gauge.labels(*labels).set(value)
