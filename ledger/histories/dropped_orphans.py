"""Orphans that a user dropped stay gone, whichever generation a rollback or a restore returns to."""

from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import memory, segments


def remove_before(tx: Transaction, dropping: Generation) -> None:
    """Take the orphans that a generation dropped out of all its store's earlier ones. It is safe to repeat."""
    dropped_at = dropping.created
    earlier = Generation.store == dropping.store, col(Generation.number) < dropping.number, ~col(Generation.pruned)
    for generation in guarded.rows(tx, Generation, *earlier):
        rows = {row.segment: row for row in memory.headers(tx, Memory.generation == generation.id)}
        # What no reader could see was not dropped: a hold may be why it is kept.
        dropped = [
            segment.id
            for segment in segments.by_id(tx, rows)
            if segment.source_deadline <= dropped_at and rows[segment.id].readable(segment, dropped_at)
        ]
        for batch in batching.batches(dropped):
            queries.remove(tx.db, Memory, Memory.generation == generation.id, col(Memory.segment).in_(batch))
        if dropped:
            left = generation.manifest.keys() - set(map(str, dropped))
            generation.manifest = {each: generation.manifest[each] for each in left}
            guarded.save(tx, generation)
