"""Cut a store over to the new side of a migration that has passed."""

import contextlib
from dataclasses import dataclass, field, replace

from sourcekeep.errors import Conflict, MissingExtra, Stopped
from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.engine.attempts import one_at_a_time
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration import (
    closing,
    inventory,
    preconditions,
    records,
    rejudging,
    reports,
    stored,
    switching,
)
from sourcekeep.repair.migration.preconditions import Refused, Spaces
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations import repairs
from sourcekeep.repair.operations.repair_requests import Side
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Reason


def cut_over(runtime: Runtime, permit: Permit, name: str, watch: Watch | None = None) -> MigrationReport:
    """Switch the store's generation, recipe and reader to the new side. If it is refused, the report says why.

    1. Release the store's previous migration, if its window has ended.
    2. Check that the last run passed, that the evidence is not at fault, and that the remaining probes still pass.
    3. Check that nothing has changed since the plan was made, the embedding spaces included.
    4. Catch the tested generation up with the events that were appended or erased since the run.
    5. In the transaction that activates it, check all that again, keep the old generation, and switch the models.
    6. Report, and put a refusal in the audit trail.
    """
    record = records.load(runtime, permit.tenant, name)
    store = record.store
    cutover = _Cutover(record, permit, watch or Watch(), reports.after_last_run(record))
    with (
        one_at_a_time(store, "migration"),
        one_at_a_time(store, "repair", wait=store.limits.max_seconds),
        Budget(store.limits).limiting_waits(),
    ):
        try:
            adoptions.refresh(store)

            # 1. Release the previous migration.
            with runtime.ledger.write() as tx:
                closing.close_if_window_ended(tx, store)

            # 2. Check the last run.
            with runtime.ledger.read() as tx:
                cutover.require_passed(tx, record.reload(tx))

            # 3. Check the fingerprints. Measuring calls the embedders, so it waits for the checks that are free.
            cutover.measure_spaces()
            with runtime.ledger.read() as tx:
                preconditions.require_as_tested(tx, record.reload(tx), cutover.spaces)

            # 4. Catch up, and 5. switch.
            built = _catch_up_and_activate(cutover)
            cutover.report.reasons = [reports.with_advice_to_resume(reason) for reason in built.reasons]
            cutover.report.repair_path_exists = not built.refused
            cutover.report.spent = built.spent
        except Refused as refusal:
            cutover.report.reasons = refusal.reasons
            cutover.report.repair_path_exists = refusal.repair_path_exists
        except (Stopped, MissingExtra) as error:
            cutover.report.reasons = [Reason(error.code, error.message, error.next_step)]

        # 6. Report.
        return reports.conclude_switch(record, permit, "migration.cutover", cutover.report)


@dataclass
class _Cutover:
    """The checks of one cutover, and what it adds to the transaction that activates the new generation."""

    record: Record
    permit: Permit
    watch: Watch
    report: MigrationReport
    spaces: Spaces = field(default_factory=dict)  # once they are measured
    judged_probes: set[str] | None = None  # the ids of the probes from which the report's gates come

    def require_passed(self, tx: Transaction, record: Record) -> None:
        """Raise Conflict or Refused unless the last run passed, and still does on the probes that remain."""
        state = records.state(record.row, tx.now)
        if state not in stored.BEFORE_CUTOVER:
            raise Conflict(f"'{record.row.name}' is {state.replace('_', ' ')}.", record.command("show"))
        other = records.observing(tx, record.store)
        if other:
            message = f"{record.store.name} is under observation after '{other.row.name}'."
            raise Conflict(message, other.command("close"))
        if stored.is_unfinished(record.row):  # No run is going on, since the cutover has its lock.
            raise Refused([Reason("not_passed", "The last run was interrupted.", record.command("run"))])
        if not record.runs:
            raise Refused([Reason("not_run", "The plan has not been run.", record.command("run"))])

        preconditions.require_evidence(tx, record)
        if state != "passed":
            why = ", ".join(stored.reason_codes(record.runs[-1]))
            raise Refused([Reason("not_passed", f"The last run did not pass ({why}).", record.command("show"))])

        remaining = set(preconditions.require_probes(tx, record))
        if remaining != self.judged_probes:  # Judging is too slow to repeat for nothing under the writers' lock.
            self.report = rejudging.judge_again(record, remaining)
            self.judged_probes = remaining
        if self.report.reasons:
            raise Refused(self.report.reasons)

    def measure_spaces(self) -> None:
        """Ask the embedders for their spaces. Those are saved, since nothing else can tell that one has changed."""
        with contextlib.closing(Watch().budget(self.record.store, self.record.limits)) as budget:
            self.spaces = preconditions.measure_spaces(self.record, budget)
        if not any(self.spaces.values()):
            return
        measured = {side: inventory.describe_space(space) for side, space in self.spaces.items()}
        with self.record.ledger.write() as tx:
            self.record.reload(tx).save(tx, spaces=measured)

    def before_activation(self, tx: Transaction) -> None:
        """Check again, keep the old generation until the window ends, and switch the models."""
        record = self.record.reload(tx)
        self.require_passed(tx, record)
        preconditions.require_as_tested(tx, record, self.spaces)

        old_generation = generations.active(tx, record.store)
        if old_generation:  # An adopted store's own items are in none.
            old_generation.owner = record.row.id
            guarded.save(tx, old_generation)

        record.save(
            tx,
            "observing",
            old_generation=record.store.row.active,
            old_reader=record.store.options.reader,
            cut_over=tx.now,
            observe_until=tx.now + parse_duration(record.thresholds.observe),
        )
        switching.switch_models(tx, record, "new")
        tx.record(self.permit, "migration.cutover", migration=record.row.id, store=record.store.row.id)

    def after_activation(self, tx: Transaction, built: RepairReport) -> None:
        """Give whoever watches the migration's report, in place of the build's."""
        report = replace(self.report, spent=built.spent)
        self.watch.switched(tx, reports.of_switch(tx, self.record, report))


def _catch_up_and_activate(cutover: _Cutover) -> RepairReport:
    record = cutover.record
    order = Side(record.owner("new"), switch=cutover.before_activation, despite_loss=True)
    watch = replace(cutover.watch, switched=cutover.after_activation)
    return repairs.build_side(record.side("new"), cutover.permit, order, watch)
