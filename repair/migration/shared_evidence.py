"""Find the evidence that every side of a migration reflects, so that the sides are compared on that alone.

The sides are built one after the other, while events arrive, expire and are erased. So one side may hold a segment
that the other lacks. Such a segment is left out of both, and so is any whose source has gone.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import segments, visibility
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment


class SharedEvidence:
    """What some generations have in common at one moment, in segments that make up whole histories."""

    def __init__(self, tx: Transaction, generations: Sequence[Generation], in_scope: Sequence[Segment]):
        self._read_at = tx.now
        self._as_read = {segment.id: segment for segment in in_scope}
        self._rows: dict[int, list[MemoryHeader]] = defaultdict(list)  # by segment: those that could be read
        for generation in generations:
            for row in Manifest(generation).rows(tx, in_scope):
                if row.complete and row.readable(self._as_read[row.segment], tx.now):
                    self._rows[row.segment].append(row)

        self._events: dict[int, int] = {}  # by segment; no mask is empty
        hidden = visibility.out_of_view(in_scope)
        for segment_id, rows in self._rows.items():
            covers = rows[0].covers
            is_alike = len(rows) == len(generations) and all(row.covers == covers for row in rows)
            in_view = covers & self._as_read[segment_id].retained(tx.now) & ~hidden.get(segment_id, 0)
            if is_alike and in_view:
                self._events[segment_id] = in_view

    def has_segment(self, segment_id: int) -> bool:
        """Return whether every side was built from the same events of this segment, and some are still in view."""
        return segment_id in self._events

    def has_event(self, segment_id: int, position: int) -> bool:
        """Return whether every side was built from this event, and it is still in view."""
        return bool(self._events.get(segment_id, 0) >> position & 1)

    def is_intact(self, tx: Transaction, segment_ids: Collection[int]) -> bool:
        """Return whether nothing that was read of these segments has since been deleted, or changed its class."""
        current = segments.by_id(tx, segment_ids)
        if len(current) != len(segment_ids):
            return False
        return all(self._is_as_read(segment, tx.now) for segment in current)

    def _is_as_read(self, segment: Segment, now: float) -> bool:
        earlier = self._as_read[segment.id]
        if not segment.still_retains(earlier, earlier.retained(self._read_at), now):
            return False
        # A pipeline's row also goes when another segment of its subject is erased from.
        return all(row.readable(segment, now) for row in self._rows.get(segment.id, []))
