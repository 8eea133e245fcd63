"""Drill a store during the window after its cutover, and reverse the cutover on a breach.

A breach is a failed drill, or the new system falling clearly below the plan's floor, or clearly further below its own
measured baseline than the plan allows, in all or for one tag. Both scores are taken on those of the plan's probes that
are left, so that losing the easy ones reverses nothing. Nor does a later event that changes an answer, since it is not
searched. If the plan has no readers, the score is that of retrieval.
"""

from dataclasses import replace

from sourcekeep.errors import Conflict, MissingExtra, NotFound, Stopped
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration import comparisons, intervals, records, rejudging, reports, rollback
from sourcekeep.repair.migration.examining import BuiltSide, Examination
from sourcekeep.repair.migration.outcomes import Outcome
from sourcekeep.repair.migration.plan_probes import PlanProbes
from sourcekeep.repair.migration.records import Record
from sourcekeep.repair.models.allowances import OVER_BUDGET
from sourcekeep.repair.models.budget import Budget
from sourcekeep.repair.operations import drills
from sourcekeep.repair.operations.reports import DrillReport
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores import stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Reason

_DRILLS_IN_A_WINDOW = 7
_NOT_A_BREACH = {"cancelled", "interrupted", "no_evidence", OVER_BUDGET}  # These say nothing of the new models.


def drill(
    runtime: Runtime, permit: Permit, name: str, sample: int | None = None, watch: Watch | None = None
) -> DrillReport:
    """Drill a store. If it is under observation, put the plan's probes to it too, and act on a breach."""
    watch = watch or Watch()
    with runtime.ledger.read() as tx:
        observed_at_start = {row.id for row in records.under_observation(tx)}

    def review(report: DrillReport) -> DrillReport:
        with runtime.ledger.read() as tx:
            store = stores.find(runtime, tx, permit.tenant, name)
            record = records.observing(tx, store)
        # A drill that began before the cutover tried the old side.
        if record is None or record.row.id not in observed_at_start:
            return report
        return _observe(record, permit, watch, report)

    return drills.drill(runtime, permit, name, sample, watch, review)


def next_drill(tx: Transaction, store: Store, last: float) -> float | None:
    """Return when a store under observation is due for a drill, given the time of its last. Otherwise return None.

    These drills go on through the window, whether or not the store has a schedule of its own.
    """
    record = records.observing(tx, store)
    if record is None or records.state(record.row, tx.now) != "observing":
        return None
    start = record.work["cut_over"]
    interval = (record.work["observe_until"] - start) / _DRILLS_IN_A_WINDOW
    return max(start, last) + interval


def _observe(record: Record, permit: Permit, watch: Watch, report: DrillReport) -> DrillReport:
    """Look for a breach in a finished drill and then in the plan's probes. Return the drill's amended report."""
    reasons = report.reasons
    if not reasons:
        limits = record.limits.within(report.limits.less(report.spent))
        budget = watch.budget(record.store, limits, priced=not record.store.unpriced())
        reasons = _check_answers(record, watch, budget)
        report = replace(report, spent=report.spent.plus(budget.spent()))
        # A limit says nothing of the answers, so it fails the drill and reverses nothing.
        if any(reports.is_limit(reason.code) or reason.code == OVER_BUDGET for reason in reasons):
            return replace(report, passed=False, reasons=reasons)

    breach = [reason for reason in reasons if reason.code not in _NOT_A_BREACH]
    if not breach:
        return report
    reversal = _reverse(record, permit, breach)
    return replace(report, passed=False, reasons=[*breach, reversal])


def _check_answers(record: Record, watch: Watch, budget: Budget) -> list[Reason]:
    """Put the plan's remaining probes to the new system, and return what went wrong, if anything."""
    with record.ledger.read() as tx:
        generation = views.built_generation(tx, record.store)
        probes = PlanProbes(tx, record).remaining()
        if "outcomes" in record.work:  # Otherwise the run was of storage format 1, and tested them all.
            probes = {tested.probe: probes[tested.probe] for tested in rejudging.tested_outcomes(record, probes)}
        as_tested = BuiltSide(record.store, generation, record.work.get("last_event"))
        examination = Examination(tx, {"new": as_tested}, probes, budget)
    try:
        if record.judged_on == "retrieval":
            outcomes = examination.search()
        else:
            outcomes = examination.read(watch.progress, thorough=False)
    except (Stopped, MissingExtra) as error:
        return [Reason(error.code, f"The plan's probes were not all read. {error.message}")]
    finally:
        budget.close()
    return _compare_with_floor(record, outcomes) or _compare_tags(record, outcomes)


def _compare_with_floor(record: Record, outcomes: list[Outcome]) -> list[Reason]:
    histories = {outcome.history for outcome in outcomes}
    if len(histories) < 2:  # The interval of one history has no width, so nothing is clear.
        return []
    thresholds = record.thresholds
    tested_baseline = _tested_baseline(record, outcomes)
    lowest_allowed = max(thresholds.min_baseline, tested_baseline - thresholds.max_drop)
    floor = min(lowest_allowed, tested_baseline)  # To do as well as in the test is never a breach.

    score = comparisons.mean(outcomes, _new_success)
    if intervals.at_least(score, floor) != "failed":
        return []
    return [_breach(record, score.value, floor, "the plan's probes")]


def _compare_tags(record: Record, outcomes: list[Outcome]) -> list[Reason]:
    reasons = []
    for tag, tagged in comparisons.by_tag(outcomes).items():
        floor = round(_tested_baseline(record, tagged) - record.thresholds.allowed_tag_drop, 4)
        score = comparisons.mean(tagged, _new_success)
        histories = {outcome.history for outcome in tagged}
        if len(histories) > 1 and comparisons.status_of_tag(score, floor, len(tagged)) == "failed":
            reasons.append(_breach(record, score.value, floor, f"the probes with the tag {tag}"))
    return reasons


def _tested_baseline(record: Record, outcomes: list[Outcome]) -> float:
    """Return the new side's score in the test, on the probes that have these outcomes now."""
    tested = rejudging.tested_outcomes(record, {outcome.probe for outcome in outcomes})
    if tested:
        return comparisons.share(tested, _new_success)
    forward = record.runs[-1]["forward"]  # of a run of storage format 1, which had readers
    assert forward is not None
    return float(forward["baseline"])


def _new_success(outcome: Outcome) -> int:
    return outcome.success("new")


def _breach(record: Record, score: float, floor: float, probes: str) -> Reason:
    if record.judged_on == "retrieval":
        return Reason("gate_retrieval", f"Search now finds the answers to {score:g} of {probes}, under {floor:g}.")
    return Reason("gate_answers", f"The new reader now answers {score:g} of {probes}, under {floor:g}.")


def _reverse(record: Record, permit: Permit, breach: list[Reason]) -> Reason:
    """Roll back, at once if the old side cannot be caught up. Return a reason that says what came of it."""
    codes = [reason.code for reason in breach]
    try:
        caught_up = rollback.roll_back(record, permit, at_once=False, breach=codes)
        if not caught_up.passed:
            rollback.roll_back(record, permit, at_once=True, breach=codes)
    except (Conflict, NotFound) as error:
        return Reason("cutover_not_reversed", error.message, error.next_step)
    return Reason("cutover_reversed", f"The cutover of '{record.row.name}' was reversed.", record.command("show"))
