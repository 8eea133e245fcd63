"""Follow an item back to its source events, or to the receipts that say why they are gone."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from sqlalchemy import select
from sqlmodel import col

from sourcekeep import results
from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.histories import segments, visibility
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.reading import opening

_DELETION_KINDS = {"erased": "erasure", "restricted": "erasure", "expired": "sweep"}  # by the fate that they cause


@dataclass(frozen=True)
class ReceiptRef:
    """Names the receipt of a deletion."""

    id: str
    kind: str  # erasure or sweep
    requested: str


@dataclass(frozen=True)
class TracedEvent:
    """A cited event, and what has become of it."""

    history: str
    id: str
    fate: str  # retained, unreadable, unknown, or the verdict's reason for its loss
    event: results.Event | None  # One that is not retained is given only if a hold keeps it, for the purpose legal.
    receipts: list[ReceiptRef]


def trace(ledger: Ledger, permit: Permit, subject: str, cited: Sequence[tuple[str, str]]) -> list[TracedEvent]:
    """Return each cited event, or say why it is gone. A citation is a history and an event's id."""

    def read(tx: Transaction) -> list[TracedEvent]:
        return [_trace_event(tx, permit, subject, history, event_id) for history, event_id in cited]

    return audited_reads.read_content(ledger, permit, subject, read, selector="event")


def receipts_about(ledger: Ledger, permit: Permit, subject: str) -> list[ReceiptRef]:
    """Return the receipts of the deletions that reached the subject's own histories, oldest first."""
    with ledger.read() as tx:
        subject_hash = ledger.keys.subject(permit.tenant, subject)
        own_segments = segments.in_scope(tx, permit.tenant, subject_hash)
        return _receipts_touching(tx, permit.tenant, own_segments)


def _trace_event(tx: Transaction, permit: Permit, subject: str, history: str, event_id: str) -> TracedEvent:
    keys = tx.ledger.keys
    tenant = permit.tenant
    of_history = segments.in_scope(tx, tenant, keys.subject(tenant, subject), keys.name(tenant, history))
    tag = keys.tag(keys.history(tenant, subject, history), event_id)

    # An id that was lost, or whose person started afresh, may have been recorded again. The last is in force.
    with_tag = (segment for segment in reversed(of_history) if segment.positions_of(tag))
    segment = next(with_tag, None)
    if segment is None:
        return TracedEvent(history=history, id=event_id, fate="unknown", event=None, receipts=[])
    position = segment.positions_of(tag).bit_length() - 1
    mask = 1 << position

    event = None
    readable = opening.readable(tx, [segment], permit.sees_held)
    if readable[segment.id] & mask:
        opened = opening.open_events(tx, [(segment, mask)], visibility.corrected_events(of_history), original=False)
        event = next(iter(opened.events), None)

    reasons = segment.gone(tx.now, mask)
    if reasons:
        fate = next(iter(reasons))
    elif event:
        fate = "retained"
    else:
        fate = "unreadable"
    receipts = _receipts_explaining(tx, segment, fate)
    return TracedEvent(history=history, id=event_id, fate=fate, event=event, receipts=receipts)


def _receipts_explaining(tx: Transaction, segment: Segment, fate: str) -> list[ReceiptRef]:
    if fate not in _DELETION_KINDS:
        return []
    touching = _receipts_touching(tx, segment.tenant, [segment])
    of_that_kind = [receipt for receipt in touching if receipt.kind == _DELETION_KINDS[fate]]
    if of_that_kind or segment.source_kept:
        return of_that_kind
    return touching  # A hold may have kept an expired event from the sweep until an erasure took it.


def _receipts_touching(tx: Transaction, tenant: str, wanted: Collection[Segment]) -> list[ReceiptRef]:
    """Return the receipts of the deletions that touched any of the segments, oldest first.

    A segment names only the last deletion that touched it; the earlier ones name the segment.
    """
    touched_ids = {segment.id for segment in wanted if segment.deletion}
    if not touched_ids:
        return []
    last_deletions = {segment.deletion for segment in wanted}
    query = (
        select(col(Deletion.id), col(Deletion.segments))
        .where(col(Deletion.tenant) == tenant)
        .order_by(col(Deletion.version))
    )
    deletion_ids = []
    with queries.stream(tx.db, query) as rows:
        for deletion_id, named_segments in rows:
            if deletion_id in last_deletions or not touched_ids.isdisjoint(named_segments["ids"]):
                deletion_ids.append(deletion_id)

    receipts = []
    for deletion_id in deletion_ids:
        statement = guarded.rows(tx, Deletion, Deletion.id == deletion_id)[0].statement
        receipts.append(ReceiptRef(id=statement["id"], kind=statement["kind"], requested=statement["requested"]))
    return receipts
