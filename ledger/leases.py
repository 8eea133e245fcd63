"""How long anyone waits for a lock, and how a holder that has lost its lock is kept from writing.

A process shows that it is alive by a heartbeat. One that has been silent for a whole lease counts as frozen: on
PostgreSQL its locks are taken from it, and on SQLite those who wait for it give up. Whatever makes a write durable
calls require_held() first, so a holder that wakes up late changes nothing.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from sourcekeep.errors import StorageFailure

HEARTBEAT_SECONDS = 1.0
SUSPECT_SECONDS = 4.0  # a server is not ready while the ledger's writer has been silent for this long
LEASE_SECONDS = 15.0
LONGEST_WAIT_SECONDS = 600.0  # for a holder that is alive, such as a large restore

_held: ContextVar[tuple[Callable[[], bool], ...]] = ContextVar("held", default=())


class Frozen(StorageFailure):
    def __init__(self) -> None:
        super().__init__(
            "Another Sourcekeep process holds a lock on the ledger, and has stopped responding.",
            "resume or end that process, then try again",
        )


class WaitedTooLong(StorageFailure):
    def __init__(self) -> None:
        super().__init__("Other work has kept the ledger locked for too long.", "try again once it has ended")


class LockLost(StorageFailure):
    def __init__(self) -> None:
        super().__init__(
            "This process lost its lock on the ledger, because it was paused or cut off from PostgreSQL.", "try again"
        )


@contextmanager
def holding(still_held: Callable[[], bool]) -> Iterator[None]:
    """Make the writes within the block depend on a lock that can be lost."""
    token = _held.set((*_held.get(), still_held))
    try:
        yield
    finally:
        _held.reset(token)


def require_held() -> None:
    """Raise if the calling thread has lost any lock that it took."""
    for still_held in _held.get():
        if not still_held():
            raise LockLost
