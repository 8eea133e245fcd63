"""Prometheus metrics, for the tenant of the token that asks. They are computed afresh for each scrape."""

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from sourcekeep.api.health import conditions
from sourcekeep.api.health.conditions import Conditions, StoreCondition
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.repair.verdict.verdict import EXIT_STATUS

Measured = TypeVar("Measured")


class _Metric(NamedTuple, Generic[Measured]):
    name: str
    meaning: str
    read: Callable[[Measured], float | None]  # None leaves a store's sample out.


def _last_drill_time(store: StoreCondition) -> float | None:
    if not store.verdict.last_drill:
        return None
    return parse_time(store.verdict.last_drill.at)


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
    _Metric(
        "source_expiring", "1 if required evidence expires within alerts.expiry_warning.", lambda store: store.expiring
    ),
    _Metric("valid_until_timestamp_seconds", "When retention next takes required evidence.", _valid_until_time),
]


@operation("verdict.read")
def exposition(call: Permitted) -> bytes:
    """Return the tenant's metrics in Prometheus's text format."""
    current = conditions.observe(call)
    registry = CollectorRegistry()
    _add_tenant_metrics(registry, call.tenant, current)
    _add_verdicts(registry, call.tenant, current.stores)
    _add_store_metrics(registry, call.tenant, current.stores)
    return generate_latest(registry)


def _add_tenant_metrics(registry: CollectorRegistry, tenant: str, current: Conditions) -> None:
    for metric in _TENANT_METRICS:
        gauge = _add_gauge(registry, metric.name, metric.meaning)
        _set_if_known(gauge, [tenant], metric.read(current))


def _add_verdicts(registry: CollectorRegistry, tenant: str, stores: list[StoreCondition]) -> None:
    statuses = _add_gauge(registry, "verdict", "1 for the store's verdict, 0 for the other two.", "store", "status")
    reasons = _add_gauge(
        registry, "verdict_reason", "1 for each reason of the store's verdict.", "store", "code", "cause"
    )
    for store in stores:
        for status in EXIT_STATUS:
            statuses.labels(tenant, store.name, status).set(store.verdict.status == status)
        for reason in store.verdict.reasons:
            reasons.labels(tenant, store.name, reason.code, reason.cause).set(1)


def _add_store_metrics(registry: CollectorRegistry, tenant: str, stores: list[StoreCondition]) -> None:
    for metric in _STORE_METRICS:
        gauge = _add_gauge(registry, metric.name, metric.meaning, "store")
        for store in stores:
            _set_if_known(gauge, [tenant, store.name], metric.read(store))


def _add_gauge(registry: CollectorRegistry, name: str, meaning: str, *labels: str) -> Gauge:
    return Gauge(f"sourcekeep_{name}", meaning, ["tenant", *labels], registry=registry)


def _set_if_known(gauge: Gauge, labels: list[str], value: float | None) -> None:
    if value is not None:
        gauge.labels(*labels).set(value)
