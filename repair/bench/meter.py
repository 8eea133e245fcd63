"""Hold a run's parts to one set of limits, and keep what each has spent over all runs."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from sourcekeep.errors import MissingExtra, Stopped
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations.repairs import RepairReport
from sourcekeep.results import Limits, Reason, Spend

_SPENT, _UNSETTLED = "spent/", "unsettled/"


@dataclass(frozen=True)
class PartSpend:
    part: str
    spent: Spend
    exact: bool  # otherwise it spent more, in a build that was killed


class Account:
    """One part's budget. A result is kept in one line with the spend so far."""

    def __init__(self, work: Work, part: str, budget: Budget):
        self.budget, self._work, self._key = budget, work, _SPENT + part
        self._before = Spend(**work.done.get(self._key, {}))

    def keep(self, values: Mapping[str, Any]) -> None:
        self._work.keep({**values, self._key: self._before.plus(self.budget.spent())})


class Meter:
    """Parts run one after another, each within what those before it have left."""

    def __init__(self, work: Work, limits: Limits):
        self._work, self._limits = work, limits
        self._started, self._spent = time.monotonic(), Spend()

    def spent(self) -> Spend:
        return replace(self._spent, seconds=round(time.monotonic() - self._started, 3))

    def left(self) -> Limits:
        return self._limits.less(self.spent())

    def check_time(self) -> None:
        Budget(self.left()).check_time()

    @contextmanager
    def account(self, part: str, *, priced: bool) -> Iterator[Account]:
        account = Account(self._work, part, Budget(self.left(), priced=priced))
        try:
            yield account
            account.budget.check_spend()
        finally:
            account.budget.close()
            account.keep({})
            self._spent = self._spent.plus(account.budget.spent())

    def repair(self, part: str, run: Callable[[Limits], RepairReport]) -> RepairReport:
        """A repair has a budget of its own, and says what it spent only when it ends."""
        self.check_time()
        done = self._work.done
        before, unsettled = Spend(**done.get(_SPENT + part, {})), done.get(_UNSETTLED + part, False)
        self._work.keep({_SPENT + part: before, _UNSETTLED + part: True})
        report = run(self.left())
        self._work.keep({_SPENT + part: before.plus(report.spent), _UNSETTLED + part: unsettled})
        self._spent = self._spent.plus(report.spent)
        return report

    def parts(self) -> list[PartSpend]:
        done = self._work.done
        names = [key.removeprefix(_SPENT) for key in done if key.startswith(_SPENT)]
        return [PartSpend(name, Spend(**done[_SPENT + name]), not done.get(_UNSETTLED + name)) for name in names]

    def reason(self, error: Stopped | MissingExtra) -> Reason:
        """A part's own message would name only what was left for it."""
        limits = self._limits
        reached = {
            "max_tokens": f"token limit of {limits.max_tokens:,}",
            "max_usd": f"cost limit of ${limits.max_usd or 0:g}",
            "max_seconds": f"time limit of {limits.max_seconds:g} s",
        }
        if error.code not in reached:
            return Reason(error.code, error.message, error.next_step)
        step = f"run the same command to go on; if it gets no further, raise --{error.code.replace('_', '-')}"
        return Reason(error.code, f"This run reached its {reached[error.code]}.", step)
