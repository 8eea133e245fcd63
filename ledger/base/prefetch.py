"""An iterator whose next value can be made on another thread, while this one waits for something else."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, Self, TypeVar

Value = TypeVar("Value")


class Prefetch(Generic[Value]):
    def __init__(self, values: Iterator[Value]):
        self._values, self._thread = values, ThreadPoolExecutor(1)
        self._begun: Future[Value | None] | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self._thread.shutdown()

    def begin(self) -> None:
        self._begun = self._begun or self._thread.submit(next, self._values, None)

    def take(self) -> Value | None:
        """None at the end. What making the value raised is raised here."""
        begun, self._begun = self._begun, None
        return begun.result() if begun else next(self._values, None)
