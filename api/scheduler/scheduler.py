"""What `serve` does unasked: drills, refreshes, publications, sweeps, key backups and alerts.

Schedules are read from the ledger every second. So they survive a restart, a drill that fell due meanwhile
runs at once, and a change made by another process is picked up. Every replica runs this; ticks.py sees to it that
each tick is started once.
"""

import logging
import threading
from collections.abc import Callable
from functools import partial

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.api.health import conditions, webhooks
from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.job_running import OUTAGES
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations import backups, erasures, failures
from sourcekeep.api.operations.calls import Call, call_as_owner
from sourcekeep.api.scheduler import ticks
from sourcekeep.api.scheduler.ticks import NextJob
from sourcekeep.api.settings.settings import PASSPHRASE_VARIABLE
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting, Conflict, SourcekeepError
from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Run, StoreRow
from sourcekeep.ledger.deletion import purging, shredding
from sourcekeep.ledger.histories import segments
from sourcekeep.repair.migration import observation, records, switching
from sourcekeep.repair.sinks import sink_list
from sourcekeep.repair.stores import evidence, generations, recipes, runs, stores
from sourcekeep.repair.stores.stores import Store

log = logging.getLogger("sourcekeep")
_ATTEND_SECONDS = 5


class Scheduler:
    def __init__(self, service: Service, jobs: Jobs):
        self._service, self._jobs = service, jobs
        self._skipped: dict[str, float] = {}  # by schedule: when a tick last started no job
        self._failing: dict[str, str] = {}
        settings = service.settings
        for webhook in settings.webhooks:
            webhooks.secret_of(webhook)
        if settings.keys.backup_file and not service.ledger.config.passphrase:
            raise BadSetting(f"keys.backup_file is set, but {PASSPHRASE_VARIABLE} is not.", "set it, for the server")
        self._stopping, self._threads = threading.Event(), list[threading.Thread]()
        self._every(1, self.start_due)
        self._every(1, self.purge_sinks)
        self._every(_ATTEND_SECONDS, jobs.attend)
        self._every(settings.sweep.every, self.sweep, once=True)
        if settings.keys.backup_file:
            self._every(settings.keys.backup_every, self.back_up_keys, once=True)
        self._every(settings.alerts.every, self.alert, once=True)
        # For what fell due while it was down.
        self._threads.append(threading.Thread(target=self._guarded, args=["The task sweep", self.sweep], daemon=True))

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def start_due(self) -> None:
        self._service.follow_settings()
        shredding.finish_deletions(self._service.ledger)  # one that another process was killed in
        for tenant in self._tenants():
            with self._service.ledger.read() as tx:
                found = stores.of_tenant(self._service.runtime, tx, tenant)
            for store in found:
                self._guarded(f"The schedule of {store.row.id}", self._start_due, store)
            self._guarded(f"The sinks of {tenant}", self._publish_due, tenant)

    def purge_sinks(self) -> None:
        """Of what has been corrected or withdrawn since they were last tried."""
        purging.catch_up(self._service.ledger)

    def sweep(self) -> None:
        with self._service.ledger.read() as tx:
            tenants = segments.tenants(tx)
        for tenant in tenants:
            self._guarded(f"The sweep of {tenant}", erasures.sweep, self._call(tenant))

    def back_up_keys(self) -> None:
        ledger = self._service.ledger
        if ledger.config.key_backup:
            backups.back_up_keys(self._call("default"), ledger.config.key_backup, ledger.config.passphrase)

    def alert(self) -> None:
        for tenant in self._tenants() if self._service.settings.webhooks else ():
            self._guarded(f"The alerts of {tenant}", self._alert, tenant)

    def _alert(self, tenant: str) -> None:
        webhooks.notify(self._service, tenant, conditions.observe(self._call(tenant)))

    def _start_due(self, store: Store) -> None:
        ledger, options, caller = self._service.ledger, store.options, self._call(store.row.tenant).caller
        with ledger.read() as tx:
            observed, drill, refresh = records.observing(tx, store), self._drill_due(tx, store), None
            if options.refresh_every:
                refresh = self._refresh_due(tx, store, parse_duration(options.refresh_every))
        if observed and records.state(observed.row, tx.clock.own) == "complete":
            with ledger.write() as tx:
                switching.settle(tx, store)
        if refresh:
            self._start(refresh, Order(caller, "repair", store.name), tx.clock.own)
        if drill:
            self._start(drill, Order(caller, "drill", store.name, {"sample": options.drill_sample}), tx.clock.own)

    def _drill_due(self, tx: Transaction, store: Store) -> NextJob | None:
        job = self._next(tx, store, "drill")
        times = runs.next_drill(tx, store, job.last), observation.next_drill(tx, store, job.last)
        return job if any(each is not None and each <= tx.clock.own for each in times) else None

    def _refresh_due(self, tx: Transaction, store: Store, every: int) -> NextJob | None:
        job = self._next(tx, store, "repair")
        if job.last + every > tx.clock.own:
            return None
        if _behind(tx, store):
            return job
        self._skipped[job.schedule] = tx.clock.own
        return None

    def _publish_due(self, tenant: str) -> None:
        runtime = self._service.runtime
        with runtime.ledger.read() as tx:
            following = [
                (sink, ticks.next_job(tx, f"{tenant}/{sink.name}/publication", 0))
                for sink in sink_list.views(tx, tenant)
                if sink.behind and sink.name in runtime.sinks and runtime.sinks[sink.name].follow
            ]
        for sink, job in following:
            rested = (
                tx.clock.own - max(job.last, ticks.if_past(tx, self._skipped.get(job.schedule, 0)))
                >= self._service.settings.sweep.every
            )
            if sink.store and rested:
                self._start(
                    job, Order(self._call(tenant).caller, "publication", sink.store, {"sink": sink.name}), tx.clock.own
                )

    def _next(self, tx: Transaction, store: Store, kind: str) -> NextJob:
        run = runs.latest(tx, store, Run.kind == kind)
        job = ticks.next_job(tx, f"{store.row.id}/{kind}", run.finished if run else store.row.created)
        return job._replace(last=max(job.last, ticks.if_past(tx, self._skipped.get(job.schedule, 0))))

    def _start(self, job: NextJob, order: Order, now: float) -> None:
        """A tick that meets an outage is tried again. One that is refused is skipped."""
        try:
            self._jobs.start(order, job.id, job.schedule)
        except OUTAGES:
            raise
        except SourcekeepError as error:
            self._skipped[job.schedule] = now
            if not isinstance(error, Conflict):
                raise

    def _call(self, tenant: str) -> Call:
        return call_as_owner(self._service, tenant, name="scheduler")

    def _tenants(self) -> list[str]:
        with self._service.ledger.unchecked() as tx:
            return sorted({*tx.db.execute(select(col(StoreRow.tenant))).scalars(), *segments.tenants(tx)})

    def _every(self, seconds: int, task: Callable[[], None], *, once: bool = False) -> None:
        """With `once`, one replica does it for all. No jump of the system clock bears on the pauses."""
        run = partial(ticks.once, self._service.ledger, task.__name__, seconds, task) if once else task

        def repeat() -> None:
            self._guarded(f"The task {task.__name__}", run)
            while not self._stopping.wait(seconds):
                self._guarded(f"The task {task.__name__}", run)

        self._threads.append(threading.Thread(target=repeat, daemon=True))

    def _guarded(self, doing: str, task: Callable[..., object], *arguments: object) -> None:
        """One tenant's or store's trouble stops no other's work. The same trouble is logged once."""
        try:
            task(*arguments)
        except SourcekeepError as error:
            if self._failing.get(doing) != error.code:
                log.warning("%s failed: %s Next: %s", doing, error.message, error.next_step or "sourcekeep doctor")
            self._failing[doing] = error.code
        except Exception as error:
            failures.explain_and_log(error, doing)
        else:
            self._failing.pop(doing, None)


def _behind(tx: Transaction, store: Store) -> bool:
    """A refresh with nothing to do would only push out the generations kept for rollback."""
    active, found = generations.active(tx, store), evidence.survey(tx, store.segments(tx), store.spec)
    if active is None or active.fingerprint != recipes.fingerprint(recipes.recipe(store)):
        return bool(found.retained)
    if not generations.by_todays_model(tx, store, active):
        return True
    live = generations.live(tx, active, found, tx.now)
    return bool(live.stale or live.missing or evidence.less(found.losses, store.row.baseline, active.losses))
