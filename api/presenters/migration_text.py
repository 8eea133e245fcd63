"""Write migrations and their reports as text for people."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from sourcekeep.api.presenters import cost_text, layout, rebuild_text

if TYPE_CHECKING:  # The command line imports this module at start-up, and these are slow to load.
    from sourcekeep.repair.migration.comparisons import Comparison
    from sourcekeep.repair.migration.judging import TagResult
    from sourcekeep.repair.migration.reports import MigrationReport
    from sourcekeep.repair.migration.summaries import MigrationView
    from sourcekeep.results import Loss

_NEXT_COMMAND_BY_STATUS = {"planned": "run", "interrupted": "run", "passed": "cutover"}
_TITLES = {
    "forward": "Forward, the new reader on the old store against the new store",
    "backward": "Backward, the old reader on the new store against the old store",
    "quality": "Quality, the new reader against the old, each on its own store",
    "retrieval": "Retrieval, the new embedder against the old",
    "vector_retrieval": "Retrieval by vectors alone, the new embedder against the old",
}
# The readings whose misses a run's text explains, by what its plan is judged on.
_MISSES_SHOWN = {
    "directions": {
        "forward": "new_reader_old_store",
        "backward": "old_reader_new_store",
        "new side": "new_reader_new_store",
    },
    "readers": {"new reader": "new_reader_new_store", "old reader": "old_reader_old_store"},
}


def migration(view: "MigrationView") -> str:
    """Return a migration's plan, its runs, and what can be done with it next."""
    store = view.store or "a removed store"
    evidence = view.evidence
    histories = layout.count(view.probes["histories"], "history")

    headline = f"{view.name}, revision {view.revision}, of {store}: {_words(view.status)}"
    lines = [
        *_differences(view),
        f"The same on both: {_parts_in_common(view)}.",
        f"Evidence: {evidence['retained']:,} of {evidence['required']:,} events ({evidence['status']}).",
        f"Probes: {view.probes['count']:,}, over {histories}.",
        _planned_tags(view),
        f"Thresholds: {brief(view.thresholds)}.",
        f"The plan {view.fingerprint[:16]} is at index {view.log_index} of the log.",
    ]
    if view.judged_on == "retrieval":
        lines.append("It is judged on retrieval, with no reader.")
    if view.warning:
        lines.append(f"WARNING: {view.warning}")
    for number, past_run in enumerate(view.runs, 1):
        result = f"{past_run.status} {', '.join(past_run.reasons)}".strip()
        lines.append(f"Run {number}, of revision {past_run.revision}, at {past_run.at}: {result}")
    if view.state == "observing":
        lines.append(f"It can be rolled back until {view.observe_until}.")
    if view.reversed_for:
        lines.append(f"A drill reversed the cutover, for: {', '.join(view.reversed_for)}.")
    lines += rebuild_text.reasons(view.reasons)
    if view.status in _NEXT_COMMAND_BY_STATUS:
        lines.append(f"Next: sourcekeep migrate {_NEXT_COMMAND_BY_STATUS[view.status]} {view.name}")
    return layout.block(headline, *lines)


def migration_list(views: "list[MigrationView]") -> str:
    """Return a table with a row for each migration."""
    header = ["MIGRATION", "REVISION", "STORE", "STATUS", "RUNS", "OBSERVED UNTIL"]
    rows = [
        (view.name, view.revision, view.store, _words(view.status), len(view.runs), view.observe_until)
        for view in views
    ]
    return layout.table(header, rows, "There are none. See: sourcekeep migrate plan --help")


def run(report: "MigrationReport") -> str:
    """Return the result of a run, in all and for each tag, with the reasons why it did not pass."""
    headline = f"{report.migration}: {report.status}"
    lines = [f"{comparison_title(each.name)}: {_comparison(each)}." for each in report.comparisons]
    lines += [_tag(result) for result in report.tags]
    if report.findings:
        lines += _findings(report)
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


def comparison_title(name: str) -> str:
    """Say what one of a run's comparisons holds against what."""
    return _TITLES[name]


def brief(part: Any) -> str:
    """Return one part of an inventory, or any other flat mapping, in a few words."""
    if part is None:
        return "none"
    if not isinstance(part, dict):
        return str(part)
    if "fingerprint" in part:  # It is a model or an embedding space.
        name = part.get("name") or part["model"]
        return f"{name} ({part['fingerprint']})"
    pairs = [layout.setting(name, value) for name, value in part.items() if value is not None]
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


def _planned_tags(view: "MigrationView") -> str:
    if not view.tags:
        return ""
    counts = [f"{tag} {probes:,}" for tag, probes in view.tags.items()]
    return f"Probes by tag: {', '.join(counts)}."


def _comparison(comparison: "Comparison") -> str:
    difference = comparison.difference
    change = f"{difference.value:+.2f} ({difference.low:+.2f} to {difference.high:+.2f})"
    return f"{_scores(comparison)}, {change}: {comparison.status}"


def _scores(comparison: "Comparison") -> str:
    return f"{comparison.score:.2f} against {comparison.baseline:.2f}"


def _tag(result: "TagResult") -> str:
    scores = ", ".join(f"{_words(each.name)} {_scores(each)}" for each in result.comparisons)
    line = f"Tag {result.tag}, {layout.count(result.probes, 'probe')}: {scores}: {result.status}."
    if result.loss and any(result.loss.values()):
        line += f" The new side's misses: {brief(result.loss)}."
    return line


def _findings(report: "MigrationReport") -> list[str]:
    findings = report.findings
    assert findings is not None
    probes = layout.count(findings.probes, "probe")
    if report.judged_on == "retrieval":
        return [f"On {probes}, with no reader."]

    old = findings.scores["old_reader_no_memory"].value
    new = findings.scores["new_reader_no_memory"].value
    lines = [f"On {probes}. With no memory the old reader scores {old:.2f}, and the new {new:.2f}."]
    leads = []
    for title, cell in _MISSES_SHOWN[report.judged_on].items():
        misses_by_stage = findings.loss[cell]
        if any(misses_by_stage.values()):
            leads.append(f"{title}, {brief(misses_by_stage)}")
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
    headline = f"{report.migration}: {report.store} is at generation {report.generation}"
    if report.reader:
        headline += f", with the reader {report.reader}"
    return layout.block(headline, f"Catching up took {cost_text.spend(report.spent)}.", *more_lines)


def _words(name: str) -> str:
    return name.replace("_", " ")
