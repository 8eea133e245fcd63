"""What the steps of one repair have in common: who asked for what, the store as it is now, and the report so far."""

from dataclasses import replace

from sqlmodel import col

from sourcekeep.errors import Conflict
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.repair.adoption import store_evidence
from sourcekeep.repair.engine import reuse
from sourcekeep.repair.engine.attempts import Attempt
from sourcekeep.repair.engine.reuse import Reusable
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.operations import repair_scopes
from sourcekeep.repair.operations.repair_requests import RepairRequest, Side
from sourcekeep.repair.operations.repair_scopes import Scope
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.quality import gates
from sourcekeep.repair.stores import evidence, generations, live_items, masking, runs, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import loss_acceptance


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
        self.would_fail_drill = False  # If so, it proves nothing.
        self.scope: Scope = None
        self.embeds_again = False  # whether notes or facts that have not changed need vectors
        self.stranded: list[MemoryHeader] = []  # rows that a refresh keeps, as of the last survey
        self._goes_on_despite_loss = request.refresh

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
        """Whether the generation is to be activated, and not left staged or waiting."""
        if self.side:
            return self.side.switch is not None
        return self.request.activate

    @property
    def despite_loss(self) -> bool:
        """Whether it builds from what remains, and leaves unaccepted any loss that it would be refused for."""
        if self.side:
            return self.side.despite_loss
        return self._goes_on_despite_loss

    def reread_store(self, tx: Transaction) -> None:
        """Read the store's row again."""
        self.store = replace(self.store, row=stores.reload_row(tx, self.store))

    def choose_scope(self, tx: Transaction, space: Space | None) -> None:
        """Decide which subjects the repair looks at. A migration builds its sides for everyone."""
        self.reread_store(tx)
        if self.side:
            return

        active = generations.active(tx, self.store)
        base = self._if_reusable(tx, active, space)
        self.scope = repair_scopes.choose(tx, self.store, self.request, base)
        if self.embeds_again and not self.request.subject:
            self.scope = None
        self.attempt.build.is_whole = self.scope is None

        if self.request.refresh and active and base is None:  # No stranded row can be kept beside another recipe's.
            surveyed = store_evidence.survey_store(tx, self.store, self.store.makers)
            rows = live_items.readable_rows(tx, active, surveyed, tx.now)
            self._goes_on_despite_loss = not live_items.stranded_segments(rows, surveyed, tx.now)

    def survey(self, tx: Transaction) -> Evidence:
        """Read the store's row again, note its active generation in the report, and return the evidence in scope."""
        self.reread_store(tx)
        store = self.store
        active = generations.active(tx, store)
        self.report.generation = active.number if active else None

        if self.request.subject:
            return store_evidence.survey_store(tx, store, store.makers, subject=self.request.subject_hash)
        if self.scope is None:
            surveyed = store_evidence.survey_store(tx, store, store.makers)
        else:
            theirs = segments.of_subjects(tx, store.row.tenant, self.scope)
            surveyed = evidence.survey(tx, list(filter(store.covers_segment, theirs)), store.makers)
            surveyed = store_evidence.with_unsourced_items(tx, store, surveyed)

        if self._goes_on_despite_loss:
            return self._without_stranded(tx, active, surveyed)
        return surveyed

    def find_reusable(self, tx: Transaction, space: Space | None) -> Reusable:
        """Return the generations whose parts this repair may use again."""
        bases = (self._if_reusable(tx, candidate, space) for candidate in self._possible_bases(tx))
        base = next(filter(None, bases), None)
        if self.request.from_waiting:  # A stopped repair's work must not take the place of what the user has seen.
            if base is None:
                message = f"The recipe or the model of {self.store.name} has changed since its generation was built."
                raise Conflict(message, self.store.command("repair", "--no-activate"))
            return Reusable(None, base)

        staged = generations.staged(tx, self.store, self.owner)
        if self.request.full and staged and not staged.recipe["full"]:
            staged = None  # A full repair goes on only from a full repair that was stopped.
        return Reusable(self._if_reusable(tx, staged, space), base)

    def record(self, tx: Transaction, size: int) -> None:
        """Put the outcome in the log and, if it says anything of the store, among its runs. `size` is in bytes."""
        report = self.report
        if not report.refused and not self.attempt.is_over_budget:
            run = self.attempt.as_run(size, from_scratch=report.from_scratch)
            runs.record(tx, self.store, run)
        tx.record(
            self.permit,
            "repair",
            store=self.store.row.id,
            activated=report.activated,
            waiting=report.waiting,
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
        report.masked = attempt.build.counts.tally[masking.MASKED]
        report.filtered = attempt.build.counts.tally["filtered"]
        report.coverage = gates.coverage(attempt.build.counts.tally)
        return report

    def _possible_bases(self, tx: Transaction) -> list[Generation | None]:
        """Return the finished generations that it may build on, the best first."""
        store = self.store
        request = self.request
        if self.side:
            return [generations.find_latest(tx, store, Generation.id == self.side.base, ~col(Generation.pruned))]
        if request.from_waiting:
            return [generations.waiting(tx, store)]
        if request.subject or request.refresh:
            return [generations.active(tx, store)]
        if request.full:
            return []
        if request.activate:
            return [generations.active(tx, store), generations.waiting(tx, store)]
        return [generations.waiting(tx, store), generations.active(tx, store)]

    def _if_reusable(self, tx: Transaction, generation: Generation | None, space: Space | None) -> Generation | None:
        if generation and reuse.is_reusable(tx, self.store, generation, self.attempt.fingerprint, space):
            return generation
        return None

    def _without_stranded(self, tx: Transaction, active: Generation | None, surveyed: Evidence) -> Evidence:
        """Leave out the segments whose items a rebuild would drop, unless the store accepts why. Their rows stay."""
        rows = live_items.readable_rows(tx, active, surveyed, tx.now)
        stranded = live_items.stranded_segments(rows, surveyed, tx.now)
        if "policy_denied" in loss_acceptance.accepted_by_repairs(self.store):
            stranded -= {int(key) for key, counts in surveyed.losses.items() if "policy_denied" in counts}
        self.stranded = [rows[segment_id] for segment_id in stranded if segment_id in rows]
        return surveyed.without(stranded)
