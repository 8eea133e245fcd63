"""Hard limits on one repair or drill. The worst case of each call is reserved before the call is made."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace

from sourcekeep.errors import Stopped
from sourcekeep.ledger.base import leases
from sourcekeep.repair.models.answerers import Answerers
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec

_RAISE = "raise it with 'sourcekeep store set STORE --max-{}'; a repair goes on from where it stopped"


@dataclass(frozen=True)
class Limits:
    max_tokens: int = 10_000_000
    max_usd: float | None = None
    max_seconds: float = 3600

    def less(self, spent: "Spend") -> "Limits":
        usd = None if self.max_usd is None else max(0.0, self.max_usd - (spent.usd or 0))
        return Limits(max(0, self.max_tokens - spent.tokens), usd, max(0.0, self.max_seconds - spent.seconds))

    def within(self, other: "Limits") -> "Limits":
        usd = min((each for each in (self.max_usd, other.max_usd) if each is not None), default=None)
        return Limits(min(self.max_tokens, other.max_tokens), usd, min(self.max_seconds, other.max_seconds))


@dataclass(frozen=True)
class Spend:
    tokens: int = 0
    usd: float | None = 0.0  # None for a remote model with no declared price
    seconds: float = 0.0
    model_calls: int = 0
    output_tokens: int = 0

    def plus(self, other: "Spend", times: float = 1.0) -> "Spend":
        usd = None if self.usd is None or other.usd is None else round(self.usd + other.usd * times, 9) + 0.0
        return Spend(
            self.tokens + round(other.tokens * times),
            usd,
            round(self.seconds + other.seconds * times, 3),
            self.model_calls + round(other.model_calls * times),
            self.output_tokens + round(other.output_tokens * times),
        )

    def exceeds(self, limits: Limits) -> list[str]:
        over = {
            f"{self.tokens:,} tokens, over the limit of {limits.max_tokens:,}": self.tokens > limits.max_tokens,
            f"${self.usd or 0:g}, over the limit of ${limits.max_usd or 0:g}": (
                limits.max_usd is not None and (self.usd is None or self.usd > limits.max_usd)
            ),
            f"{self.seconds:,.1f} s, over the limit of {limits.max_seconds:g} s": self.seconds > limits.max_seconds,
        }
        return [text for text, applies in over.items() if applies]


@dataclass
class Reservation:
    """Charged in full unless the caller says what was used."""

    used: Usage | None
    called: bool = True


class Budget:
    def __init__(self, limits: Limits, cancel: threading.Event | None = None, *, priced: bool = True):
        self.limits, self._priced = limits, priced
        self._cancel = cancel or threading.Event()
        self._closed = threading.Event()
        self._started = time.monotonic()
        self._changed = threading.Condition()
        self._tokens = self._output = self._calls = self._in_flight = 0  # reservations count until they are settled
        self._usd = 0.0
        self._others = Spend()  # of other workers on the same job
        self.inherited: Spend | None = None  # from earlier attempts at the same job
        self.answerers = Answerers()
        self._thread = threading.local()
        self._refusal: Stopped | None = None
        self._time_limit = leases.TimeLimit(lambda: limits.max_seconds - self.elapsed(), self._out_of_time)

    def elapsed(self) -> float:
        return time.monotonic() - self._started

    def seconds_left(self) -> float:
        stopped = self._cancel.is_set() or self._closed.is_set()
        return 0.0 if stopped else max(0.0, self.limits.max_seconds - self.elapsed())

    def check_time(self) -> None:
        if self._cancel.is_set() or self._closed.is_set():
            raise Stopped("cancelled", "It was cancelled.")
        if not self.seconds_left():
            raise self._out_of_time()

    def limiting_waits(self) -> AbstractContextManager[None]:
        """Within the block, the calling thread's waits for locks end at the time limit, and raise Stopped."""
        return leases.limiting_waits(self._time_limit)

    def sleep(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check_time()
            time.sleep(min(left, 0.05))

    def close(self) -> None:
        """Tell any call that is still running to give up."""
        self._closed.set()

    def refuse(self, reason: Stopped) -> None:
        """Let the calls in flight finish, and start no more."""
        self._refusal = self._refusal or reason

    @contextmanager
    def reserve(self, spec: ModelSpec, worst: Usage) -> Iterator[Reservation]:
        with self._changed:
            while True:
                self.check_time()
                excess = self._refusal or self._admit(spec, worst)
                if excess is None:
                    break
                if self._refusal or not self._in_flight:
                    self.refuse(excess)
                    raise excess
                self._changed.wait(0.05)  # a call in flight may hand back what it did not use
            self._charge(spec, worst, 1)
            self._in_flight += 1
            self._calls += 1
        reservation = Reservation(None)
        try:
            yield reservation
        finally:
            with self._changed:
                self._charge(spec, worst, -1)
                used = (reservation.used or worst) if reservation.called else Usage(0, 0)
                self._charge(spec, used, 1)
                self._thread.tokens = self.thread_tokens() + sum(used)
                self._in_flight -= 1
                self._calls -= not reservation.called
                self._settled()
                self._changed.notify_all()

    def thread_tokens(self) -> int:
        """What the calling thread has spent."""
        return int(getattr(self._thread, "tokens", 0))

    def check_spend(self) -> None:
        """A server can report more than it was allowed; a job that went over must not count as within limits."""
        with self._changed:
            if excess := self._excess(0, 0.0):
                raise excess

    def spent(self) -> Spend:
        with self._changed:
            total = self._own().plus(self._others)
        return replace(total, usd=total.usd if self._priced else None, seconds=round(self.elapsed(), 3))

    def _out_of_time(self) -> Stopped:
        message = f"It reached its time limit of {self.limits.max_seconds:g} s."
        return Stopped("max_seconds", message, _RAISE.format("seconds"))

    def _own(self) -> Spend:
        return Spend(self._tokens, round(self._usd, 9) + 0.0, 0.0, self._calls, self._output)

    def _admit(self, spec: ModelSpec, worst: Usage) -> Stopped | None:
        return self._excess(sum(worst), spec.usd(*worst))

    def _settled(self) -> None:
        """A call has ended, and has been charged what it used."""

    def _charge(self, spec: ModelSpec, usage: Usage, sign: int) -> None:
        self._tokens += sign * sum(usage)
        self._output += sign * usage.output
        self._usd += sign * spec.usd(*usage)

    def _excess(self, tokens: int, usd: float) -> Stopped | None:
        limits = self.limits
        if self._tokens + self._others.tokens + tokens > limits.max_tokens:
            need = f": the next call could take {tokens:,}" if tokens else ""
            return Stopped(
                "max_tokens", f"It reached its token limit of {limits.max_tokens:,}{need}.", _RAISE.format("tokens")
            )
        if limits.max_usd is not None and self._usd + (self._others.usd or 0) + usd > limits.max_usd + 1e-12:
            return Stopped("max_usd", f"It reached its cost limit of ${limits.max_usd:g}.", _RAISE.format("usd"))
        return None
