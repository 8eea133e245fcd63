"""How a repair, a drill or a rollback ended."""

from typing import TYPE_CHECKING

from sourcekeep.api.presenters import item_text, verdict_text
from sourcekeep.api.presenters.cost_text import limits, spend
from sourcekeep.api.presenters.layout import block, count
from sourcekeep.results import Fidelity, Reason, Spend

if TYPE_CHECKING:
    from sourcekeep.repair.operations.reports import DrillReport, RepairReport
    from sourcekeep.repair.operations.rollbacks import RolledBack
    from sourcekeep.repair.quality.gates import Coverage, Gate

_SUBJECTS_SHOWN = 5
_SPENDING_GATES = ("tokens", "usd", "seconds")  # The line on spending already shows these.
_PROBE_KINDS = {"values": "Generated probes for values", "words": "Generated probes for words", "own": "Your probes"}


def repair(report: "RepairReport") -> str:
    """Say what a repair would cost, why it activated nothing, or what it built."""
    if report.dry_run and report.estimate:
        return _estimated_repair(report, report.estimate)
    if not report.activated and not report.waiting:
        return _failed_repair(report)
    return _finished_repair(report)


def drill(report: "DrillReport", fidelity: Fidelity | None = None) -> str:
    """Say whether a drill passed, what it spent, and what its gates measured."""
    outcome = "passed" if report.passed else "failed"
    if [reason.code for reason in report.reasons] == ["over_budget"]:
        outcome = "was stopped by the budget"
    headline = f"{report.store}: drill with {report.writer} {outcome}"
    if report.sample:
        headline += f" on a sample of {report.sample.histories:,} of {report.sample.of:,} histories"

    lines = [f"Spent {spend(report.spent)}, of {limits(report.limits)}."]
    if report.estimate:
        lines.append(f"The whole store would take at most about {spend(report.estimate)}.")
    lines += _gates(report.gates)
    lines += _masked(report.masked)
    lines += _filtered(report.filtered)
    if fidelity:
        lines += _worst_subjects(fidelity)
    lines += verdict_text.live_faults(report.live)
    lines += _warnings(report.warnings)
    if report.passed and report.status != "recoverable":
        lines.append(f"The verdict is still {report.status}: sourcekeep recoverable {report.store}")
    lines += reasons(report.reasons)
    return block(headline, *lines)


def rollback(report: "RolledBack") -> str:
    """Say which generation a store goes back to, and what that changes."""
    effect = report.rollback
    verb = "would go" if report.dry_run else "went"
    headline = f"{report.name} {verb} back to generation {effect.generation} by {effect.writer}"
    return block(headline, *effect.consequences())


def reasons(causes: list[Reason], *remarks: str) -> list[str]:
    """Return each reason's message, then the remarks, and last each distinct next step."""
    messages = [reason.message for reason in causes]
    next_steps = [f"Next: {reason.next_step}" for reason in causes if reason.next_step]
    return [*messages, *remarks, *dict.fromkeys(next_steps)]


def _estimated_repair(report: "RepairReport", estimate: Spend) -> str:
    segments = count(report.segments_built, "segment")
    headline = f"{report.store}: {report.writer} would build {segments} for about {spend(estimate)}"

    lines = []
    excesses = estimate.exceeds(report.limits)
    if excesses:
        lines.append(f"That is {'; '.join(excesses)}.")
    lines += _warnings(report.warnings)
    lines += reasons(report.reasons)
    return block(headline, *lines)


def _failed_repair(report: "RepairReport") -> str:
    state = "There is no active generation."
    if report.generation:
        state = f"Generation {report.generation} stays active."

    if report.refused:
        headline = f"{report.store}: repair refused"
    else:
        headline = f"{report.store}: repair with {report.writer} stopped"
        state = f"Spent {spend(report.spent)}. {state}"
    return block(headline, *reasons(report.reasons, state))


def _finished_repair(report: "RepairReport") -> str:
    lines = [f"Built {count(report.segments_built, 'segment')} for {spend(report.spent)}."]
    if report.estimate and report.estimate.tokens:
        lines.append(f"The estimate was {spend(report.estimate)}.")
    lines += _coverage(report.coverage)
    lines += _masked(report.masked)
    lines += _filtered(report.filtered)
    lines += item_text.left_out(report.did_not_fit)
    if report.activated:
        lines += verdict_text.accepted_losses(report.accepted_losses)
    elif report.accepted_losses:
        lost = sum(loss.events for loss in report.accepted_losses)
        lines.append(f"It does without {count(lost, 'source event')}, whose loss its activation accepts.")
    if report.orphans:
        lines.append(f"{count(report.orphans, 'item')} outlived their source, and were carried forward as orphans.")
    lines += _warnings(report.warnings)
    if report.waiting:
        lines.append(f"Next: sourcekeep store diff {report.store}")
        return block(f"{report.store}: a generation by {report.writer} is checked, and waits to be activated", *lines)
    return block(f"{report.store}: generation {report.generation} by {report.writer} is active", *lines)


def _warnings(warnings: list[str]) -> list[str]:
    return [f"WARNING: {warning}" for warning in warnings]


def _coverage(coverage: "Coverage | None") -> list[str]:
    if coverage is None or coverage.kept is None:
        return []
    line = (
        f"Kept {coverage.kept:.0%} of {coverage.facts:,} checkable values: "
        f"{coverage.by_model:.0%} by a model, {coverage.by_quotes:.0%} by quoting."
    )
    if coverage.rejected:
        line += f" Rejected as not in the source: {coverage.rejected:,}."
    return [line]


def _masked(credentials: int) -> list[str]:
    if not credentials:
        return []
    return [f"Masked {count(credentials, 'credential')}."]


def _filtered(chunks: int) -> list[str]:
    if not chunks:
        return []
    return [f"The provider's content filter refused {count(chunks, 'chunk')}, which no model has written from."]


def _gates(gates: "list[Gate]") -> list[str]:
    measures = []
    for gate in gates:
        if gate.value is None or gate.name in _SPENDING_GATES:
            continue
        measure = f"{gate.name} {gate.value:g}"
        if not gate.passed:
            measure += " (failed)"
        measures.append(measure)
    if not measures:
        return []
    return [f"Gates: {', '.join(measures)}.", *_by_kind_of_probe(gates), *_by_tag(gates)]


def _by_kind_of_probe(gates: "list[Gate]") -> list[str]:
    lines = []
    for kind, title in _PROBE_KINDS.items():
        shares = []
        for gate in gates:
            shares += [f"{gate.name} {each.value:.0%} of {each.of:,}" for each in gate.probes if each.kind == kind]
        if shares:
            lines.append(f"{title}: {', '.join(shares)}.")
    return lines


def _by_tag(gates: "list[Gate]") -> list[str]:
    shares_by_tag: dict[str, list[str]] = {}
    for gate in gates:
        for figure in gate.tags:
            share = f"{gate.name} {figure.value:.0%} of {figure.of:,}"
            if not figure.passed:
                share += " (failed)"
            shares_by_tag.setdefault(figure.tag, []).append(share)
    return [f"Tag {tag}: {', '.join(shares)}." for tag, shares in shares_by_tag.items()]


def _worst_subjects(fidelity: Fidelity) -> list[str]:
    short = [each for each in fidelity.subjects if each.value < 1]
    if not short:
        return []

    shares = ", ".join(f"{each.subject or '(no subject)'} {each.value:.0%}" for each in short[:_SUBJECTS_SHOWN])
    return [f"Lowest fidelity: {shares}. For the items: sourcekeep store fidelity {fidelity.store}"]
