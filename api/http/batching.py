"""Do one piece of blocking work for all the requests that wait for it.

A request joins only work that has not begun. So its answer is never older than it is, and nothing has to be told when
a token is revoked or a policy changes.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

from fastapi.concurrency import run_in_threadpool

from sourcekeep.ledger.core.ledger import Ledger

Item = TypeVar("Item")
Result = TypeVar("Result")
_POLL_SECONDS = 0.001
_DELAY_PER_SECOND_OF_WORK = 3


class _Waiter(NamedTuple, Generic[Item, Result]):
    item: Item
    future: asyncio.Future[Result | Exception]


@dataclass
class _Queue(Generic[Item, Result]):
    waiters: list[_Waiter[Item, Result]] = field(default_factory=list)
    task: asyncio.Task[None] | None = None  # The loop itself holds a task only weakly.


class Batcher(Generic[Item, Result]):
    """Runs `work` on a thread for a batch of items. It must return a result or an error for each, in order.

    A lone request never waits. After a batch that had company, the next is put off so that more can join: for a few
    times as long as the last one took, and for `max_delay` seconds at the most. With `start_when_all_back`, the wait
    also ends once as many have come as were there before.
    """

    def __init__(
        self,
        work: Callable[[Ledger, list[Item]], Sequence[Result | Exception]],
        *,
        max_delay: float,
        start_when_all_back: bool = False,
    ):
        self._work = work
        self._max_delay = max_delay
        self._start_when_all_back = start_when_all_back
        self._queues: dict[tuple[asyncio.AbstractEventLoop, Ledger], _Queue[Item, Result]] = {}

    async def submit(self, ledger: Ledger, item: Item) -> Result:
        """Add an item to the ledger's next batch, and return its result or raise its error."""
        loop = asyncio.get_running_loop()
        queue = self._queues.get((loop, ledger))
        if queue is None:
            queue = self._queues[loop, ledger] = _Queue()
            queue.task = loop.create_task(self._drain(ledger, queue))
        future: asyncio.Future[Result | Exception] = loop.create_future()
        queue.waiters.append(_Waiter(item, future))
        outcome = await future
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def _drain(self, ledger: Ledger, queue: _Queue[Item, Result]) -> None:
        try:
            while queue.waiters:
                batch = queue.waiters
                queue.waiters = []
                began = time.monotonic()
                await self._run(ledger, batch)
                took = time.monotonic() - began
                clients = len(batch) + len(queue.waiters)
                if clients > 1:
                    await self._wait_for_more(queue, clients, took)
        finally:
            del self._queues[asyncio.get_running_loop(), ledger]

    async def _run(self, ledger: Ledger, batch: list[_Waiter[Item, Result]]) -> None:
        items = [waiter.item for waiter in batch]
        try:
            outcomes = await run_in_threadpool(self._work, ledger, items)
        except Exception as error:
            outcomes = [error] * len(batch)
        for waiter, outcome in zip(batch, outcomes, strict=True):
            if not waiter.future.cancelled():
                waiter.future.set_result(outcome)

    async def _wait_for_more(self, queue: _Queue[Item, Result], clients: int, took: float) -> None:
        delay = min(self._max_delay, _DELAY_PER_SECOND_OF_WORK * took)
        deadline = time.monotonic() + delay
        while time.monotonic() < deadline:
            if self._start_when_all_back and len(queue.waiters) >= clients:
                return
            await asyncio.sleep(_POLL_SECONDS)
