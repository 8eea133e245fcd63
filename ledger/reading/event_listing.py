"""List raw events in recorded order, a page at a time, in memory that does not grow with the ledger."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from sqlalchemy import ColumnElement, exists, func, select
from sqlmodel import col

from sourcekeep import results
from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import EventRow, SegmentRow
from sourcekeep.ledger.histories import segments, visibility
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.reading import opening
from sourcekeep.ledger.reading.opening import OpenedEvents

_PAGE_BYTES = 8 << 20  # A page ends with the event that takes it past this size.
_STREAMED_EVENTS = 5000
_ROWS_AT_ONCE = 500

_Condition = ColumnElement[bool]


@dataclass(frozen=True)
class EventPage:
    """Some of the selected events, with the number of those that did not open."""

    events: list[results.Event]
    unreadable: int
    next_cursor: str | None


class _Page(NamedTuple):
    opened: OpenedEvents
    more_after: int | None  # the sequence number of the page's last event, if others follow


@dataclass
class _Choice:
    """The events of one page, before they are opened."""

    segments: dict[int, Segment] = field(default_factory=dict)
    masks: dict[int, int] = field(default_factory=dict)  # by segment, the chosen events
    more_after: int | None = None

    def add(self, segment: Segment, position: int) -> None:
        self.segments[segment.id] = segment
        self.masks[segment.id] = self.masks.get(segment.id, 0) | 1 << position


def list_events(
    ledger: Ledger, permit: Permit, selector: Selector, *, original: bool = False, after: int = -1, limit: int
) -> EventPage:
    """Return the page that follows the sequence number `after`. It has fewer than `limit` events if they are large."""
    audited_reads.record_selected(ledger, permit, selector)
    opened, more_after = _read_page(ledger, permit, selector, original=original, after=after, limit=limit)
    opened.require_keys()
    next_cursor = None if more_after is None else str(more_after)
    return EventPage(events=opened.events, unreadable=opened.unreadable, next_cursor=next_cursor)


class EventStream:
    """Every event that a selector names. The audit trail records one read.

    Each page has a transaction of its own, so a slow consumer holds nothing up, and sees no event that was deleted
    before its page was read.
    """

    def __init__(self, ledger: Ledger, permit: Permit, selector: Selector, *, original: bool = False):
        audited_reads.record_selected(ledger, permit, selector)
        self._ledger = ledger
        self._permit = permit
        self._selector = selector
        self._original = original
        self.unreadable = 0  # so far

    def __iter__(self) -> Iterator[list[results.Event]]:
        """Yield the events in lists, none of which is empty."""
        after: int | None = -1
        keyless = 0
        any_opened = False
        while after is not None:
            opened, after = _read_page(
                self._ledger, self._permit, self._selector, original=self._original, after=after, limit=_STREAMED_EVENTS
            )
            self.unreadable += opened.unreadable
            keyless += opened.keyless
            if opened.events:
                any_opened = True
                yield opened.events
        if not any_opened:
            OpenedEvents(events=[], unreadable=self.unreadable, keyless=keyless).require_keys()


def _read_page(ledger: Ledger, permit: Permit, selector: Selector, *, original: bool, after: int, limit: int) -> _Page:
    def read(tx: Transaction) -> _Page:
        scope = _segment_conditions(tx, permit.tenant, selector)
        choice = _choose(tx, permit, _event_condition(scope, selector), after, limit)
        wanted = [(choice.segments[segment_id], mask) for segment_id, mask in choice.masks.items()]
        corrected = _corrected_events(tx, {segment.history for segment in choice.segments.values()})
        opened = opening.open_events(tx, wanted, corrected, original=original)
        if choice.more_after is None:
            opened.unreadable += _count_missing_rows(tx, permit, scope)
        return _Page(opened, choice.more_after)

    return audited_reads.read_between_deletions(ledger, permit.tenant, read)


def _segment_conditions(tx: Transaction, tenant: str, selector: Selector) -> list[_Condition]:
    """Return the conditions that the selected segments meet."""
    conditions = [col(SegmentRow.tenant) == tenant]
    if selector.history:
        histories = {segment.history for segment in selector.find(tx, tenant)}
        conditions.append(col(SegmentRow.history).in_(histories))
    elif selector.subject:
        subject_hash = tx.ledger.keys.subject(tenant, selector.subject)
        conditions.append(col(SegmentRow.subject) == subject_hash)
    return conditions


def _event_condition(scope: list[_Condition], selector: Selector) -> _Condition:
    """Return the condition that the selected events meet.

    A tenant's events are best found by walking the table in order, and a subject's through their segments.
    """
    if selector.kind == "tenant":
        return exists().where(col(SegmentRow.id) == col(EventRow.segment), *scope)
    segment_ids = select(col(SegmentRow.id)).where(*scope)
    return col(EventRow.segment).in_(segment_ids)


def _choose(tx: Transaction, permit: Permit, is_selected: _Condition, after: int, limit: int) -> _Choice:
    """Pick the next readable events, until there are `limit` of them or they fill a page."""
    sealed_bytes = func.length(col(EventRow.sealed))
    query = (
        select(col(EventRow.seq), col(EventRow.segment), col(EventRow.position), sealed_bytes)
        .where(col(EventRow.seq) > after, is_selected)
        .order_by(col(EventRow.seq))
    )
    choice = _Choice()
    last_seq = after
    page_events = 0
    page_bytes = 0
    with queries.stream(tx.db, query) as rows:
        for batch in rows.partitions(_ROWS_AT_ONCE):
            loaded = segments.by_id(tx, {row.segment for row in batch})
            by_id = {segment.id: segment for segment in loaded}
            readable = opening.readable(tx, loaded, permit.sees_held)
            for seq, segment_id, position, length in batch:
                if not _is_among(position, readable[segment_id]):
                    continue
                if page_events == limit or page_bytes >= _PAGE_BYTES:
                    choice.more_after = last_seq
                    return choice
                choice.add(by_id[segment_id], position)
                last_seq = seq
                page_events += 1
                page_bytes += length
    return choice


def _is_among(position: object, mask: int) -> bool:
    """Return whether a row's position is in the mask. In a damaged row it can be any value."""
    return isinstance(position, int) and position >= 0 and bool(mask >> position & 1)


def _corrected_events(tx: Transaction, histories: set[bytes]) -> dict[int, int]:
    """Return, by segment, the corrected events of these histories."""
    correcting: list[Segment] = []
    for batch in batching.batches(histories):
        correcting += segments.load(tx, col(SegmentRow.history).in_(batch), SegmentRow.corrections != b"")
    return visibility.corrected_events(correcting)


def _count_missing_rows(tx: Transaction, permit: Permit, scope: list[_Condition]) -> int:
    """Count the readable events that have lost their rows, which no page comes across."""
    places = select(col(EventRow.segment), col(EventRow.position)).where(col(EventRow.seq) >= 0)
    missing = 0
    with queries.stream(tx.db, select(col(SegmentRow.id)).where(*scope)) as segment_ids:
        for batch in segment_ids.scalars().partitions(_ROWS_AT_ONCE):
            readable = opening.readable(tx, segments.by_id(tx, batch), permit.sees_held)
            missing += sum(mask.bit_count() for mask in readable.values())
            for segment_id, position in tx.db.execute(places.where(col(EventRow.segment).in_(batch))):
                if _is_among(position, readable[segment_id]):
                    missing -= 1
    return missing
