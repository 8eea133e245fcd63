"""Run jobs on the server's own threads. One whose server dies is interrupted, and not taken up again."""

import threading
from contextlib import suppress

from sqlmodel import col

from sourcekeep.api.jobs import job_rows, job_running
from sourcekeep.api.operations import failures
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.db.tables import JobRow

_AT_ONCE = 2
_RETRY_SECONDS = 0.5


class ThreadRunner:
    def __init__(self, service: Service):
        self._service = service
        self._threads: dict[str, threading.Thread] = {}
        self._slots, self._stopping = threading.Semaphore(_AT_ONCE), threading.Event()

    def ensure(self, job: JobRow) -> None:
        if job.id in self._threads:
            return None
        if job.state == "running":
            return job_rows.end_if_abandoned(self._service.ledger, job, "interrupted")
        thread = threading.Thread(target=self._run, args=(job,), daemon=True)
        if self._threads.setdefault(job.id, thread) is thread:
            thread.start()
        return None

    def stop(self) -> None:
        """Queued jobs stay so, for another replica or the next start."""
        self._stopping.set()
        for thread in list(self._threads.values()):
            with suppress(RuntimeError):  # it has not started
                thread.join(5)

    def _run(self, job: JobRow) -> None:
        try:
            with self._slots:
                if not self._stopping.is_set():
                    job_running.run(self._service, job.id, self._stopping, durable=False)
        except job_running.Unrecorded as ending:
            self._record_later(job, ending)
        except job_running.Unfinished:
            pass  # another replica runs it
        except Exception as error:
            failures.explain_and_log(error, f"A {job.kind}")
        finally:
            del self._threads[job.id]

    def _record_later(self, job: JobRow, ending: job_running.Unrecorded) -> None:
        """Once the database is back, say how the job really ended. Another replica may have called it interrupted."""
        not_yet_known = col(JobRow.state).in_(["running", "interrupted"])
        while not self._stopping.wait(_RETRY_SECONDS):
            with suppress(StorageFailure, OSError):
                job_rows.end(self._service.ledger, job.id, ending.state, ending.result, not_yet_known)
                return
