"""Call a model under a budget. Each attempt has a reservation of its own."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential, wait_random

from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Embedder, ModelFailure, Reply, Request, TryAgain, Usage, Writer
from sourcekeep.repair.models.specs import ModelSpec

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

Result = TypeVar("Result")
_ATTEMPTS = 6
_ATTEMPTS_TO_CONNECT = 3
_LONGEST_WAIT = 120
_backoff = wait_exponential(multiplier=0.25, max=30) + wait_random(0, 0.25)


def complete(writer: Writer, request: Request, budget: Budget) -> Reply:
    def call() -> tuple[Reply, Usage | None]:
        reply = writer.complete(request, budget.seconds_left)
        return reply, reply.usage

    worst = Usage(writer.prompt_tokens(request, budget.seconds_left), request.max_tokens)
    reply = _metered(writer.spec, worst, call, budget)
    if reply.answered_by:
        budget.answerers.note(writer.spec.name, reply.answered_by)
    if not reply.finished:
        budget.check_time()
    return reply


def embed(embedder: Embedder, texts: Sequence[str], budget: Budget) -> "Vectors":
    worst = Usage(embedder.input_tokens(texts), 0)
    return _metered(embedder.spec, worst, lambda: embedder.embed(texts, budget.seconds_left), budget)


def _metered(spec: ModelSpec, worst: Usage, call: Callable[[], tuple[Result, Usage | None]], budget: Budget) -> Result:
    def attempt() -> Result:
        with budget.reserve(spec, worst) as reservation:
            try:
                result, reservation.used = call()
            except ModelFailure as failure:
                reservation.called = failure.sent
                budget.check_time()  # a timeout that the time limit caused is reported as that
                raise
        return result

    retrying = Retrying(
        sleep=budget.sleep, stop=_give_up, wait=_wait, retry=retry_if_exception_type(TryAgain), reraise=True
    )
    return retrying(attempt)


def _failure(state: RetryCallState) -> TryAgain:
    failure = state.outcome.exception() if state.outcome else None
    assert isinstance(failure, TryAgain)
    return failure


def _give_up(state: RetryCallState) -> bool:
    return state.attempt_number >= (_ATTEMPTS if _failure(state).sent else _ATTEMPTS_TO_CONNECT)


def _wait(state: RetryCallState) -> float:
    asked = _failure(state).wait
    return min(asked, _LONGEST_WAIT) if asked is not None and asked >= 0 else _backoff(state)
