"""People: their subjects and links, and whom else an erasure or an export concerns."""

from typing import TYPE_CHECKING

from sourcekeep.api.presenters.layout import block, count, one_line, table
from sourcekeep.results import LINKS_LEFT, Erasure, Hold, Linked, OtherHistory, Person, Unlinked

if TYPE_CHECKING:
    from sourcekeep.ledger.reading.subject_listing import SubjectPage
    from sourcekeep.repair.operations.export_gaps import Omission
    from sourcekeep.repair.operations.exports import SubjectExport

_HOW_TO_INCLUDE = {
    "held": "--purpose legal adds it.",
    "other_people": "--include ID adds one, and --include-others adds all:",
    "adopted": "To have them in exports: sourcekeep store set STORE --keep-copy",
    "outdated": "The next repair replaces them.",
    "unreadable": "Next: sourcekeep verify",
}


def subject_table(page: "SubjectPage") -> str:
    """Tabulate people, with what is kept about them and until when."""
    header = ["SUBJECT", "LINKED", "HISTORIES", "EVENTS", "FIRST EXPIRY", "LAST EXPIRY", "HOLDS"]
    lines = [table(header, map(_person_row, page.subjects), "No subject was found.")]
    if page.next_cursor:
        last = page.skipped + len(page.subjects)
        lines.append(f"{page.skipped + 1:,} to {last:,} of {page.total:,}. For more, add: --cursor {page.next_cursor}")
    if page.unreadable:
        lines.append(f"WARNING: the names of {count(page.unreadable, 'subject')} did not open. Next: sourcekeep verify")
    return "\n".join(lines)


def linked(report: Linked) -> str:
    """Say which subjects are now one person, and which of them may be misspelt."""
    lines = ["A hold, an export or an erasure of any of them covers them all."]
    if report.empty:
        lines.append(f"Nothing is kept under {_names(report.empty)}; check the spelling.")
    return block(f"These are one person: {_names(report.subjects)}.", *lines)


def unlinked(report: Unlinked) -> str:
    """Say which link was undone, and which holds that narrows."""
    lines = [f"The hold {hold_id} now covers only the side that it was placed on." for hold_id in report.holds]
    return block(f"{one_line(report.subject)} is no longer linked to {_names(report.others)}.", *lines)


def new_hold(hold: Hold) -> str:
    """Say that a hold is in force, and which linked subjects it covers."""
    return block(f"The hold {hold.id} is in force.", including_linked(hold.linked))


def including_linked(names: list[str]) -> str:
    """Return a line that names the linked subjects which an act takes in. It is empty if there are none."""
    if not names:
        return ""
    return f"That includes the same person's linked subjects: {_names(names)}."


def export_gaps(export: "SubjectExport") -> str:
    """Say what an export that is not complete lacks, and how to add it."""
    lines = []
    for omission in export.lacks:
        lines.append(f"{omitted(omission)} {_HOW_TO_INCLUDE.get(omission.reason, '')}".rstrip())
        if omission.reason == "other_people":
            lines += [f"  {other_history(history)}" for history in export.others if history.id not in export.included]
    return block("WARNING: the export is incomplete.", *lines)


def omitted(omission: "Omission") -> str:
    """Say what an export leaves out, with how much that is."""
    amounts = {"event": omission.events, "item": omission.items}
    counted = [count(number, noun) for noun, number in amounts.items() if number]
    if not counted:
        return omission.message
    return f"{omission.message} That is {' and '.join(counted)}."


def reach_of_erasure(report: Erasure) -> list[str]:
    """Return lines that name the linked subjects and the other people's histories that an erasure takes in."""
    lines = []
    if report.linked:
        lines.append(including_linked(report.linked))
    if report.links_left and report.dry_run:
        lines.append(LINKS_LEFT)
    if report.others_histories:
        histories = count(report.others_histories, "history")
        lines.append(f"That includes {histories} of other people, also about this subject.")
        lines += [f"  {other_history(history)}" for history in report.others]
    return lines


def _person_row(person: Person) -> list[object]:
    histories = f"{person.histories:,}"
    if person.others_histories:
        histories += f" (and {person.others_histories:,} of others)"
    deadlines: list[str | None] = [None, None]
    if person.kept:
        deadlines = [person.first_deadline or "never", person.last_deadline or "never"]
    return [person.subject, ", ".join(person.linked), histories, person.events, *deadlines, " ".join(person.holds)]


def other_history(history: OtherHistory) -> str:
    """Name one history of another person's, as far as the caller may be told."""
    name = "another person's history"
    if history.subject:
        name = one_line(f"{history.subject}/{history.history}")
    return f"{history.id}  {name}, {count(history.events, 'event')}"


def _names(names: list[str]) -> str:
    return ", ".join(map(one_line, names))
