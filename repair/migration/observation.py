"""Drills during the window after a cutover. A breach reverses it.

A breach is a failed drill, or the new system falling clearly below the plan's floor, or clearly further below its own
measured baseline than the plan allows, on those of the plan's probes that are left.
"""

from dataclasses import replace

from sourcekeep.errors import Conflict, MissingExtra, NotFound, Stopped
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.engine.attempts import Watch
from sourcekeep.repair.migration import intervals, records, switching
from sourcekeep.repair.migration.examining import Examination
from sourcekeep.repair.migration.judging import Judge
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations import drills
from sourcekeep.repair.operations.drills import DrillReport
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Reason

_DRILLS_IN_A_WINDOW = 7
_NO_BREACH = {"cancelled", "interrupted", "evidence_lost", "no_evidence"}


def drill(
    runtime: Runtime, permit: Permit, name: str, sample: int | None = None, watch: Watch | None = None
) -> DrillReport:
    """An ordinary drill, unless the store is under observation."""
    watch = watch or Watch()
    with runtime.ledger.read() as tx:
        before = {row.id for row in records.under_observation(tx)}

    def observe(report: DrillReport) -> DrillReport:
        with runtime.ledger.read() as tx:
            record = records.observing(tx, stores.find(runtime, tx, permit.tenant, name))
        if record is None or record.row.id not in before:  # a drill that began before the cutover tried the old side
            return report
        if report.reasons:
            return _reverse_if_breached(record, permit, report, report.reasons)
        limits = record.limits.within(report.limits.less(report.spent))
        budget = watch.budget(limits, priced=not record.store.unpriced())
        reasons = _answers(record, watch, budget)
        report = replace(report, spent=report.spent.plus(budget.spent()))
        if any(reason.code.startswith("max_") for reason in reasons):  # which says nothing of the answers
            return replace(report, passed=False, reasons=reasons)
        return _reverse_if_breached(record, permit, report, reasons)

    return drills.drill(runtime, permit, name, sample, watch, observe)


def _reverse_if_breached(record: Record, permit: Permit, report: DrillReport, reasons: list[Reason]) -> DrillReport:
    breach = [reason for reason in reasons if reason.code not in _NO_BREACH]
    if not breach:
        return report
    codes, outcome = [reason.code for reason in breach], None
    try:
        for at_once in (False, True):
            if outcome is None or not outcome.passed:
                outcome = switching.reverse(record, permit, Watch(), at_once=at_once, breach=codes)
        message, step = f"The cutover of '{record.row.name}' was reversed.", record.command("show")
        last = Reason("cutover_reversed", message, step)
    except (Conflict, NotFound) as error:
        last = Reason("cutover_not_reversed", error.message, error.next_step)
    return replace(report, passed=False, reasons=[*breach, last])


def next_drill(tx: Transaction, store: Store, last: float) -> float | None:
    """Drills go on through the window, whether or not the store has a schedule of its own."""
    if (record := records.observing(tx, store)) and records.state(record.row, tx.now) == "observing":
        start, end = record.row.work["cut_over"], record.row.work["observe_until"]
        return float(max(start, last) + (end - start) / _DRILLS_IN_A_WINDOW)
    return None


def _answers(record: Record, watch: Watch, budget: Budget) -> list[Reason]:
    with record.store.runtime.ledger.read() as tx:
        generation, probes = views.built_generation(tx, record.store), list(record.probes(tx).values())
    if not probes:
        return []
    try:
        outcomes = Examination({"new": (record.store, generation)}, probes, budget).run(watch.progress, thorough=False)
    except (Stopped, MissingExtra) as error:
        return [Reason(error.code, f"The plan's probes were not all read. {error.message}")]
    finally:
        budget.close()
    judge, wanted = Judge(outcomes, record.thresholds), record.thresholds
    score, floor = (
        judge.score("new", "new"),
        max(wanted.min_baseline, record.row.runs[-1]["forward"]["baseline"] - wanted.max_drop),
    )
    if len({outcome.history for outcome in outcomes}) > 1 and intervals.at_least(score, floor) == "failed":
        return [
            Reason("gate_answers", f"The new reader now answers {score.value:g} of the plan's probes, under {floor:g}.")
        ]
    return []
