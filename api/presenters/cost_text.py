"""What work costs, and what it may cost."""

from sourcekeep.amounts import dollars
from sourcekeep.api.presenters.layout import count
from sourcekeep.results import Limits, Spend

_CENT = 0.01
_MOST_SECONDS_SHOWN = 120  # from here on, a duration is given in minutes


def spend(spent: Spend) -> str:
    """Return a phrase such as "410,000 tokens, $0.06 and 3 min"."""
    return f"{count(spent.tokens, 'token')}, {price(spent.usd)} and {_duration(spent.seconds)}"


def limits(declared: Limits) -> str:
    """Return a phrase such as "100,000 tokens, $2, 600 s"."""
    cost = "no cost limit"
    if declared.max_usd is not None:
        cost = dollars(declared.max_usd)
    return f"{declared.max_tokens:,} tokens, {cost}, {declared.max_seconds:g} s"


def price(usd: float | None) -> str:
    """Return a cost such as "$0.06". One under a cent keeps two digits."""
    if usd is None:
        return "an unknown cost"
    if 0 < usd < _CENT:
        return dollars(usd, digits=2)
    return f"${usd:.2f}"


def _duration(seconds: float) -> str:
    if seconds < _MOST_SECONDS_SHOWN:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.0f} min"
