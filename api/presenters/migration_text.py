"""Write migrations and their reports as text for people."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sourcekeep.api.presenters import cost_text, layout, rebuild_text

if TYPE_CHECKING:  # The command line imports this module at start-up, and these are slow to load.
    from sourcekeep.repair.migration.judging import Direction, Findings
    from sourcekeep.repair.migration.reports import MigrationReport
    from sourcekeep.repair.migration.summaries import MigrationView
    from sourcekeep.results import Loss

_NEXT_COMMAND_BY_STATE = {"planned": "run", "passed": "cutover"}


def migration(view: "MigrationView") -> str:
    """Return a migration's plan, its runs, and what can be done with it next."""
    store = view.store or "a removed store"
    evidence = view.evidence
    histories = layout.count(view.probes["histories"], "history")

    headline = f"{view.name}, revision {view.revision}, of {store}: {_words(view.state)}"
    lines = [
        *_differences(view),
        f"The same on both: {_parts_in_common(view)}.",
        f"Evidence: {evidence['retained']:,} of {evidence['required']:,} events ({evidence['status']}).",
        f"Probes: {view.probes['count']:,}, over {histories}.",
        f"Thresholds: {brief(view.thresholds)}.",
        f"The plan {view.fingerprint[:16]} is at index {view.log_index} of the log.",
    ]
    if view.warning:
        lines.append(f"WARNING: {view.warning}")
    for number, past_run in enumerate(view.runs, 1):
        result = f"{past_run.status} {', '.join(past_run.reasons)}".strip()
        lines.append(f"Run {number}, of revision {past_run.revision}, at {past_run.at}: {result}")
    if view.state == "observing":
        lines.append(f"It can be rolled back until {view.observe_until}.")
    if view.reversed_for:
        lines.append(f"A drill reversed the cutover, for: {', '.join(view.reversed_for)}.")
    if view.state in _NEXT_COMMAND_BY_STATE:
        lines.append(f"Next: sourcekeep migrate {_NEXT_COMMAND_BY_STATE[view.state]} {view.name}")
    return layout.block(headline, *lines)


def migration_list(views: "list[MigrationView]") -> str:
    """Return a table with a row for each migration."""
    header = ["MIGRATION", "REVISION", "STORE", "STATE", "RUNS", "OBSERVED UNTIL"]
    rows = [(view.name, view.revision, view.store, view.state, len(view.runs), view.observe_until) for view in views]
    return layout.table(header, rows, "There are none. See: sourcekeep migrate plan --help")


def run(report: "MigrationReport") -> str:
    """Return the result of a run, in both directions, with the reasons why it did not pass."""
    headline = f"{report.migration}: {report.status}"
    lines = []
    if report.forward.difference:
        lines.append(f"Forward, the new reader on the old store: {_direction(report.forward)}.")
    if report.backward.difference:
        lines.append(f"Backward, the old reader on the new store: {_direction(report.backward)}.")
    if report.findings:
        lines += _findings(report.findings)
        lines += _left_out(report)
    if report.accepted_losses:
        losses = _losses(report.accepted_losses)
        lines.append(f"No repair path exists for these events, whose loss was accepted: {losses}.")
    if report.unaccepted_losses:
        losses = _losses(report.unaccepted_losses)
        lines.append(f"Both sides go without these events, whose loss has not been accepted: {losses}.")
    lines += rebuild_text.reasons(report.reasons, f"Spent {cost_text.spend(report.spent)}.")
    if report.passed:
        lines.append(f"Next: sourcekeep migrate cutover {report.migration}")
    return layout.block(headline, *lines)


def cutover(report: "MigrationReport") -> str:
    """Return what a cutover switched to, or why it was refused."""
    if not report.passed:
        return _refused("cutover", report)
    return _switched(
        report, *_left_out(report), "While 'sourcekeep serve' runs, drills watch it, and a breach takes it back."
    )


def rollback(report: "MigrationReport") -> str:
    """Return what a rollback switched to, or why it was refused."""
    if not report.passed:
        return _refused("rollback", report)
    return _switched(report)


def brief(part: Any) -> str:
    """Return one part of an inventory, or any other flat mapping, in a few words."""
    if part is None:
        return "none"
    if not isinstance(part, dict):
        return str(part)
    if "fingerprint" in part:  # It is a model or an embedding space.
        name = part.get("name") or part["model"]
        return f"{name} ({part['fingerprint']})"
    pairs = [f"{name} {value}" for name, value in part.items() if value is not None]
    return ", ".join(pairs) or "none"


def _differences(view: "MigrationView") -> list[str]:
    if not view.differs:
        return ["Nothing differs between the two sides."]
    old: Mapping[str, object] = view.old
    new: Mapping[str, object] = view.new
    return [f"{_words(name)}: {brief(old[name])} -> {brief(new[name])}" for name in view.differs]


def _parts_in_common(view: "MigrationView") -> str:
    left_out = {*view.differs, "fingerprint"}
    names = [_words(name) for name, part in view.old.items() if part and name not in left_out]
    return ", ".join(names)


def _direction(direction: "Direction") -> str:
    difference = direction.difference
    assert difference is not None
    scores = f"{direction.inherited:.2f} against its own {direction.baseline:.2f}"
    change = f"{difference.value:+.2f} ({difference.low:+.2f} to {difference.high:+.2f})"
    return f"{scores}, {change}: {direction.status}"


def _findings(findings: "Findings") -> list[str]:
    probes = layout.count(findings.probes, "probe")
    old = findings.scores["old_reader_no_memory"].value
    new = findings.scores["new_reader_no_memory"].value
    lines = [f"On {probes}. With no memory the old reader scores {old:.2f}, and the new {new:.2f}."]

    misses_by_direction = {
        "forward": findings.loss["new_reader_old_store"],
        "backward": findings.loss["old_reader_new_store"],
    }
    leads = []
    for direction, misses_by_stage in misses_by_direction.items():
        if any(misses_by_stage.values()):
            leads.append(f"{direction}, {brief(misses_by_stage)}")
    if leads:
        lines.append(f"Where missed probes seem to be lost: {'; '.join(leads)}.")
    return lines


def _left_out(report: "MigrationReport") -> list[str]:
    if not report.probes_left_out:
        return []
    return [
        f"It was judged without {layout.count(report.probes_left_out, 'probe')} whose evidence has gone or changed."
    ]


def _losses(losses: "list[Loss]") -> str:
    return ", ".join(f"{loss.events:,} {loss.reason}" for loss in losses)


def _refused(step: str, report: "MigrationReport") -> str:
    return layout.block(
        f"{report.migration}: {step} refused",
        *rebuild_text.reasons(report.reasons, "Nothing was switched."),
    )


def _switched(report: "MigrationReport", *more_lines: str) -> str:
    return layout.block(
        f"{report.migration}: {report.store} is at generation {report.generation}, with the reader {report.reader}",
        f"Catching up took {cost_text.spend(report.spent)}.",
        *more_lines,
    )


def _words(name: str) -> str:
    return name.replace("_", " ")
