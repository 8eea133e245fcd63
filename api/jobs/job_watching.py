"""Join running work to its job's row: progress and success go to the row, and a cancellation comes from it."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import copy_context
from dataclasses import asdict

from sourcekeep.api.jobs.job_orders import Report
from sourcekeep.errors import SourcekeepError
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.accounts import Account
from sourcekeep.repair.upkeep import job_rows
from sourcekeep.repair.upkeep.job_rows import StoredJob

_POLL_SECONDS = 0.25
_SAVE_SECONDS = 1.0


@contextmanager
def watching(ledger: Ledger, job: StoredJob, stopping: threading.Event, account: Account | None) -> Iterator[Watch]:
    """Yield the Watch for a job's work. It is cancelled if the job is, if its row is closed, or by `stopping`."""
    watcher = _Watcher(ledger, job, stopping)
    # In this thread's context, the watcher's writes are refused once the job's lock is lost.
    context = copy_context()
    threading.Thread(target=context.run, args=[watcher.poll], daemon=True).start()
    try:
        yield Watch(
            progress=watcher.note_progress,
            cancel=watcher.cancel,
            account=account,
            switched=watcher.note_success,
        )
    finally:
        watcher.finished.set()


class _Watcher:
    """Polls a job's row on a thread of its own, so that reporting progress never waits for the database."""

    def __init__(self, ledger: Ledger, job: StoredJob, stopping: threading.Event):
        self.cancel = threading.Event()
        self.finished = threading.Event()
        self._ledger = ledger
        self._job = job
        self._stopping = stopping
        self._progress: dict[str, float] = {}
        self._saved_at = 0.0

    def note_progress(self, done: float, total: int) -> None:
        furthest = (self._progress.get("total", 0), self._progress.get("done", 0))
        if self._job.kind == "repair" and (total, done) <= furthest:
            return  # A repair's later passes count from nothing again.
        self._progress = {"done": round(done, 2), "total": total}

    def note_success(self, tx: Transaction, report: Report) -> None:
        job_rows.note_success(tx, self._job.id, asdict(report))

    def poll(self) -> None:
        while not self.finished.wait(_POLL_SECONDS) and not self._stopping.is_set():
            with suppress(SourcekeepError):  # The job itself will meet the outage.
                stored = job_rows.find_open(self._ledger, self._job.id)
                if stored is None or stored.cancel:
                    break
                self._save_progress(stored)
        if not self.finished.is_set():
            self.cancel.set()

    def _save_progress(self, stored: StoredJob) -> None:
        is_new = self._progress and self._progress != stored.progress
        if is_new and time.monotonic() - self._saved_at >= _SAVE_SECONDS:
            job_rows.change(self._ledger, self._job.id, progress=self._progress)
            self._saved_at = time.monotonic()
