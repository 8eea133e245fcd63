"""A worker: it runs the jobs that Temporal gives it and, while it has none, helps with other workers' repairs."""

import asyncio
import logging
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta

from temporalio import activity
from temporalio.exceptions import ApplicationError, ApplicationErrorCategory
from temporalio.worker import Worker

from sourcekeep.api.jobs import job_running
from sourcekeep.api.jobs.temporal import Temporal
from sourcekeep.api.jobs.workflow import ACTIVITY, JobWorkflow
from sourcekeep.api.observability import logs
from sourcekeep.api.operations import failures
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import SourcekeepError
from sourcekeep.repair.engine import offers
from sourcekeep.repair.models.workers import THREAD_NAME

log = logging.getLogger("sourcekeep")
_HEARTBEAT = timedelta(seconds=1)
_GRACE = timedelta(seconds=15)
_OFFER_POLL_SECONDS = 0.2
_OUTAGE_PAUSE_SECONDS = 2
_STOP_WAIT_SECONDS = 5


def work(service: Service, temporal: Temporal, jobs: int, announce: Callable[[str], None]) -> None:
    """Run up to `jobs` jobs at once, until SIGINT or SIGTERM. `announce` is given the task queue once work can come."""
    service.require_fit_to_run()
    with logs.logging_to_stderr(service.settings.log):
        worker = _Worker(service)
        asyncio.run(worker.serve(temporal, jobs, announce))
        log.info("Stopped")


class _Worker:
    def __init__(self, service: Service):
        self._service = service
        self._stopping = threading.Event()
        self._running: set[Future[str]] = set()  # the outcomes of the jobs in hand

    async def serve(self, temporal: Temporal, jobs: int, announce: Callable[[str], None]) -> None:
        signalled = asyncio.Event()
        loop = asyncio.get_running_loop()
        for signal_number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(signal_number, signalled.set)
        worker = Worker(
            await temporal.checked_client(),
            task_queue=temporal.queue,
            workflows=[JobWorkflow],
            activities=[self.run_job],
            max_concurrent_activities=jobs,
            max_cached_workflows=0,  # so that no workflow waits for a worker that has died
            max_heartbeat_throttle_interval=_HEARTBEAT,
            graceful_shutdown_timeout=_GRACE,
            disable_eager_activity_execution=True,
        )
        assistant = threading.Thread(target=self._assist_while_idle, name=THREAD_NAME, daemon=True)
        async with worker:
            assistant.start()
            announce(temporal.queue)
            await signalled.wait()
            log.info("Stopping; jobs in hand go to other workers")
            self._stopping.set()
        await asyncio.to_thread(assistant.join, _STOP_WAIT_SECONDS)

    @activity.defn(name=ACTIVITY)
    async def run_job(self, job_id: str) -> str:
        """Run a job on a thread, and send heartbeats until it ends.

        If Temporal gives up on this attempt, the thread goes on. The job's lock then keeps the next attempt waiting.
        """
        outcome: Future[str] = Future()
        self._running.add(outcome)
        thread = threading.Thread(target=self._attempt, args=(job_id, outcome), name=THREAD_NAME, daemon=True)
        thread.start()
        awaited = asyncio.wrap_future(outcome)
        while not awaited.done():
            activity.heartbeat()
            await asyncio.wait([awaited], timeout=_HEARTBEAT.total_seconds())
        return awaited.result()

    def _attempt(self, job_id: str, outcome: Future[str]) -> None:
        try:
            if self._stopping.is_set():
                raise job_running.Unfinished("worker_stopping")
            state = job_running.run(self._service, job_id, self._stopping, durable=True)
            outcome.set_result(state)
        except Exception as error:
            outcome.set_exception(_request_retry(job_id, error))
        finally:
            self._running.discard(outcome)

    def _assist_while_idle(self) -> None:
        exhausted: set[str] = set()  # the jobs for which this worker has done all that it can
        while not self._stopping.wait(_OFFER_POLL_SECONDS):
            with suppress(SourcekeepError):
                offered = offers.open_offers(self._service.ledger)
                exhausted.intersection_update(offered)
                untried = [job_id for job_id in offered if job_id not in exhausted]
                if not untried or not self._is_idle():
                    continue
                if self._assist(untried[0]):
                    exhausted.add(untried[0])

    def _assist(self, job_id: str) -> bool:
        """Help with a repair, and return whether this worker has done all that it can for it."""
        try:
            self._service.follow_settings()
            job_running.assist(self._service, job_id, self._stopping, go_on=self._is_idle)
        except Exception as error:
            with logs.context(job=job_id):
                failures.explain_and_log(error, "Helping with a repair")
            if isinstance(error, job_running.OUTAGES):
                self._stopping.wait(_OUTAGE_PAUSE_SECONDS)
                return False
        return self._is_idle()  # Otherwise a job of its own called it away.

    def _is_idle(self) -> bool:
        return not self._running


def _request_retry(job_id: str, error: Exception) -> ApplicationError:
    """Log a failed attempt, and return the error for Temporal. That keeps it in clear, so it holds only a code."""
    with logs.context(job=job_id):
        if isinstance(error, job_running.Unfinished):
            code = error.code
        else:
            code = failures.explain_and_log(error, "A job").code
        log.info("The job will be tried again: %s", code)
    return ApplicationError(code, type=code, category=ApplicationErrorCategory.BENIGN)
