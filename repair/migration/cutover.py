"""Cut a store over to the new side of a migration that has passed."""

from dataclasses import dataclass, replace

from sourcekeep.errors import Conflict, MissingExtra, Stopped
from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.engine.attempts import one_at_a_time
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration import closing, preconditions, records, reports, stored, switching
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
    2. Check that the last run passed, and that no evidence has been lost since.
    3. Check that nothing has changed since the plan was made, the embedding spaces included.
    4. Catch the tested generation up with the events that were appended since the run.
    5. In the transaction that activates it, check all that again, keep the old generation, and switch the models.
    6. Report, and put a refusal in the audit trail.
    """
    record = records.load(runtime, permit.tenant, name)
    store = record.store
    report = reports.after_last_run(record)
    with (
        one_at_a_time(store, "migration"),
        one_at_a_time(store, "repair", wait=store.limits.max_seconds),
        Budget(store.limits).limiting_waits(),
    ):
        try:
            adoptions.refresh(store)
            with runtime.ledger.write() as tx:
                # 1. Release the previous migration.
                closing.close_if_window_ended(tx, store)

                # 2. Check the last run.
                _require_ready(tx, record.reload(tx), spaces=None)

            # 3. Check the fingerprints. Measuring calls the embedders, so it waits for the checks that are free.
            spaces = preconditions.measure_spaces(record, Budget(record.limits))
            with runtime.ledger.read() as tx:
                _require_ready(tx, record.reload(tx), spaces)

            # 4. Catch up, and 5. switch.
            switch = _Switch(record, permit, spaces, watch or Watch(), report)
            built = _catch_up_and_activate(switch)
            report.reasons = [reports.with_advice_to_resume(reason) for reason in built.reasons]
            report.repair_path_exists = not built.refused
            report.spent = built.spent
        except Refused as refusal:
            report.reasons = refusal.reasons
            report.repair_path_exists = refusal.repair_path_exists
        except (Stopped, MissingExtra) as error:
            report.reasons = [Reason(error.code, error.message, error.next_step)]

        # 6. Report.
        return reports.conclude_switch(record, permit, "migration.cutover", report)


@dataclass(frozen=True)
class _Switch:
    """What a cutover adds to the transaction that activates the new generation."""

    record: Record
    permit: Permit
    spaces: Spaces
    watch: Watch
    report: MigrationReport

    def before_activation(self, tx: Transaction, *_: object) -> None:
        """Check again, keep the old generation until the window ends, and switch the models."""
        record = self.record.reload(tx)
        _require_ready(tx, record, self.spaces)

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


def _catch_up_and_activate(switch: _Switch) -> RepairReport:
    record = switch.record
    order = Side(record.owner("new"), switch=switch.before_activation, despite_loss=True)
    watch = replace(switch.watch, switched=switch.after_activation)
    return repairs.build_side(record.side("new"), switch.permit, order, watch)


def _require_ready(tx: Transaction, record: Record, spaces: Spaces | None) -> None:
    """Raise Conflict or Refused unless the cutover may be made. With no `spaces`, fingerprints are not compared."""
    state = records.state(record.row, tx.now)
    if state not in stored.BEFORE_CUTOVER:
        raise Conflict(f"'{record.row.name}' is {state.replace('_', ' ')}.", record.command("show"))
    other = records.observing(tx, record.store)
    if other:
        raise Conflict(f"{record.store.name} is under observation after '{other.row.name}'.", other.command("close"))
    if not record.runs:
        raise Refused([Reason("not_run", "The plan has not been run.", record.command("run"))])

    preconditions.require_evidence(tx, record)
    lost = preconditions.lost_since(tx, record, record.work["losses"], "the run")
    if lost:
        raise Refused(lost, repair_path_exists=False)

    if state != "passed":
        why = ", ".join(stored.reason_codes(record.runs[-1])) or "it was interrupted"
        raise Refused([Reason("not_passed", f"The last run did not pass ({why}).", record.command("show"))])
    if spaces is not None:
        preconditions.require_same_fingerprints(tx, record, spaces)

    staged = record.staged(tx, "new")
    if staged is None or staged.id != record.work["tested"]:
        message = "The generation that was tested is no longer there."
        raise Refused([Reason("not_run", message, record.command("run"))])
