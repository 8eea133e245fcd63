"""Work out what an erasure request would erase: by its names if they are on record, and otherwise by its hashes.

A request holds only keyed hashes. Its names are read from the labels of what it would erase, and go with them.
"""

from typing import NamedTuple

from sourcekeep.errors import UsageError
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import ErasureRequestRow
from sourcekeep.ledger.deletion import erasure_plans
from sourcekeep.ledger.deletion.plans import Plan, SelectedEvents
from sourcekeep.ledger.histories import events, links, segments, spellings
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.selection import Selector


class RequestNames(NamedTuple):
    """The names in a request. Each is None if no label gives it, or if the request has none."""

    subject: str | None
    history: str | None


def selector_of(tx: Transaction, request: ErasureRequestRow, subject: str | None) -> Selector | None:
    """Return what to erase for a request, or None if its names are not on record.

    `subject` is the name as the reviewer gave it, which serves where no label does.
    """
    if subject is not None and tx.ledger.keys.subject(request.tenant, subject) != request.subject:
        raise UsageError("That request is about another subject.", "sourcekeep erasure-request list --subject NAME")
    kept = kept_segments(tx, request)
    names = read_names(tx, request, kept)
    subject = names.subject or subject or _name_from_link(tx, request)
    if subject and (names.history or not request.name):
        return Selector(subject, names.history)
    return None


def person_of(tx: Transaction, request: ErasureRequestRow) -> links.Names:
    """Return the request's subject and, if it is for all of their histories, the subjects that are linked to it."""
    named: links.Names = {request.subject: None}
    if request.name:
        return named
    return named | links.linked_to(tx, request.subject)


def plan_by_hashes(tx: Transaction, request: ErasureRequestRow, *, defer: bool, exact: bool) -> Plan:
    """Plan the erasure for a request that has no selector, as erasure_plans.plan_erasure would by its names."""
    plan = Plan.start(tx, request.tenant, request.subject)
    person = person_of(tx, request)
    if not exact:
        plan.similar_subjects = similar_subjects(tx, request)

    if request.name:
        named = kept_segments(tx, request)
        plan.shared_by_others = [segment for segment in named if segment.subject != request.subject]
    else:
        named = segments.about_person(tx, request.tenant, person)
    selected = [SelectedEvents(segment, segment.all_events) for segment in named]
    if not request.name:
        erasure_plans.note_person(plan, person, selected)

    erasure_plans.take(plan, selected, set(person), defer=defer)
    return plan


def is_met_by(request: ErasureRequestRow, plan: Plan) -> bool:
    """Return whether an erasure of subjects or of a history, which is not yet saved, does all that a request asks."""
    if plan.similar_subjects:
        return False
    if request.subject in plan.person:
        return bool(request.name) or not plan.links_left
    if not request.name or not any(segment.name == request.name for segment in plan.after.values()):
        return False

    afterwards = [plan.after.get(segment.id, segment) for segment in kept_segments(plan.tx, request)]
    return bool(afterwards) and all(segment.doomed or not segment.kept for segment in afterwards)


def kept_segments(tx: Transaction, request: ErasureRequestRow) -> list[Segment]:
    """Return the segments that the request names, and that still have a key.

    A history that it names is the subject's own or, if they have none of that name, one that is about them.
    """
    kept = [segment for segment in segments.about_subject(tx, request.tenant, request.subject) if segment.kept]
    if not request.name:
        return kept
    named = [segment for segment in kept if segment.name == request.name]
    own = [segment for segment in named if segment.subject == request.subject]
    return own or named


def read_names(tx: Transaction, request: ErasureRequestRow, kept: list[Segment]) -> RequestNames:
    """Read the request's names from the first of the subject's own segments whose label opens."""
    for segment in kept:
        if segment.subject != request.subject:
            continue
        label = events.labels(tx, [segment]).get(segment.id)
        if label and request.name:
            return RequestNames(label.subject, label.history)
        if label:
            return RequestNames(label.subject, history=None)
    return RequestNames(subject=None, history=None)


def name_elsewhere(tx: Transaction, request: ErasureRequestRow, kept: list[Segment]) -> str | None:
    """Return the name of a subject who has no label, if a link or another person's history still tells it."""
    return _name_from_link(tx, request) or spellings.recover_names(tx, request.tenant, kept).get(request.subject)


def similar_subjects(tx: Transaction, request: ErasureRequestRow) -> list[str]:
    """Return the other spellings of the request's subject under which data is kept."""
    return spellings.other_spellings_by_hash(tx, request.tenant, request.subject, request.folded, request.name)


def scope(request: ErasureRequestRow) -> str:
    """Return whether the request is for a "history" or for a whole "subject"."""
    if request.name:
        return "history"
    return "subject"


def _name_from_link(tx: Transaction, request: ErasureRequestRow) -> str | None:
    """Return a name of the person whom a request is for as a whole. Any of them selects all that person's subjects."""
    if request.name:
        return None
    rows = links.rows_of_person(tx, request.subject)
    rows.sort(key=lambda row: row.subject != request.subject.hex())
    return next(filter(None, links.names_in(tx, rows).values()), None)
