"""Make segments that have no events, to hold content that has no source: imported memory, and users' probes.

Such a segment has a memory key and no source key. Through it the content gets a subject, a class and deadlines, and so
is erased and expires as all other memory does.
"""

from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.keys.sealing import new_key


def create_sourceless(tx: Transaction, like: Segment, subject: str) -> Segment:
    """Save and return a sourceless segment that has the subject and class of `like`, and expires with its source.

    `subject` is the name of that subject.
    """
    segment = Segment(
        id=0,
        tenant=like.tenant,
        subject=like.subject,
        history=tx.ledger.keys.hash("sourceless", like.tenant, subject),
        name=b"",
        retention=like.retention,
        terms=like.terms,
        first_time=int(tx.now),
        last_time=int(tx.now),
        source_deadline=like.source_deadline,
        memory_deadline=like.source_deadline,
    )
    mark_sourceless(tx, segment)
    save_sourceless(tx, [(segment, Label(subject, history=""))])
    return segment


def mark_sourceless(tx: Transaction, segment: Segment) -> Segment:
    """Mark a new segment as one that is recorded now and will never have events, and return it."""
    segment.source_kept = False
    segment.closed = True
    segment.first_recorded = int(tx.now)
    segment.last_recorded = int(tx.now)
    return segment


def save_sourceless(tx: Transaction, labelled: list[tuple[Segment, Label]]) -> None:
    """Give each new segment its id and its one key, and save it. The caller must have set the deadlines."""
    for tenant in {segment.tenant for segment, _ in labelled}:
        tenants.require_open(tx, tenant)

    segment_ids = segments.new_ids(tx)
    keys = {}
    for segment, label in labelled:
        segment.id = next(segment_ids)
        segment.folded = tx.ledger.keys.folded(segment.tenant, label.subject)
        key = new_key()
        keys[segment.memory_key] = key
        segment.memory_label = events.seal_memory_label(segment, key, label)
    tx.ledger.keystore.put(keys)  # A key is durable before its rows.
    segments.save(tx, [segment for segment, _ in labelled])
