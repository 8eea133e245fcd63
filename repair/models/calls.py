"""Call a model under a budget. Writers, readers, embedders and pipelines all come through here.

1. Each attempt has a reservation of its own, and a failed one is charged only what can have been billed.
2. A rate limit is waited out, with fewer calls at once. Other failures that may pass get a few attempts.
3. A reply that ran out while the model was thinking is asked for again, with more room.
4. If a server passes a limit on output, the job stops. Until it has kept to one, it is sent one call at a time,
   unless the budget could afford a whole round of runaway replies.
"""

import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from sourcekeep.errors import Stopped
from sourcekeep.repair.models import thinking
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.embedding import normalised
from sourcekeep.repair.models.protocols import (
    AskDifferently,
    Embedder,
    ModelFailure,
    NoAnswer,
    RateLimited,
    Reply,
    Request,
    TooLong,
    TryAgain,
    Unbounded,
    Usage,
    Writer,
)
from sourcekeep.repair.models.specs import ModelSpec

if TYPE_CHECKING:
    from sourcekeep.repair.models.protocols import Vectors

Result = TypeVar("Result")
_ATTEMPTS = 6
_ATTEMPTS_TO_CONNECT = 3
_FIRST_WAIT_SECONDS = 0.25
_LONGEST_OWN_WAIT_SECONDS = 15
_LEAST_SHARE_OF_OWN_WAIT = 0.04  # so that a server which keeps saying "retry at once" is not hammered
# A provider may count an end token, or estimate its reasoning with another tokenizer.
_MISCOUNTED_SHARE = 0.25
_MISCOUNTED_TOKENS = 16
_RUNAWAY_TOKENS = 128_000  # what the largest models put out when nothing stops them
_FEWEST_CHARACTERS_TO_HALVE = 16

_is_withdrawn: ContextVar[Callable[[], bool]] = ContextVar("is_withdrawn", default=lambda: False)


class Withdrawn(Stopped):
    """The text of a call may no longer be shown to a model."""

    def __init__(self) -> None:
        super().__init__("cancelled", "Some source was deleted while a model was to be shown it.")


@contextmanager
def unless(is_withdrawn: Callable[[], bool]) -> Iterator[None]:
    """Ask this just before each attempt in the block, and raise Withdrawn if it holds. A call may wait for minutes."""
    token = _is_withdrawn.set(is_withdrawn)
    try:
        yield
    finally:
        _is_withdrawn.reset(token)


def require_bounded(spec: ModelSpec) -> None:
    """Raise Unbounded if it is known beforehand that nothing could be reserved for the model's replies."""
    if spec.unbounded:
        raise Unbounded(spec, "its provider's limit on output does not cover reasoning")


def complete(writer: Writer, request: Request, budget: Budget) -> Reply:
    """Return the writer's reply, which may be unfinished.

    Raise Stopped if the budget runs out, the model fails, or another model answers under its name.
    """

    def ask(limit: int) -> Reply:
        return writer.complete(replace(request, max_tokens=limit), budget.seconds_left)

    prompt_tokens = writer.prompt_tokens(request, budget.seconds_left)
    context_left = None
    if writer.spec.backend != "openai":  # With that one, the context and the count are guesses.
        context_left = writer.context_tokens - prompt_tokens
    return generate(ask, writer.spec, Usage(prompt_tokens, request.max_tokens), budget, context_left=context_left)


def generate(
    ask: Callable[[int], Reply],
    spec: ModelSpec,
    size: Usage,
    budget: Budget,
    *,
    choices: int = 1,
    context_left: int | None = None,
) -> Reply:
    """Return the reply that `ask` gets when it is given a limit on output, as complete() does.

    `size` is the most that the prompt and one answer take, without any reasoning.
    """
    require_bounded(spec)
    lessons = budget.lessons(spec)

    def limit_with(room: int) -> int:
        if context_left is not None:
            room = max(0, min(room, context_left - size.output))
        return size.output + room

    def attempt() -> Reply:
        room = lessons.room.tokens
        limit = limit_with(room)
        worst = Usage(size.input, choices * (limit + (spec.uncapped_reasoning_tokens or 0)))
        reply = _ask_within(worst, lambda: ask(limit), spec, budget)
        if not reply.finished:
            budget.check_time()  # the time limit may be what cut it off

        if thinking.ran_out_while_thinking(reply, size.output):
            lessons.room.outgrow(room)
            if limit_with(lessons.room.tokens) > limit:
                raise AskDifferently(spec, "it needs more room to think")
            if not lessons.has_finished:
                raise _thinks_too_long(spec, limit)
        elif reply.has_thought:
            lessons.room.outgrow(0)
        lessons.has_finished |= reply.finished
        return reply

    def must_go_alone() -> bool:
        runaway_round = Usage(0, spec.concurrency * _RUNAWAY_TOKENS)
        return not (lessons.keeps_to_limits or budget.can_afford(spec, runaway_round))

    return _retry(attempt, spec, budget, alone=must_go_alone)


def embed(embedder: Embedder, texts: Sequence[str], budget: Budget) -> "Vectors":
    """Return one vector of length one for each text. Raise Stopped if the budget runs out or the model fails.

    A text that a server refuses as too long gets the mean of its halves' vectors.
    """
    import numpy as np

    def call() -> tuple["Vectors", Usage | None]:
        return embedder.embed(texts, budget.seconds_left)

    try:
        return with_retries(call, embedder.spec, Usage(embedder.input_tokens(texts), output=0), budget)
    except TooLong:
        if len(texts) > 1:  # The server does not say which it means.
            return np.concatenate([embed(embedder, [text], budget) for text in texts])
        halves = _halves(texts[0], embedder.spec)
        if not halves:
            raise
    vectors = np.concatenate([embed(embedder, [half], budget) for half in halves])
    return normalised(vectors.sum(axis=0, keepdims=True))


def with_retries(
    call: Callable[[], tuple[Result, Usage | None]], spec: ModelSpec, worst: Usage, budget: Budget
) -> Result:
    """Make a call that writes no text, and returns its result and its usage. `worst` is reserved for each attempt."""
    return _retry(lambda: _call_within(worst, call, spec, budget), spec, budget, alone=lambda: False)


def _ask_within(worst: Usage, ask: Callable[[], Reply], spec: ModelSpec, budget: Budget) -> Reply:
    """Make one attempt at a reply, and stop the job if the model has written more than it was allowed."""

    def call() -> tuple[Reply, Usage | None]:
        started = time.perf_counter()
        reply = ask()
        return replace(reply, seconds=time.perf_counter() - started), reply.usage

    try:
        reply = _call_within(worst, call, spec, budget)
    except NoAnswer as failure:
        return failure.reply

    written = len(reply.text.split())  # No word takes less than a token.
    if reply.usage:
        written = reply.usage.output
    if written > worst.output * (1 + _MISCOUNTED_SHARE) + _MISCOUNTED_TOKENS:
        problem = f"it put out {written:,} tokens, reasoning included, in a call that was allowed {worst.output:,}"
        overrun = Unbounded(spec, problem)
        budget.refuse(overrun)
        raise overrun
    if not reply.filtered:
        budget.lessons(spec).keeps_to_limits = True
    if reply.answered_by:
        budget.answerers.note(spec.name, reply.answered_by)
    return thinking.without_thoughts(reply)


def _call_within(
    worst: Usage, call: Callable[[], tuple[Result, Usage | None]], spec: ModelSpec, budget: Budget
) -> Result:
    """Make one attempt under a reservation of its own."""
    lessons = budget.lessons(spec)
    reserved = lessons.to_reserve(worst)
    with budget.reserve(spec, reserved) as reservation:
        reservation.called = False
        if _is_withdrawn.get()():
            raise Withdrawn
        reservation.called = True

        try:
            result, reservation.used = call()
        except ModelFailure as failure:
            reservation.called = failure.sent
            charges = {"nothing": Usage(0, 0), "prompt": Usage(reserved.input, 0), "everything": reserved}
            reservation.used = charges[failure.billed]
            budget.check_time()  # a timeout that the time limit caused is reported as that
            raise
        if reservation.used:
            lessons.note_usage(worst, reservation.used)
    return result


def _retry(attempt: Callable[[], Result], spec: ModelSpec, budget: Budget, *, alone: Callable[[], bool]) -> Result:
    """Make attempts, each in its turn, until one works or it is no use going on."""
    lessons = budget.lessons(spec)
    failures: list[TryAgain] = []
    waited = 0.0
    while True:
        with _turn(spec, budget, alone):
            began = time.monotonic()
            tokens_before = budget.thread_tokens()
            try:
                result = attempt()
            except AskDifferently:
                continue
            except TryAgain as failure:
                failures.append(failure)
                wait = _seconds_to_wait(failure, earlier_failures=len(failures) - 1)
                waited += wait
                _give_up_if_hopeless(failures, waited, budget)
                lessons.setbacks.note(failure, began=began, wait=wait, tokens=budget.thread_tokens() - tokens_before)
                if isinstance(failure, RateLimited):
                    lessons.pace.slow_down(pause=wait)
            else:
                lessons.pace.speed_up()
                return result
        budget.sleep(wait)


def _turn(spec: ModelSpec, budget: Budget, alone: Callable[[], bool]) -> AbstractContextManager[None]:
    if not spec.remote:  # A local model gathers its calls into batches.
        return nullcontext()
    return budget.lessons(spec).pace.turn(budget.check_time, alone)


def _give_up_if_hopeless(failures: list[TryAgain], waited: float, budget: Budget) -> None:
    """Raise the last of a call's failures unless another attempt is worth its wait."""
    last = failures[-1]
    if last.retry_after and last.retry_after > budget.seconds_left():
        last.message += f" It asks for a wait of {last.retry_after:,.0f} s, which passes the time limit."
        raise last

    faults = [failure for failure in failures if not isinstance(failure, RateLimited)]
    failures_to_connect = [failure for failure in faults if not failure.sent]
    if len(faults) >= _ATTEMPTS or len(failures_to_connect) >= _ATTEMPTS_TO_CONNECT or waited > budget.patience:
        raise last


def _seconds_to_wait(failure: TryAgain, earlier_failures: int) -> float:
    doubled = _FIRST_WAIT_SECONDS * 2.0 ** min(earlier_failures, 20)
    if failure.retry_after is None:
        return min(doubled, _LONGEST_OWN_WAIT_SECONDS) + random.uniform(0, _FIRST_WAIT_SECONDS)
    if not isinstance(failure, RateLimited):
        return failure.retry_after
    return max(failure.retry_after, min(doubled * _LEAST_SHARE_OF_OWN_WAIT, _LONGEST_OWN_WAIT_SECONDS))


def _thinks_too_long(spec: ModelSpec, limit: int) -> ModelFailure:
    advice = f"lower reasoning_effort, or raise max_reasoning_tokens or context_tokens, in [models.{spec.name}]"
    return ModelFailure(spec, f"it was still thinking after {limit:,} tokens, and has finished no reply", advice)


def _halves(text: str, spec: ModelSpec) -> list[str]:
    """Return the halves of a text to embed, each with any prefix that the text has, or none if it is very short."""
    prefixes = [prefix for prefix in (spec.query_prefix, spec.passage_prefix) if prefix and text.startswith(prefix)]
    prefix = max(prefixes, key=len, default="")
    content = text.removeprefix(prefix)
    if len(content) < _FEWEST_CHARACTERS_TO_HALVE:
        return []
    middle = len(content) // 2
    return [prefix + half for half in (content[:middle], content[middle:]) if half.strip()]
