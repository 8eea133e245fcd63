"""One run's draw on the month's budget, which all threads, processes and workers share through the ledger.

1. The ledger always holds at least what the run has spent and reserved. A claim is written before the call that needs
   it, under the writers' lock, and only if the month has room.
2. A claim has room for some more calls, so that most need no write.
3. Only the run hands back what it did not use. So what a killed run had claimed stays charged.
4. A claim is good until the end of its hour, and so never for another month. A call counts where it began.
"""

from contextlib import suppress
from dataclasses import dataclass, field

from sourcekeep.errors import SourcekeepError, Stopped
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import StoreRow
from sourcekeep.repair.models import spending
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec, Use
from sourcekeep.repair.models.spending import HOUR, Caps
from sourcekeep.results import Spend, round_usd

OVER_BUDGET = "over_budget"  # the code of a refusal, which says nothing about the store
RAISE_THE_BUDGET = "sourcekeep spending --all-tenants; then raise [budget] in sourcekeep.toml, or wait for next month"

_MOST_CALLS_AHEAD = 32
_LEAST_SHARES_LEFT = 10  # A claim's spare room is at most a tenth of what is left, so that other runs can go on.


@dataclass(eq=False)
class Claim:
    """An amount that was charged to the ledger ahead of the calls that use it."""

    hour: int
    lapses: float  # by this machine's clock
    charged: Spend
    priced: bool  # whether the cost of all its calls is known
    used: Spend = field(default_factory=Spend)  # A call in flight counts with its whole reservation.
    calls_in_flight: int = 0

    def has_room_for(self, more: Spend) -> bool:
        """Return whether this much more is covered by what was charged."""
        left = self.charged.minus(self.used).minus(more)
        return left.tokens >= 0 and (left.usd or 0) >= 0


class Allowance:
    """Charges one run's model calls to a store. It belongs to a Budget, whose lock guards it."""

    def __init__(self, ledger: Ledger, caps: Caps, store: StoreRow):
        self._ledger = ledger
        self._caps = caps
        self._store = store
        self._claims: list[Claim] = []  # those that are not yet settled; the last one takes new calls
        self._month_spent: Spend | None = None  # as of the last write

    def make_room(self, spec: ModelSpec, worst: Usage) -> Stopped | None:
        """See that a claim covers the call, or else return why the month has no room for it.

        Raise BadSetting if there is a cap on cost, and the call's cost is unknown.
        """
        if self._caps.usd is not None:
            spec.require_price(_use(worst))
        call = _cost(spec, worst)
        if self._is_covered(call):
            return None

        # With calls in flight, the last known total may refuse, since the caller will wait and ask again.
        is_final = not any(claim.calls_in_flight for claim in self._claims)
        passed_cap = None if is_final else self._cap_passed_by(call)
        passed_cap = passed_cap or self._claim(call, priced=spec.priced(_use(worst)), is_final=is_final)
        if passed_cap:
            message = f"The month's budget of {passed_cap} has no room for the next model call."
            return Stopped(OVER_BUDGET, message, RAISE_THE_BUDGET)
        return None

    def reserve(self, spec: ModelSpec, worst: Usage) -> Claim:
        """Take the room that `make_room` has just made, and return the claim that it is in."""
        claim = self._claims[-1]
        claim.used = claim.used.plus(_cost(spec, worst))
        claim.priced &= spec.priced(_use(worst))
        claim.calls_in_flight += 1
        return claim

    def settle(self, claim: Claim, spec: ModelSpec, worst: Usage, used: Usage) -> None:
        """Replace a call's reservation by what it used. If a server billed more than was claimed, charge that now."""
        claim.used = claim.used.minus(_cost(spec, worst)).plus(_cost(spec, used))
        claim.calls_in_flight -= 1
        if not claim.has_room_for(Spend()):
            self.square_up()

    def can_afford(self, spec: ModelSpec, usage: Usage) -> bool:
        """Return whether the month is known to have room for this much more. Nothing is reserved."""
        if self._month_spent is None:
            return self._caps == Caps()
        return self._cap_passed_by(_cost(spec, usage)) is None

    def square_up(self) -> None:
        """Make the ledger hold just what was used and reserved. If it cannot be written, the claims stay charged."""
        if all(claim.charged == claim.used for claim in self._claims):
            return
        with suppress(SourcekeepError, OSError):
            with self._ledger.write() as tx:
                month_spent = self._charge_what_was_used(tx)
            self._note_written(month_spent)

    def _is_covered(self, call: Spend) -> bool:
        if not self._claims:
            return False
        claim = self._claims[-1]
        return self._ledger.config.clock.now() < claim.lapses and claim.has_room_for(call)

    def _cap_passed_by(self, more: Spend) -> str | None:
        """Go by the last known total, less what this run could hand back."""
        spent = self._month_spent or Spend()
        for claim in self._claims:
            spent = spent.minus(claim.charged).plus(claim.used)
        return self._caps.passed_by(spent, more)

    def _claim(self, call: Spend, *, priced: bool, is_final: bool) -> str | None:
        """In one write, square up and claim room for the call. If there is none, name the cap that it would pass."""
        asked_at = self._ledger.config.clock.now()
        new_claim = None
        with self._ledger.write() as tx:
            month_spent = self._charge_what_was_used(tx)
            passed_cap = self._caps.passed_by(month_spent, call)
            if passed_cap is None:
                hour = int(tx.now // HOUR * HOUR)
                amount = self._with_spare(call, month_spent)
                spending.add(tx, self._store, hour, amount, priced=priced)
                month_spent = month_spent.plus(amount)
                new_claim = Claim(hour, lapses=asked_at + (hour + HOUR - tx.now), charged=amount, priced=priced)
            elif is_final:
                spending.note_refusal(tx, call)

        self._note_written(month_spent)
        if new_claim:
            self._claims.append(new_claim)
        return passed_cap

    def _with_spare(self, call: Spend, month_spent: Spend) -> Spend:
        for calls_ahead in range(_MOST_CALLS_AHEAD, 0, -1):
            if not self._caps.passed_by(month_spent, call.plus(call, times=calls_ahead * _LEAST_SHARES_LEFT)):
                return call.plus(call, times=calls_ahead)
        return call

    def _charge_what_was_used(self, tx: Transaction) -> Spend:
        """Bring each claim's charge to what it has used, and return the total of today's month."""
        for claim in self._claims:
            change = claim.used.minus(claim.charged)
            # A failure may come after the commit. Assuming the lower charge means that nothing is handed back twice.
            claim.charged = _lesser(claim.charged, claim.used)
            spending.add(tx, self._store, claim.hour, change, priced=claim.priced)
        return spending.month_at(tx, tx.now).spent

    def _note_written(self, month_spent: Spend) -> None:
        self._month_spent = month_spent
        self._claims = [claim for claim in self._claims if claim.calls_in_flight]
        for claim in self._claims:
            claim.charged = claim.used


def _cost(spec: ModelSpec, usage: Usage) -> Spend:
    return Spend(tokens=usage.total, usd=round_usd(spec.usd(*usage)))


def _use(worst: Usage) -> Use:
    return "writer" if worst.output else "embedder"


def _lesser(one: Spend, other: Spend) -> Spend:
    return Spend(tokens=min(one.tokens, other.tokens), usd=min(one.usd or 0.0, other.usd or 0.0))
