"""Take a cutover back, within its window. What was erased meanwhile has no key, so it cannot return."""

from dataclasses import dataclass, replace

from sourcekeep.errors import Conflict
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.engine.attempts import one_at_a_time
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration import closing, records, reports, switching
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.repair.operations import repairs
from sourcekeep.repair.operations.repair_requests import Side
from sourcekeep.repair.operations.reports import RepairReport
from sourcekeep.repair.stores import generations


def roll_back(
    record: Record, permit: Permit, watch: Watch | None = None, *, at_once: bool, breach: list[str] | None = None
) -> MigrationReport:
    """Switch the store's generation, recipe and reader back to the old side, in one transaction.

    The old generation is first caught up with new events. `at_once` takes it as it was, and leaves that to a repair.
    `breach` has the codes of a drill's findings, if they are the cause.
    """
    report = reports.after_last_run(record)
    with one_at_a_time(record.store, "repair", wait=record.store.limits.max_seconds):
        with record.ledger.read() as tx:
            record = record.reload(tx)
            _require_open_window(record, tx.now)

        switch = _Switch(record, permit, breach, watch or Watch(), report)
        if at_once or record.is_adopted("old"):
            _activate_as_it_was(switch)
        else:
            built = _catch_up_and_activate(switch)
            next_step = f"mend that and try again, or: {record.command('rollback', '--at-once')}"
            report.reasons = [replace(reason, next_step=next_step) for reason in built.reasons]
            report.spent = built.spent
    return reports.conclude_switch(record, permit, "migration.rollback", report)


@dataclass(frozen=True)
class _Switch:
    """What a rollback adds to the transaction that activates the old generation."""

    record: Record
    permit: Permit
    breach: list[str] | None
    watch: Watch
    report: MigrationReport

    def before_activation(self, tx: Transaction) -> None:
        """Reject the new generation, and switch the models back."""
        record = self.record.reload(tx)
        generations.reject_active(tx, record.store)
        switching.switch_models(tx, record, "old", reader=record.work["old_reader"])
        record.save(tx, "rolled_back", reversed_for=self.breach or [])
        store_id = record.store.row.id
        tx.record(self.permit, "migration.rollback", migration=record.row.id, store=store_id, breach=self.breach)

    def after_activation(self, tx: Transaction, built: RepairReport | None) -> None:
        """End the migration, and give whoever watches its report, in place of the build's."""
        report = reports.of_switch(tx, self.record, self.report)
        if built:
            report.spent = built.spent
        closing.release(tx, self.record.reload(tx).row, "rolled_back")
        self.watch.switched(tx, report)


def _require_open_window(record: Record, now: float) -> None:
    state = records.state(record.row, now)
    if state == "observing":
        return
    message = f"'{record.row.name}' has no cutover to take back: it is {state.replace('_', ' ')}."
    if state == "complete":
        raise Conflict(message, "plan a migration the other way")
    raise Conflict(message)


def _activate_as_it_was(switch: _Switch) -> None:
    record = switch.record
    with record.ledger.write() as tx:
        switch.before_activation(tx)
        if record.is_adopted("old"):
            switching.switch_to_adopted(tx, record.reload(tx))
        else:
            switching.switch_generation(tx, record.reload(tx), record.work["old_generation"])
        switch.after_activation(tx, built=None)


def _catch_up_and_activate(switch: _Switch) -> RepairReport:
    record = switch.record
    order = Side(
        record.owner("old"),
        base=record.work["old_generation"],
        switch=switch.before_activation,
        despite_loss=True,
    )
    watch = replace(switch.watch, switched=switch.after_activation)
    return repairs.build_side(record.side("old"), switch.permit, order, watch)
