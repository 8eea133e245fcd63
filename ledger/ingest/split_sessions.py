"""Leave a session's events where the release of storage format 1 has put them.

Asked for subjects by folder, it gave each line to the folder that the agent was in just then. Now a session belongs to
the folder in which it began. A record that the release has recorded goes back to that former subject, and is judged
there. So it is not doubled, and if it was deleted there it stays gone.
"""

from collections import defaultdict

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.ingest import nearby_turns
from sourcekeep.ledger.ingest.nearby_turns import NearbyTurns


def keep_former_subjects(tx: Transaction, tenant: str, records: list[Record]) -> None:
    """Give each record its former subject, if that subject has ever had an event with its id."""
    if not tx.state.upgraded_through:
        return
    by_subject = defaultdict(list)
    for record in records:
        if record.former_subject:
            by_subject[record.former_subject].append(record)
    for subject, own_records in by_subject.items():
        origins = list(map(_places_to_search, own_records))
        stored = nearby_turns.for_subjects(tx, tenant, {subject: origins})[subject]
        for record, origin in zip(own_records, origins, strict=True):
            if _was_recorded(tx, stored, record, origin):
                record.subject = subject


def _places_to_search(record: Record) -> Origin:
    """Return the record's own history and, if a fork would keep its id, the other histories of its time."""
    own_history = Origin(histories=(record.history,))
    if record.time is None or record.origin is None or record.origin.shared_id != record.id:
        return own_history
    return own_history._replace(earliest=record.time, latest=record.time, shared_id=record.id)


def _was_recorded(tx: Transaction, stored: NearbyTurns, record: Record, origin: Origin) -> bool:
    former_id = record.origin.former_id if record.origin else None
    ids = list(filter(None, [record.id, former_id]))
    own_segments = stored.named_by(Origin(histories=origin.histories))
    for segment in (*own_segments, *stored.between(origin.earliest, origin.latest)):
        tags = (tx.ledger.keys.tag(segment.history, event_id) for event_id in ids)
        if any(tag in segment.tags and segment.positions_of(tag) for tag in tags):  # The first test is the quicker.
            return True
    return False
