"""Start the drills, refreshes and publications that are due."""

from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.job_running import OUTAGES
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations.calls import Call, call_as_owner
from sourcekeep.api.scheduler.failure_log import FailureLog
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Conflict, SourcekeepError
from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.repair.migration import closing
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.upkeep import timetable
from sourcekeep.repair.upkeep.ticks import NextJob
from sourcekeep.repair.upkeep.timetable import Timetable


def call_as_scheduler(service: Service, tenant: str) -> Call:
    """Return a call with the owner's rights, which the audit trail shows as the scheduler's."""
    return call_as_owner(service, tenant, name="scheduler")


class JobStarter:
    """Turns what the timetable says is due into jobs."""

    def __init__(self, service: Service, jobs: Jobs, failure_log: FailureLog):
        self._service = service
        self._jobs = jobs
        self._failure_log = failure_log
        self._timetable = Timetable()

    def start_due(self, tenant: str) -> None:
        """Start what is due for each of a tenant's stores, and then for its sinks."""
        caller = call_as_scheduler(self._service, tenant).caller
        with self._service.ledger.read() as tx:
            if tenants.is_closed(tx, tenant):
                return
            tenant_stores = stores.list_stores(self._service.runtime, tx, tenant)
        for store in tenant_stores:
            with self._failure_log.catching(f"The schedule of {store.row.id}"):
                self._start_for_store(caller, store)
        with self._failure_log.catching(f"The sinks of {tenant}"):
            self._start_publications(caller)

    def _start_for_store(self, caller: Caller, store: Store) -> None:
        ledger = self._service.ledger
        with ledger.read() as tx:
            due = self._timetable.due_work(tx, store)
            now = tx.clock.own
        if due.observation_ended:
            with ledger.write() as tx:
                closing.close_if_window_ended(tx, store)
                now = tx.clock.own
        if due.refresh and timetable.is_behind(store):
            refresh = Order(caller, "repair", store.name, arguments={"refresh": True})
            self._start(due.refresh, refresh, now)
        elif due.refresh:
            self._timetable.skip(due.refresh, now)
        if due.drill:
            drill = Order(caller, "drill", store.name, arguments={"sample": store.options.drill_sample})
            self._start(due.drill, drill, now)

    def _start_publications(self, caller: Caller) -> None:
        runtime = self._service.runtime
        pause = self._service.settings.sweep.every
        with runtime.ledger.read() as tx:
            publications = self._timetable.due_publications(tx, runtime, caller.tenant, pause)
            now = tx.clock.own
        for publication in publications:
            order = Order(caller, "publication", publication.store, arguments={"sink": publication.sink})
            self._start(publication.job, order, now)

    def _start(self, job: NextJob, order: Order, now: float) -> None:
        """Start a tick's job. A tick that meets an outage is tried again, and one that is refused is skipped."""
        try:
            self._jobs.start(order, job.id, job.schedule)
        except OUTAGES:
            raise
        except Conflict:  # Such a job is running already, which is no failure.
            self._timetable.skip(job, now)
        except SourcekeepError:
            self._timetable.skip(job, now)
            raise
