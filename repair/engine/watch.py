"""How the caller of a long job follows it, pays for it and stops it."""

import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.models.accounts import Account
from sourcekeep.repair.models.budget import Budget
from sourcekeep.results import Limits

Progress = Callable[[float, int], None]  # is told how many segments are done, and how many there are


def ignore_progress(done: float, total: int) -> None:
    """Do nothing, for work that nobody follows."""


@dataclass(frozen=True)
class Watch:
    """What a caller attaches to a job. Setting `cancel` stops the job."""

    progress: Progress = ignore_progress
    cancel: threading.Event = field(default_factory=threading.Event)
    account: Account | None = None  # for a job that outlives its workers
    # This is given the report inside the transaction that switches generations, so that finished work is never
    # taken for undone.
    switched: Callable[[Transaction, Any], None] = lambda tx, report: None

    def budget(self, limits: Limits, *, priced: bool = True) -> Budget:
        """Return a budget that `cancel` stops, and that spends from the job's account if there is one."""
        if self.account:
            return self.account.budget(limits, self.cancel, priced=priced)
        return Budget(limits, self.cancel, priced=priced)
