"""People: their subjects and links, and whom else an erasure or an export concerns."""

from sourcekeep.api.presenters.layout import count, one_line
from sourcekeep.results import LINKS_LEFT, Erasure, OtherHistory


def reach_of_erasure(report: Erasure) -> list[str]:
    """Return lines that name the linked subjects and the other people's histories that an erasure takes in."""
    lines = []
    if report.linked:
        lines.append(f"That includes the same person's linked subjects: {_names(report.linked)}.")
    if report.links_left and report.dry_run:
        lines.append(LINKS_LEFT)
    if report.others_histories:
        histories = count(report.others_histories, "history")
        lines.append(f"That includes {histories} of other people, also about this subject.")
        lines += [f"  {other_history(history)}" for history in report.others]
    return lines


def other_history(history: OtherHistory) -> str:
    """Name one history of another person's, as far as the caller may be told."""
    name = "another person's history"
    if history.subject:
        name = one_line(f"{history.subject}/{history.history}")
    return f"{history.id}  {name}, {count(history.events, 'event')}"


def _names(names: list[str]) -> str:
    return ", ".join(map(one_line, names))
