"""Cutover and rollback. Each switches the generation, the recipe and the reader in one transaction.

A cutover:
1. refuses unless the last run passed, no fingerprint has changed and no evidence is lost;
2. catches the tested generation up with the events appended since;
3. checks again, keeps the old generation for the window, and switches.

A rollback catches the old generation up in the same way. What was erased meanwhile has no key in it.
"""

from contextlib import suppress
from dataclasses import replace

from sqlmodel import col

from sourcekeep.errors import Conflict, MissingExtra, Stopped
from sourcekeep.ledger.base.times import parse_duration
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.repair.adoption import adoptions
from sourcekeep.repair.engine.attempts import Watch, alone
from sourcekeep.repair.migration import preconditions, records, reports
from sourcekeep.repair.migration.outcomes import SideName
from sourcekeep.repair.migration.preconditions import Spaces
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations import registry, repairs
from sourcekeep.repair.operations.repairs import Side
from sourcekeep.repair.stores import generations, recipes, stores
from sourcekeep.repair.stores.evidence import Evidence
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.results import Reason


class _Refused(Exception):
    def __init__(self, reasons: list[Reason], *, lost: bool = False):
        self.reasons, self.lost = reasons, lost


class _Rehearsed(Exception):
    """Ends a transaction, so that it is thrown away."""


def cutover(runtime: Runtime, permit: Permit, name: str, watch: Watch | None = None) -> MigrationReport:
    record = find(runtime, permit, name)
    report = reports.after_last_run(record)

    def switch(tx: Transaction, staged: Generation, found: Evidence) -> None:  # 3
        current = record.again(tx)
        _check_cutover(tx, current, spaces)
        old = generations.active(tx, current.store)
        assert old is not None
        old.owner = current.row.id
        guarded.save(tx, old)
        until = tx.now + parse_duration(current.thresholds.observe)
        before = {"old_generation": old.id, "old_reader": current.store.options.reader}
        current.save(tx, "observing", **before, cut_over=tx.now, observe_until=until)
        _route(tx, current, "new")
        tx.record(permit, "migration.cutover", migration=current.row.id, store=current.store.row.id)

    with (
        alone(record.store, "migration"),
        alone(record.store, "repair", wait=record.store.limits.max_seconds),
        Budget(record.store.limits).limiting_waits(),
    ):
        try:
            adoptions.refresh(record.store)
            with runtime.ledger.write() as tx:
                settle(tx, record.store)
                _check_cutover(tx, record.again(tx), None)  # 1
            spaces = preconditions.measure_spaces(record, Budget(record.limits))
            with runtime.ledger.read() as tx:
                _check_cutover(tx, record.again(tx), spaces)
            side = Side(record.owner("new"), switch=switch, despite_loss=True)
            built = repairs.build_side(
                record.side("new"), permit, side, _reporting(watch or Watch(), record, report)
            )  # 2
            report.reasons, report.spent = resumable(built.reasons), built.spent
            report.repair_path_exists = not built.refused
        except _Refused as refusal:
            report.reasons, report.repair_path_exists = refusal.reasons, not refusal.lost
        except (Stopped, MissingExtra) as error:
            report.reasons = [Reason(error.code, error.message, error.next_step)]
        return _concluded(record, permit, "migration.cutover", report)


def resumable(reasons: list[Reason]) -> list[Reason]:
    """A repair advises raising the store's limit, which would change a fingerprint of the plan."""
    return [
        replace(each, next_step="run it again, to go on") if each.code.startswith("max_") else each for each in reasons
    ]


def roll_back(
    runtime: Runtime, permit: Permit, name: str, watch: Watch | None = None, *, at_once: bool = False
) -> MigrationReport:
    return reverse(find(runtime, permit, name), permit, watch or Watch(), at_once=at_once)


def reverse(
    record: Record, permit: Permit, watch: Watch, *, at_once: bool, breach: list[str] | None = None
) -> MigrationReport:
    """`at_once` goes back to the old generation as it was, and leaves the catching up to a repair."""
    ledger, report = record.store.runtime.ledger, reports.after_last_run(record)

    def switch(tx: Transaction, *_: object) -> None:
        current = record.again(tx)
        generations.reject_active(tx, current.store)
        _route(tx, current, "old", reader=current.row.work["old_reader"])
        current.save(tx, "rolled_back", reversed_for=breach or [])
        tx.record(permit, "migration.rollback", migration=current.row.id, store=current.store.row.id, breach=breach)

    def switched(tx: Transaction, summary: MigrationReport) -> None:
        records.release(tx, record.again(tx).row, "rolled_back")
        watch.switched(tx, summary)

    with alone(record.store, "repair", wait=record.store.limits.max_seconds):
        with ledger.read() as tx:
            record = record.again(tx)
            if (state := records.state(record.row, tx.now)) != "observing":
                step = "plan a migration the other way" if state == "complete" else None
                raise Conflict(
                    f"'{record.row.name}' has no cutover to take back: it is {state.replace('_', ' ')}.", step
                )
        if at_once:
            with ledger.write() as tx:
                switch(tx)
                _point_at(tx, record.again(tx), record.row.work["old_generation"])
                switched(tx, _summed_up(tx, record, report))
        else:
            side = Side(record.owner("old"), record.row.work["old_generation"], switch=switch, despite_loss=True)
            releasing = _reporting(replace(watch, switched=switched), record, report)
            built = repairs.build_side(record.side("old"), permit, side, releasing)
            step = f"mend that and try again, or: {record.command('rollback', '--at-once')}"
            report.reasons, report.spent = [replace(reason, next_step=step) for reason in built.reasons], built.spent
    return _concluded(record, permit, "migration.rollback", report)


def close(runtime: Runtime, permit: Permit, name: str) -> str:
    """Give up a plan, or end its window early. Its runs stay on record. Gives its state."""
    with runtime.ledger.write() as tx:
        row = records.revisions(tx, permit.tenant, name)[-1]
        ended = "closed" if row.state in records.TESTING else "complete" if row.state == "observing" else row.state
        records.release(tx, row, ended)
        tx.record(permit, "migration.close", migration=row.id)
    return ended


def settle(tx: Transaction, store: stores.Store) -> None:
    """Let go of the old side once its window has passed."""
    if (record := records.observing(tx, store)) and records.state(record.row, tx.now) == "complete":
        records.release(tx, record.row, "complete")


def rehearse(record: Record) -> bool:
    """Switch to the new side and back to the old, caught up, and see that each opens whole under its own recipe."""
    whole = []
    with suppress(_Rehearsed), record.store.runtime.ledger.write() as tx:
        for name in ("new", "old"):
            current = record.again(tx)
            generation = current.staged(tx, name)
            _route(tx, current, name)
            _point_at(tx, current, generation.id if generation else 0)
            store = current.again(tx).store
            found, active = adoptions.survey(tx, store, store.spec), generations.active(tx, store)
            live = generations.live(tx, active, found, tx.now, open_rows=True)
            routed = active is not None and active.fingerprint == recipes.fingerprint(recipes.recipe(store))
            whole.append(routed and not live.corrupt and not live.missing)
        raise _Rehearsed
    return all(whole)


def find(runtime: Runtime, permit: Permit, name: str) -> Record:
    with runtime.ledger.read() as tx:
        return records.find(runtime, tx, permit.tenant, name)


def _check_cutover(tx: Transaction, record: Record, spaces: Spaces | None) -> None:
    row, run = record.row, record.command("run")
    if (state := records.state(row, tx.now)) not in records.TESTING:
        raise Conflict(f"'{row.name}' is {state.replace('_', ' ')}.", record.command("show"))
    if other := records.observing(tx, record.store):
        raise Conflict(f"{record.store.name} is under observation after '{other.row.name}'.", other.command("close"))
    if not row.runs:
        raise _Refused([Reason("not_run", "The plan has not been run.", run)])
    if lost := preconditions.missing_evidence(tx, record) or preconditions.lost_since(
        tx, record, row.work["losses"], "the run"
    ):
        raise _Refused(lost, lost=True)
    if state != "passed":
        failed = ", ".join(reason["code"] for reason in row.runs[-1]["reasons"]) or "it was interrupted"
        raise _Refused([Reason("not_passed", f"The last run did not pass ({failed}).", record.command("show"))])
    if spaces is not None and (changed := preconditions.changed(tx, record, spaces)):
        raise _Refused(changed)
    if (tested := record.staged(tx, "new")) is None or tested.id != row.work["tested"]:
        raise _Refused([Reason("not_run", "The generation that was tested is no longer there.", run)])


def _route(tx: Transaction, record: Record, side: SideName, **options: str | None) -> None:
    registry.apply_options(record.store.runtime, tx, record.store.row, record.row.plan["options"][side] | options)


def _point_at(tx: Transaction, record: Record, generation_id: int) -> None:
    store = record.store
    generation = generations.one(tx, store, Generation.id == generation_id, ~col(Generation.pruned))
    if generation is None:
        raise Conflict("The old generation is no longer whole.", record.command("rollback"))
    store.row.active = generation.id
    guarded.save(tx, store.row)


def _reporting(watch: Watch, record: Record, report: MigrationReport) -> Watch:
    """Whoever watches is given the migration's report, and not its side's."""

    def switched(tx: Transaction, built: repairs.RepairReport) -> None:
        watch.switched(tx, _summed_up(tx, record, replace(report, spent=built.spent)))

    return replace(watch, switched=switched)


def _concluded(record: Record, permit: Permit, action: str, report: MigrationReport) -> MigrationReport:
    with record.store.runtime.ledger.write() as tx:
        if report.reasons:
            tx.record(permit, f"{action}.refused", migration=record.row.id, reasons=[r.code for r in report.reasons])
        return _summed_up(tx, record, report)


def _summed_up(tx: Transaction, record: Record, report: MigrationReport) -> MigrationReport:
    record = record.again(tx)
    active = generations.active(tx, record.store)
    report.passed, report.status = not report.reasons, "failed" if report.reasons else "passed"
    report.state, report.reader = record.row.state, record.store.options.reader
    report.generation = active.number if active else None
    return report
