"""The erasure of a list of subjects."""

from collections import Counter

from sourcekeep.api.presenters import subject_text, verdict_text
from sourcekeep.api.presenters.layout import block, count, table
from sourcekeep.results import HOW_TO_PURGE, ListErasure, SubjectOutcome


def list_erasure(report: ListErasure) -> str:
    """Tabulate each subject's outcome, and then say what that comes to."""
    header = ["SUBJECT", "WOULD BE" if report.dry_run else "OUTCOME", "EVENTS", "RECEIPT", "NOTE"]
    rows = table(header, map(_row, report.subjects), "")

    verb = "This would erase" if report.dry_run else "Erased"
    outcomes = Counter(subject.outcome for subject in report.subjects)
    tally = ", ".join(f"{number:,} {outcome}" for outcome, number in outcomes.most_common())
    destroyed = f"{count(report.events, 'event')} and {count(report.items, 'item')}"
    headline = f"{verb} {destroyed}. Of {count(len(report.subjects), 'subject')}: {tally}."

    lines = []
    if report.others:
        histories = count(len(report.others), "history")
        lines.append(f"That includes {histories} of people who are not on the list, also about those who are.")
        lines += [f"  {subject_text.other_history(history)}" for history in report.others]
    if report.dry_run:
        for left in report.adopted:
            items = count(left.items, "item")
            lines.append(f"The adopted store '{left.store}' would still hold {items} drawn from it. {HOW_TO_PURGE}")
    lines += verdict_text.changes(report.stores)
    lines += [f"INCOMPLETE: {cause}" for cause in report.incomplete]
    if outcomes["blocked"]:
        lines.append("With --defer, what a hold or a minimum blocks is restricted now, and erased once it is free.")
    return f"{rows}\n\n{block(headline, *lines)}"


def note(subject: SubjectOutcome) -> str:
    """Say what a reader must know about one subject, beyond the outcome."""
    notes = []
    if subject.reason:
        notes.append(subject.reason)
    elif subject.holds:
        notes.append(f"The hold {', '.join(subject.holds)} keeps {count(subject.deferred, 'event')} for now.")
    elif subject.deferred:
        notes.append(f"Policy keeps {count(subject.deferred, 'event')} for now.")
    if subject.outcome == "unknown":
        notes.append("Nothing is held under that name; check its spelling.")
    if subject.linked:
        notes.append(f"With the linked subjects {', '.join(subject.linked)}.")
    if subject.similar_subjects:
        notes.append(f"Not erased, under a similar name: {', '.join(subject.similar_subjects)}.")
    return " ".join(notes)


def _row(subject: SubjectOutcome) -> list[object]:
    receipt_id = subject.receipt["id"] if subject.receipt else None
    return [subject.subject, subject.outcome, subject.events, receipt_id, note(subject)]
