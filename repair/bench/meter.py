"""Hold the parts of a run to one set of limits, and save what each part has spent over all runs."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from sourcekeep.amounts import dollars
from sourcekeep.errors import MissingExtra, Stopped
from sourcekeep.repair.bench.workfolder import Work
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.results import Limits, Reason, Spend

# The keys of the saved work, each followed by a part's name.
_SPENT = "spent/"
_UNSETTLED = "unsettled/"  # true if a repair began and never said what it spent


@dataclass(frozen=True)
class PartSpend:
    """What one part of a benchmark, such as a build, has spent over all runs."""

    part: str
    spent: Spend
    exact: bool  # otherwise it spent more, in a build that was killed


class Account:
    """The budget of one part, during one run."""

    def __init__(self, work: Work, part: str, budget: Budget):
        self.budget = budget
        self._work = work
        self._part = part
        self._spent_earlier = _saved_spend(work, part)

    def keep(self, values: Mapping[str, Any]) -> None:
        """Save results in one line with the spend so far, so that a kill cannot keep one without the other."""
        spent = self._spent_earlier.plus(self.budget.spent())
        self._work.keep({**values, _SPENT + self._part: spent})


class Meter:
    """Measures one run. Its parts go one after another, each within what those before it have left."""

    def __init__(self, work: Work, limits: Limits):
        self._work = work
        self._limits = limits
        self._started = time.monotonic()
        self._spent = Spend()

    @contextmanager
    def account(self, part: str, *, priced: bool) -> Iterator[Account]:
        """Yield an account with what is left. However the block ends, its spend is saved and counted."""
        budget = Budget(self._limits_left(), priced=priced)
        account = Account(self._work, part, budget)
        try:
            yield account
            budget.check_spend()
        finally:
            budget.close()
            account.keep({})
            self._spent = self._spent.plus(budget.spent())

    def repair(self, part: str, run_repair: Callable[[Limits], RepairReport]) -> RepairReport:
        """Run a repair within what is left, and count its spend.

        A repair has a budget of its own and says what it spent only when it ends. Until then the part is unsettled.
        """
        self.check_time()
        spent_earlier = _saved_spend(self._work, part)
        was_unsettled = self._is_unsettled(part)
        self._work.keep({_SPENT + part: spent_earlier, _UNSETTLED + part: True})
        report = run_repair(self._limits_left())
        self._work.keep({_SPENT + part: spent_earlier.plus(report.spent), _UNSETTLED + part: was_unsettled})
        self._spent = self._spent.plus(report.spent)
        return report

    def check_time(self) -> None:
        """Raise Stopped if the run is out of time."""
        Budget(self._limits_left()).check_time()

    def spent(self) -> Spend:
        """Return what this run has spent. Its seconds are those since it began."""
        elapsed = time.monotonic() - self._started
        return replace(self._spent, seconds=round(elapsed, 3))

    def parts(self) -> list[PartSpend]:
        """Return what each part has spent in this run and all earlier ones."""
        names = [key.removeprefix(_SPENT) for key in self._work.done if key.startswith(_SPENT)]
        return [PartSpend(name, _saved_spend(self._work, name), exact=not self._is_unsettled(name)) for name in names]

    def reason(self, error: Stopped | MissingExtra) -> Reason:
        """Return why the run stopped. For a limit, the error's own message names only what was left for its part."""
        limits = self._limits
        limit_by_code = {
            "max_tokens": f"token limit of {limits.max_tokens:,}",
            "max_usd": f"cost limit of {dollars(limits.max_usd or 0)}",
            "max_seconds": f"time limit of {limits.max_seconds:g} s",
        }
        if error.code not in limit_by_code:
            return Reason(error.code, error.message, error.next_step)
        option = "--" + error.code.replace("_", "-")
        next_step = f"run the same command to go on; if it gets no further, raise {option}"
        return Reason(error.code, f"This run reached its {limit_by_code[error.code]}.", next_step)

    def _limits_left(self) -> Limits:
        return self._limits.less(self.spent())

    def _is_unsettled(self, part: str) -> bool:
        return bool(self._work.done.get(_UNSETTLED + part))


def _saved_spend(work: Work, part: str) -> Spend:
    return Spend(**work.done.get(_SPENT + part, {}))
