"""Keep the orphans that a user dropped gone, whichever generation a rollback or a restore returns to."""

from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import memory, segments


def remove_before(tx: Transaction, dropping: Generation) -> None:
    """Take the orphans that a generation dropped out of all its store's earlier ones. It is safe to repeat."""
    earlier_generations = guarded.rows(
        tx,
        Generation,
        Generation.store == dropping.store,
        col(Generation.number) < dropping.number,
        ~col(Generation.pruned),
    )
    for generation in earlier_generations:
        segment_ids = _orphaned_segments(tx, generation, dropping.created)
        if segment_ids:
            _remove_rows(tx, generation, segment_ids)


def _orphaned_segments(tx: Transaction, generation: Generation, dropped_at: float) -> list[int]:
    """Return the ids of the segments whose items in this generation were readable orphans at that time.

    What no reader could see was not dropped: a hold may be why it is kept.
    """
    headers = {header.segment: header for header in memory.headers(tx, Memory.generation == generation.id)}
    orphaned = []
    for segment in segments.by_id(tx, headers):
        source_expired = segment.source_deadline <= dropped_at
        if source_expired and headers[segment.id].readable(segment, dropped_at):
            orphaned.append(segment.id)
    return orphaned


def _remove_rows(tx: Transaction, generation: Generation, segment_ids: list[int]) -> None:
    for batch in batching.batches(segment_ids):
        queries.remove(tx.db, Memory, Memory.generation == generation.id, col(Memory.segment).in_(batch))
    for segment_id in segment_ids:
        generation.manifest.pop(str(segment_id), None)
    guarded.save(tx, generation)
