"""An iterator whose next value can be made on another thread, while this one waits for something else."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Self, TypeVar

Value = TypeVar("Value")


class Prefetch(Generic[Value]):
    """Reads at most one value ahead, and only when asked to. No value may be None.

    Leaving the `with` block waits for a value that is being made.
    """

    def __init__(self, values: Iterator[Value]):
        self._values = values
        self._thread = ThreadPoolExecutor(max_workers=1)
        self._pending: Future[Value | None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.shutdown()

    def begin(self) -> None:
        """Start to make the next value on the other thread, unless that has been started."""
        if self._pending is None:
            self._pending = self._thread.submit(next, self._values, None)

    def take(self) -> Value | None:
        """Return the next value, or None at the end. What making the value raised is raised here."""
        pending = self._pending
        if pending is None:
            return next(self._values, None)
        self._pending = None
        return pending.result()
