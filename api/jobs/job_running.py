"""Run one job from the jobs table. A server's threads and a worker's activities both come here."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import asdict
from typing import Any

from sourcekeep.api.jobs import job_orders, job_rows
from sourcekeep.api.observability import logs
from sourcekeep.api.operations import failures, rebuilding
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import PolicyUnavailable, SourcekeepError, StorageFailure
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import JobRow
from sourcekeep.repair.engine.attempts import Watch
from sourcekeep.repair.models.accounts import Account

log = logging.getLogger("sourcekeep")
OUTAGES = (StorageFailure, PolicyUnavailable)
_MOST_ATTEMPTS = 25  # so that a job that kills its worker does not do so for ever
_LOOK_SECONDS = 0.25
_PROGRESS_SECONDS = 1.0


class Unfinished(Exception):
    """The job is still open, and should be tried again. The argument is a code."""


class Unrecorded(StorageFailure):
    """The job has ended, but the database could not be told how."""

    def __init__(self, cause: StorageFailure, state: str, result: dict[str, Any] | None):
        super().__init__(cause.message, cause.next_step)
        self.state, self.result = state, result


def run(service: Service, job_id: str, stopping: threading.Event, *, durable: bool) -> str:
    """Gives the job's state. A `durable` job outlives this attempt at it, and spends from an account."""
    ledger = service.ledger
    job = _open(ledger, job_id)
    if job is None:
        return "ended"
    try:
        with logs.context(job=job.id, request_id=job.request.get("request_id")), job_rows.running(ledger, job, 2):
            job = _open(ledger, job_id)
            if job is None or not job_rows.change(ledger, job_id, state="running", attempts=job.attempts + 1):
                return "ended"
            state, result = _attempt(service, job, stopping, durable)
            # One that stopped because its row was closed keeps the state that it was given there.
            unless_closed = [JobRow.state == "running"] if state == "cancelled" else []
            try:
                state = job_rows.end(ledger, job_id, state, result, *unless_closed)
            except StorageFailure as error:
                raise Unrecorded(error, state, result) from error
            log.info("The %s ended: %s", job.kind, state, extra={"fields": {"state": state}})
            return state
    except Busy:
        raise Unfinished("running_elsewhere") from None


def assist(service: Service, job_id: str, stopping: threading.Event, go_on: Callable[[], bool]) -> None:
    """Build shares of a repair that another worker leads."""
    ledger = service.ledger
    if job := _open(ledger, job_id):
        with logs.context(job=job.id, request_id=job.request.get("request_id")):
            with ledger.read() as tx:
                order = job_orders.of_job(tx, job)
            log.info("Helping with a repair")
            with _watching(ledger, job, stopping, Account(ledger, job.id)) as watch:
                rebuilding.assist_repair(Call(service, order.caller), order.store, watch, go_on)


def _attempt(
    service: Service, job: JobRow, stopping: threading.Event, durable: bool
) -> tuple[str, dict[str, Any] | None]:
    ledger, again = service.ledger, durable and job.attempts + 1 < _MOST_ATTEMPTS
    if job.result:  # an earlier attempt's work took effect
        return "succeeded", job.result
    if job.cancel or job.attempts >= (_MOST_ATTEMPTS if durable else 1):
        return "cancelled" if job.cancel else "interrupted", None
    log.info("The %s began", job.kind, extra={"fields": {"attempt": job.attempts + 1}})
    try:
        service.follow_settings()
        with ledger.read() as tx:
            order = job_orders.of_job(tx, job)
        with _watching(ledger, job, stopping, Account(ledger, job.id) if durable else None) as watch:
            report = order.carry_out(service, watch)
    except Exception as error:
        failure = failures.as_json(failures.explain_and_log(error, f"A {job.kind}"))
        if again and isinstance(error, OUTAGES):
            raise Unfinished(error.code) from None
        return "failed", {"error": failure}
    if not report.exit_status or not watch.cancel.is_set():
        return "failed" if report.exit_status else "succeeded", asdict(report)
    if stopping.is_set() and again:
        raise Unfinished("worker_stopping")
    return "interrupted" if stopping.is_set() else "cancelled", asdict(report)


@contextmanager
def _watching(ledger: Ledger, job: JobRow, stopping: threading.Event, account: Account | None) -> Iterator[Watch]:
    """Carries progress to the job's row, and a cancellation from it."""
    latest: dict[str, float] = {}
    done = threading.Event()

    def progress(made: float, total: int) -> None:
        nonlocal latest
        # A repair's later passes count from nothing again.
        if job.kind != "repair" or (total, made) > (latest.get("total", 0), latest.get("done", 0)):
            latest = {"done": round(made, 2), "total": total}

    def follow() -> None:
        saved = 0.0
        while not done.wait(_LOOK_SECONDS) and not stopping.is_set():
            with suppress(SourcekeepError):  # the job itself will meet the outage
                row = _open(ledger, job.id)
                if row is None or row.cancel:
                    break
                if latest and latest != row.progress and time.monotonic() - saved >= _PROGRESS_SECONDS:
                    job_rows.change(ledger, job.id, progress=latest)
                    saved = time.monotonic()
        if not done.is_set():
            watch.cancel.set()

    def switched(tx: Transaction, report: Any) -> None:
        job_rows.note_success(tx, job.id, asdict(report))

    watch = Watch(progress, account=account, switched=switched)
    # In this thread's context, the follower's writes are refused once the job's lock is lost.
    threading.Thread(target=copy_context().run, args=[follow], daemon=True).start()
    try:
        yield watch
    finally:
        done.set()


def _open(ledger: Ledger, job_id: str) -> JobRow | None:
    with ledger.unchecked() as tx:
        return next(iter(job_rows.open_jobs(tx, JobRow.id == job_id)), None)
