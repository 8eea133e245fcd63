"""Repairs, drills and other long work in the background, which any replica can start, poll or cancel."""

import time
from contextlib import suppress
from typing import Any, Protocol

from sqlmodel import col

from sourcekeep import results
from sourcekeep.api.jobs import job_orders, job_rows
from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.api.jobs.job_threads import ThreadRunner
from sourcekeep.api.jobs.temporal import TemporalRunner
from sourcekeep.api.observability import logs
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import NotFound, Unreachable
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import JobRow
from sourcekeep.ledger.keys.sealing import new_id
from sourcekeep.repair.stores import stores

_CANCEL_SECONDS = 2


class Runner(Protocol):
    def ensure(self, job: JobRow) -> None:
        """See to it that an open job comes to an end. It may be called again, on any replica."""

    def stop(self) -> None: ...


class Jobs:
    def __init__(self, service: Service):
        self._service, self._ledger = service, service.ledger
        settings = service.settings.temporal
        self.temporal = TemporalRunner(settings, service.ledger.id) if settings else None
        self._runner: Runner = self.temporal or ThreadRunner(service)

    def start(self, order: Order, job_id: str | None = None, schedule: str = "") -> results.Job:
        """A job is started once under its id, however many replicas ask."""
        caller = order.caller
        Call(self._service, caller).authorize(order.action, store=order.store)
        with self._ledger.read() as tx:
            stores.find(self._service.runtime, tx, caller.tenant, order.store).check_price()
            job = job_orders.as_job(tx, order, job_id or new_id("jb"), schedule, logs.request_id())
        with suppress(Unreachable):
            self.attend(*job_rows.alike(caller.tenant, order.store, order.kind))
        if (added := job_rows.add(self._ledger, job)) is job:
            with suppress(Unreachable):  # it stays queued until Temporal is back
                self._runner.ensure(job)
        return _view(added)

    def attend(self, *where: Any) -> None:
        """Look after the jobs that a dead replica, or an outage, left open."""
        with self._ledger.unchecked() as tx:
            found = job_rows.open_jobs(tx, *where)
        for job in found:
            self._runner.ensure(job)

    def attend_to(self, job_id: str) -> None:
        """Look after one job, if it is open. A caller that has no scheduler beside it does so while it waits."""
        self.attend(JobRow.id == job_id)

    def busy(self, tenant: str, store: str, kind: str) -> bool:
        with self._ledger.unchecked() as tx:
            return bool(job_rows.open_jobs(tx, *job_rows.alike(tenant, store, kind)))

    def get(self, permit: Permit, job_id: str) -> results.Job:
        return _view(self._one(permit, job_id))

    def recent(self, permit: Permit, store: str | None = None) -> list[results.Job]:
        return list(map(_view, self._find(permit, *([JobRow.store == store] if store else []))))

    def cancel(self, permit: Permit, job_id: str) -> results.Job:
        self.get(permit, job_id)
        job_rows.change(self._ledger, job_id, cancel=True)
        job_rows.end(self._ledger, job_id, "cancelled", None, JobRow.state == "queued")
        deadline = time.monotonic() + _CANCEL_SECONDS
        while (job := self._one(permit, job_id)).state in job_rows.OPEN and time.monotonic() < deadline:
            job_rows.end_if_abandoned(self._ledger, job, "cancelled")
            time.sleep(0.05)
        return _view(job)

    def stop(self) -> None:
        self._runner.stop()

    def _one(self, caller: Caller, job_id: str) -> JobRow:
        for job in self._find(caller, JobRow.id == job_id):
            return job
        raise NotFound("There is no job with that id.")

    def _find(self, caller: Caller, *where: Any) -> list[JobRow]:
        newest = col(JobRow.created).desc()
        with self._ledger.unchecked() as tx:
            return queries.rows(tx.db, JobRow, JobRow.tenant == caller.tenant, *where, order=newest, limit=200)


def _view(job: JobRow) -> results.Job:
    result = None if job.state in job_rows.OPEN else job.result or None  # success is noted before the job ends
    return results.Job(job.id, job.kind, job.store, job.state, iso_second(job.created), job.progress or None, result)
