"""Run work on threads that a job can walk away from when its time is up, even if a model hangs."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Generic, TypeVar

from sourcekeep.errors import Stopped
from sourcekeep.repair.models.budget import Budget

Task = TypeVar("Task")
Result = TypeVar("Result")
THREAD_NAME = "sourcekeep-worker"
_TASKS_PER_THREAD = 4  # how far the tasks are read ahead
_POLL_SECONDS = 0.05


def run_all(
    work: Callable[[Task], Result], tasks: Iterable[Task], width: int, budget: Budget
) -> Iterator[list[tuple[Task, Result]]]:
    """Run `work` on each task, on up to `width` threads, and yield the tasks with their results as they finish.

    Each list holds all that are ready. While none is, empty lists are yielded, so that the caller gets its turn.
    After a failure no task is started. Those in flight are paid for already, so the failure is raised only once they
    have been yielded. If the budget runs out of time, Stopped is raised without waiting for them.
    """
    remaining = iter(tasks)
    pool = _Pool(work, width, budget)
    try:
        pool.fill(remaining)
        while pool.pending:
            yield pool.collect()
            pool.fill(remaining)
    finally:
        pool.close()
    if pool.failures:
        raise pool.failures[0]


def run_one(work: Callable[[], Result], budget: Budget) -> Result:
    """Run `work` on another thread and return its result. Raise Stopped if the budget runs out of time first."""
    finished = []
    for ready in run_all(lambda _: work(), tasks=[None], width=1, budget=budget):
        finished += ready
    [(_, result)] = finished
    return result


class _Pool(Generic[Task, Result]):
    """Daemon threads that take tasks from a queue. Those of concurrent.futures would hold up the process's exit."""

    def __init__(self, work: Callable[[Task], Result], width: int, budget: Budget):
        self.pending = 0  # tasks that have been queued and not yet collected
        self.failures: list[Exception] = []
        self._work = work
        self._width = width
        self._budget = budget
        self._threads = 0
        # None tells a thread to end. A task may itself be None, so each is wrapped in a tuple.
        self._queued: queue.SimpleQueue[tuple[Task] | None] = queue.SimpleQueue()
        # None stands for a task that failed or was never started.
        self._finished: queue.SimpleQueue[tuple[Task, Result] | None] = queue.SimpleQueue()

    def fill(self, tasks: Iterator[Task]) -> None:
        """Queue tasks until enough are pending, and start threads for them. After a failure, queue none."""
        while not self.failures and self.pending < _TASKS_PER_THREAD * self._width:
            try:
                task = next(tasks)
            except StopIteration:
                return
            self._queued.put((task,))
            self.pending += 1
            if self._threads < self._width:
                threading.Thread(target=self._serve, name=THREAD_NAME, daemon=True).start()
                self._threads += 1
            self._budget.check_time()

    def collect(self) -> list[tuple[Task, Result]]:
        """Wait a moment for a task to finish, and return the results of all that have."""
        try:
            outcomes = [self._finished.get(timeout=_POLL_SECONDS)]
        except queue.Empty:
            self._budget.check_time()
            return []
        for _ in range(self._finished.qsize()):
            outcomes.append(self._finished.get())
        self.pending -= len(outcomes)
        return [outcome for outcome in outcomes if outcome is not None]

    def close(self) -> None:
        """Tell the threads to end once the queue is empty, without waiting for them."""
        for _ in range(self._threads):
            self._queued.put(None)

    def _serve(self) -> None:
        while entry := self._queued.get():
            [task] = entry
            self._finished.put(self._run(task))

    def _run(self, task: Task) -> tuple[Task, Result] | None:
        if self.failures:
            return None
        try:
            self._budget.check_time()
            return task, self._work(task)
        except Exception as error:
            self.failures.append(error)
            if isinstance(error, Stopped):
                self._budget.refuse(error)
            return None
