"""What a repair and a drill share: the budget, the lock, and the record that they leave."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from typing import Any

from sourcekeep.errors import Conflict, MissingExtra, SourcekeepError, Stopped
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Run
from sourcekeep.repair.engine.building import Build, Progress
from sourcekeep.repair.models.accounts import Account
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.stores import recipes
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits, Reason


@dataclass(frozen=True)
class Watch:
    """How a caller follows a job, and stops it."""

    progress: Progress = lambda done, total: None
    cancel: threading.Event = field(default_factory=threading.Event)
    account: Account | None = None  # for a job that outlives its workers
    # Given the report, in the transaction that switches generations, so that the work is never taken for undone.
    switched: Callable[[Transaction, Any], None] = lambda tx, report: None

    def budget(self, limits: Limits, *, priced: bool = True) -> Budget:
        if self.account:
            return self.account.budget(limits, self.cancel, priced=priced)
        return Budget(limits, self.cancel, priced=priced)


class Attempt:
    def __init__(self, store: Store, kind: str, watch: Watch, limits: Limits | None = None):
        """`limits` may be tighter than the store's."""
        store.check_price()
        self.store, self.kind = store, kind
        self.recipe = recipes.recipe(store)
        self.fingerprint = recipes.fingerprint(self.recipe)
        self.budget = watch.budget(limits or store.limits, priced=not store.unpriced())
        self.build = Build(store, self.budget, watch.progress)
        self.reasons: list[Reason] = []

    @contextmanager
    def running(self) -> Iterator[None]:
        """A limit or a failing model ends the block, and becomes a reason."""
        try:
            yield
        except (Stopped, MissingExtra) as error:
            if (reason := self.reason(error)) not in self.reasons:
                self.reasons.append(reason)
        finally:
            self.budget.close()

    def reason(self, error: SourcekeepError | Reason) -> Reason:
        return Reason(error.code, error.message, error.next_step and error.next_step.replace("STORE", self.store.name))

    def run(self, size: int, *, from_scratch: bool, margin: float = 1.0, **report: Any) -> Run:
        report = {
            "reasons": list(map(asdict, self.reasons)),
            "spent": asdict(self.budget.spent()),
            "building": asdict(self.build.spent),
            "forecast": self.build.forecast.tokens,
            "margin": margin,
            "sampled": False,
            "segments_built": len(self.build.effort),
            "resumed": self.budget.inherited is not None,
            "answered_by": self.budget.answerers.by_name(),
            **report,
        }
        conditions = recipes.conditions(self.store)
        return Run(
            store=self.store.row.id,
            kind=self.kind,
            passed=not self.reasons,
            from_scratch=from_scratch,
            recipe=self.fingerprint,
            limits=conditions,
            size=size,
            report=report,
        )


@contextmanager
def alone(store: Store, kind: str, wait: float = 0) -> Iterator[None]:
    """One job of a kind at a time for each store. The system frees the lock if the process is killed."""
    try:
        with store.runtime.ledger.locks.hold(f"{store.row.id}.{kind}", wait):
            yield
    except Busy:
        raise Conflict(f"A {kind} of {store.name} is running already.", "wait for it to end") from None
