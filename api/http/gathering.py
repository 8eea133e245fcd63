"""Do one piece of blocking work for all the requests that wait for it.

A request joins only work that has not begun. So its answer is never older than it is, and nothing has to be told when
a token is revoked or a policy changes.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from fastapi.concurrency import run_in_threadpool

from sourcekeep.ledger.core.ledger import Ledger

Question = TypeVar("Question")
Answer = TypeVar("Answer")
_PAUSE_SECONDS = 0.001
_WAIT_TO_WORK = 3


@dataclass
class _Line(Generic[Question, Answer]):
    waiting: list[tuple[Question, asyncio.Future[Answer | Exception]]] = field(default_factory=list)
    server: asyncio.Task[None] | None = None  # the loop itself holds a task only weakly


class Gathering(Generic[Question, Answer]):
    """`work` gives an answer or an error for each question.

    A lone request never waits. After a round that had company, the next is put off so that more can join: for a few
    times as long as the last one took, for `patience` seconds at the most, and with `roll_call` only until as many
    have come as were there before.
    """

    def __init__(
        self,
        work: Callable[[Ledger, list[Question]], Sequence[Answer | Exception]],
        patience: float,
        roll_call: bool = False,
    ):
        self._work, self._patience, self._roll_call = work, patience, roll_call
        self._lines: dict[tuple[asyncio.AbstractEventLoop, Ledger], _Line[Question, Answer]] = {}

    async def ask(self, ledger: Ledger, question: Question) -> Answer:
        loop = asyncio.get_running_loop()
        if (line := self._lines.get((loop, ledger))) is None:
            line = self._lines[loop, ledger] = _Line()
            line.server = loop.create_task(self._serve(ledger, line))
        answered: asyncio.Future[Answer | Exception] = loop.create_future()
        line.waiting.append((question, answered))
        if isinstance(answer := await answered, Exception):
            raise answer
        return answer

    async def _serve(self, ledger: Ledger, line: _Line[Question, Answer]) -> None:
        try:
            while line.waiting:
                taken, line.waiting = line.waiting, []
                began = time.monotonic()
                answers = await self._answers(ledger, [question for question, _ in taken])
                for (_, answered), answer in zip(taken, answers, strict=True):
                    if not answered.cancelled():
                        answered.set_result(answer)
                await self._linger(line, len(taken) + len(line.waiting), time.monotonic() - began)
        finally:
            del self._lines[asyncio.get_running_loop(), ledger]

    async def _answers(self, ledger: Ledger, questions: list[Question]) -> Sequence[Answer | Exception]:
        try:
            return await run_in_threadpool(self._work, ledger, questions)
        except Exception as error:
            return [error] * len(questions)

    async def _linger(self, line: _Line[Question, Answer], clients: int, took: float) -> None:
        until = time.monotonic() + min(self._patience, _WAIT_TO_WORK * took)
        while clients > 1 and time.monotonic() < until and not (self._roll_call and len(line.waiting) >= clients):
            await asyncio.sleep(_PAUSE_SECONDS)
