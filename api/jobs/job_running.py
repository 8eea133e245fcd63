"""Run one job from the jobs table. A server's threads and a worker's activities both come here."""

import logging
import threading
from collections.abc import Callable
from dataclasses import asdict

from sourcekeep.api.jobs.job_orders import Order, Report
from sourcekeep.api.jobs.job_watching import watching
from sourcekeep.api.observability import logs
from sourcekeep.api.operations import failures, rebuilding
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Conflict, PolicyUnavailable, StorageFailure
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.repair.models.accounts import Account
from sourcekeep.repair.stores import stores
from sourcekeep.repair.upkeep import job_rows
from sourcekeep.repair.upkeep.job_rows import Ending, FinalState, StoredJob

log = logging.getLogger("sourcekeep")
OUTAGES = (StorageFailure, PolicyUnavailable)  # errors that trying again may mend
_MOST_ATTEMPTS = 25  # so that a job that kills its worker does not do so for ever
_LOCK_WAIT_SECONDS = 2
_ALREADY_ENDED = "ended"


class Unfinished(Exception):
    """The job is still open, and should be tried again."""

    def __init__(self, code: str):
        super().__init__(code)
        self.code = code


class Unrecorded(StorageFailure):
    """The job has ended, but the database could not be told how."""

    def __init__(self, cause: StorageFailure, ending: Ending):
        super().__init__(cause.message, cause.next_step)
        self.ending = ending


def run(service: Service, job_id: str, stopping: threading.Event, *, durable: bool) -> str:
    """Make one attempt at a job and return its final state, or `ended` if it was no longer open.

    A `durable` job outlives this attempt, and spends from an account that all its attempts share. `stopping` is set
    when this process shuts down.
    """
    job = job_rows.find_open(service.ledger, job_id)
    if job is None:
        return _ALREADY_ENDED
    try:
        with (
            logs.context(job=job.id, request_id=job.request_id),
            job_rows.running_lock(service.ledger, job, _LOCK_WAIT_SECONDS),
        ):
            return _run_under_lock(service, job_id, stopping, durable=durable)
    except Busy:
        raise Unfinished("running_elsewhere") from None


def assist(service: Service, job_id: str, stopping: threading.Event, go_on: Callable[[], bool]) -> None:
    """Build shares of a repair that another worker leads, until none is left or `go_on` says no."""
    ledger = service.ledger
    job = job_rows.find_open(ledger, job_id)
    if job is None:
        return
    with logs.context(job=job.id, request_id=job.request_id):
        order = _read_order(ledger, job)
        log.info("Helping with a repair")
        with watching(ledger, job, stopping, Account(ledger, job.id)) as watch:
            rebuilding.assist_repair(Call(service, order.caller), order.store, watch, go_on)


def _run_under_lock(service: Service, job_id: str, stopping: threading.Event, *, durable: bool) -> str:
    ledger = service.ledger
    job = job_rows.find_open(ledger, job_id)  # Whoever had the lock before may have ended it.
    if job is None:
        return _ALREADY_ENDED
    still_open = job_rows.change(ledger, job_id, state="running", attempts=job.attempts + 1)
    if not still_open:
        return _ALREADY_ENDED

    ending = _attempt(service, job, stopping, durable=durable)
    state = _record(ledger, job, ending)
    log.info("The %s ended: %s", job.kind, state, extra={"fields": {"state": state}})
    return state


def _attempt(service: Service, job: StoredJob, stopping: threading.Event, *, durable: bool) -> Ending:
    """Carry out a job's order and return how that ended. Raise Unfinished if another attempt should follow."""
    attempt = job.attempts + 1
    most_attempts = _MOST_ATTEMPTS if durable else 1
    if job.result:  # An earlier attempt's work took effect.
        return Ending("succeeded", job.result)
    if job.cancel:
        return Ending("cancelled")
    if attempt > most_attempts:
        return Ending("interrupted")

    may_retry = attempt < most_attempts
    log.info("The %s began", job.kind, extra={"fields": {"attempt": attempt}})
    try:
        service.follow_settings()
        order = _read_order(service.ledger, job)
        account = Account(service.ledger, job.id) if durable else None
        with watching(service.ledger, job, stopping, account) as watch:
            report = order.carry_out(service, watch)
    except Exception as error:
        failure = failures.explain_and_log(error, f"A {job.kind}")
        if may_retry and isinstance(error, OUTAGES):
            raise Unfinished(error.code) from None
        return Ending("failed", {"error": failures.as_json(failure)})

    state = _final_state(report, told_to_stop=watch.cancel.is_set(), shutting_down=stopping.is_set())
    if state == "interrupted" and may_retry:
        raise Unfinished("worker_stopping")
    return Ending(state, asdict(report))


def _final_state(report: Report, *, told_to_stop: bool, shutting_down: bool) -> FinalState:
    if not report.exit_status:
        return "succeeded"
    if not told_to_stop:
        return "failed"
    if shutting_down:
        return "interrupted"
    return "cancelled"


def _record(ledger: Ledger, job: StoredJob, ending: Ending) -> FinalState:
    try:
        if ending.state == "cancelled":
            # A job that stopped because its row was closed keeps the state that it was given there.
            return job_rows.end(ledger, job.id, ending, only_from=["running"])
        return job_rows.end(ledger, job.id, ending)
    except StorageFailure as error:
        raise Unrecorded(error, ending) from error


def _read_order(ledger: Ledger, job: StoredJob) -> Order:
    with ledger.read() as tx:
        order = Order.from_job(tx, job)
        if stores.find_row(tx, job.tenant, job.store).id != job.store_id:
            raise Conflict(f"The job is for an earlier store named {job.store}, which was removed.", "start it again")
    return order
