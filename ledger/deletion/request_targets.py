"""Work out what an erasure request would erase, and settle one that would erase nothing.

A request holds only keyed hashes. Its names are read from the labels of what it would erase, and go with them.
"""

from typing import NamedTuple

from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import ErasureRequestRow
from sourcekeep.ledger.deletion import committing, erasure_plans, resuming
from sourcekeep.ledger.deletion.committing import Origin
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import events, links, segments, spellings, tombstones
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.results import Receipt


class RequestNames(NamedTuple):
    """The names in a request. Each is None if no label gives it, or if the request has none."""

    subject: str | None
    history: str | None


def selector_of(tx: Transaction, request: ErasureRequestRow, subject: str | None) -> Selector | None:
    """Return what to erase for a request, or None if nothing is kept and its names are unknown.

    `subject` is the name as the reviewer gave it, which serves where no label does.
    """
    if subject is not None and tx.ledger.keys.subject(request.tenant, subject) != request.subject:
        raise UsageError("That request is about another subject.", "sourcekeep erasure-request list --subject NAME")
    kept = kept_segments(tx, request)
    names = read_names(tx, request, kept)
    subject = names.subject or subject or _name_from_link(tx, request)
    if subject and (names.history or not request.name):
        return Selector(subject, names.history)
    if not kept:
        return None

    message = "Data is held about this request's subject, but no label gives the name: it is in histories of others."
    if request.name:
        raise Conflict(message, "erase that history under its own subject, then carry this out")
    raise Conflict(message, "name them with --subject")


def erase_nothing(ledger: Ledger, permit: Permit, request: ErasureRequestRow, *, exact: bool) -> Receipt:
    """Commit and finish an erasure of no segments, for a request that has no selector.

    It gives a receipt, purges the sinks, and leaves a tombstone for what may yet arrive from a spool.
    """
    with ledger.write() as tx:
        tombstones.leave(tx, [request.history or request.subject])
        plan = Plan.start(tx, request.tenant, request.subject)
        if not exact:
            plan.similar_subjects = similar_subjects(tx, request)
        erasure_plans.refuse_if_held_in_sinks(plan, {request.subject})
        receipt_id = committing.commit(plan, permit, "erasure", request.subject.hex(), Origin(selector=scope(request)))
    [receipt] = resuming.finish(ledger, request.tenant, [receipt_id])
    return receipt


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
    return next(filter(None, (links.name_in(tx, row) for row in rows)), None)
