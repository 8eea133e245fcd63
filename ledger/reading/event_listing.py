"""List raw events in recorded order, a page at a time, in memory that does not grow with the ledger."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from sqlalchemy import exists, func, select
from sqlmodel import col

from sourcekeep import results
from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import EventRow, SegmentRow
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.reading import reading
from sourcekeep.ledger.reading.reading import OpenedEvents

PAGE_BYTES = 8 << 20  # a page ends with the event that takes it past this size
_STREAMED_EVENTS = 5000
_ROWS_AT_ONCE = 500


@dataclass(frozen=True)
class EventPage:
    events: list[results.Event]
    unreadable: int
    next_cursor: str | None


@dataclass
class _Choice:
    """The events of one page, before they are opened."""

    wanted: dict[int, int] = field(default_factory=dict)  # by segment, a mask of positions
    segments: dict[int, Segment] = field(default_factory=dict)
    more_after: int | None = None  # the sequence number of the page's last event, if others follow


def list_events(
    ledger: Ledger, permit: Permit, selector: Selector, *, original: bool = False, after: int = -1, limit: int
) -> EventPage:
    """Return the page that follows the sequence number `after`. It has fewer than `limit` events if they are large."""
    audited_reads.record_selected(ledger, permit, selector)
    opened, more_after = _read_page(ledger, permit.tenant, selector, permit.sees_held, original, after, limit)
    opened.require_keys()
    return EventPage(opened.events, opened.unreadable, None if more_after is None else str(more_after))


class EventStream:
    """Every event that a selector names. The audit trail records one read.

    Each page has a transaction of its own, so a slow consumer holds nothing up, and sees no event that was deleted
    before its page was read.
    """

    def __init__(self, ledger: Ledger, permit: Permit, selector: Selector, *, original: bool = False):
        audited_reads.record_selected(ledger, permit, selector)
        self._read_page = partial(_read_page, ledger, permit.tenant, selector, permit.sees_held, original)
        self.unreadable = 0  # so far

    def __iter__(self) -> Iterator[list[results.Event]]:
        """Yield the events in lists, none of which is empty."""
        after: int | None = -1
        keyless = 0
        any_opened = False
        while after is not None:
            opened, after = self._read_page(after, _STREAMED_EVENTS)
            self.unreadable += opened.unreadable
            keyless += opened.keyless
            if opened.events:
                any_opened = True
                yield opened.events
        if not any_opened:
            OpenedEvents([], self.unreadable, keyless).require_keys()


def _read_page(
    ledger: Ledger, tenant: str, selector: Selector, sees_held: bool, original: bool, after: int, limit: int
) -> tuple[OpenedEvents, int | None]:
    """Return a page's events and, if more follow, the `after` of the next page."""

    def read(tx: Transaction) -> tuple[OpenedEvents, int | None]:
        scope = _scope(tx, tenant, selector)
        choice = _choose(tx, tenant, _rows_in(scope, selector), sees_held, after, limit)
        wanted = [(choice.segments[segment_id], mask) for segment_id, mask in choice.wanted.items()]
        corrected = _corrected(tx, [segment for segment, _ in wanted])
        opened = reading.open_events(tx, wanted, corrected, original=original)
        if choice.more_after is None:
            opened.unreadable += _count_missing_rows(tx, tenant, scope, sees_held)
        return opened, choice.more_after

    return audited_reads.read_between_deletions(ledger, tenant, read)


def _scope(tx: Transaction, tenant: str, selector: Selector) -> list[Any]:
    """Return the conditions that the selected segments meet."""
    conditions: list[Any] = [SegmentRow.tenant == tenant]
    if selector.history:
        conditions.append(col(SegmentRow.history).in_({segment.history for segment in selector.find(tx, tenant)}))
    elif selector.subject:
        conditions.append(SegmentRow.subject == tx.ledger.keys.subject(tenant, selector.subject))
    return conditions


def _rows_in(scope: list[Any], selector: Selector) -> Any:
    """Return the condition that the selected events meet.

    A tenant's events are best found by walking the table in order, and a subject's through their segments.
    """
    if selector.kind == "tenant":
        return exists().where(col(SegmentRow.id) == col(EventRow.segment), *scope)
    return col(EventRow.segment).in_(select(col(SegmentRow.id)).where(*scope))


def _choose(tx: Transaction, tenant: str, selected: Any, sees_held: bool, after: int, limit: int) -> _Choice:
    """Pick the next readable events, until there are `limit` of them or they fill a page."""
    query = select(col(EventRow.seq), col(EventRow.segment), col(EventRow.position), func.length(col(EventRow.sealed)))
    query = query.where(col(EventRow.seq) > after, selected).order_by(col(EventRow.seq))
    choice = _Choice()
    chosen = size = 0
    with queries.stream(tx.db, query) as rows:
        for batch in rows.partitions(_ROWS_AT_ONCE):
            homes = {segment.id: segment for segment in segments.by_id(tx, {row.segment for row in batch})}
            readable = reading.readable(tx, tenant, list(homes.values()), sees_held)
            for seq, segment_id, position, length in batch:
                if not _is_among(position, readable[segment_id]):
                    continue
                if chosen == limit or size >= PAGE_BYTES:
                    choice.more_after = after
                    return choice
                choice.segments[segment_id] = homes[segment_id]
                choice.wanted[segment_id] = choice.wanted.get(segment_id, 0) | 1 << position
                after = seq
                chosen += 1
                size += length
    return choice


def _is_among(position: object, mask: int) -> bool:
    """Whether a row's position is in the mask. In a damaged row it can be any value."""
    return isinstance(position, int) and position >= 0 and bool(mask >> position & 1)


def _corrected(tx: Transaction, found: list[Segment]) -> dict[int, int]:
    """Return, by segment, the corrected events of these segments' histories."""
    correcting: list[Segment] = []
    for histories in batching.batches({segment.history for segment in found}):
        correcting += segments.load(tx, col(SegmentRow.history).in_(histories), SegmentRow.corrections != b"")
    return segments.corrected(correcting)


def _count_missing_rows(tx: Transaction, tenant: str, scope: list[Any], sees_held: bool) -> int:
    """Count the readable events that have lost their rows, which no page comes across."""
    missing = 0
    with queries.stream(tx.db, select(col(SegmentRow.id)).where(*scope)) as ids:
        for batch in ids.scalars().partitions(_ROWS_AT_ONCE):
            readable = reading.readable(tx, tenant, segments.by_id(tx, batch), sees_held)
            places = select(col(EventRow.segment), col(EventRow.position))
            rows = tx.db.execute(places.where(col(EventRow.segment).in_(batch), col(EventRow.seq) >= 0))
            present = sum(_is_among(position, readable[segment_id]) for segment_id, position in rows)
            missing += sum(mask.bit_count() for mask in readable.values()) - present
    return missing
