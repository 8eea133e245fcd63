"""Gather the calls of several threads into batches for a model that runs in this process."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from sourcekeep.repair.models.protocols import Message, ModelFailure, Reply, Request, SecondsLeft
from sourcekeep.repair.models.specs import ModelSpec

_GATHER_SECONDS = 0.05  # how long a batch waits for more calls to join it
_POLL_SECONDS = 0.01


@dataclass(eq=False)
class Call:
    """One request that waits for a batch. Whichever thread runs that batch sets its outcome."""

    request: Request
    seconds_left: SecondsLeft
    outcome: Reply | ModelFailure | None = None


class Batcher:
    """Whichever caller finds the model free runs a batch for all who wait with the same instructions.

    `generate` must return one reply for each call, in the same order.
    """

    def __init__(self, spec: ModelSpec, generate: Callable[[list[Call]], list[Reply]]):
        self._spec = spec
        self._generate = generate
        self._waiting: list[Call] = []
        self._running = threading.Lock()
        # The allocator keeps freed memory for each thread, so a model that took turns on many would hold many caches.
        self._model_thread = ThreadPoolExecutor(1)

    def complete(self, request: Request, seconds_left: SecondsLeft) -> Reply:
        """Wait until a batch has answered the request, and return the reply. Raise ModelFailure if the batch failed."""
        call = Call(request, seconds_left)
        self._waiting.append(call)
        while call.outcome is None:
            self._run_batch_if_free(call)
        if isinstance(call.outcome, ModelFailure):
            raise call.outcome
        return call.outcome

    def _run_batch_if_free(self, call: Call) -> None:
        if not self._running.acquire(timeout=_POLL_SECONDS):
            return
        try:
            if call.outcome is None:  # the batch that has just ended may have answered it
                self._run_batch(call.request.instructions)
        finally:
            self._running.release()

    def _run_batch(self, instructions: list[Message]) -> None:
        time.sleep(_GATHER_SECONDS)
        waiting = list(self._waiting)  # other threads go on appending
        alike = [call for call in waiting if call.request.instructions == instructions]
        batch = alike[: self._spec.concurrency]
        for call, outcome in zip(batch, self._outcomes(batch), strict=True):
            self._waiting.remove(call)
            call.outcome = outcome

    def _outcomes(self, batch: list[Call]) -> Sequence[Reply | ModelFailure]:
        try:
            return self._model_thread.submit(self._generate, batch).result()
        except Exception as error:  # out of memory, or an architecture that cannot run
            problem = f"it raised {type(error).__name__}"  # the error's text may quote the prompt
            return [ModelFailure(self._spec, problem) for _ in batch]
