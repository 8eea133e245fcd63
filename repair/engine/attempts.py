"""What a repair and a drill share: the lock, the budget, the reasons for failing, and the record that they leave."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace

from sourcekeep.errors import Conflict, MissingExtra, Stopped
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.db.tables import Run
from sourcekeep.repair.engine.building import Build
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.allowances import OVER_BUDGET
from sourcekeep.repair.stores import recipes
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Limits, Reason


class Attempt:
    """One try at rebuilding a store, under the options that the store had when it began.

    Its clock starts when it is made. `limits` may be tighter than the store's.
    """

    def __init__(self, store: Store, kind: str, watch: Watch, limits: Limits | None = None):
        store.check_price()
        self.store = store
        self.kind = kind  # repair, drill or migration
        self.watch = watch
        self.budget = watch.budget(store, limits or store.limits, priced=not store.unpriced())
        self.recipe = recipes.recipe(store)
        self.fingerprint = recipes.fingerprint(self.recipe)
        self.build = Build(store, self.budget, watch.progress)
        self.reasons: list[Reason] = []  # why it failed

    @property
    def resumed(self) -> bool:
        """Whether an earlier attempt at the same job was interrupted, and this one answers for what that spent."""
        return self.budget.inherited is not None

    @property
    def is_over_budget(self) -> bool:
        """Whether the month's budget stopped it, and nothing else went wrong. It then says nothing of the store."""
        return {reason.code for reason in self.reasons} == {OVER_BUDGET}

    @contextmanager
    def running(self) -> Iterator[None]:
        """Run a block, and then close the budget. A limit or a failing model ends the block, and becomes a reason."""
        try:
            yield
        except (Stopped, MissingExtra) as error:
            reason = self._naming_store(Reason(error.code, error.message, error.next_step))
            if reason not in self.reasons:
                self.reasons.append(reason)
        finally:
            self.budget.close()

    def check_limits(self) -> None:
        """Raise Stopped if the attempt has spent too much, is out of time, or was cancelled."""
        self.budget.check_spend()
        self.budget.check_time()

    def fail(self, reasons: Iterable[Reason]) -> None:
        """Add reasons for failing. The word STORE in their advice is replaced by the store's name."""
        self.reasons.extend(map(self._naming_store, reasons))

    def as_run(self, size: int, *, from_scratch: bool, margin: float = 1.0) -> Run:
        """Return the record of the attempt so far, without saving it.

        `size` is the bytes of source that it stands for. Estimates from it multiply the spend on building by `margin`.
        """
        report = {
            "reasons": [asdict(reason) for reason in self.reasons],
            "spent": asdict(self.budget.spent()),
            "building": asdict(self.build.spent),
            "forecast": self.build.counts.forecast.tokens,
            "margin": margin,
            "sampled": False,
            "segments_built": len(self.build.effort),
            "resumed": self.resumed,
            "answered_by": self.budget.answerers.by_name(),
        }
        return Run(
            store=self.store.row.id,
            kind=self.kind,
            passed=not self.reasons,
            from_scratch=from_scratch,
            recipe=self.fingerprint,
            limits=recipes.conditions(self.store),
            size=size,
            report=report,
        )

    def _naming_store(self, reason: Reason) -> Reason:
        if not reason.next_step:
            return reason
        return replace(reason, next_step=reason.next_step.replace("STORE", self.store.name))


@contextmanager
def one_at_a_time(store: Store, kind: str, wait: float = 0) -> Iterator[None]:
    """Hold the store's lock for jobs of this kind. Raise Conflict if another job still has it after `wait` seconds.

    The system frees the lock if the process is killed.
    """
    try:
        with store.runtime.ledger.locks.hold(f"{store.row.id}.{kind}", wait):
            yield
    except Busy:
        raise Conflict(f"A {kind} of {store.name} is running already.", "wait for it to end") from None
