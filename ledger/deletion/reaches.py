"""Work out which items of an outside place one erasure can concern, so that the place need not be read whole.

A reach holds names in plain text, so it is never stored. Whoever takes up an erasure later has none, and reads it all.
"""

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Reach
from sourcekeep.ledger.deletion import sink_marks
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.plugins import Concern

_MAX_TERMS = 200  # Beyond this many names and marks, a question costs more than it saves.


def of_erasure(plan: Plan, selector: Selector) -> Reach | None:
    """Return an erasure's reach, or None if that cannot be put as a short question.

    Call it in the transaction that commits the plan, and before the commit, which destroys the names.
    """
    tx = plan.tx
    names = subject_names(tx, plan.tenant, selector)
    if names is None or not plan.subjects() <= names.keys():
        return None

    # To erase a correction can change which events are in view anywhere in its history.
    histories = segments.for_histories(tx, {segment.history for segment in plan.after.values()})
    segment_ids = {segment.id for history in histories.values() for segment in history} | plan.pooled.keys()
    if len(names) + len(segment_ids) > _MAX_TERMS:
        return None

    return Reach(
        concern=Concern(frozenset(names.values()), frozenset(map(sink_marks.prefix_of, segment_ids))),
        subjects=frozenset(names),
        is_one_whole_subject=selector.kind == "subject" and len(names) == 1,
        epoch_before=tx.epoch(plan.tenant),
        epoch=tx.version,
    )


def subject_names(tx: Transaction, tenant: str, selector: Selector) -> dict[bytes, str] | None:
    """Return the name of each subject whose histories a selector reaches, by its keyed hash.

    Return None if a name is no longer on record or cannot be put in a query, or if there are too many.
    """
    person = selector.person(tx, tenant)
    names = {subject: name for subject, name in person.items() if name}
    if selector.subject and not selector.history:
        selected = segments.about_person(tx, tenant, person)
    else:
        selected = selector.find(tx, tenant)

    unnamed = {*person, *(segment.subject for segment in selected)} - names.keys()
    if len(unnamed) > _MAX_TERMS:
        return None
    labelled = {segment.subject: segment for segment in selected if segment.subject in unnamed and segment.kept}
    for label in events.labels(tx, list(labelled.values())).values():
        names[tx.ledger.keys.subject(tenant, label.subject)] = label.subject

    if unnamed <= names.keys() and all(name.isprintable() for name in names.values()):
        return names
    return None
