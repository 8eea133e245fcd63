"""The operation that erases a list of subjects. Its steps are in ledger/deletion/list_erasure.py."""

from collections.abc import Sequence
from dataclasses import replace

from sourcekeep.api.operations import erasures
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.errors import UsageError
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.deletion import list_erasure, other_people
from sourcekeep.ledger.deletion.list_plans import ListOrder
from sourcekeep.ledger.histories import links, selection
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.results import ListErasure, SubjectOutcome

MAX_SUBJECTS = 10_000  # One transaction takes them all, and other writers wait for it.


@operation("erase")
def erase_subjects(
    call: Permitted,
    subjects: Sequence[str],
    *,
    defer: bool = False,
    exact: bool = False,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> ListErasure:
    """Erase each subject as a single erasure would. One whom a hold or policy protects is blocked, and the rest go."""

    names = {call.ledger.keys.subject(call.tenant, name): name for name in _clean(subjects)}
    denials = gate.denied_subjects(call.ledger, call.caller, "erase", names)
    allowed = {subject: name for subject, name in names.items() if subject not in denials}
    order = ListOrder(_selectors(call, allowed), defer=defer, exact=exact)

    effects = erasures.prepare_effects(call.runtime, call.tenant, order=None, dry_run=dry_run)
    report = list_erasure.erase_list(
        call.ledger, call.permit, order, effects, dry_run=dry_run, confirmation=confirmation
    )

    outcomes = {outcome.subject: outcome for outcome in report.subjects}
    for subject, denial in denials.items():
        outcomes[names[subject]] = SubjectOutcome(names[subject], "blocked", reason=denial.message)
    report = replace(report, subjects=[outcomes[name] for name in names.values()])
    return other_people.as_shown_to(call.ledger, call.permit, report)


def _clean(subjects: Sequence[str]) -> list[str]:
    if isinstance(subjects, str):  # It would pass for a list of its letters.
        raise UsageError("The subjects must be a list of names.")
    if not subjects:
        raise UsageError("The list names no subject, so nothing was erased.")
    if len(subjects) > MAX_SUBJECTS:
        raise UsageError(f"A list may have {MAX_SUBJECTS:,} subjects, so nothing was erased.", "split it")
    return [str(selection.clean_name(subject or "", "subject")) for subject in subjects]


def _selectors(call: Permitted, names: dict[bytes, str]) -> list[Selector]:
    """Select each subject as a single erasure does. Policy has more to decide only about those that are linked."""
    with call.ledger.read() as tx:
        people = links.people_of(tx, names)

    selectors = []
    for subject, name in names.items():
        if len(people[subject]) > 1:
            selectors.append(selection.whole_person(call.ledger, call.permit, name))
        else:
            selectors.append(Selector(name))
    return selectors
