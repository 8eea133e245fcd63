"""Run jobs on the server's own threads. One whose server dies is interrupted, and not taken up again."""

import threading
from contextlib import suppress

from sourcekeep.api.jobs import job_running
from sourcekeep.api.operations import failures
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import StorageFailure
from sourcekeep.repair.upkeep import job_rows
from sourcekeep.repair.upkeep.job_rows import Ending, StoredJob

_JOBS_AT_ONCE = 2
_RETRY_SECONDS = 0.5
_STOP_WAIT_SECONDS = 5


class ThreadRunner:
    """Gives each job a thread, and lets a few of them run at a time."""

    def __init__(self, service: Service):
        self._service = service
        self._threads: dict[str, threading.Thread] = {}  # by the job's id
        self._slots = threading.Semaphore(_JOBS_AT_ONCE)
        self._stopping = threading.Event()

    def ensure(self, job: StoredJob) -> None:
        """Run a queued job. Mark a running one as interrupted, if nobody is running it."""
        if job.id in self._threads:
            return
        if job.state == "running":
            job_rows.end_if_abandoned(self._service.ledger, job, "interrupted")
            return
        thread = threading.Thread(target=self._run, args=(job,), daemon=True)
        registered = self._threads.setdefault(job.id, thread)  # Another caller may have come first.
        if registered is thread:
            thread.start()

    def stop(self) -> None:
        """Interrupt the running jobs. Queued ones stay queued, for another replica or the next start."""
        self._stopping.set()
        for thread in list(self._threads.values()):
            with suppress(RuntimeError):  # It has not started.
                thread.join(_STOP_WAIT_SECONDS)

    def _run(self, job: StoredJob) -> None:
        try:
            with self._slots:
                if not self._stopping.is_set():
                    job_running.run(self._service, job.id, self._stopping, durable=False)
        except job_running.Unrecorded as unrecorded:
            self._record_later(job, unrecorded.ending)
        except job_running.Unfinished:
            pass  # Another replica runs it.
        except Exception as error:
            failures.explain_and_log(error, f"A {job.kind}")
        finally:
            del self._threads[job.id]

    def _record_later(self, job: StoredJob, ending: Ending) -> None:
        """Once the database is back, say how the job really ended. Another replica may have called it interrupted."""
        while not self._stopping.wait(_RETRY_SECONDS):
            with suppress(StorageFailure, OSError):
                job_rows.end(self._service.ledger, job.id, ending, only_from=["running", "interrupted"])
                return
