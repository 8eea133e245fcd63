"""Run a plan. The store's active generation, recipe and reader stay as they are."""

from contextlib import closing
from dataclasses import asdict, dataclass, field, replace

from sourcekeep.errors import Conflict, MissingExtra, Stopped
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.engine.attempts import one_at_a_time
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration import deciding, judging, outcomes, preconditions, records, reports, switching
from sourcekeep.repair.migration.examining import BuiltSide, Examination
from sourcekeep.repair.migration.judging import Judge
from sourcekeep.repair.migration.outcomes import Outcome, SideName
from sourcekeep.repair.migration.preconditions import Refused, Spaces
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.repair.migration.stored import BEFORE_CUTOVER
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations import repairs
from sourcekeep.repair.operations.repair_requests import Side
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.verdict import loss_acceptance
from sourcekeep.repair.verdict.running_totals import StoreTotals
from sourcekeep.results import Limits, Reason, Spend


@dataclass
class _Run:
    """What the steps of one run share."""

    record: Record
    permit: Permit
    watch: Watch
    report: MigrationReport  # as far as it has been filled in
    outcomes: list[Outcome] = field(default_factory=list)  # of the probes that count, once they are judged
    last_event: int | None = None  # the newest that they were put to

    def limits_left(self) -> Limits:
        return self.record.limits.less(self.report.spent)

    def charge(self, spent: Spend) -> None:
        self.report.spent = self.report.spent.plus(spent)

    def new_budget(self) -> Budget:
        """Return a budget of what is left, for the models of both sides. The caller must charge what it spends."""
        unpriced = self.record.side("old").unpriced() + self.record.side("new").unpriced()
        if unpriced and self.record.limits.max_usd is not None:
            raise Stopped("no_price", f"There is a cost limit, but '{unpriced[0]}' has no declared price.")
        return self.watch.budget(self.record.store, self.limits_left(), priced=not unpriced)


@dataclass(frozen=True)
class _Measurements:
    outcomes: list[Outcome]
    subject_sizes: dict[str, int]
    spaces: Spaces  # as they were after the last probe


def run_plan(runtime: Runtime, permit: Permit, name: str, watch: Watch | None = None) -> MigrationReport:
    """Test a migration's latest plan, and return the report.

    1. Mark the run as unfinished, so that one that is killed cannot leave an earlier pass standing.
    2. Check that neither the evidence nor the probes are at fault, and that both sides are as planned.
    3. Build the new store beside the active one, from the source that remains. Bring a copy of the old one up to date.
    4. Put the probes to both stores, and to both readers if there are any, as far as the stores share their evidence.
    5. Judge the outcomes of the probes that still remain against the plan's thresholds.
    6. Rehearse the cutover and the rollback, in a transaction that is thrown away.
    7. Check that both sides are still as planned.
    8. Check the evidence again, decide, and sign and save the report, whatever it says.
    """
    record = records.load(runtime, permit.tenant, name)
    with (
        one_at_a_time(record.store, "migration"),
        records.run_lock(runtime.ledger, record.row),
        Budget(record.limits).limiting_waits(),
    ):
        adopted_items = adoptions.refresh(record.store)

        # 1. Mark the run as unfinished.
        run = _begin(record, permit, watch or Watch())
        report = run.report
        try:
            # 2. Check the preconditions.
            with runtime.ledger.read() as tx:
                _check_evidence(tx, run.record, report)
                preconditions.require_probes(tx, run.record)
            _check_sides(run)

            # 3. Build both stores.
            _build_new_side(run)
            _build_old_side(run)

            # 4. Put the probes.
            measured = _examine(run, adopted_items)

            # 5. Judge the outcomes.
            _judge(run, measured)

            # 6. Rehearse.
            can_roll_back = switching.rehearse(run.record)
            report.gates.append(judging.yes_no_gate("rollback", can_roll_back))

            # 7. Check the sides again.
            with runtime.ledger.read() as tx:
                preconditions.require_same_fingerprints(tx, record.reload(tx), measured.spaces)
        except Refused as refusal:
            report.reasons = refusal.reasons
            report.repair_path_exists = refusal.repair_path_exists
        except (Stopped, MissingExtra) as error:
            report.reasons = [_reason_for_stop(error)]

        # 8. Decide, sign and save.
        _conclude(run)
        return report


def _begin(record: Record, permit: Permit, watch: Watch) -> _Run:
    with record.ledger.write() as tx:
        record = record.reload(tx)
        state = records.state(record.row, tx.now)
        if state not in BEFORE_CUTOVER:
            raise Conflict(f"'{record.row.name}' is {state.replace('_', ' ')}.", "make a new plan")
        record.save(tx, "failed", unfinished=True, spaces={})
        tx.record(permit, "migration.start", migration=record.row.id, plan=record.work["fingerprint"])
    return _Run(record, permit, watch, report=reports.blank(record))


def _check_evidence(tx: Transaction, record: Record, report: MigrationReport) -> None:
    """Put the store's losses in the report, and raise Refused if they stop a migration."""
    counted = StoreTotals.of_active(tx, record.store).total
    report.accepted_losses = loss_acceptance.list_accepted(record.store, counted)
    report.unaccepted_losses = preconditions.require_evidence(tx, record)


def _check_sides(run: _Run) -> None:
    with closing(run.new_budget()) as budget:
        spaces = preconditions.measure_spaces(run.record, budget)
    run.charge(budget.spent())
    with run.record.ledger.read() as tx:
        preconditions.require_same_fingerprints(tx, run.record, spaces)


def _build_new_side(run: _Run) -> None:
    """Build a whole new store or index. Nothing is used again but the work of this plan's earlier runs.

    The exception is notes or facts that are only to get other vectors. No writer is asked for those again.
    """
    record = run.record
    base = None
    if record.judged_on == "retrieval" and record.store.kind != "embeddings":
        base = record.store.row.active
    built = _build(run, "new", base)
    earlier_spend = Spend()
    if not built.from_scratch:
        earlier_spend = Spend(**run.record.work.get("rebuild", {}))
    run.report.rebuild = earlier_spend.plus(built.spent)
    run.report.gates.append(judging.yes_no_gate("rebuild", not built.reasons))
    _require_built("new", built)


def _build_old_side(run: _Run) -> None:
    if run.record.is_adopted("old"):
        return
    built = _build(run, "old", base=run.record.store.row.active)
    _require_built("old", built)


def _build(run: _Run, side: SideName, base: int | None) -> RepairReport:
    """Stage a generation with one side's models. It may use the items of the generation `base` again."""
    store = run.record.side(side)
    limits = store.limits.within(run.limits_left())
    order = Side(run.record.owner(side), base=base, limits=limits, despite_loss=True)
    built = repairs.build_side(store, run.permit, order, run.watch)
    run.charge(built.spent)
    return built


def _require_built(side: SideName, built: RepairReport) -> None:
    reasons = []
    for reason in map(reports.with_advice_to_resume, built.reasons):
        reasons.append(replace(reason, message=f"The {side} store was not built. {reason.message}"))
    if reasons:
        raise Refused(reasons)


def _examine(run: _Run, adopted_items: list[OutsideItem]) -> _Measurements:
    record = run.record
    budget = run.new_budget()
    with record.ledger.read() as tx:
        old_generation = record.staged(tx, "old")
        new_generation = record.staged(tx, "new")
        if new_generation is None or (old_generation is None and not record.is_adopted("old")):
            raise Stopped("cancelled", "The plan was replaced meanwhile.")
        preconditions.require_evidence(tx, record.reload(tx))  # The builds have read it all, and may have found damage.
        sides: dict[SideName, BuiltSide] = {
            "old": BuiltSide(record.side("old"), old_generation or adopted_items),
            "new": BuiltSide(record.side("new"), new_generation),
        }
        examination = Examination(tx, sides, preconditions.require_probes(tx, record), budget)
    run.last_event = examination.last_event

    try:
        if record.judged_on == "retrieval":
            measured = examination.search()
        else:
            measured = examination.read(run.watch.progress, thorough=True)
        budget.check_spend()
        spaces = preconditions.measure_spaces(record, budget)
    finally:
        budget.close()
        run.charge(budget.spent())
    return _Measurements(measured, examination.subject_sizes, spaces)


def _judge(run: _Run, measured: _Measurements) -> None:
    record = run.record
    with record.ledger.read() as tx:
        if record.staged(tx, "new") is None:
            raise Stopped("cancelled", "The plan was replaced meanwhile.")
        remaining = preconditions.require_probes(tx, record)
    run.outcomes = [outcome for outcome in measured.outcomes if outcome.probe in remaining]

    report = run.report
    report.probes_left_out = record.plan["probes"]["count"] - len(run.outcomes)
    if not run.outcomes:
        return
    judge = Judge(run.outcomes, record.thresholds, record.judged_on)
    reports.note_comparisons(report, judge, with_losses=True)
    report.findings = judge.findings(report.rebuild, measured.subject_sizes)
    report.gates += judge.gates()


def _reason_for_stop(error: Stopped | MissingExtra) -> Reason:
    if reports.is_limit(error.code):
        return Reason(error.code, error.message, "make a plan with a higher limit")
    return Reason(error.code, error.message, error.next_step)


def _conclude(run: _Run) -> None:
    """Decide, sign and save with other writers locked out, so that nothing can come between the three."""
    ledger = run.record.ledger
    report = run.report
    with ledger.exclusive():
        with ledger.read() as tx:
            record = run.record.reload(tx)
            try:
                _check_evidence(tx, record, report)
            except Refused as refusal:
                report.reasons = refusal.reasons
                report.repair_path_exists = False
            deciding.decide(report, record.plan, run.outcomes)
            report.gates.insert(0, judging.yes_no_gate("verdict", report.repair_path_exists))
            report.state = _state_after(record, report)
            reports.note_what_is_active(tx, record, report)
            time = iso_second(tx.clock.own)

        signed = proofs.attest(ledger, reports.statement(record, run.permit, report, time))
        report.report = signed
        with ledger.write() as tx:
            record.row.runs = [*record.row.runs, signed]
            _save_for_cutover(tx, record, run)


def _state_after(record: Record, report: MigrationReport) -> str:
    if record.row.state == "closed":  # It was closed or replaced during the run.
        return "closed"
    if report.passed:
        return "passed"
    return "failed"


def _save_for_cutover(tx: Transaction, record: Record, run: _Run) -> None:
    """Discard the copy of the old store, and save the state and what a cutover or another run will need."""
    old_generation = record.staged(tx, "old")
    if old_generation:
        generations.discard(tx, old_generation)

    new_generation = record.staged(tx, "new")
    tested = new_generation.id if new_generation else None

    rebuild = record.work.get("rebuild", {})
    if run.report.rebuild.seconds:  # Otherwise this run stopped before it built anything.
        rebuild = asdict(run.report.rebuild)

    saved_outcomes = []
    if run.report.state == "passed":
        saved_outcomes = outcomes.to_saved(run.outcomes)
    record.save(
        tx,
        run.report.state,
        outcomes=saved_outcomes,
        last_event=run.last_event,
        tested=tested,
        rebuild=rebuild,
        unfinished=False,
    )
