"""What the client and the library do alike, apart from the server: check a list of events, wait, and warn."""

import logging
import time
from collections.abc import Iterable, Mapping
from typing import Any

from sourcekeep import results
from sourcekeep.errors import TimedOut, UsageError

log = logging.getLogger("sourcekeep")
_FIRST_PAUSE_SECONDS = 0.05
_LONGEST_PAUSE_SECONDS = 2.0


def list_of_events(events: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return events as a list. A lone event or text is refused, since its keys or letters would pass for events."""
    if isinstance(events, str | Mapping):
        raise UsageError("append takes a list of events.", 'pass [{"subject": ..., "text": ...}]')
    return list(events)


def list_of_probes(probes: Iterable[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Return probes as a list. A lone probe or text is refused, as a lone event is."""
    if isinstance(probes, str | Mapping):
        raise UsageError(
            "add_probes takes a list of probes.", 'pass [{"subject": ..., "question": ..., "answer": ...}]'
        )
    return list(probes)


def job_id(job: results.Job | str) -> str:
    """Return the id of a job that is given as itself or by its id."""
    if isinstance(job, results.Job):
        return job.id
    if not isinstance(job, str):
        raise UsageError("Give the job that a repair or a drill returned, or its id.")
    return job


class Patience:
    """The growing pauses between looks at a job, within a timeout."""

    def __init__(self, timeout: float | None):
        self._pause = _FIRST_PAUSE_SECONDS
        self._deadline = float("inf")
        if timeout is not None:
            self._deadline = time.monotonic() + timeout

    def next_pause(self, job: results.Job) -> float:
        """Return how many seconds to wait before the next look. Raises TimedOut if there are none left."""
        seconds_left = self._deadline - time.monotonic()
        if seconds_left <= 0:
            raise TimedOut(f"The job {job.id} is still {job.state}.", "wait again, or cancel it")
        pause = min(self._pause, seconds_left)
        self._pause = min(self._pause * 1.5, _LONGEST_PAUSE_SECONDS)
        return pause


def warn_of_damage(count: int | None, things: str) -> None:
    """Log that a list lacks some events or items, if it does."""
    if count:
        log.warning("%d damaged %s were left out. Next: sourcekeep verify", count, things)


def warn_of_size_cap(count: int | None) -> None:
    """Log that a list lacks the notes beyond a store's size cap, if it does."""
    if count:
        log.warning("%d notes did not fit under the store's size cap, and were left out.", count)
