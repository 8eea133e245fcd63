"""Build entries, and hand them to this process's outbox.

This is the internal side of a Capture. Adapters use it for what users have no method for: deletions, amendments, and
reports of what could not be captured.
"""

import atexit
import multiprocessing.util
import os
import threading
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from time import monotonic
from time import time as _now
from typing import TypedDict

from sourcekeep.capture.logs import safe_message
from sourcekeep.capture.outbox import OutboxSettings
from sourcekeep.capture.worker import Worker
from sourcekeep.client.json_values import to_json
from sourcekeep.errors import SourcekeepError

CLOSE_SECONDS = 5.0
_NAME_TYPES = (str, int, uuid.UUID)

_start_lock = threading.RLock()
_running: list["Recorder"] = []  # They are closed when the process exits.


class Amendment(TypedDict, total=False):
    """A change in the agent whose events the server must find and correct.

    With `fact`, that fact was deleted. With `message`, that message now has these `turns`. Otherwise these `turns`
    were undone.
    """

    id: str  # of the change, for the ids of its corrections; by default a random one
    message: str
    turns: list[tuple[str, str, str | None]]  # role, text and speaker's name
    fact: str
    source_known: bool  # The fact's own source has been corrected, so only a full repeat of it is sought.
    request_erasure: bool  # of each history in which the fact is found


class Recorder:
    """Submits entries from whichever process it finds itself in, also after a fork."""

    def __init__(self, settings: OutboxSettings, *, erase_at_once: bool):
        self._settings = settings
        self._erase_at_once = erase_at_once
        with _start_lock:
            self._start_worker()

    def submit(self, entry: dict[str, object], subject: str, *, urgent: bool) -> bool:
        """Add the time of capture to the entry and put it in the outbox. Return whether it is in the spool.

        This raises if the entry cannot be written as JSON.
        """
        entry["captured"] = _now()
        return self.worker().outbox.put(to_json(entry), subject, urgent=urgent)

    def request_erasure(self, subject: str, history: str | None) -> bool:
        """File an erasure request, and return whether it is in the spool. This never raises."""
        return self._submit_request("erasure_request", subject, history, {"at_once": self._erase_at_once})

    def report_deletion(self, subject: str, history: str | None, *, family: str | None = None) -> None:
        """Report that the user deleted a history, which then leaves every view and awaits erasure. This never raises.

        In place of one history, `family` names all of the subject's whose names begin with that word.
        """
        fields = {"at_once": self._erase_at_once, "deleted": True, "family": family}
        self._submit_request("erasure_request", subject, history, fields)

    def amend(self, subject: str, history: str | None, amendment: Amendment) -> None:
        """Have the server correct events in this history, or in all of the subject's. This never raises."""
        self._submit_request("amendment", subject, history, amendment)

    def report_loss(self, error: Exception, subject: object = None) -> None:
        """Count one entry as dropped because of this error, so that verdicts show the gap. This never raises."""
        reason = safe_message(error).rstrip(".")
        with suppress(Exception):  # In a forked child, starting the worker may be what failed.
            subject_name = None
            if isinstance(subject, _NAME_TYPES):
                subject_name = as_name(subject)
            self.worker().outbox.drop(reason, subject_name)

    @contextmanager
    def errors_as_losses(self) -> Iterator[None]:
        """Keep an error in the block from reaching the agent, and report it as a loss."""
        try:
            yield
        except Exception as error:
            self.report_loss(error)

    def worker(self) -> Worker:
        """Return this process's worker.

        A forked child starts its own: threads do not survive a fork, and the parent delivers what it captured.
        """
        with _start_lock:
            if self._worker_pid != os.getpid():
                self._start_worker()
            return self._worker

    def close(self, timeout: float) -> bool:
        """Stop this process's worker, and return whether it delivered everything."""
        delivered = self.worker().close(timeout)
        with suppress(ValueError):  # It was closed before.
            _running.remove(self)
        return delivered

    def _start_worker(self) -> None:
        self._worker: Worker = Worker(self._settings)
        self._worker_pid: int = os.getpid()
        _running.append(self)
        if multiprocessing.parent_process():  # Such a child ends without running atexit.
            multiprocessing.util.Finalize(None, _close_all, exitpriority=0)

    def _submit_request(self, kind: str, subject: str, history: str | None, fields: Mapping[str, object]) -> bool:
        try:
            subject_name = as_name(subject)
            history_name = as_name(history)
            history_is_blank = history is not None and not history_name
            if not subject_name or history_is_blank:
                raise SourcekeepError("a deletion or a change names an empty subject or history")
            request = {"subject": subject_name, "history": history_name, "id": uuid.uuid4().hex, **fields}
            return self.submit({kind: request}, subject_name, urgent=True)
        except Exception as error:
            self.report_loss(error, subject)
            return False


def as_name(value: object) -> str | None:
    """Return a subject, a history or an id as text, or None if it is blank. Agents often use numbers or UUIDs."""
    if value is None:
        return None
    if not isinstance(value, _NAME_TYPES):
        raise SourcekeepError("a subject, a history or an id must be text, a whole number or a UUID")
    return str(value).strip() or None


@atexit.register
def _close_all() -> None:
    deadline = monotonic() + CLOSE_SECONDS
    for recorder in list(_running):
        seconds_left = max(0.0, deadline - monotonic())
        recorder.close(seconds_left)


def _after_fork() -> None:
    """Forget the parent's workers, and replace the lock, which one of its threads may have held."""
    global _start_lock
    _start_lock = threading.RLock()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
