"""The report of a run, a cutover or a rollback, and the statement that is signed for a run. Neither holds content."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from sourcekeep import results
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.migration import records, summaries
from sourcekeep.repair.migration.comparisons import Comparison
from sourcekeep.repair.migration.intervals import Status
from sourcekeep.repair.migration.judging import Direction, Findings, Gate, Judge, TagResult
from sourcekeep.repair.migration.outcomes import JudgedOn
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.stored import SignedReason
from sourcekeep.repair.stores import generations
from sourcekeep.results import Reason, Spend

_EXIT_UNAVAILABLE = 4
_EXIT_NOT_PASSED = 6
_SIGNED_FIELDS_OF_PLAN = (
    "fingerprint",
    "log_index",
    "created",
    "old",
    "new",
    "differs",
    "evidence",
    "thresholds",
    "probes",
)


@dataclass
class MigrationReport:
    """The result of a run, a cutover or a rollback. Each step fills in its part."""

    migration: str
    revision: int
    store: str
    passed: bool = False  # of a cutover or a rollback: whether it was made
    status: Status = "failed"
    judged_on: JudgedOn = "directions"
    comparisons: list[Comparison] = field(default_factory=list)  # those that say what the change did
    tags: list[TagResult] = field(default_factory=list)  # the worst first
    forward: Direction | None = None  # None if there are no readers
    backward: Direction | None = None
    gates: list[Gate] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)
    repair_path_exists: bool = True
    accepted_losses: list[results.Loss] = field(default_factory=list)
    unaccepted_losses: list[results.Loss] = field(default_factory=list)  # of a run, which accepts none
    probes_left_out: int = 0  # of the plan's, because the sides no longer share their evidence
    findings: Findings | None = None
    rebuild: Spend = field(default_factory=Spend)  # of the new store, over all the runs that built it
    spent: Spend = field(default_factory=Spend)
    state: str = ""
    generation: int | None = None  # the active one, afterwards
    reader: str | None = None
    report: dict[str, Any] | None = None  # of a run: its statement, signed

    @property
    def exit_status(self) -> int:
        """The status with which the command exits."""
        if self.passed:
            return 0
        if self.repair_path_exists:
            return _EXIT_NOT_PASSED
        return _EXIT_UNAVAILABLE


def blank(record: Record) -> MigrationReport:
    """Return a report that only names its migration. It has not passed."""
    report = MigrationReport(record.row.name, record.row.revision, record.store.name, judged_on=record.judged_on)
    if record.judged_on != "retrieval":
        report.forward = report.backward = Direction()
    return report


def note_comparisons(report: MigrationReport, judge: Judge, *, with_losses: bool) -> None:
    """Put in the report how the two sides compare, on all the probes and on those of each tag."""
    report.comparisons = judge.leading()
    report.tags = judge.tags(with_losses=with_losses)
    report.forward = judge.direction("forward")
    report.backward = judge.direction("backward")


def after_last_run(record: Record) -> MigrationReport:
    """Begin the report of a cutover or a rollback, with the comparisons and the gates of the last run."""
    report = blank(record)
    if record.runs:
        last_run = record.runs[-1]
        parse_direction = TypeAdapter[Direction | None](Direction | None).validate_python
        report.comparisons = TypeAdapter(list[Comparison]).validate_python(last_run.get("comparisons", []))
        report.tags = TypeAdapter(list[TagResult]).validate_python(last_run.get("tags", []))
        report.forward = parse_direction(last_run["forward"])
        report.backward = parse_direction(last_run["backward"])
        report.gates = [Gate(**gate) for gate in last_run["gates"]]
        report.probes_left_out = last_run.get("probes_left_out", 0)
    return report


def with_advice_to_resume(reason: Reason) -> Reason:
    """Advise going on, if a build stopped at a limit.

    A repair advises raising the store's limit, but that would change a fingerprint of the plan.
    """
    if is_limit(reason.code):
        return replace(reason, next_step="run it again, to go on")
    return reason


def is_limit(code: str) -> bool:
    """Return whether a reason's code says that a limit of tokens, cost or time was reached."""
    return code.startswith("max_")


def statement(record: Record, permit: Permit, report: MigrationReport, time: str) -> dict[str, Any]:
    """Return what is signed for a run: its report, its plan, the runs before it, and who ran it."""
    row = record.row
    with record.ledger.read() as tx:
        revisions_so_far = records.revisions(tx, row.tenant, row.name)[: row.revision]
        view = summaries.view(tx, revisions_so_far)
    report_fields = asdict(report)
    del report_fields["report"]
    return {
        **report_fields,
        "store": record.store.row.public_name,
        "reasons": [SignedReason(code=reason.code, message=reason.message) for reason in report.reasons],
        "earlier_runs": [asdict(run) for run in view.runs],
        "tenant": permit.tenant,
        "principal": permit.principal.id,
        "purpose": permit.purpose,
        "plan": {name: getattr(view, name) for name in _SIGNED_FIELDS_OF_PLAN},
        "action": "migration.run",
        "time": time,
    }


def note_what_is_active(tx: Transaction, record: Record, report: MigrationReport) -> None:
    """Put the store's active generation and its reader in the report. The record must be of this transaction."""
    active = generations.active(tx, record.store)
    report.generation = active.number if active else None
    report.reader = record.store.options.reader


def conclude_switch(record: Record, permit: Permit, action: str, report: MigrationReport) -> MigrationReport:
    """Complete the report of a cutover or a rollback. If it was refused, put that in the audit trail."""
    with record.ledger.write() as tx:
        if report.reasons:
            codes = [reason.code for reason in report.reasons]
            tx.record(permit, f"{action}.refused", migration=record.row.id, reasons=codes)
        return of_switch(tx, record, report)


def of_switch(tx: Transaction, record: Record, report: MigrationReport) -> MigrationReport:
    """Return the report of a cutover or a rollback, completed with how things stand in this transaction."""
    current = record.reload(tx)
    completed = replace(report, passed=not report.reasons, status="failed", state=current.row.state)
    if completed.passed:
        completed.status = "passed"
    note_what_is_active(tx, current, completed)
    return completed
