"""How long anyone waits for a lock, and how a holder that has lost its lock is kept from writing.

A process shows that it is alive by a heartbeat. One that has been silent for a whole lease counts as frozen: on
PostgreSQL its locks are taken from it, and on SQLite those who wait for it give up. Whatever makes a write durable
calls require_held() first, so a holder that wakes up late changes nothing.

Every wait for a lock takes its length from plan_wait(), which shortens it to the time that the waiting job has left.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from sourcekeep.errors import SourcekeepError, StorageFailure

HEARTBEAT_SECONDS = 1.0
SUSPECT_SECONDS = 4.0  # a server is not ready while the ledger's writer has been silent for this long
LEASE_SECONDS = 15.0
LONGEST_WAIT_SECONDS = 600.0  # for a holder that is alive, such as a large restore
GRACE_SECONDS = 3.0  # a job that has no time left may still wait this long, to save its work and record how it ended
_LEAST_WAIT_SECONDS = 0.01
_MOST_MILLISECONDS = 2**31 - 1  # a database takes a timeout as a 32-bit integer

_lock_checks: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("lock_checks", default=())
_time_limit: ContextVar["TimeLimit | None"] = ContextVar("time_limit", default=None)


class Frozen(StorageFailure):
    """The holder of a lock has been silent for a whole lease."""

    def __init__(self) -> None:
        super().__init__(
            "Another Sourcekeep process holds a lock on the ledger, and has stopped responding.",
            "resume or end that process, then try again",
        )


class WaitedTooLong(StorageFailure):
    """The holder of a lock is alive, but kept it for all of the wait."""

    def __init__(self) -> None:
        super().__init__("Other work has kept the ledger locked for too long.", "try again once it has ended")


class LockLost(StorageFailure):
    """This process was about to write under a lock that is no longer its own."""

    def __init__(self) -> None:
        super().__init__(
            "This process lost its lock on the ledger, because it was paused or cut off from PostgreSQL.", "try again"
        )


@contextmanager
def holding(is_held: Callable[[], bool]) -> Iterator[None]:
    """Make the writes within the block depend on a lock that can be lost."""
    token = _lock_checks.set((*_lock_checks.get(), is_held))
    try:
        yield
    finally:
        _lock_checks.reset(token)


def check_of_held_locks() -> Callable[[], bool]:
    """Return a check, which any thread may call, of whether the locks that this thread holds now are still held."""
    checks = _lock_checks.get()
    return lambda: all(check() for check in checks)


def require_held() -> None:
    """Raise LockLost if the calling thread has lost any lock that it took."""
    all_held = check_of_held_locks()
    if not all_held():
        raise LockLost


@dataclass
class TimeLimit:
    """The time that one job has for its waits."""

    seconds_left: Callable[[], float]
    error: Callable[[], SourcekeepError]  # makes what is raised when the limit ends a wait
    reached: bool = False  # once one wait has run out, the later ones get no grace


@contextmanager
def limiting_waits(limit: TimeLimit) -> Iterator[None]:
    """End the calling thread's waits at this limit. It takes the place of any outer one."""
    token = _time_limit.set(limit)
    try:
        yield
    finally:
        _time_limit.reset(token)


@dataclass(frozen=True)
class Wait:
    """How long one wait for a lock may last."""

    seconds: float
    shortened_by: TimeLimit | None = None

    @property
    def milliseconds(self) -> int:
        """The length as a database takes it. To PostgreSQL, 0 would mean no limit."""
        milliseconds = min(1000 * self.seconds, _MOST_MILLISECONDS)
        return max(1, int(milliseconds))

    def ran_out(self, usual: Exception) -> Exception:
        """Note that the wait was in vain. Return the job's error if its limit ended the wait, or else `usual`."""
        if self.shortened_by is None:
            return usual
        self.shortened_by.reached = True
        return self.shortened_by.error()


def plan_wait(longest: float | None = None) -> Wait:
    """Plan a wait of `longest` seconds, or by default the longest that anyone waits, within the job's time limit."""
    if longest is None:
        longest = LONGEST_WAIT_SECONDS
    limit = _time_limit.get()
    if limit is None:
        return Wait(longest)
    grace = _LEAST_WAIT_SECONDS if limit.reached else GRACE_SECONDS
    allowed = max(limit.seconds_left(), grace)
    if allowed >= longest:
        return Wait(longest)
    return Wait(allowed, shortened_by=limit)
