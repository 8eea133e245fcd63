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
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.reading import reading


@dataclass(frozen=True)
class ReceiptRef:
    id: str
    kind: str  # erasure or sweep
    requested: str


@dataclass(frozen=True)
class Source:
    history: str
    id: str
    fate: str  # retained, unreadable, unknown, or the verdict's reason for its loss
    event: results.Event | None  # one that is not retained is given only if a hold keeps it, for the purpose legal
    receipts: list[ReceiptRef]


def trace(ledger: Ledger, permit: Permit, subject: str, cited: Sequence[tuple[str, str]]) -> list[Source]:
    """`cited` has the history and id of each event."""

    def read(tx: Transaction) -> list[Source]:
        return [_source(tx, permit.tenant, subject, history, event_id, permit.sees_held) for history, event_id in cited]

    return audited_reads.read_content(ledger, permit, subject, read, selector="event")


def receipts_about(ledger: Ledger, permit: Permit, subject: str) -> list[ReceiptRef]:
    """Of the deletions that took or restricted anything of the subject's own histories, oldest first."""
    with ledger.read() as tx:
        found = segments.in_scope(tx, permit.tenant, ledger.keys.subject(permit.tenant, subject))
        return _receipts(tx, permit.tenant, found)


def _source(tx: Transaction, tenant: str, subject: str, history: str, event_id: str, sees_held: bool) -> Source:
    keys = tx.ledger.keys
    found = segments.in_scope(tx, tenant, keys.subject(tenant, subject), keys.name(tenant, history))
    tag = keys.tag(keys.history(tenant, subject, history), event_id)
    # An id that was lost, or whose person started afresh, may have been recorded again. The last is in force.
    segment = next((each for each in reversed(found) if each.positions_of(tag)), None)
    if segment is None:
        return Source(history, event_id, "unknown", None, [])
    position = segment.positions_of(tag).bit_length() - 1
    shown = reading.readable(tx, tenant, [segment], sees_held)[segment.id] & 1 << position
    event = _event(tx, segment, shown, segments.corrected(found).get(segment.id, 0)) if shown else None
    fate = next(iter(segment.gone(tx.now, 1 << position)), "retained" if event else "unreadable")
    kind = {"erased": "erasure", "restricted": "erasure", "expired": "sweep"}.get(fate)
    touching = _receipts(tx, tenant, [segment]) if kind else []
    # A hold may have kept an expired event from the sweep until an erasure took it.
    receipts = [each for each in touching if each.kind == kind] or ([] if segment.source_kept else touching)
    return Source(history, event_id, fate, event, receipts)


def _event(tx: Transaction, segment: Segment, mask: int, corrected: int) -> results.Event | None:
    [opened] = events.open_segments(tx, [(segment, mask)])
    if opened.label is None or not opened.events:
        return None
    return reading.event_view(opened.label, opened.events[0], corrected, original=False)


def _receipts(tx: Transaction, tenant: str, found: Collection[Segment]) -> list[ReceiptRef]:
    """A segment names only the last deletion that touched it; the earlier ones name the segment."""
    ids, last = {segment.id for segment in found if segment.deletion}, {segment.deletion for segment in found}
    if not ids:
        return []
    query = select(col(Deletion.id), col(Deletion.segments)).where(col(Deletion.tenant) == tenant)
    with queries.stream(tx.db, query.order_by(col(Deletion.version))) as rows:
        named = [each for each, touched in rows if each in last or not ids.isdisjoint(touched["ids"])]
    statements = (guarded.rows(tx, Deletion, Deletion.id == each)[0].statement for each in named)
    return [ReceiptRef(each["id"], each["kind"], each["requested"]) for each in statements]
