"""Named locks that exclude every other thread and process of a ledger, and are freed when their holder dies."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import Protocol

from filelock import BaseFileLock, FileLock, Timeout

from sourcekeep.ledger.base import files, leases

WRITERS = "ledger"  # the lock under which writers take turns
_LOOK_SECONDS = 0.5  # long enough for a new holder to give its first sign of life
_POLL_SECONDS = 0.005


class Busy(Exception):
    """Someone else held the lock for all of the wait."""


class Locks(Protocol):
    """The locks of one ledger: files on SQLite, and the database's own locks on PostgreSQL."""

    def hold(self, name: str, wait: float | None = None) -> AbstractContextManager[None]:
        """Hold a lock, which is not re-entrant. Raise Busy if it is not free within `wait` seconds.

        Without `wait`, the limits in leases.py apply, and reaching one is a StorageFailure.
        A job's time limit ends either wait sooner, with the job's own error.
        """

    def writer_is_silent(self) -> bool:
        """Return whether the writers' lock is held by a process that has missed several heartbeats."""


class FileLocks:
    """Locks as files in a folder. None is taken from a frozen holder, since SQLite's own locks cannot be either."""

    def __init__(self, folder: Path):
        self._folder = folder

    @contextmanager
    def hold(self, name: str, wait: float | None = None) -> Iterator[None]:
        lock = self._lock(name)
        planned = leases.plan_wait(wait)
        if wait is None:
            self._await_living_holder(name, lock, planned)
        elif not _acquire(lock, planned.seconds):
            raise planned.ran_out(Busy(name))
        try:
            with _heartbeat.touching(self._sign_of_life(name)):
                yield
        finally:
            lock.release()

    def writer_is_silent(self) -> bool:
        if self._silence(WRITERS) < leases.SUSPECT_SECONDS:
            return False
        # A lock that nobody holds is silent too.
        lock = self._lock(WRITERS)
        if _acquire(lock, _LOOK_SECONDS):
            lock.release()
            return False
        return self._silence(WRITERS) >= leases.SUSPECT_SECONDS

    def _await_living_holder(self, name: str, lock: BaseFileLock, wait: leases.Wait) -> None:
        """Take the lock. Give up when the wait runs out, or as soon as the holder has been silent for a lease."""
        if _acquire(lock, 0):
            return
        import tenacity  # here, so that a command which never waits starts without it

        def attempt() -> None:
            if _acquire(lock, min(_LOOK_SECONDS, wait.seconds)):
                return
            if self._silence(name) >= leases.LEASE_SECONDS:
                raise leases.Frozen
            raise Busy(name)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(Busy),
            stop=tenacity.stop_after_delay(wait.seconds),
            reraise=True,
        )
        try:
            retrying(attempt)
        except Busy:
            raise wait.ran_out(leases.WaitedTooLong()) from None

    def _lock(self, name: str) -> BaseFileLock:
        files.private_folder(self._folder)
        return FileLock(self._folder / name, mode=0o600)

    def _sign_of_life(self, name: str) -> Path:
        return self._folder / f"{name}.alive"

    def _silence(self, name: str) -> float:
        """Return the seconds since a holder of the lock last showed that it was alive."""
        try:
            last_heartbeat = self._sign_of_life(name).stat().st_mtime
        except FileNotFoundError:
            return 0.0
        return time.time() - last_heartbeat


def _acquire(lock: BaseFileLock, wait: float) -> bool:
    """Take the lock if it is free within `wait` seconds, and return whether it was."""
    try:
        lock.acquire(timeout=wait, poll_interval=_POLL_SECONDS)
    except Timeout:
        return False
    return True


class _Heartbeat:
    """One thread that keeps touching a file for each lock that this process holds."""

    def __init__(self) -> None:
        self._paths: set[Path] = set()
        self._thread: threading.Thread | None = None

    @contextmanager
    def touching(self, path: Path) -> Iterator[None]:
        """Touch a file now, and at every heartbeat until the block ends."""
        _touch(path)
        if self._thread is None or not self._thread.is_alive():  # no thread survives a fork
            self._thread = threading.Thread(target=self._beat, daemon=True)
            self._thread.start()
        self._paths.add(path)
        try:
            yield
        finally:
            self._paths.discard(path)

    def _beat(self) -> None:
        while True:
            time.sleep(leases.HEARTBEAT_SECONDS)
            for path in self._paths.copy():
                _touch(path)


def _touch(path: Path) -> None:
    with suppress(OSError):  # the holder's own writes will report a failing disk
        path.touch(mode=0o600)


_heartbeat = _Heartbeat()
