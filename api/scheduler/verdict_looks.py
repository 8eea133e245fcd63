"""Look at every store's verdict and put it on record, so that a report can say for how long each was recoverable."""

from sourcekeep.api.operations import verdicts
from sourcekeep.api.scheduler.due_jobs import call_as_scheduler
from sourcekeep.api.scheduler.failure_log import FailureLog
from sourcekeep.api.settings.wiring import Service
from sourcekeep.repair.upkeep import health_records, timetable
from sourcekeep.repair.verdict import spans


def record_verdicts(service: Service, failure_log: FailureLog) -> None:
    """Take one round of looks, and save them in one write. A store whose look fails has unknown time instead."""
    ledger = service.ledger
    before = spans.Bookmark.now(ledger)
    looks = []
    for tenant in timetable.tenants(ledger):
        with ledger.unchecked() as tx:
            stores = health_records.list_stores(tx, tenant)
        for store in stores:
            with failure_log.catching(f"The verdict on {store.id}"):
                verdict = verdicts.recoverable(call_as_scheduler(service, tenant), store.name)
                looks.append(spans.Look(tenant, store.id, verdict))
    spans.record(ledger, before, looks)
