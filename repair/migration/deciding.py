"""Decide whether a run passed, from its gates and whatever stopped it. Nothing here does I/O.

- It failed if something stopped it, or a gate or a tag failed.
- Otherwise it is inconclusive if too few probes count, or a gate or a tag is inconclusive.
- Otherwise it passed.
"""

from collections.abc import Sequence

from sourcekeep.amounts import plain_number
from sourcekeep.repair.migration import judging, summaries
from sourcekeep.repair.migration.judging import Gate, TagResult
from sourcekeep.repair.migration.outcomes import Outcome
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.repair.migration.stored import Plan
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.results import Reason

_MORE_PROBES = "make a plan with more probes"
# How a message names what a gate measures, where the gate's own name is not enough.
_MEASURES = {
    "forward": "The new reader on the old store, less its own baseline,",
    "backward": "The old reader on the new store, less its own baseline,",
    "old_lift": "The old baseline, less the same reader's score with no memory,",
    "new_lift": "The new baseline, less the same reader's score with no memory,",
    "latency_ms": "The 95th percentile of an answer's time, in ms,",
    "answer_usd": "The mean cost of an answer, in dollars,",
    "quality": "The new baseline, less the old,",
    "retrieval": "The share of answers that the new store retrieves, less the old store's,",
    "vector_retrieval": "The share of answers that the new vectors alone retrieve, less the old vectors',",
}


def decide(report: MigrationReport, plan: Plan, outcomes: Sequence[Outcome]) -> None:
    """Set the report's status from its gates, and add the reasons. Its reasons so far are what stopped the run.

    `outcomes` are those from which the gates were judged.
    """
    was_stopped = bool(report.reasons)
    statuses = [gate.status for gate in report.gates] + [result.status for result in report.tags]
    failed = was_stopped or "failed" in statuses

    too_few_probes = None
    if not was_stopped:
        too_few_probes = _too_few_probes(plan, outcomes)
    if too_few_probes:
        report.reasons.append(too_few_probes)

    if outcomes:
        for gate in report.gates:
            # With too few probes, one reason stands for all the inconclusive gates.
            if gate.status == "failed" or (gate.status == "inconclusive" and not too_few_probes):
                report.reasons.append(_explain(gate, run_failed=failed))
        for result in report.tags:
            if result.status != "passed" and not too_few_probes:
                report.reasons.append(_explain_tag(result, plan, run_failed=failed))

    report.passed = not report.reasons
    if report.passed:
        report.status = "passed"
    elif failed:
        report.status = "failed"
    else:
        report.status = "inconclusive"


def _too_few_probes(plan: Plan, outcomes: Sequence[Outcome]) -> Reason | None:
    """Return a reason if the plan never had enough probes, or if losses have left too few."""
    if warning := summaries.too_few_probes(plan):
        return Reason("inconclusive", warning, _MORE_PROBES)

    histories = {outcome.history for outcome in outcomes}
    warning = judging.too_few_probes(len(outcomes), len(histories), Thresholds.model_validate(plan["thresholds"]))
    if not warning:
        return None
    return Reason("probes_lost", f"{describe_left_out(plan, outcomes)} {warning}", "make a new plan, and run it")


def describe_left_out(plan: Plan, outcomes: Sequence[Outcome]) -> str:
    """Return a sentence that says how many of the plan's probes are not among these outcomes."""
    planned = plan["probes"]["count"]
    return (
        f"{planned - len(outcomes):,} of the plan's {planned:,} probes no longer count, since their evidence has gone."
    )


def _explain(gate: Gate, *, run_failed: bool) -> Reason:
    """Return the reason that a gate gives when it has not passed."""
    code = f"gate_{gate.name}"
    if gate.value is None:
        return Reason(code, f"The {gate.name} gate failed.")

    measure = _MEASURES.get(gate.name, gate.name.replace("_", " ").capitalize())
    value = plain_number(gate.value)
    if gate.low is not None and gate.high is not None:
        value += f" ({plain_number(gate.low)} to {plain_number(gate.high)})"
    finding = f"{measure} is {value}, and must be {_bound(gate)}"

    if gate.status == "failed":
        return Reason(code, f"{finding}.")
    if run_failed:  # More probes would not make it pass.
        return Reason(code, f"{finding}: inconclusive.")
    return Reason(code, f"{finding}: inconclusive.", _MORE_PROBES)


def _explain_tag(result: TagResult, plan: Plan, *, run_failed: bool) -> Reason:
    """Return the reason that a tag gives when it has not passed: that of the first of its worst comparisons."""
    worst = next(comparison for comparison in result.comparisons if comparison.status == result.status)
    difference = worst.difference
    lowest = 0.0 - Thresholds.model_validate(plan["thresholds"]).allowed_tag_drop
    as_gate = Gate(worst.name, worst.status, difference.value, difference.low, difference.high, at_least=lowest)
    reason = _explain(as_gate, run_failed=run_failed)
    return Reason(f"tag_{worst.name}", f"Tag {result.tag}: {reason.message}", reason.next_step)


def _bound(gate: Gate) -> str:
    if gate.at_least is not None:
        return f"at least {plain_number(gate.at_least)}"
    assert gate.at_most is not None
    return f"at most {plain_number(gate.at_most)}"
