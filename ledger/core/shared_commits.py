"""Let threads share a write transaction, and with it one turn at the writers' lock and one wait for the disk.

1. A thread adds its work to the queue. If no other is leading a commit, it leads the next.
2. The leader opens a transaction, and does in order all the work that has queued up by then.
3. Each thread returns once that transaction is durable, or raises the error of its commit.
4. If one piece of work raises, its thread gets the error. Nothing was committed, so the rest is done again.
"""

import threading
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Generic, TypeVar

from sourcekeep.errors import StorageFailure
from sourcekeep.ledger.base import leases

Tx = TypeVar("Tx")


@dataclass(eq=False)
class _Share(Generic[Tx]):
    """One thread's work, and what became of it."""

    work: Callable[[Tx], None]
    begun: bool = False
    done: bool = False
    error: Exception | None = None


class SharedCommits(Generic[Tx]):
    """The queue of work for one ledger. `write` opens a transaction, which is durable when its block ends."""

    def __init__(self, write: Callable[[], AbstractContextManager[Tx]]):
        self._write = write
        self._queue: list[_Share[Tx]] = []
        self._has_leader = False
        self._commit_ended = threading.Condition()  # It guards the two above.

    def run(self, work: Callable[[Tx], None]) -> None:
        """Have the work done in a transaction that others may share, and return once that is durable."""
        share = _Share(work)
        with self._commit_ended:
            self._queue.append(share)
        try:
            while self._must_lead(share):
                self._lead(share)
        finally:
            with self._commit_ended:
                self._queue.remove(share)
        if share.error:
            raise share.error

    def _must_lead(self, share: _Share[Tx]) -> bool:
        """Wait until the share has ended, and return False, or until this thread is the leader, and return True."""
        wait = leases.plan_wait()
        with self._commit_ended:
            while not self._commit_ended.wait_for(lambda: share.done or not self._has_leader, wait.seconds):
                if not share.begun:  # Otherwise only the leader can say what became of it, and its waits end too.
                    _end([share], wait.ran_out(leases.WaitedTooLong()))
            if share.done:
                return False
            self._has_leader = True
            return True

    def _lead(self, own: _Share[Tx]) -> None:
        try:
            self._commit_queued(own)
        finally:
            with self._commit_ended:
                self._has_leader = False
                self._commit_ended.notify_all()

    def _commit_queued(self, own: _Share[Tx]) -> None:
        concerned = [own]  # the shares that an error would end; another thread may yet succeed in opening a transaction
        try:
            with self._write() as tx:
                queued = self._begin_queued()
                for share in queued:
                    concerned = [share]
                    share.work(tx)
                concerned = queued
        except Exception as error:
            _end(concerned, error)
        except BaseException:  # The commit may have been made, so its work must not be done again.
            _end(concerned, StorageFailure("A write was interrupted, and may or may not have taken effect."))
            raise
        else:
            _end(concerned, None)

    def _begin_queued(self) -> list[_Share[Tx]]:
        with self._commit_ended:
            queued = [share for share in self._queue if not share.done]
            for share in queued:
                share.begun = True
        return queued


def _end(shares: list[_Share[Tx]], error: Exception | None) -> None:
    for share in shares:
        share.error = error
        share.done = True
