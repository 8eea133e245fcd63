"""What a job may spend, and what it has spent: tokens, money and time."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Limits:
    """The most that one job may spend."""

    max_tokens: int = 10_000_000
    max_usd: float | None = None  # None for no limit
    max_seconds: float = 3600

    def less(self, spent: "Spend") -> "Limits":
        """Return what is left of these limits after some spending. Nothing falls below zero."""
        max_usd = self.max_usd
        if max_usd is not None:
            max_usd = max(0.0, max_usd - (spent.usd or 0))
        return Limits(
            max_tokens=max(0, self.max_tokens - spent.tokens),
            max_usd=max_usd,
            max_seconds=max(0.0, self.max_seconds - spent.seconds),
        )

    def within(self, other: "Limits") -> "Limits":
        """Return the stricter of the two for each limit."""
        cost_limits = [usd for usd in (self.max_usd, other.max_usd) if usd is not None]
        return Limits(
            max_tokens=min(self.max_tokens, other.max_tokens),
            max_usd=min(cost_limits, default=None),
            max_seconds=min(self.max_seconds, other.max_seconds),
        )


@dataclass(frozen=True)
class Spend:
    """What some work has spent, or is expected to spend."""

    tokens: int = 0  # input and output together
    usd: float | None = 0.0  # None for a remote model with no declared price
    seconds: float = 0.0
    model_calls: int = 0
    output_tokens: int = 0

    def plus(self, other: "Spend", times: float = 1.0) -> "Spend":
        """Return this with a multiple of `other` added. If either cost is unknown, so is that of the sum."""
        usd = None
        if self.usd is not None and other.usd is not None:
            usd = round_usd(self.usd + other.usd * times)
        return Spend(
            tokens=self.tokens + round(other.tokens * times),
            usd=usd,
            seconds=round(self.seconds + other.seconds * times, 3),
            model_calls=self.model_calls + round(other.model_calls * times),
            output_tokens=self.output_tokens + round(other.output_tokens * times),
        )

    def minus(self, other: "Spend") -> "Spend":
        """Return the difference, which may be negative."""
        return self.plus(other, times=-1)

    def exceeds(self, limits: Limits) -> list[str]:
        """Return a phrase for each limit that this passes. An unknown cost passes any cost limit."""
        excesses = []
        if self.tokens > limits.max_tokens:
            excesses.append(f"{self.tokens:,} tokens, over the limit of {limits.max_tokens:,}")
        if limits.max_usd is not None and (self.usd is None or self.usd > limits.max_usd):
            excesses.append(f"${self.usd or 0:g}, over the limit of ${limits.max_usd:g}")
        if self.seconds > limits.max_seconds:
            excesses.append(f"{self.seconds:,.1f} s, over the limit of {limits.max_seconds:g} s")
        return excesses


def round_usd(usd: float) -> float:
    """Round away the error that sums of floats gather."""
    return round(usd, 9) + 0.0  # the sum turns -0.0 into 0.0
