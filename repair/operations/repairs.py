"""Repair: build a new generation beside the active one, check it, and switch to it.

1. Refuse if evidence is gone and the loss is not accepted.
2. Stage a generation, or go on with the one that a stopped repair left.
3. Build each segment, using again whatever the same recipe has made of the same events. On workers, others
   help with this first (sharing.py).
4. Check the gates.
5. In one transaction: check the evidence again, carry orphans forward, and activate.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from sqlmodel import col

from sourcekeep import results
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.confirmations import require_confirmed
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import events, memory, segments
from sourcekeep.ledger.histories.memory import Header
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.builders.protocol import Builder, Forecast
from sourcekeep.repair.engine import building, estimates, sharing
from sourcekeep.repair.engine.attempts import Attempt, Watch, alone
from sourcekeep.repair.engine.building import Build, Built
from sourcekeep.repair.engine.staging import Staging, has_rows, unbuilt
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.models.spaces import Space
from sourcekeep.repair.quality import gates, probes
from sourcekeep.repair.quality.gates import Coverage, Gate
from sourcekeep.repair.quality.grading import Grade, Sample
from sourcekeep.repair.recall.views import LeftOut
from sourcekeep.repair.stores import evidence, generations, orphans, runs, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.recipes import ANSWERED_BY
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.repair.verdict import recoverability
from sourcekeep.repair.verdict.verdict import evidence_reasons
from sourcekeep.results import Limits, Reason, Spend

_PASSES = 4  # each catches up with what was appended or erased during the one before
# In a staged generation's recipe: the job whose account has paid for everything in it, on whichever workers.
_ONLY_BY = "only_by"


@dataclass(frozen=True)
class RepairRequest:
    full: bool = False
    dry_run: bool = False
    accept_loss: bool = False
    drop_orphans: bool = False
    confirmation: str | None = None  # of the verdict that was shown; without it, the verdict as the repair begins


@dataclass(frozen=True)
class Side:
    """One side of a migration: a generation that is built by the given store's options, saved or not."""

    owner: str
    base: int | None = None  # a generation whose items may be used again
    limits: Limits | None = None
    # Run just before the activation, in its transaction; it may raise. Without it, the generation stays staged.
    switch: Callable[[Transaction, Generation, Evidence], None] | None = None
    despite_loss: bool = False  # build from what remains, and accept nothing


@dataclass
class RepairReport:
    store: str
    writer: str  # the writer or embedder that was used
    limits: Limits
    generation: int | None  # the active one, afterwards
    activated: bool = False
    refused: bool = False  # for lost evidence
    dry_run: bool = False
    from_scratch: bool = False
    reasons: list[Reason] = field(default_factory=list)
    spent: Spend = field(default_factory=Spend)
    estimate: Spend | None = None  # after a repair: what a dry run would have said of the same work
    items: int = 0
    orphans: int = 0
    segments_built: int = 0
    coverage: Coverage | None = None
    did_not_fit: LeftOut = field(default_factory=LeftOut)
    gates: list[Gate] = field(default_factory=list)
    accepted_losses: list[results.Loss] = field(default_factory=list)
    space: str | None = None

    @property
    def exit_status(self) -> int:
        return 4 if self.refused else 6 if self.reasons else 0


def repair(
    runtime: Runtime, permit: Permit, name: str, request: RepairRequest, watch: Watch | None = None
) -> RepairReport:
    with runtime.ledger.read() as tx:
        store = stores.find(runtime, tx, permit.tenant, name)
    job = _Repair(store, permit, request, watch or Watch())
    with job.budget.limiting_waits():
        adoptions.refresh(store)
    if request.dry_run:
        return job.preview()
    with alone(store, "repair"), events.noting_unsoundness(runtime.ledger), job.budget.limiting_waits():
        return job.run()


def build_side(store: Store, permit: Permit, side: Side, watch: Watch) -> RepairReport:
    """The caller has asked the policy. If the side is to be activated, it also holds the store's repair lock."""
    job = _Repair(store, permit, RepairRequest(), watch, side)
    with events.noting_unsoundness(store.runtime.ledger), job.budget.limiting_waits():
        return job.run()


class _Repair:
    def __init__(self, store: Store, permit: Permit, request: RepairRequest, watch: Watch, side: Side | None = None):
        self._store, self._permit, self._request, self._side = store, permit, request, side
        self._ledger, self._owner, self._finished = store.runtime.ledger, side.owner if side else "", False
        self._attempt = Attempt(store, "migration" if side else "repair", watch, side.limits if side else None)
        self.budget = self._attempt.budget
        self._report = RepairReport(store.name, store.model_name, store.limits, None, dry_run=request.dry_run)
        self._watch, self._job = watch, watch.account.job if watch.account and not side else None
        self._staging, self._activates = Staging(store, []), side is None or side.switch is not None
        self._suspects: set[int] | None = None
        self._shown: evidence.Losses = {}  # the losses that this repair may accept

    def preview(self) -> RepairReport:
        attempt = self._attempt
        with self._ledger.read() as tx:
            self._note_what_was_shown(tx)
            found = self._survey(tx)
            self._refuses(tx, found)
            reusable = [each for each in self._candidates(tx) if each and self._same_recipe(tx, each)]
        with attempt.running():
            builder, _ = building.prepare(self._store, Budget(Limits()), measure=False)
            forecast, touched = Forecast(), set()
            recall = Staging(self._store, reusable).recall
            for task in filter(None, attempt.build.tasks(builder, generations.wanted(found), recall)):
                forecast = forecast.plus(task.forecast)
                touched.add(task.built.segment.id)
            with self._ledger.read() as tx:
                self._report.estimate = estimates.estimate(
                    tx, self._store, attempt.fingerprint, forecast, found.size(touched)
                )
            self._report.segments_built = len(touched)
        self._report.reasons = attempt.reasons
        return self._report

    def run(self) -> RepairReport:
        attempt, report = self._attempt, self._report
        with self._ledger.read() as tx:
            self._note_what_was_shown(tx)
        with attempt.running():
            with self._ledger.write() as tx:
                tx.record(
                    self._permit, "repair.start", store=self._store.row.id, model=report.writer, **asdict(self._request)
                )
                damaged = set(events.known_damage(tx))
            attempt.build.check_source(damaged)
            with self._ledger.read() as tx:
                found = self._survey(tx)
                refused = self._refuses(tx, found)  # 1
            if not refused:
                builder, space = building.prepare(self._store, attempt.budget)
                self._stage(space)  # 2
                sample, wanted = self._divide(builder, found)
                del found  # it is surveyed again at the end, and is most of a large repair's memory
                self._build(builder, sample, wanted)
        if not self._finished:
            with attempt.running(), self._ledger.write() as tx:  # the time limit can end this wait too
                self._record(tx, 0)
        return self._summed_up()

    def _summed_up(self) -> RepairReport:
        attempt, report, build = self._attempt, self._report, self._attempt.build
        report.reasons, report.spent, report.segments_built = attempt.reasons, attempt.budget.spent(), len(build.effort)
        report.coverage = gates.coverage(build.tally) if build.tally["facts"] else None
        return report

    def _divide(self, builder: Builder, found: Evidence) -> tuple[Sample, dict[int, int]]:
        """The sample to grade, and what is left to build once any other workers have done their shares."""
        attempt, wanted = self._attempt, generations.wanted(found)
        with self._ledger.read() as tx:
            stale = {found.segments[each].subject for each in unbuilt(tx, generations.active(tx, self._store), found)}
            sample = Sample(
                self._store, found, wanted, stale & probes.subjects_probed(tx, self._store, found.segments) or stale
            )
        if self._job:
            made = sharing.lead(self._job, attempt, builder, self._staging, found, self._watch.progress)
            sampled = {each: wanted[each] for each in made if sample.takes(each)}
            Build(self._store, attempt.budget, lambda done, total: None).run(
                builder, sampled, self._staging.recall, partial(self._hand_on, sample)
            )
            wanted = {each: mask for each, mask in wanted.items() if each not in made}
        return sample, wanted

    def _hand_on(self, sample: Sample, ready: list[Built]) -> None:
        self._staging.write(ready)
        sample.keep(ready)

    def _build(self, builder: Builder, sample: Sample, wanted: dict[int, int]) -> None:
        attempt = self._attempt
        grade: Grade | None = None
        for passes_left in reversed(range(_PASSES)):
            attempt.build.run(builder, wanted, self._staging.recall, partial(self._hand_on, sample))  # 3
            self._staging.check_space(attempt.budget)
            grade = grade or sample.grade(attempt.build, thorough=False)  # 4
            attempt.budget.check_spend()
            attempt.budget.check_time()
            self._report.gates, self._report.did_not_fit = grade.gates, grade.did_not_fit
            attempt.reasons += map(attempt.reason, gates.failures(grade.gates))
            if self._activates and not attempt.reasons and self._suspects is None:
                with self._ledger.read() as tx:
                    self._suspects = generations.suspects(tx, self._store)
            with self._ledger.write() as tx:  # 5
                staged = self._staging.staged(tx)
                if attempt.reasons:
                    return generations.discard(tx, staged)  # so that the next repair does not build on it
                found = self._survey(tx)
                if self._refuses(tx, found):
                    return None
                wanted = self._staging.unfinished(tx, found)
                if not wanted or not passes_left:
                    return self._finish(tx, staged, found)
        return None

    def _survey(self, tx: Transaction) -> Evidence:
        """The store's row is read again, but its options stay as they were when the repair began."""
        self._store = replace(self._store, row=stores.find_again(tx, self._store))
        active = generations.active(tx, self._store)
        self._report.generation = active.number if active else None
        return adoptions.survey(tx, self._store, self._store.spec)

    def _note_what_was_shown(self, tx: Transaction) -> None:
        """The verdict's losses, before this repair has read any source, and perhaps found more."""
        request = self._request
        if not request.accept_loss and not request.drop_orphans:
            return
        found = self._survey(tx)
        store, active = self._store, generations.active(tx, self._store)
        require_confirmed(request.confirmation, recoverability.confirmation(tx, store, active, found))
        if request.accept_loss:
            self._shown = recoverability.unaccepted(store, generations.newest(tx, store), found)
        if self._attempt.budget.inherited and request.confirmation is None:
            # An earlier attempt at this job may have found damage, which no verdict has shown to anyone.
            self._shown = {each: {**gone, "corrupt": 0} for each, gone in self._shown.items()}

    def _refuses(self, tx: Transaction, found: Evidence) -> bool:
        store, newest = self._store, generations.newest(tx, self._store)
        facts = recoverability.evidence_facts(tx, store, newest, found, tx.now)
        not_shown = evidence.less(recoverability.unaccepted(store, newest, found), self._shown)
        blocking = evidence.totals(not_shown).keys() - set(store.options.accept or ())
        if self._side and self._side.despite_loss:
            blocking = set()
        something_left = bool(found.retained or self._orphans(tx, found))
        if not blocking and something_left and not facts.fault:
            return False

        step = store.command("repair", "--accept-loss") if something_left else "sourcekeep ingest FILE"
        reasons = evidence_reasons(facts)
        if blocking and self._request.accept_loss:
            reasons.append(Reason("more_lost", "That is more than the verdict showed, so nothing was accepted."))
        self._attempt.reasons += [replace(each, next_step=each.next_step or step) for each in reasons]
        self._report.refused = True
        return True

    def _orphans(self, tx: Transaction, found: Evidence) -> list[Header]:
        return orphans.visible(tx, orphans.irreplaceable(tx, self._store, found.segments), found.segments)

    def _candidates(self, tx: Transaction) -> tuple[Generation | None, Generation | None]:
        """A full repair goes on only from a full repair that was stopped."""
        staged = generations.staged(tx, self._store, self._owner)
        if self._side:
            return staged, generations.one(tx, self._store, Generation.id == self._side.base, ~col(Generation.pruned))
        if self._request.full:
            return staged if staged and staged.recipe["full"] else None, None
        return staged, generations.active(tx, self._store)

    def _same_recipe(self, tx: Transaction, generation: Generation) -> bool:
        same_settings = generation.fingerprint == self._attempt.fingerprint
        return same_settings and generations.by_todays_model(tx, self._store, generation)

    def _stage(self, space: Space | None) -> None:
        attempt = self._attempt

        def alike(tx: Transaction, generation: Generation) -> bool:
            return self._same_recipe(tx, generation) and (
                space is None or space.same_as(Space(**generation.recipe["space"]))
            )

        with self._ledger.write() as tx:
            staged, active = (each if each and alike(tx, each) else None for each in self._candidates(tx))
            if staged is None:
                if leftover := generations.staged(tx, self._store, self._owner):
                    generations.discard(tx, leftover)
                # The same space keeps its fingerprint, though other hardware gives slightly other vectors.
                described = (active.recipe["space"] if active else asdict(space)) if space else None
                recipe = {**attempt.recipe, "space": described, "full": active is None}
                recipe[ANSWERED_BY] = active.recipe.get(ANSWERED_BY) if active else None
                staged = generations.stage(tx, self._store, attempt.fingerprint, recipe, self._owner)
            self._note_payer(tx, staged, active)
        self._staging = Staging(self._store, [staged, *filter(None, [active])])
        self._report.space = staged.recipe["space"] and staged.recipe["space"]["fingerprint"]

    def _note_payer(self, tx: Transaction, staged: Generation, active: Generation | None) -> None:
        payer = staged.recipe.pop(_ONLY_BY, None)
        foreign = [active] if payer == self._job else [active, staged]
        if self._job and not any(each and has_rows(tx, each) for each in foreign):
            staged.recipe[_ONLY_BY] = self._job
        if staged.recipe.get(_ONLY_BY) != payer:
            guarded.save(tx, staged)

    def _finish(self, tx: Transaction, staged: Generation, found: Evidence) -> None:
        report, build = self._report, self._attempt.build
        payer = staged.recipe.pop(_ONLY_BY, None)
        paid_for_all = payer == self._job if self._job else not build.reused
        if paid_for_all and staged.recipe.get(ANSWERED_BY):  # other workers may have made all the calls
            self._attempt.budget.answerers.note(self._store.model_name, staged.recipe[ANSWERED_BY])
        if self._activates:
            self._activate(tx, staged, found)
        report.from_scratch = paid_for_all and bool(found.retained)
        size = found.size(build.effort.keys() & found.segments.keys())
        report.estimate = estimates.estimate(tx, self._store, staged.fingerprint, build.forecast, size)
        self._record(tx, found.size())
        if report.activated:
            self._watch.switched(tx, self._summed_up())
        self._finished = True

    def _activate(self, tx: Transaction, staged: Generation, found: Evidence) -> None:
        if self._side and self._side.switch:
            self._side.switch(tx, staged, found)
            self._store = replace(self._store, row=stores.find_again(tx, self._store))
        store, report = self._store, self._report
        rows = generations.readable_rows(tx, staged, found, tx.now)
        kept = [
            row
            for each, row in rows.items()
            if row == self._staging.written.get(each) and row.complete and each in found.usable
        ]
        rebuilt = sum(row.items for row in kept)
        kept += self._carry_orphans(tx, staged, found)
        earlier = newest.losses if (newest := generations.newest(tx, store)) else {}
        staged.losses = (
            earlier if self._side and self._side.despite_loss else evidence.less(found.losses, store.row.baseline)
        )
        if accepted := evidence.totals(evidence.less(staged.losses, earlier)):
            tx.record(self._permit, "loss.accept", store=store.row.id, events=accepted)
        generations.activate(tx, store, staged, kept, self._suspects or ())
        report.activated, report.generation, report.items = True, staged.number, rebuilt + report.orphans
        report.accepted_losses = recoverability.accepted_losses(store, staged, found)

    def _carry_orphans(self, tx: Transaction, staged: Generation, found: Evidence) -> list[Header]:
        """Also those that the store's scope no longer takes in, which it may again."""
        scoped = self._store.row.subject or self._store.options.retention
        homes = {s.id: s for s in segments.in_scope(tx, self._permit.tenant)} if scoped else found.segments
        rows = orphans.irreplaceable(tx, self._store, homes)
        if self._request.drop_orphans and (dropped := orphans.visible(tx, rows, homes)):
            orphans.check_droppable(tx, self._store, dropped, homes)
            tx.record(self._permit, "orphans.drop", store=self._store.row.id, items=sum(row.items for row in dropped))
            rows, staged.dropped_orphans = list(set(rows) - set(dropped)), True
        opened = memory.read(tx, [(row, homes[row.segment]) for row in rows])
        carried = [(row.header._replace(generation=staged.id), row.body) for row in opened if row.body is not None]
        memory.write(tx, carried, carried=True)
        rows = [header for header, _ in carried]
        self._report.orphans = sum(row.items for row in orphans.visible(tx, rows, homes))
        return rows

    def _record(self, tx: Transaction, size: int) -> None:
        attempt, report = self._attempt, self._report
        if not report.refused:
            runs.record(tx, self._store, attempt.run(size, from_scratch=report.from_scratch))
        codes = [reason.code for reason in attempt.reasons]
        tx.record(
            self._permit,
            "repair",
            store=self._store.row.id,
            activated=report.activated,
            generation=report.generation,
            reasons=codes,
        )
