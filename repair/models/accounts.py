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
from sourcekeep.ledger.db import database
from sourcekeep.ledger.db.tables import JobAccount, table
from sourcekeep.repair.models.budget import Budget, Limits, Spend
from sourcekeep.repair.models.protocols import Usage
from sourcekeep.repair.models.specs import ModelSpec

_AMOUNTS = ("tokens", "usd", "model_calls", "output_tokens")
_MOST_AHEAD = 32  # calls that are reserved early, so that most calls need no transaction


class Account:
    """One worker's way to a job's account. The first to open it starts the job's clock."""

    def __init__(self, ledger: Ledger, job: str):
        self.job, self._ledger, self._steps = job, ledger, 0
        with ledger.unchecked(write=True) as tx:
            row = database.first(tx.db, JobAccount, JobAccount.job == job)
            if row is None:
                database.save(tx.db, JobAccount(job=job, started=tx.now))
        self._resumed, self._started = row is not None, row.started if row else tx.now

    def budget(self, limits: Limits, cancel: threading.Event, *, priced: bool) -> "SharedBudget":
        """A job's first step answers for all that earlier attempts spent. A later step answers only for itself."""
        with self._ledger.unchecked() as tx:
            row = database.first(tx.db, JobAccount, JobAccount.job == self.job)
        so_far = Spend(
            **{name: getattr(row, name) for name in _AMOUNTS if row}, seconds=max(0, tx.clock.own - self._started)
        )
        self._steps += 1
        if self._steps > 1:
            return SharedBudget(self, limits, cancel, so_far, None, priced=priced)
        return SharedBudget(self, limits, cancel, Spend(), so_far if self._resumed else None, priced=priced)

    def add(self, change: Spend, ceiling: Limits | None) -> Spend | None:
        """The new total; or None, with nothing changed, if it would pass the ceiling."""
        columns = table(JobAccount).c
        new = {name: columns[name] + getattr(change, name) for name in _AMOUNTS}
        within = [new["tokens"] <= ceiling.max_tokens] if ceiling else []
        if ceiling and ceiling.max_usd is not None:
            within.append(new["usd"] <= ceiling.max_usd + 1e-9)
        statement = update(table(JobAccount)).where(columns.job == self.job, *within).values(new)
        rows = database.at_once(self._ledger.engine, statement.returning(*(columns[name] for name in _AMOUNTS)))
        if not rows and ceiling is None:
            raise Stopped("cancelled", "The job has ended.")
        return Spend(**rows[0]) if rows else None


class SharedBudget(Budget):
    def __init__(
        self,
        account: Account,
        limits: Limits,
        cancel: threading.Event,
        origin: Spend,
        inherited: Spend | None,
        *,
        priced: bool,
    ):
        """`origin` is the part of the account that does not count against `limits`."""
        super().__init__(limits, cancel, priced=priced)
        self._account, self._origin, self._held = account, origin, Spend()
        self._has_lease = leases.check_of_held_locks()  # calls are made on other threads, which hold no lock
        usd = None if limits.max_usd is None else limits.max_usd + (origin.usd or 0)
        self._ceiling = Limits(limits.max_tokens + origin.tokens, usd)
        if inherited:
            self.inherited, self._others = inherited, inherited
            self._started -= inherited.seconds

    def take_stock(self) -> None:
        """Once the other workers have left: learn what they spent, and go on with what they handed back."""
        with self._changed:
            self._hold(self._own())
            self._refusal = None

    def close(self) -> None:
        """No thread touches the database afterwards, so `spent` is safe inside a transaction."""
        with self._changed:
            if not self._closed.is_set():
                self._hand_back()
            super().close()

    def _admit(self, spec: ModelSpec, worst: Usage) -> Stopped | None:
        if not self._has_lease():
            raise leases.LockLost
        call, own = Spend(sum(worst), spec.usd(*worst), 0.0, 1, worst.output), self._own()
        if _least(self._held, need := own.plus(call)) == need:
            return None
        excess = super()._admit(spec, worst) if self._in_flight else None
        while excess is None:
            self.check_time()
            ahead = {min(self._in_flight, _MOST_AHEAD), 0}
            if any(self._hold(need.plus(call, each), self._ceiling) for each in sorted(ahead, reverse=True)):
                return None
            self._hold(own)
            excess = super()._admit(spec, worst)
        return excess

    def _settled(self) -> None:
        if not self._in_flight and not self._closed.is_set():
            self._hand_back()

    def _hand_back(self) -> None:
        with suppress(StorageFailure, Stopped):  # then it stays charged
            self._hold(self._own())

    def _hold(self, amount: Spend, ceiling: Limits | None = None) -> bool:
        before = self._held
        if _least(before, amount) != before and not self._has_lease():
            amount = _most(before, amount)
        self._held = _least(before, amount)  # a failure may come after the commit; nothing is handed back twice
        with self.limiting_waits():
            total = self._account.add(amount.plus(before, -1), ceiling)
        self._held = before if total is None else amount
        if total is not None:
            self._others = total.plus(self._origin, -1).plus(amount, -1)
        return total is not None


def _most(one: Spend, other: Spend) -> Spend:
    return replace(one, **{name: max(getattr(one, name), getattr(other, name)) for name in _AMOUNTS})


def _least(one: Spend, other: Spend) -> Spend:
    return replace(one, **{name: min(getattr(one, name), getattr(other, name)) for name in _AMOUNTS})
