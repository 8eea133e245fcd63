"""What the steps of one repair have in common: who asked for what, the store as it is now, and the report so far."""

from dataclasses import replace

from sqlmodel import col

from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.engine import reuse
from sourcekeep.repair.engine.attempts import Attempt
from sourcekeep.repair.engine.reuse import Reusable
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.operations.repair_requests import RepairRequest, Side
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.quality import gates
from sourcekeep.repair.stores import generations, runs, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.stores import Store


class Repair:
    """One repair in progress. With a `side`, it builds for a migration."""

    def __init__(self, store: Store, permit: Permit, request: RepairRequest, watch: Watch, side: Side | None = None):
        self.store = store  # Its row is read again now and then, but its options stay as they were at the start.
        self.ledger = store.runtime.ledger
        self.permit = permit
        self.request = request
        self.side = side
        self.report = RepairReport(store.name, store.model_name, store.limits, generation=None, dry_run=request.dry_run)
        self.concluded = False  # whether its success is on record

        self.job: str | None = None  # the job whose account pays for it, and whose other workers may help
        if side:
            self.attempt = Attempt(store, "migration", watch, side.limits)
        else:
            self.attempt = Attempt(store, "repair", watch)
            if watch.account:
                self.job = watch.account.job

    @property
    def owner(self) -> str:
        """The owner of the generation that it stages, which is empty unless that is a migration's."""
        return self.side.owner if self.side else ""

    @property
    def activates(self) -> bool:
        """Whether the generation is to be activated, and not only staged."""
        return self.side is None or self.side.switch is not None

    @property
    def despite_loss(self) -> bool:
        """Whether it builds from what remains without accepting any loss."""
        return self.side is not None and self.side.despite_loss

    def reread_store(self, tx: Transaction) -> None:
        """Read the store's row again."""
        self.store = replace(self.store, row=stores.reload_row(tx, self.store))

    def survey(self, tx: Transaction) -> Evidence:
        """Read the store's row again, note its active generation in the report, and return its evidence."""
        self.reread_store(tx)
        active = generations.active(tx, self.store)
        self.report.generation = active.number if active else None
        return store_evidence.survey_store(tx, self.store, self.store.makers)

    def find_reusable(self, tx: Transaction, space: Space | None) -> Reusable:
        """Return the generations whose parts this repair may use again."""
        staged = generations.staged(tx, self.store, self.owner)
        base = None
        if self.side:
            base = generations.find_latest(tx, self.store, Generation.id == self.side.base, ~col(Generation.pruned))
        elif not self.request.full:
            base = generations.active(tx, self.store)
        elif staged and not staged.recipe["full"]:
            staged = None  # A full repair goes on only from a full repair that was stopped.

        def if_reusable(generation: Generation | None) -> Generation | None:
            if generation and reuse.is_reusable(tx, self.store, generation, self.attempt.fingerprint, space):
                return generation
            return None

        return Reusable(if_reusable(staged), if_reusable(base))

    def record(self, tx: Transaction, size: int) -> None:
        """Put the outcome in the log and, unless it was refused, among the store's runs. `size` is bytes of source."""
        report = self.report
        if not report.refused:
            run = self.attempt.as_run(size, from_scratch=report.from_scratch)
            runs.record(tx, self.store, run)
        tx.record(
            self.permit,
            "repair",
            store=self.store.row.id,
            activated=report.activated,
            generation=report.generation,
            reasons=[reason.code for reason in self.attempt.reasons],
        )

    def sum_up(self) -> RepairReport:
        """Bring the report up to date with the attempt, and return it."""
        attempt = self.attempt
        report = self.report
        report.reasons = attempt.reasons
        report.spent = attempt.budget.spent()
        report.segments_built = len(attempt.build.effort)
        report.coverage = gates.coverage(attempt.build.counts.tally)
        return report
