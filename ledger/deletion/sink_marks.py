"""Decide until when a sink may go on holding each of its items.

Each published item carries a mark for every segment that it came from. So a sink is judged by what it is seen to hold
and by the ledger's present state, never by a record of what was sent to it.
"""

import re
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Sink
from sourcekeep.ledger.deletion import sink_rows
from sourcekeep.ledger.deletion.foreign_items import ForeignItems
from sourcekeep.ledger.histories import segments, visibility
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.plugins import OutsideItem
from sourcekeep.policy.decisions import FOREVER

_CONDEMNED = 0  # a deadline that has always passed
_ANY_EVENT = -1  # a mask with every bit set
_MARK = re.compile(
    r"(?P<segment>[0-9a-f]{1,15})\.(?P<revision>[0-9a-f]+)\.(?P<restricted>[0-9a-f]+)"
    r"(?P<needs_source>s?)(?:\.(?P<cited>[0-9a-f]+)(?:\.(?P<pool>[0-9a-f]+))?)?"
)


class _Mark(NamedTuple):
    """The state of a segment when an item was published from it."""

    segment_id: int
    revision: int  # of its keys
    restricted: int  # the events that were restricted already
    needs_source: bool  # whether the item goes with the source, as a vector does
    cited: int  # the events that the item came from
    pool: int | None  # the revision of its pool key, if the item may draw on other segments

    @property
    def names_all_its_events(self) -> bool:
        """Whether the item came from the cited events and from no others."""
        return self.cited != _ANY_EVENT and self.pool is None


def make_mark(segment: Segment, cited: int, *, needs_source: bool, pooled: bool) -> str:
    """Return the mark for an item that is published from a segment.

    `cited` is the mask of the segment's events that the item came from, or 0 if that is not known. A `pooled`
    item may draw on its subject's other segments too, and for it 0 means that it cites none of this one's.
    """
    text = f"{prefix_of(segment.id)}{segment.revision:x}.{segment.restricted:x}"
    if needs_source:
        text += "s"
    if cited or pooled:
        text += f".{cited:x}"
    if pooled:
        text += f".{segment.pool_revision:x}"
    return text


def prefix_of(segment_id: int) -> str:
    """Return the text with which all of a segment's marks begin, and no others do."""
    return f"{segment_id:x}."


def item_deadlines(tx: Transaction, sink: Sink, tenant: str, items: Sequence[OutsideItem]) -> dict[str, int]:
    """Return, by id, until when each item may stay in the sink. A time that has passed condemns it."""
    homes = _Homes(tx, sink, tenant, items)
    condemned = ForeignItems(tx, tenant).condemned(item for item in items if item.edited or not item.marks)
    by_item = {}
    for item in items:
        if item.id in condemned:
            by_item[item.id] = _CONDEMNED
        elif item.reworded and item.marks:  # Each of its homes said the same, so any one of them is enough.
            by_item[item.id] = max(homes.deadline(text, reworded=True) for text in item.marks)
        else:
            by_item[item.id] = min(map(homes.deadline, item.marks), default=FOREVER)
    return by_item


def home_segments(tx: Transaction, items: Sequence[OutsideItem]) -> list[Segment]:
    """Return the segments that the items came from, as they are now."""
    marks = _parse_marks(items).values()
    return segments.by_id(tx, {parsed.segment_id for parsed in marks})


class _Homes:
    """The segments that some items' marks name, as they are now."""

    def __init__(self, tx: Transaction, sink: Sink, tenant: str, items: Sequence[OutsideItem]):
        self._marks = _parse_marks(items)
        homes = segments.by_id(tx, {parsed.segment_id for parsed in self._marks.values()})
        histories = segments.for_histories(tx, {segment.history for segment in homes})
        self._out_of_view = visibility.out_of_view(list(chain.from_iterable(histories.values())))
        try:
            refused = sink_rows.refused_classes(tx, sink, tenant, {segment.retention for segment in homes})
        except sink_rows.POLICY_FAULTS:
            # A deletion that has begun does not wait for the policy, and an outage starts no other. The sink stays due
            # for a purge until policy has answered.
            refused = set()
        self._allowed = {segment.id: segment for segment in homes if segment.retention not in refused}

    def deadline(self, mark: str, *, reworded: bool = False) -> int:
        """Return the deadline for the text of a mark. One that is malformed, or names no segment, is condemned."""
        published = self._marks.get(mark)
        if published is None or published.segment_id not in self._allowed:
            return _CONDEMNED
        segment = self._allowed[published.segment_id]

        if reworded and published.names_all_its_events:
            # No publication can bring back a person's words. So they go only with the events that they concern, as
            # they would if they had been recorded.
            must_go = bool(published.cited & (segment.erased_or_restricted | segment.withdrawn))
        else:
            must_go = _is_outdated(published, segment, self._out_of_view.get(segment.id, 0))
        if must_go:
            return _CONDEMNED
        return _retention_deadline(published, segment)


def _is_outdated(published: _Mark, segment: Segment, out_of_view: int) -> bool:
    """Compare a segment with its state at publication. `out_of_view` is the mask of its events that no view shows."""
    erased_since = segment.revision != published.revision
    restricted_since = segment.restricted & ~published.restricted
    if erased_since or restricted_since or published.cited & out_of_view:
        return True
    return published.pool not in (None, segment.pool_revision)


def _retention_deadline(published: _Mark, segment: Segment) -> int:
    if segment.doomed or not segment.memory_kept:
        return _CONDEMNED
    if not published.needs_source:
        return segment.memory_deadline
    if not segment.source_kept:
        return _CONDEMNED
    return segment.source_deadline


def _parse_marks(items: Sequence[OutsideItem]) -> dict[str, _Mark]:
    """Return the items' well-formed marks, by their text."""
    marks = {}
    for text in {text for item in items for text in item.marks}:
        match = _MARK.fullmatch(text)
        if match is None:
            continue
        marks[text] = _Mark(
            segment_id=int(match["segment"], 16),
            revision=int(match["revision"], 16),
            restricted=int(match["restricted"], 16),
            needs_source=bool(match["needs_source"]),
            cited=int(match["cited"], 16) if match["cited"] else _ANY_EVENT,
            pool=int(match["pool"], 16) if match["pool"] else None,
        )
    return marks
