"""Migrations as people read them."""

from typing import TYPE_CHECKING, Any

from sourcekeep.api.presenters.rendering import block, count, reasons, spend

if TYPE_CHECKING:
    from sourcekeep.repair.migration.judging import Direction, Findings
    from sourcekeep.repair.migration.reports import MigrationReport
    from sourcekeep.repair.migration.summaries import MigrationView

_NEXT = {"planned": "run", "passed": "cutover"}


def brief(value: Any) -> str:
    """One part of an inventory, in a few words."""
    if not isinstance(value, dict):
        return "none" if value is None else str(value)
    if "fingerprint" in value:
        return f"{value.get('name') or value['model']} ({value['fingerprint']})"
    return ", ".join(f"{name} {each}" for name, each in value.items() if each is not None) or "none"


def migration(view: "MigrationView") -> str:
    differs = [f"{name.replace('_', ' ')}: {brief(view.old[name])} -> {brief(view.new[name])}" for name in view.differs]
    same = [name.replace("_", " ") for name, value in view.old.items() if value and name not in view.differs]
    return block(
        f"{view.name}, revision {view.revision}, of {view.store or 'a removed store'}: {view.state.replace('_', ' ')}",
        *(differs or ["Nothing differs between the two sides."]),
        f"The same on both: {', '.join(same[:-1])}.",
        f"Evidence: {view.evidence['retained']:,} of {view.evidence['required']:,} events ({view.evidence['status']}).",
        f"Probes: {view.probes['count']:,}, over {count(view.probes['histories'], 'history')}.",
        f"Thresholds: {brief(view.thresholds)}.",
        f"The plan {view.fingerprint[:16]} is at index {view.log_index} of the log.",
        view.warning and f"WARNING: {view.warning}",
        *(
            f"Run {number}, of revision {each.revision}, at {each.at}: {each.status} {', '.join(each.reasons)}".strip()
            for number, each in enumerate(view.runs, 1)
        ),
        view.state == "observing" and f"It can be rolled back until {view.observe_until}.",
        view.reversed_for and f"A drill reversed the cutover, for: {', '.join(view.reversed_for)}.",
        view.state in _NEXT and f"Next: sourcekeep migrate {_NEXT[view.state]} {view.name}",
    )


def run(report: "MigrationReport") -> str:
    accepted = ", ".join(f"{loss.events:,} {loss.reason}" for loss in report.accepted_losses)
    return block(
        f"{report.migration}: {report.status}",
        _direction("Forward, the new reader on the old store", report.forward),
        _direction("Backward, the old reader on the new store", report.backward),
        *(_findings(report.findings) if report.findings else []),
        accepted and f"No repair path exists for these events, whose loss was accepted: {accepted}.",
        *reasons(report.reasons, f"Spent {spend(report.spent)}."),
        report.passed and f"Next: sourcekeep migrate cutover {report.migration}",
    )


def switch(step: str, report: "MigrationReport") -> str:
    if not report.passed:
        return block(f"{report.migration}: {step} refused", *reasons(report.reasons, "Nothing was switched."))
    return block(
        f"{report.migration}: {report.store} is at generation {report.generation}, with the reader {report.reader}",
        f"Catching up took {spend(report.spent)}.",
        step == "cutover" and "While 'sourcekeep serve' runs, drills watch it, and a breach takes it back.",
    )


def _direction(called: str, found: "Direction") -> str | None:
    if found.difference is None:
        return None
    change = f"{found.difference.value:+.2f} ({found.difference.low:+.2f} to {found.difference.high:+.2f})"
    return f"{called}: {found.inherited:.2f} against its own {found.baseline:.2f}, {change}: {found.status}."


def _findings(found: "Findings") -> list[str | None]:
    old, new = (found.scores[f"{side}_reader_no_memory"].value for side in ("old", "new"))
    lost = {"forward": found.loss["new_reader_old_store"], "backward": found.loss["old_reader_new_store"]}
    leads = "; ".join(f"{way}, {brief(split)}" for way, split in lost.items() if any(split.values()))
    return [
        f"On {count(found.probes, 'probe')}. With no memory the old reader scores {old:.2f}, and the new {new:.2f}.",
        leads and f"Where missed probes seem to be lost: {leads}.",
    ]
