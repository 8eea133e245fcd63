"""Judge a passed run again, on those of its probes that remain. No model is asked."""

from collections.abc import Collection
from dataclasses import replace

from sourcekeep.repair.migration import deciding, outcomes, reports
from sourcekeep.repair.migration.judging import Judge
from sourcekeep.repair.migration.outcomes import Outcome
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.results import Reason


def tested_outcomes(record: Record, probe_ids: Collection[str]) -> list[Outcome]:
    """Return what the last run, if it passed, measured for these probes. A run of storage format 1 saved nothing."""
    return [outcomes.from_saved(saved) for saved in record.work.get("outcomes", []) if saved["probe"] in probe_ids]


def judge_again(record: Record, probe_ids: Collection[str]) -> MigrationReport:
    """Return the last run's comparisons and gates as these probes give them, with reasons if they no longer pass."""
    report = reports.after_last_run(record)
    planned = record.plan["probes"]["count"]
    if len(probe_ids) == planned:
        return report

    remaining = tested_outcomes(record, probe_ids)
    report.probes_left_out = planned - len(remaining)
    if remaining:
        judge = Judge(remaining, record.thresholds, record.judged_on)
        reports.note_comparisons(report, judge, with_losses=False)
        judged = {gate.name: gate for gate in judge.gates()}
        report.gates = [judged.get(gate.name, gate) for gate in report.gates]
    deciding.decide(report, record.plan, remaining)

    if report.reasons and report.reasons[0].code != "probes_lost":
        message = f"{deciding.describe_left_out(record.plan, remaining)} The run does not pass on the others."
        gate_reasons = [replace(reason, next_step=None) for reason in report.reasons]
        report.reasons = [Reason("probes_lost", message, "make a new plan, and run it"), *gate_reasons]
    return report
