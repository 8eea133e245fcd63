"""Repeat the server's own tasks: starting due jobs, purging sinks, sweeping, reading adopted stores, and so on.

Schedules are read from the ledger every second. So they survive a restart, a drill that fell due meanwhile runs at
once, and a change made by another process is picked up. Every replica runs a scheduler, and repair/upkeep/ticks.py sees
to it that each tick is started once.
"""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from sourcekeep.api.health import conditions, webhooks
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations import erasures, stores, traces, watched_files
from sourcekeep.api.scheduler import scheduled_backups, verdict_looks
from sourcekeep.api.scheduler.due_jobs import JobStarter, call_as_scheduler
from sourcekeep.api.scheduler.failure_log import FailureLog
from sourcekeep.api.scheduler.watches import Watcher
from sourcekeep.api.settings.settings import PASSPHRASE_VARIABLE
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting
from sourcekeep.ledger.admin import backup_series
from sourcekeep.ledger.deletion import purging, shredding
from sourcekeep.ledger.histories import waiting_traces
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.wrapping import PLAIN
from sourcekeep.repair.stores.stores import list_stores
from sourcekeep.repair.upkeep import ticks, timetable
from sourcekeep.repair.verdict import spans


@dataclass(frozen=True)
class _Task:
    name: str  # Replicas know a task by it, in the ticks table.
    run: Callable[[], None]
    every: int  # seconds
    one_replica: bool = False  # whether one replica does it for all


class Scheduler:
    """Runs each task on a thread of its own, so that a slow one delays no other."""

    def __init__(self, service: Service, jobs: Jobs):
        _check_settings(service)
        self._service = service
        self._jobs = jobs
        self._failure_log = FailureLog()
        self._job_starter = JobStarter(service, jobs, self._failure_log)
        self._stopping = threading.Event()
        self._watcher = Watcher(service, self._failure_log, self._stopping.is_set)
        self._threads = [threading.Thread(target=self._repeat, args=[task], daemon=True) for task in self._tasks()]
        self._threads.append(threading.Thread(target=self._sweep_at_start, daemon=True))

    def _tasks(self) -> list[_Task]:
        settings = self._service.settings
        tasks = [
            _Task("start_due", self.start_due, every=1),
            _Task("purge_sinks", self.purge_sinks, every=1),
            _Task("watch", self._watcher.look_at_due, every=1),
            _Task("record_overdue_spans", self.record_overdue_spans, every=2),
            _Task("attend", self._jobs.attend, every=5),
            _Task("sweep", self.sweep, every=settings.sweep.every, one_replica=True),
            _Task("read_adopted", self.read_adopted, every=settings.adoption.read_every, one_replica=True),
            _Task("alert", self.alert, every=settings.alerts.every, one_replica=True),
            _Task("record_verdicts", self.record_verdicts, every=spans.SECONDS_BETWEEN_LOOKS, one_replica=True),
            _Task("back_up", self.back_up, every=scheduled_backups.seconds_between_looks(self._service)),
            _Task("rehearse", self.rehearse, every=scheduled_backups.seconds_between_looks(self._service)),
        ]
        if settings.keys.backup_file:
            tasks.append(_Task("back_up_keys", self.back_up_keys, every=settings.keys.backup_every, one_replica=True))
        return tasks

    def start(self) -> None:
        """Run every task now, and then at its interval."""
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        """Start no more tasks, and wait for those that are running."""
        self._stopping.set()
        for thread in self._threads:
            thread.join()

    def start_due(self) -> None:
        """Take up changed settings, finish any deletion that a killed process left, and start the jobs that are due."""
        ledger = self._service.ledger
        self._service.follow_settings()
        shredding.finish_deletions(ledger)
        for tenant in timetable.tenants(ledger):
            self._job_starter.start_due(tenant)

    def purge_sinks(self) -> None:
        """Purge the sinks of what has been corrected or withdrawn since they were last tried."""
        purging.catch_up(self._service.ledger, grace=10)

    def record_overdue_spans(self) -> None:
        """Record the spans of live traces that have waited long enough, in every tenant."""
        for tenant in waiting_traces.due_tenants(self._service.ledger):
            with self._failure_log.catching(f"The recording of the spans that waited in {tenant}"):
                traces.record_overdue(self._service, tenant)

    def sweep(self) -> None:
        """Destroy the keys that have passed their deadlines, in every tenant."""
        for tenant in timetable.tenants(self._service.ledger):
            with self._failure_log.catching(f"The sweep of {tenant}"):
                erasures.sweep(call_as_scheduler(self._service, tenant))
        waiting_traces.renew_key(self._service.ledger)  # No deletion comes for the spans that were rejected.

    def read_adopted(self) -> None:
        """Take a reading of every adopted store, which also brings its copy up to date."""
        for tenant in timetable.tenants(self._service.ledger):
            call = call_as_scheduler(self._service, tenant)
            with self._service.ledger.read() as tx:
                adopted = [store for store in list_stores(call.runtime, tx, tenant) if store.row.adopted]

            for store in adopted:
                with self._failure_log.catching(f"The reading of {store.row.id}"):
                    stores.read_store(call, store.name)

    def alert(self) -> None:
        """Tell the webhooks of every tenant's changed conditions."""
        if not self._service.settings.webhooks:
            return
        watched = {watch.tenant for watch in self._service.settings.watch.values()}  # These may have no history yet.
        for tenant in sorted(watched.union(timetable.tenants(self._service.ledger))):
            with self._failure_log.catching(f"The alerts of {tenant}"):
                current = conditions.observe(call_as_scheduler(self._service, tenant))
                webhooks.notify(self._service, tenant, current)

    def record_verdicts(self) -> None:
        """Put every store's verdict on record."""
        verdict_looks.record_verdicts(self._service, self._failure_log)

    def back_up(self) -> None:
        """Back up the ledger, if that is due."""
        scheduled_backups.back_up_data(self._service)

    def back_up_keys(self) -> None:
        """Write the key backup that the settings name."""
        scheduled_backups.back_up_keys(self._service)

    def rehearse(self) -> None:
        """Rehearse a restore, if that is due."""
        scheduled_backups.rehearse(self._service, self._stopping)

    def _repeat(self, task: _Task) -> None:
        """Run a task until the scheduler stops. No jump of the system clock bears on the pauses."""
        self._run(task)
        while not self._stopping.wait(task.every):
            self._run(task)

    def _run(self, task: _Task) -> None:
        with self._failure_log.catching(f"The task {task.name}"):
            if task.one_replica:
                ticks.run_once_a_period(self._service.ledger, task.name, task.every, task.run)
            else:
                task.run()

    def _sweep_at_start(self) -> None:
        """Sweep what fell due while the server was down, even if this period has had its sweep."""
        with self._failure_log.catching("The task sweep"):
            self.sweep()


def _check_settings(service: Service) -> None:
    """Raise now for a secret or a setting that would fail a task later, when nobody is watching."""
    settings = service.settings
    for webhook in settings.webhooks:
        webhooks.signing_key(webhook)
    for name in settings.watch:
        watched_files.checked_options(service, name)
    if settings.keys.backup_file and not service.ledger.config.passphrase:
        raise BadSetting(f"keys.backup_file is set, but {PASSPHRASE_VARIABLE} is not.", "set it, for the server")
    if settings.backup:
        folder = service.place.path_or_url(settings.backup.folder)
        backup_series.require_apart_from_keys(service.ledger.config, folder)
    keystore = service.ledger.keystore
    if isinstance(keystore, KeyFile) and keystore.root_file.wrapping() != PLAIN:
        keystore.root_file.read()
