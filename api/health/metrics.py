"""Prometheus metrics, for the tenant of the token that asks."""

from prometheus_client import CollectorRegistry, Gauge, generate_latest

from sourcekeep.api.health import conditions
from sourcekeep.api.health.conditions import StoreCondition
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.base.times import parse_time
from sourcekeep.repair.verdict.verdict import EXIT_STATUS

_BY_STORE = {
    "evidence_required": "Source events that a rebuild needs.",
    "evidence_retained": "Source events that a rebuild can use.",
    "stale_events": "Events that the live items do not yet reflect.",
    "drill_failed": "1 if the last drill failed.",
    "drill_overdue": "1 if two scheduled drills have been missed.",
    "last_drill_timestamp_seconds": "When the last drill ended.",
    "source_expiring": "1 if required evidence expires within alerts.expiry_warning.",
    "valid_until_timestamp_seconds": "When retention next takes required evidence.",
}


@operation("verdict.read")
def exposition(call: Permitted) -> bytes:
    """Return the tenant's metrics in Prometheus's text format."""
    caller = call.caller
    seen, registry = conditions.observe(call), CollectorRegistry()

    def gauge(name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"sourcekeep_{name}", meaning, ["tenant", *labels], registry=registry)

    for name, meaning, amount in (
        ("sweep_overdue_seconds", "How long keys have outlived their deadline.", seen.sweep_overdue_seconds),
        ("clock_jump_seconds", "How far a doubted system clock is ahead of the ledger.", seen.clock_jump_seconds),
        ("sinks_unpurged", "Sinks that did not answer, and may hold what was deleted.", len(seen.unpurged_sinks)),
        ("erasure_requests_open", "Erasure requests that await a decision.", len(seen.open_requests)),
        ("erasure_request_oldest_seconds", "How long the oldest of them has waited.", seen.oldest_request_seconds),
    ):
        gauge(name, meaning).labels(caller.tenant).set(amount)
    status = gauge("verdict", "1 for the store's verdict, 0 for the other two.", "store", "status")
    reason = gauge("verdict_reason", "1 for each reason of the store's verdict.", "store", "code")
    gauges = {name: gauge(name, meaning, "store") for name, meaning in _BY_STORE.items()}
    for store in seen.stores:
        for each in EXIT_STATUS:
            status.labels(caller.tenant, store.name, each).set(store.verdict.status == each)
        for cause in store.verdict.reasons:
            reason.labels(caller.tenant, store.name, cause.code).set(1)
        for name, value in zip(_BY_STORE, _values(store), strict=True):
            if value is not None:
                gauges[name].labels(caller.tenant, store.name).set(value)
    return generate_latest(registry)


def _values(store: StoreCondition) -> list[float | None]:
    verdict = store.verdict
    drilled = parse_time(verdict.last_drill.at) if verdict.last_drill else None
    valid_until = parse_time(verdict.valid_until) if verdict.valid_until else None
    counts = verdict.evidence.required, verdict.evidence.retained, verdict.live.stale
    return [*counts, store.drill_failed, store.drill_overdue, drilled, store.expiring, valid_until]
