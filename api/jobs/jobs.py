"""Start, poll and cancel jobs. They are kept in the ledger, so any replica can do so for any job."""

import time
from contextlib import suppress
from typing import Protocol

from sourcekeep import results
from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.job_threads import ThreadRunner
from sourcekeep.api.jobs.temporal import TemporalRunner
from sourcekeep.api.observability import logs
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import NotFound, Unreachable
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.repair.stores import stores
from sourcekeep.repair.upkeep import job_rows
from sourcekeep.repair.upkeep.job_rows import Ending, StoredJob

_CANCEL_WAIT_SECONDS = 2
_CANCEL_POLL_SECONDS = 0.05


class Runner(Protocol):
    """Where jobs run: on this process's threads, or on Temporal's workers."""

    def ensure(self, job: StoredJob) -> None:
        """See to it that an open job comes to an end. It may be called again, on any replica."""

    def stop(self) -> None:
        """Give up this process's part in all jobs."""


class Jobs:
    """One process's access to the ledger's jobs. Call stop() when done with it."""

    def __init__(self, service: Service):
        self._service = service
        self._ledger = service.ledger
        self.temporal: TemporalRunner | None = None
        if service.settings.temporal:
            self.temporal = TemporalRunner(service.settings.temporal, service.ledger.id)
        self._runner: Runner = self.temporal or ThreadRunner(service)

    def start(self, order: Order, job_id: str | None = None, schedule: str = "") -> results.Job:
        """Queue a job, if policy allows its action. It is started once under its id, however many replicas ask."""
        tenant = order.caller.tenant
        Call(self._service, order.caller).authorize(order.action, store=order.store)
        with self._ledger.read() as tx:
            store = stores.find(self._service.runtime, tx, tenant, order.store)
            store.check_price()
            job_id = job_id or new_id("jb")
            job = order.to_job(tx, job_id, store_id=store.row.id, schedule=schedule, request_id=logs.request_id())

        # A job that a dead replica left open would stand in this one's way.
        with suppress(Unreachable):
            for rival in self._open_of_kind(tenant, order.store, order.kind):
                self._runner.ensure(rival)

        stored = job_rows.add(self._ledger, job)
        if stored is job:
            with suppress(Unreachable):  # It stays queued until Temporal is back.
                self._runner.ensure(job)
        return _view(stored)

    def get(self, permit: Permit, job_id: str) -> results.Job:
        """Return one of the tenant's jobs, or raise NotFound."""
        return _view(self._find(permit, job_id))

    def recent(self, permit: Permit, store: str | None = None) -> list[results.Job]:
        """Return the latest jobs of the tenant, or of one of its stores, newest first."""
        with self._ledger.unchecked() as tx:
            jobs = job_rows.recent(tx, permit.tenant, store)
        return [_view(job) for job in jobs]

    def cancel(self, permit: Permit, job_id: str) -> results.Job:
        """Ask a job to stop, wait a moment for it to do so, and return it."""
        self._find(permit, job_id)  # Raises for another tenant's job.
        job_rows.change(self._ledger, job_id, cancel=True)
        job_rows.end(self._ledger, job_id, Ending("cancelled"), only_from=["queued"])
        deadline = time.monotonic() + _CANCEL_WAIT_SECONDS
        while True:
            job = self._find(permit, job_id)
            if not job.is_open or time.monotonic() >= deadline:
                return _view(job)
            job_rows.end_if_abandoned(self._ledger, job, "cancelled")
            time.sleep(_CANCEL_POLL_SECONDS)

    def busy(self, tenant: str, store: str, kind: str) -> bool:
        """Return whether a store has an open job of this kind."""
        return bool(self._open_of_kind(tenant, store, kind))

    def attend(self) -> None:
        """Look after the jobs that a dead replica, or an outage, left open."""
        with self._ledger.unchecked() as tx:
            open_jobs = job_rows.all_open(tx)
        for job in open_jobs:
            self._runner.ensure(job)

    def attend_to(self, job_id: str) -> None:
        """Look after one job, if it is open. A caller that has no scheduler beside it does so while it waits."""
        job = job_rows.find_open(self._ledger, job_id)
        if job:
            self._runner.ensure(job)

    def stop(self) -> None:
        """Interrupt the jobs that run on this process's threads. Those on Temporal's workers go on."""
        self._runner.stop()

    def _find(self, permit: Permit, job_id: str) -> StoredJob:
        with self._ledger.unchecked() as tx:
            job = job_rows.find(tx, permit.tenant, job_id)
        if job is None:
            raise NotFound("There is no job with that id.")
        return job

    def _open_of_kind(self, tenant: str, store: str, kind: str) -> list[StoredJob]:
        with self._ledger.unchecked() as tx:
            return job_rows.open_of_kind(tx, tenant, store, kind)


def _view(job: StoredJob) -> results.Job:
    result = None
    if job.result and not job.is_open:  # Success is noted before the job ends.
        result = job.result
    order = job.request.get("order", {})
    migration = None
    if job.kind == "migration":
        migration = order.get("arguments", {}).get("name")
    return results.Job(
        id=job.id,
        kind=job.kind,
        store=job.store,
        state=job.state,
        created=iso_second(job.created),
        progress=job.progress or None,
        result=result,
        operation=order.get("operation", job.kind),
        migration=migration,
    )
