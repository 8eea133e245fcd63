"""Keep the orphans that a user dropped gone, whichever generation a rollback or a restore returns to."""

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import manifests, segments
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.segment_state import Segment


def remove_before(tx: Transaction, dropping: Generation) -> None:
    """Take the orphans that a generation dropped out of all its store's earlier ones. It is safe to repeat."""
    assert dropping.number is not None
    given_up = []
    for generation in manifests.with_items(tx, dropping.store):
        if generation.number is None or generation.number >= dropping.number:
            continue
        manifest = Manifest(generation)
        orphaned = _orphaned_segments(tx, manifest, dropping.created)
        if orphaned:
            given_up.append(generation.manifest)
            manifest.replace(tx, orphaned, listings={})
            guarded.save(tx, generation)
    manifests.release(tx, dropping.store, given_up)


def _orphaned_segments(tx: Transaction, manifest: Manifest, dropped_at: float) -> dict[int, Segment]:
    """Return, by id, the segments whose items in a generation were readable orphans at that time.

    What no reader could see was not dropped: a hold may be why it is kept.
    """
    listed = segments.by_id(tx, manifest.all_listings(tx))
    overdue = {segment.id: segment for segment in listed if segment.source_deadline <= dropped_at}
    rows = manifest.rows(tx, overdue.values())
    return {row.segment: overdue[row.segment] for row in rows if row.readable(overdue[row.segment], dropped_at)}
