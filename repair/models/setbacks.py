"""Count what a model's failures have cost a job, so that a limit which they used up is not blamed for them."""

import threading
import time

from sourcekeep.repair.models.protocols import ModelFailure

_SHARE_TO_BLAME = 0.5


class Setbacks:
    """The time and tokens that went into one model's failed calls, from the moment that this was made."""

    def __init__(self) -> None:
        self._last_failure: ModelFailure | None = None
        self._started = time.monotonic()
        self._counted_until = self._started  # so that calls which fail side by side count once
        self._seconds = 0.0
        self._tokens = 0
        self._lock = threading.Lock()

    def note(self, failure: ModelFailure, *, began: float, wait: float, tokens: int) -> None:
        """Count an attempt that began at this time.monotonic() and has just failed, and the wait that will follow."""
        until = time.monotonic() + wait
        with self._lock:
            self._last_failure = failure
            self._seconds += max(0.0, until - max(began, self._counted_until))
            self._counted_until = max(self._counted_until, until)
            self._tokens += tokens

    def took_most_time(self) -> ModelFailure | None:
        """Return the last failure if failures have taken most of the time so far."""
        now = time.monotonic()
        with self._lock:
            still_to_wait = max(0.0, self._counted_until - now)
            if self._seconds - still_to_wait > _SHARE_TO_BLAME * (now - self._started):
                return self._last_failure
        return None

    def took_most_of(self, tokens: int) -> ModelFailure | None:
        """Return the last failure if failures have taken most of these tokens."""
        with self._lock:
            if self._tokens > _SHARE_TO_BLAME * tokens:
                return self._last_failure
        return None
