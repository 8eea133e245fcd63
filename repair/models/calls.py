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
_LONGEST_WAIT_SECONDS = 120
_backoff = wait_exponential(multiplier=0.25, max=30) + wait_random(0, 0.25)


def complete(writer: Writer, request: Request, budget: Budget) -> Reply:
    """Return the writer's reply, retrying failures that may pass. The reply may be unfinished.

    Raise Stopped if the budget runs out, the model fails, or another model answers under its name.
    """

    def call() -> tuple[Reply, Usage | None]:
        reply = writer.complete(request, budget.seconds_left)
        return reply, reply.usage

    prompt_tokens = writer.prompt_tokens(request, budget.seconds_left)
    worst = Usage(input=prompt_tokens, output=request.max_tokens)
    reply = with_retries(call, writer.spec, worst, budget)
    if reply.answered_by:
        budget.answerers.note(writer.spec.name, reply.answered_by)
    if not reply.finished:
        budget.check_time()  # the time limit may be what cut it off
    return reply


def embed(embedder: Embedder, texts: Sequence[str], budget: Budget) -> "Vectors":
    """Return one vector of length one for each text. Raise Stopped if the budget runs out or the model fails."""

    def call() -> tuple["Vectors", Usage | None]:
        return embedder.embed(texts, budget.seconds_left)

    worst = Usage(input=embedder.input_tokens(texts), output=0)
    return with_retries(call, embedder.spec, worst, budget)


def with_retries(
    call: Callable[[], tuple[Result, Usage | None]], spec: ModelSpec, worst: Usage, budget: Budget
) -> Result:
    """Make a call that returns its result and its usage, reserving the `worst` case afresh for each attempt."""

    def attempt() -> Result:
        with budget.reserve(spec, worst) as reservation:
            try:
                result, usage = call()
            except ModelFailure as failure:
                reservation.called = failure.sent
                budget.check_time()  # a timeout that the time limit caused is reported as that
                raise
            reservation.used = usage
        return result

    retrying = Retrying(
        retry=retry_if_exception_type(TryAgain),
        stop=_should_give_up,
        wait=_seconds_to_wait,
        sleep=budget.sleep,
        reraise=True,
    )
    return retrying(attempt)


def _last_failure(state: RetryCallState) -> TryAgain:
    assert state.outcome is not None
    failure = state.outcome.exception()
    assert isinstance(failure, TryAgain)
    return failure


def _should_give_up(state: RetryCallState) -> bool:
    if _last_failure(state).sent:
        return state.attempt_number >= _ATTEMPTS
    return state.attempt_number >= _ATTEMPTS_TO_CONNECT


def _seconds_to_wait(state: RetryCallState) -> float:
    retry_after = _last_failure(state).retry_after
    if retry_after is not None and retry_after >= 0:
        return min(retry_after, _LONGEST_WAIT_SECONDS)
    return _backoff(state)
