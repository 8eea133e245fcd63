"""Decide whether one of an adopted store's own items draws on data that was erased.

An item that cites its events draws on those. Any other counts as drawn from all of its subject's events before it.
"""

import math
from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments, tombstones
from sourcekeep.ledger.histories.citations import Citations, Place
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.plugins import OutsideItem

CLOCKS_APART = 300  # seconds; an item's time that is further ahead than this says nothing
NO_SUBJECT = b""


@dataclass
class ErasedSources:
    """Judges the items of one tenant in one transaction, and looks each subject up only once."""

    tx: Transaction
    tenant: str
    with_deferred: bool = False  # whether what awaits an erasure counts as erased already
    # For an item with no time: the ids of the erasures that it is taken to be older than.
    newer_erasures: Container[str] = ()
    # For a preview: the segments as they would be, by id, and the subjects who would be erased whole.
    planned: Mapping[int, Segment] = field(default_factory=dict)
    erasing: Container[bytes] = ()

    _citations: dict[bytes, Citations] = field(default_factory=dict)  # by subject
    _erasure_times: dict[bytes, float] = field(default_factory=dict)  # by subject or history

    def reached(self, item: OutsideItem, subject: bytes) -> bool:
        """Return whether an erasure has reached what the item draws on. With NO_SUBJECT, that may be anyone's."""
        if self.cites_erased(item, subject):
            return True
        if subject and self._has_known_source(item, subject):
            return False

        theirs = self.citations(subject).segments
        if any(self._may_draw_on(item, segment, theirs) for segment in theirs if self._was_erased(segment)):
            return True
        return bool(subject) and self._predates_tombstone(item, subject, theirs)

    def cites_erased(self, item: OutsideItem, subject: bytes) -> bool:
        """Return whether the item names an erased event. If several histories have that id, all must have lost it."""
        citations = self.citations(subject)
        for event_id in item.source_ids:
            places = citations.places(event_id, item.history)
            if places and all(map(self._is_erased, places)):
                return True
        return False

    def citations(self, subject: bytes) -> Citations:
        """Return the index of a subject's events. Without a subject it has only the segments that were erased from."""
        if subject not in self._citations:
            stored = segments.in_scope(self.tx, self.tenant, subject)
            current = [self.planned.get(segment.id, segment) for segment in stored if segment.name and segment.events]
            if subject == NO_SUBJECT:  # Trying each id against every history of a tenant would take quadratic time.
                current = [segment for segment in current if self._was_erased(segment)]
            self._citations[subject] = Citations(self.tx, self.tenant, current)
        return self._citations[subject]

    def _has_known_source(self, item: OutsideItem, subject: bytes) -> bool:
        if not item.source_ids or item.marks:  # What we published may be a pipeline's, which cites less than it saw.
            return False

        citations = self.citations(subject)
        for event_id in item.source_ids:
            places = citations.places(event_id, item.history)
            if not any(segment.kept for segment, _ in places) or any(map(self._is_erased, places)):
                return False
        return True

    def _may_draw_on(self, item: OutsideItem, erased: Segment, theirs: list[Segment]) -> bool:
        """Return whether the item was there, or was changed, between the segment's first event and its erasure."""
        if item.time is None or item.time > self.tx.now + CLOCKS_APART:
            return erased.deletion in self.newer_erasures

        erased_at = erased.erased_at or self._erasure_time(erased.history)  # Format 1 kept only the latter.
        if item.time > erased_at:
            return False

        last_change = max(item.time, item.updated or 0)
        if item.marks or erased.first_time <= last_change:
            return True
        # An item that is older than all the events can only have come from ones that were recorded without a time.
        return not erased.latest_claim and all(last_change < segment.first_time for segment in theirs)

    def _predates_tombstone(self, item: OutsideItem, subject: bytes, theirs: list[Segment]) -> bool:
        """Return whether the item is from before its subject was erased whole. They may have had no events at all."""
        if not self.with_deferred and any(segment.awaits_erasure for segment in theirs):
            return False

        erased_at = math.inf if subject in self.erasing else self._erasure_time(subject)
        return item.time is not None and item.time <= erased_at

    def _was_erased(self, segment: Segment) -> bool:
        if segment.awaits_erasure:
            return self.with_deferred
        return bool(segment.erased_at or segment.erased)

    def _is_erased(self, place: Place) -> bool:
        segment, position = place
        if self.with_deferred and (segment.doomed or segment.is_erased_or_restricted(position)):
            return True
        was_erased_after_expiry = bool(segment.erased_at) and not segment.memory_kept
        return was_erased_after_expiry or bool(segment.erased >> position & 1)

    def _erasure_time(self, name: bytes) -> float:
        if name not in self._erasure_times:
            self._erasure_times[name] = tombstones.last_erased_at(self.tx, [name])
        return self._erasure_times[name]
