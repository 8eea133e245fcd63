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
from sourcekeep.repair.engine import sharing
from sourcekeep.repair.models.workers import THREAD_NAME

log = logging.getLogger("sourcekeep")
_HEARTBEAT = timedelta(seconds=1)
_GRACE = timedelta(seconds=15)
_LOOK_SECONDS = 0.2
_OUTAGE_SECONDS = 2


def work(service: Service, temporal: Temporal, jobs: int, announce: Callable[[str], None]) -> None:
    with service.ledger.read():  # a worker whose keys or journal are wrong must not start
        pass
    with logs.logging_to_stderr(service.settings.log):
        asyncio.run(_Worker(service).serve(temporal, jobs, announce))
        log.info("Stopped")


class _Worker:
    def __init__(self, service: Service):
        self._service, self._stopping = service, threading.Event()
        self._running: set[Future[str]] = set()

    async def serve(self, temporal: Temporal, jobs: int, announce: Callable[[str], None]) -> None:
        signalled = asyncio.Event()
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, signalled.set)
        worker = Worker(
            await temporal.connected(),
            task_queue=temporal.queue,
            workflows=[JobWorkflow],
            activities=[self.run_job],
            max_concurrent_activities=jobs,
            max_cached_workflows=0,  # so that no workflow waits for a worker that has died
            max_heartbeat_throttle_interval=_HEARTBEAT,
            graceful_shutdown_timeout=_GRACE,
            disable_eager_activity_execution=True,
        )
        helper = threading.Thread(target=self._help, name=THREAD_NAME, daemon=True)
        async with worker:
            helper.start()
            announce(temporal.queue)
            await signalled.wait()
            log.info("Stopping; jobs in hand go to other workers")
            self._stopping.set()
        await asyncio.to_thread(helper.join, 5)

    @activity.defn(name=ACTIVITY)
    async def run_job(self, job_id: str) -> str:
        """If Temporal gives up on this attempt, its thread goes on; the job's lock keeps the next attempt waiting."""
        outcome: Future[str] = Future()
        self._running.add(outcome)
        threading.Thread(target=self._run, args=(job_id, outcome), name=THREAD_NAME, daemon=True).start()
        awaited = asyncio.wrap_future(outcome)
        while not awaited.done():
            activity.heartbeat()
            await asyncio.wait([awaited], timeout=_HEARTBEAT.total_seconds())
        return awaited.result()

    def _run(self, job_id: str, outcome: Future[str]) -> None:
        try:
            if self._stopping.is_set():
                raise job_running.Unfinished("worker_stopping")
            outcome.set_result(job_running.run(self._service, job_id, self._stopping, durable=True))
        except Exception as error:
            with logs.context(job=job_id):
                code = error.args[0] if isinstance(error, job_running.Unfinished) else None
                code = code or failures.explain_and_log(error, "A job").code
                log.info("The job will be tried again: %s", code)
            outcome.set_exception(ApplicationError(code, type=code, category=ApplicationErrorCategory.BENIGN))
        finally:
            self._running.discard(outcome)

    def _help(self) -> None:
        tried: set[str] = set()
        while not self._stopping.wait(_LOOK_SECONDS):
            with suppress(SourcekeepError):
                offers = sharing.open_offers(self._service.ledger)
                tried.intersection_update(offers)
                for job_id in [each for each in offers if each not in tried][:1]:
                    if not self._running and self._assist(job_id):
                        tried.add(job_id)

    def _assist(self, job_id: str) -> bool:
        """Whether this worker has done all that it can for the job."""
        try:
            self._service.follow_settings()
            job_running.assist(self._service, job_id, self._stopping, lambda: not self._running)
        except Exception as error:
            with logs.context(job=job_id):
                failures.explain_and_log(error, "Helping with a repair")
            if isinstance(error, job_running.OUTAGES):
                self._stopping.wait(_OUTAGE_SECONDS)
                return False
        return not self._running
