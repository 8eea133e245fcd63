"""How the caller of a long job follows it, pays for it and stops it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.models.accounts import Account
from sourcekeep.repair.models.allowances import Allowance
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits

Progress = Callable[[float, int], None]  # is told how many segments are done, and how many there are


def ignore_progress(done: float, total: int) -> None:
    """Do nothing, for work that nobody follows."""


@dataclass
class Watch:
    """What a caller attaches to a job. Setting `cancel` stops the job."""

    progress: Progress = ignore_progress
    cancel: threading.Event = field(default_factory=threading.Event)
    account: Account | None = None  # for a job that outlives its workers
    # This is given the report inside the transaction that switches generations, so that finished work is never
    # taken for undone.
    switched: Callable[[Transaction, Any], None] = lambda tx, report: None
    started: float | None = None  # by time.monotonic(): when the caller began, if its start-up is to count

    def budget(self, store: Store, limits: Limits, *, priced: bool = True) -> Budget:
        """Return a budget that `cancel` stops, and that spends from the month's, and from any account of the job.

        The caller must close it. The first one answers for the time since the caller started.
        """
        if self.account:
            budget: Budget = self.account.budget(limits, self.cancel, priced=priced)
        else:
            budget = Budget(limits, self.cancel, priced=priced)
        runtime = store.runtime
        budget.allowance = Allowance(runtime.payer or runtime.ledger, runtime.caps, store.row)
        if self.started is not None:
            budget.count_from(self.started)
            self.started = None
        return budget
