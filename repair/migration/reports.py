"""The reply of a run, a cutover or a rollback. It holds no content."""

from dataclasses import dataclass, field
from typing import Any

from pydantic import TypeAdapter

from sourcekeep import results
from sourcekeep.repair.migration.intervals import Status
from sourcekeep.repair.migration.judging import Direction, Findings, Gate
from sourcekeep.repair.migration.records import Record
from sourcekeep.results import Reason, Spend


@dataclass
class MigrationReport:
    migration: str
    revision: int
    store: str
    passed: bool = False  # of a cutover or a rollback: whether it was made
    status: Status = "failed"
    forward: Direction = field(default_factory=Direction)
    backward: Direction = field(default_factory=Direction)
    gates: list[Gate] = field(default_factory=list)
    reasons: list[Reason] = field(default_factory=list)
    repair_path_exists: bool = True
    accepted_losses: list[results.Loss] = field(default_factory=list)
    findings: Findings | None = None
    rebuild: Spend = field(default_factory=Spend)  # of the new store, over all the runs that built it
    spent: Spend = field(default_factory=Spend)
    state: str = ""
    generation: int | None = None  # the active one, afterwards
    reader: str | None = None
    report: dict[str, Any] | None = None  # of the run, signed

    @property
    def exit_status(self) -> int:
        return 0 if self.passed else 6 if self.repair_path_exists else 4

    @classmethod
    def of(cls, record: Record) -> "MigrationReport":
        return cls(record.row.name, record.row.revision, record.store.name)


def after_last_run(record: Record) -> MigrationReport:
    """For a later step: with that run's two directions and gates, and no result of its own yet."""
    report = MigrationReport.of(record)
    for run in record.row.runs[-1:]:
        report.forward, report.backward = TypeAdapter(list[Direction]).validate_python(
            [run["forward"], run["backward"]]
        )
        report.gates = [Gate(**gate) for gate in run["gates"]]
    return report
