"""Pooled rows: memory that is kept with one segment, but may draw on the other segments of its subject.

A pipeline's items are pooled, and so are copied items whose source is unknown. Such a row is sealed under its
segment's *pool key* as well as its memory key. So it expires with its own segment, and an erasure in another segment
can destroy it without touching the rest of that segment's memory.

A segment's `draws_until` says which erasures do: those that reach an event from that time or before. Deletion's side
of this is `Plan.retire_pools`.
"""

import math
from collections.abc import Mapping

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.keys.sealing import new_key


def prepare(tx: Transaction, draws_until: Mapping[int, float]) -> None:
    """Get segments ready for pooled rows, which the caller must then write in the same transaction.

    `draws_until` gives, by segment id, the time of the newest event that its row may draw on.
    """
    homes = [segment for segment in segments.by_id(tx, draws_until) if segment.memory_kept]

    keystore = tx.ledger.keystore
    ever_made = keystore.ids(segment.id for segment in homes)
    pool_keys = [segment.pool_key(segment.pool_revision) for segment in homes]
    keystore.put({key_id: new_key() for key_id in pool_keys if key_id not in ever_made})

    widened = []
    for segment in homes:
        until = max(1, math.ceil(draws_until[segment.id]))  # 0 would say that it has no pooled rows
        if until > segment.draws_until:
            segment.draws_until = until
            widened.append(segment)
    segments.save(tx, widened)
