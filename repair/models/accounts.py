"""One budget for all of a job's workers, kept in the database.

The account always holds at least what each worker has spent and reserved. It grows by one conditional UPDATE, before
the call that needs it, and only the worker that reserved can hand back. So what a killed worker held stays charged.

A worker that has lost its lease counts as killed: it can neither reserve nor hand back. If one of its calls used more
than was reserved, the difference is still added, since that money is spent.
"""

import threading
from contextlib import suppress
from dataclasses import replace

from sqlalchemy import update

from sourcekeep.errors import Stopped, StorageFailure
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db import database, queries
from sourcekeep.ledger.db.tables import JobAccount, table
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec
from sourcekeep.results import Limits, Spend

_AMOUNTS = ("tokens", "usd", "model_calls", "output_tokens")  # the fields of Spend that the account has columns for
_MOST_CALLS_AHEAD = 32  # calls that are reserved early, so that most calls need no transaction
_USD_TOLERANCE = 1e-9  # for the rounding of floats


class Account:
    """One worker's access to a job's account. The first worker to open it starts the job's clock."""

    def __init__(self, ledger: Ledger, job: str):
        self.job = job
        self._ledger = ledger
        self._steps = 0
        with ledger.unchecked(write=True) as tx:
            row = queries.first(tx.db, JobAccount, JobAccount.job == job)
            self._resumed = row is not None
            if row is None:
                row = JobAccount(job=job, started=tx.now)
                queries.save(tx.db, row)
        self._started = row.started

    def budget(self, limits: Limits, cancel: threading.Event, *, priced: bool) -> "SharedBudget":
        """Return the budget for the job's next step.

        The first step answers for all that earlier attempts spent. A later step answers only for itself.
        """
        so_far = self._spent_so_far()
        self._steps += 1
        if self._steps > 1:
            return SharedBudget(self, limits, cancel, excluded=so_far, inherited=None, priced=priced)
        inherited = so_far if self._resumed else None
        return SharedBudget(self, limits, cancel, excluded=Spend(), inherited=inherited, priced=priced)

    def add(self, change: Spend, ceiling: Limits | None) -> Spend | None:
        """Add to the account and return its new total. If that would pass the ceiling, add nothing and return None."""
        columns = table(JobAccount).c
        totals = {name: columns[name] + getattr(change, name) for name in _AMOUNTS}
        statement = update(table(JobAccount)).where(columns.job == self.job).values(totals)
        if ceiling:
            statement = statement.where(totals["tokens"] <= ceiling.max_tokens)
            if ceiling.max_usd is not None:
                statement = statement.where(totals["usd"] <= ceiling.max_usd + _USD_TOLERANCE)

        amount_columns = [columns[name] for name in _AMOUNTS]
        updated = database.execute_alone(self._ledger.engine, statement.returning(*amount_columns))
        if updated:
            return Spend(**updated[0])
        if ceiling is None:  # so only the lack of a row can have stopped the update
            raise Stopped("cancelled", "The job has ended.")
        return None

    def _spent_so_far(self) -> Spend:
        with self._ledger.unchecked() as tx:
            row = queries.first(tx.db, JobAccount, JobAccount.job == self.job)
        seconds = max(0, tx.clock.own - self._started)
        if row is None:
            return Spend(seconds=seconds)
        amounts = {name: getattr(row, name) for name in _AMOUNTS}
        return Spend(seconds=seconds, **amounts)


class SharedBudget(Budget):
    """A budget that claims room in the job's account before each call, so that all workers share the limits.

    `excluded` is the part of the account that does not count against `limits`.
    """

    def __init__(
        self,
        account: Account,
        limits: Limits,
        cancel: threading.Event,
        *,
        excluded: Spend,
        inherited: Spend | None,
        priced: bool,
    ):
        super().__init__(limits, cancel, priced=priced)
        self._account = account
        self._excluded = excluded
        self._ceiling = _ceiling_of_account(limits, excluded)
        self._claimed = Spend()  # this budget's part of the account
        self._has_lease = leases.check_of_held_locks()  # calls are made on other threads, which hold no lock
        if inherited:
            self.inherited = inherited
            self._spent_by_others = inherited
            self._started -= inherited.seconds

    def take_stock(self) -> None:
        """Learn what the other workers spent, and go on with what they handed back. Call this once they have left."""
        with self._changed:
            self._set_claim(self._spent_here())
            self._refusal = None

    def close(self) -> None:
        """Hand back what is unspent to the job's account too."""
        with self._changed:
            if not self._closed.is_set():
                self._hand_back()
            super().close()

    def _admit(self, spec: ModelSpec, worst: Usage) -> Stopped | None:
        if not self._has_lease():
            raise leases.LockLost
        call = Spend(tokens=worst.total, usd=spec.usd(*worst), model_calls=1, output_tokens=worst.output)
        spent = self._spent_here()
        needed = spent.plus(call)
        if _covers(self._claimed, needed):
            return None

        # With calls in flight, the last known total may refuse, since the caller will wait and ask again.
        refusal = None
        if self._calls_in_flight:
            refusal = super()._admit(spec, worst)
        while refusal is None:
            self.check_time()
            if self._claim_with_spare(needed, call):
                return None
            self._set_claim(spent)  # this also learns the account's total
            refusal = super()._admit(spec, worst)
        return refusal

    def _claim_with_spare(self, needed: Spend, call: Spend) -> bool:
        """Claim what is needed and, if there is room, some more calls like this one. Return whether it worked."""
        calls_ahead = min(self._calls_in_flight, _MOST_CALLS_AHEAD)
        if calls_ahead:
            with_spare = needed.plus(call, times=calls_ahead)
            if self._set_claim(with_spare, self._ceiling):
                return True
        return self._set_claim(needed, self._ceiling)

    def _after_settling(self) -> None:
        if not self._calls_in_flight and not self._closed.is_set():
            self._hand_back()

    def _hand_back(self) -> None:
        with suppress(StorageFailure, Stopped):  # then it stays charged
            self._set_claim(self._spent_here())

    def _set_claim(self, claim: Spend, ceiling: Limits | None = None) -> bool:
        """Raise or lower this budget's part of the account. Return False, changing nothing, if the ceiling forbids."""
        previous = self._claimed
        hands_back = not _covers(claim, previous)
        if hands_back and not self._has_lease():
            claim = _larger_amounts(previous, claim)

        # A failure may come after the commit. Assuming the lower claim means that nothing is handed back twice.
        self._claimed = _smaller_amounts(previous, claim)
        with self.limiting_waits():
            total = self._account.add(claim.minus(previous), ceiling)
        if total is None:
            self._claimed = previous
            return False
        self._claimed = claim
        self._spent_by_others = total.minus(self._excluded).minus(claim)
        return True


def _ceiling_of_account(limits: Limits, excluded: Spend) -> Limits:
    """Return the highest total that the account may reach."""
    max_usd = limits.max_usd
    if max_usd is not None:
        max_usd += excluded.usd or 0
    return Limits(max_tokens=limits.max_tokens + excluded.tokens, max_usd=max_usd)


def _covers(claim: Spend, needed: Spend) -> bool:
    return all(getattr(claim, name) >= getattr(needed, name) for name in _AMOUNTS)


def _larger_amounts(one: Spend, other: Spend) -> Spend:
    amounts = {name: max(getattr(one, name), getattr(other, name)) for name in _AMOUNTS}
    return replace(one, **amounts)


def _smaller_amounts(one: Spend, other: Spend) -> Spend:
    amounts = {name: min(getattr(one, name), getattr(other, name)) for name in _AMOUNTS}
    return replace(one, **amounts)
