"""Run work on threads that a job can walk away from when its time is up, even if a model hangs."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from sourcekeep.errors import Stopped
from sourcekeep.repair.models.budget import Budget

Task = TypeVar("Task")
Result = TypeVar("Result")
THREAD_NAME = "sourcekeep-worker"


def run_all(
    work: Callable[[Task], Result], tasks: Iterable[Task], width: int, budget: Budget
) -> Iterator[list[tuple[Task, Result]]]:
    """Yields results as they come, as many together as are ready; while it waits, empty lists.

    After a failure no task is started, and those in flight are waited for: they are paid for already.
    """
    todo: queue.SimpleQueue[tuple[Task] | None] = queue.SimpleQueue()
    done: queue.SimpleQueue[tuple[Task, Any, Exception | None]] = queue.SimpleQueue()
    failures: list[Exception] = []

    def serve() -> None:
        while entry := todo.get():
            try:
                if failures:
                    raise failures[0]
                budget.check_time()
                done.put((entry[0], work(entry[0]), None))
            except Exception as error:
                failures.append(error)
                if isinstance(error, Stopped):
                    budget.refuse(error)
                done.put((entry[0], None, error))

    remaining, pending, threads = iter(tasks), 0, 0
    try:
        while True:
            while not failures and pending < 4 * width and (entry := next(((task,) for task in remaining), None)):
                todo.put(entry)
                pending += 1
                if threads < width:
                    threading.Thread(target=serve, name=THREAD_NAME, daemon=True).start()
                    threads += 1
                budget.check_time()
            if not pending:
                break
            ready = _ready(done, budget)
            pending -= len(ready)
            yield [(task, result) for task, result, error in ready if error is None]
    finally:
        for _ in range(threads):
            todo.put(None)
    if failures:
        raise failures[0]


def run_one(work: Callable[[], Result], budget: Budget) -> Result:
    return [result for ready in run_all(lambda _: work(), [None], 1, budget) for _, result in ready][0]  # noqa: RUF015


def _ready(done: "queue.SimpleQueue[Result]", budget: Budget) -> list[Result]:
    try:
        return [done.get(timeout=0.05), *(done.get() for _ in range(done.qsize()))]
    except queue.Empty:
        budget.check_time()
        return []
