"""Decide how many calls a server is sent at once. That halves when it pushes back, and grows again as it answers."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_POLL_SECONDS = 0.05


class Pace:
    """The turns of one job's calls to one server, of which there are at most `concurrency` at once."""

    def __init__(self, concurrency: int):
        self._concurrency = concurrency
        self._width = float(concurrency)
        self._paused_until = 0.0  # by time.monotonic()
        self._in_flight = 0
        self._changed = threading.Condition()

    @contextmanager
    def turn(self, check_time: Callable[[], None], alone: Callable[[], bool]) -> Iterator[None]:
        """Wait until one more call may go out. While `alone` holds, that is only when no other is in flight."""
        with self._changed:
            while not self._has_room(alone()):
                check_time()
                self._changed.wait(_POLL_SECONDS)
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def slow_down(self, pause: float) -> None:
        """Start no call for `pause` seconds, and half as many afterwards. Refusals that come together count once."""
        with self._changed:
            now = time.monotonic()
            if now >= self._paused_until:
                self._width = max(1.0, self._width / 2)
            self._paused_until = max(self._paused_until, now + pause)

    def speed_up(self) -> None:
        """Note that a call was answered. A whole round of those allows one more call at once."""
        with self._changed:
            self._width = min(self._concurrency, self._width + 1 / self._width)

    def _has_room(self, alone: bool) -> bool:
        if time.monotonic() < self._paused_until:
            return False
        width = 1 if alone else int(self._width)
        return self._in_flight < width
