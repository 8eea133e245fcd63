"""Hard limits on one repair or drill. The worst case of each call is reserved before the call is made."""

import math
import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from sourcekeep.amounts import dollars
from sourcekeep.errors import Stopped
from sourcekeep.ledger.base import leases
from sourcekeep.repair.models.allowances import Allowance
from sourcekeep.repair.models.answerers import Answerers
from sourcekeep.repair.models.lessons import Lessons
from sourcekeep.repair.models.protocols import ModelFailure, Usage
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.results import Limits, Spend, round_usd

_HOW_TO_RAISE = "raise it with 'sourcekeep store set STORE --max-{}'; a repair goes on from where it stopped"
_POLL_SECONDS = 0.05
_USD_TOLERANCE = 1e-12  # for the rounding of floats


@dataclass
class Reservation:
    """The tokens set aside for one call. They are charged in full unless the caller fills in one of these fields."""

    used: Usage | None = None
    called: bool = True  # False if the call never reached the model, which makes it free


class Budget:
    """Counts what a job's model calls spend, and refuses any call that could pass a limit. Threads may share it.

    Its clock starts when it is made. Setting `cancel` stops the job. If `priced` is False, the cost is unknown.
    `patience` is the most seconds for which one call waits between its attempts, for work that somebody is waiting on.
    With an `allowance`, each call must fit the month's budget too, and the Budget must be closed.
    """

    def __init__(
        self, limits: Limits, cancel: threading.Event | None = None, *, priced: bool = True, patience: float = math.inf
    ):
        self.limits = limits
        self.patience = patience
        self.inherited: Spend | None = None  # what earlier attempts at the same job spent
        self.allowance: Allowance | None = None
        self.answerers = Answerers()
        self._priced = priced
        self._cancel = cancel or threading.Event()
        self._closed = threading.Event()
        self._started = time.monotonic()
        self._time_limit = leases.TimeLimit(lambda: limits.max_seconds - self.elapsed(), self._out_of_time)
        self._per_thread = threading.local()
        self._refusal: Stopped | None = None
        self._lessons: dict[str, Lessons] = {}  # by the model's name

        # The condition guards the counts below it. A reservation counts in full until it is settled.
        self._changed = threading.Condition()
        self._tokens = 0
        self._output_tokens = 0
        self._usd = 0.0
        self._calls = 0
        self._calls_in_flight = 0
        self._spent_by_others = Spend()  # by other workers on the same job

    def lessons(self, spec: ModelSpec) -> Lessons:
        """Return what the job's calls have shown of a model so far."""
        return self._lessons.get(spec.name) or self._lessons.setdefault(spec.name, Lessons(spec))

    def count_from(self, started: float) -> None:
        """Count the time from this time.monotonic(), if that is before the clock started."""
        self._started = min(self._started, started)

    def elapsed(self) -> float:
        """Return the seconds that count against the time limit."""
        return time.monotonic() - self._started

    def seconds_left(self) -> float:
        """Return the seconds until the time limit, or zero if the job has been cancelled or closed."""
        if self._is_cancelled():
            return 0.0
        return max(0.0, self.limits.max_seconds - self.elapsed())

    def check_time(self) -> None:
        """Raise Stopped if the job has been cancelled or closed, or is out of time."""
        if self._is_cancelled():
            raise Stopped("cancelled", "It was cancelled.")
        if not self.seconds_left():
            raise self._out_of_time()

    def limiting_waits(self) -> AbstractContextManager[None]:
        """Return a context in which the calling thread's waits for locks end at the time limit, and raise Stopped."""
        return leases.limiting_waits(self._time_limit)

    def sleep(self, seconds: float) -> None:
        """Sleep, but raise Stopped as soon as the job is cancelled or out of time."""
        until = time.monotonic() + seconds
        remaining = seconds
        while remaining > 0:
            self.check_time()
            time.sleep(min(remaining, _POLL_SECONDS))
            remaining = until - time.monotonic()

    def close(self) -> None:
        """Tell any call that is still running to give up, and hand back what the month's budget was charged ahead.

        No thread touches the database afterwards, so spent() is safe in a transaction.
        """
        with self._changed, self.limiting_waits():
            if self.allowance and not self._closed.is_set():
                self.allowance.square_up()
            self._closed.set()

    def refuse(self, reason: Stopped) -> None:
        """Let the calls in flight finish, and start no more. Later calls raise the first reason that was given."""
        if self._refusal is None:
            self._refusal = reason

    @contextmanager
    def reserve(self, spec: ModelSpec, worst: Usage) -> Iterator[Reservation]:
        """Reserve the most that the block's one call could use, and charge what it did use when the block ends.

        Raise Stopped, without running the block, if the call could pass a limit.
        """
        with self._changed:
            self._wait_for_room(spec, worst)
            self._charge(spec, worst)
            self._calls_in_flight += 1
            self._calls += 1
            claim = self.allowance.reserve(spec, worst) if self.allowance else None
        reservation = Reservation()
        try:
            yield reservation
        finally:
            with self._changed:
                used = self._settle(spec, worst, reservation)
                if self.allowance and claim and not self._closed.is_set():
                    with self.limiting_waits():
                        self.allowance.settle(claim, spec, worst, used)
                self._after_settling()
                self._changed.notify_all()

    def thread_tokens(self) -> int:
        """Return the tokens that the calling thread has spent."""
        return int(getattr(self._per_thread, "tokens", 0))

    def thread_usd(self) -> float:
        """Return the cost of what the calling thread has spent."""
        return float(getattr(self._per_thread, "usd", 0.0))

    def can_afford(self, spec: ModelSpec, usage: Usage) -> bool:
        """Return whether this much more would be within the limits. Nothing is reserved."""
        with self._changed:
            if self.allowance and not self.allowance.can_afford(spec, usage):
                return False
            return self._refusal_of(tokens=usage.total, usd=spec.usd(*usage)) is None

    def check_spend(self) -> None:
        """Raise Stopped if the job has passed a limit, as it can when a server reports more than it was allowed."""
        with self._changed:
            refusal = self._refusal_of(tokens=0, usd=0.0)
        if refusal:
            raise refusal

    def spent(self) -> Spend:
        """Return what all of the job's workers have spent. A call in flight counts with its whole reservation."""
        with self._changed:
            total = self._spent_here().plus(self._spent_by_others)
        if not self._priced:
            total = replace(total, usd=None)
        return replace(total, seconds=round(self.elapsed(), 3))

    def _is_cancelled(self) -> bool:
        return self._cancel.is_set() or self._closed.is_set()

    def _out_of_time(self) -> Stopped:
        limit = f"time limit of {self.limits.max_seconds:g} s"
        for lessons in list(self._lessons.values()):
            if failure := lessons.setbacks.took_most_time():
                return _used_up_by(failure, limit)
        return Stopped("max_seconds", f"It reached its {limit}.", _HOW_TO_RAISE.format("seconds"))

    # The methods below are called with `_changed` held.

    def _wait_for_room(self, spec: ModelSpec, worst: Usage) -> None:
        while True:
            self.check_time()
            refusal = self._refusal or self._admit(spec, worst) or self._admit_to_month(spec, worst)
            if refusal is None:
                return
            if self._refusal or not self._calls_in_flight:
                self.refuse(refusal)
                raise refusal
            self._changed.wait(_POLL_SECONDS)  # a call in flight may hand back what it did not use

    def _admit(self, spec: ModelSpec, worst: Usage) -> Stopped | None:
        """Return None if there is room for the call now, and otherwise the reason why there is not."""
        return self._refusal_of(tokens=worst.total, usd=spec.usd(*worst))

    def _admit_to_month(self, spec: ModelSpec, worst: Usage) -> Stopped | None:
        if self.allowance is None:
            return None
        with self.limiting_waits():
            return self.allowance.make_room(spec, worst)

    def _settle(self, spec: ModelSpec, worst: Usage, reservation: Reservation) -> Usage:
        """Replace a call's reservation by what it used, and return that."""
        if reservation.called:
            used = reservation.used or worst
        else:
            used = Usage(0, 0)
            self._calls -= 1
        self._refund(spec, worst)
        self._charge(spec, used)
        self._per_thread.tokens = self.thread_tokens() + used.total
        self._per_thread.usd = self.thread_usd() + spec.usd(*used)
        self._calls_in_flight -= 1
        return used

    def _after_settling(self) -> None:
        """Let a subclass act once a call has ended and has been charged what it used."""

    def _charge(self, spec: ModelSpec, usage: Usage) -> None:
        self._tokens += usage.total
        self._output_tokens += usage.output
        self._usd += spec.usd(*usage)

    def _refund(self, spec: ModelSpec, usage: Usage) -> None:
        self._tokens -= usage.total
        self._output_tokens -= usage.output
        self._usd -= spec.usd(*usage)

    def _spent_here(self) -> Spend:
        return Spend(
            tokens=self._tokens,
            usd=round_usd(self._usd),
            model_calls=self._calls,
            output_tokens=self._output_tokens,
        )

    def _refusal_of(self, *, tokens: int, usd: float) -> Stopped | None:
        """Return the error for the limit that spending this much more would pass, or None if it would pass none."""
        limits = self.limits
        total_tokens = self._tokens + self._spent_by_others.tokens + tokens
        if total_tokens > limits.max_tokens:
            remark = f": the next call could take {tokens:,}" if tokens else ""
            return self._out_of("tokens", f"token limit of {limits.max_tokens:,}", remark)

        total_usd = self._usd + (self._spent_by_others.usd or 0) + usd
        if limits.max_usd is not None and total_usd > limits.max_usd + _USD_TOLERANCE:
            return self._out_of("usd", f"cost limit of {dollars(limits.max_usd)}")
        return None

    def _out_of(self, amount: str, limit: str, remark: str = "") -> Stopped:
        for lessons in list(self._lessons.values()):
            if failure := lessons.setbacks.took_most_of(self._tokens):
                return _used_up_by(failure, limit)
        return Stopped(f"max_{amount}", f"It reached its {limit}{remark}.", _HOW_TO_RAISE.format(amount))


def _used_up_by(failure: ModelFailure, limit: str) -> Stopped:
    """Return the error for a limit that went mostly to a model's failures, so that raising it is not the cure."""
    return Stopped(failure.code, f"{failure.message} Such failures used up the {limit}.", failure.next_step)
