"""What a rehearsal of a restore found."""

from typing import TYPE_CHECKING

from sourcekeep.api.presenters.layout import block, count

if TYPE_CHECKING:
    from sourcekeep.api.operations.rehearsals import Rehearsal
    from sourcekeep.repair.operations.sample_drills import SampleDrill

_UNITS = (("day", 86400), ("hour", 3600), ("minute", 60))


def rehearsed(report: "Rehearsal") -> str:
    """Say whether the backups would bring the ledger back, how fast, and with what loss."""
    lines = [*_figures(report), *map(_drill, report.drills)]
    if report.error is None:
        return block(f"The rehearsal passed, in {report.seconds:,.1f} s.", *lines)
    next_step = report.error["next_step"]
    if next_step:
        lines.append(f"Next: {next_step}")
    return block("The rehearsal FAILED.", report.error["message"], *lines)


def age(seconds: float) -> str:
    """Return an age in the largest unit of which it has two, such as "36 hours"."""
    for unit, length in _UNITS:
        if seconds >= 2 * length:
            return count(int(seconds // length), unit)
    return count(int(seconds), "second")


def _figures(report: "Rehearsal") -> list[str]:
    if report.restore_seconds is None:
        return []
    lines = [
        f"Data: {report.backup}, {age(report.backup_age_seconds or 0)} old.",
        f"Keys: {report.key_backup}, {age(report.key_backup_age_seconds or 0)} old.",
        f"The restore took {report.restore_seconds:,.1f} s.",
    ]
    if report.verification and report.verification.ok:
        lines.append(f"Verified {count(report.verification.checked.get('events', 0), 'event')}.")
    missing = count(report.events_missing or 0, "event")
    if report.without_journal:
        lines.append(f"The backups lack {missing}, and any that are newer than both: no journal could be read here.")
    else:
        lines.append(f"The backups lack {missing}.")
    return lines


def _drill(drill: "SampleDrill") -> str:
    name = drill.store
    if drill.tenant != "default":
        name += f" (tenant {drill.tenant})"
    if drill.outcome == "passed":
        return f"{name}: a sample was rebuilt, for {count(drill.spent.tokens, 'token')}."

    reason = drill.reasons[0]
    if drill.outcome == "failed":
        return f"{name}: the drill failed. {reason.message}"
    line = f"{name}: not drilled. {reason.message}"
    if reason.code == "no_journal":
        line += f" Next: {reason.next_step}"
    return line
