"""Read events and list histories."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import orjson
from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import KeyMissing
from sourcekeep.ledger import audit, database, events, segments, tenants
from sourcekeep.ledger.core import Caller, Ledger, Transaction
from sourcekeep.ledger.events import Event, Label
from sourcekeep.ledger.holds import Holds
from sourcekeep.ledger.keystore import RESTORE_KEYS
from sourcekeep.ledger.segments import Segment
from sourcekeep.ledger.selection import Selector
from sourcekeep.ledger.tables import EventRow
from sourcekeep.ledger.times import iso, iso_deadline, iso_second

Result = TypeVar("Result")


@dataclass(frozen=True)
class EventView:
    subject: str
    history: str
    id: str
    role: str
    text: str
    time: str
    name: str | None
    recorded: str
    corrects: str | None
    corrected: bool
    original: Any
    branch: str | None = None  # None on the thread that was current when the event was recorded


@dataclass(frozen=True)
class EventPage:
    events: list[EventView]
    unreadable: int
    next_cursor: str | None


@dataclass(frozen=True)
class HistoryView:
    subject: str | None  # None where no key that seals the names is left
    history: str | None
    retention: str
    events: int
    gone: dict[str, int]
    segments: int
    first_event: str
    last_event: str
    source_deadline: str | None  # the next to fall due
    memory_deadline: str | None
    minimum_until: str | None
    holds: list[str]
    shared: bool


@dataclass(frozen=True)
class HistoryPage:
    histories: list[HistoryView]
    never_retained: int
    next_cursor: str | None
    sourceless: bool  # whether imported memory or probes are held that belong to no recorded history
    sourceless_until: str | None


def read_content(
    ledger: Ledger,
    caller: Caller,
    action: str,
    subject: str | None,
    read: Callable[[Transaction, bool], Result],
    *,
    reached: Callable[[Transaction], list[str]] | None = None,
    **details: Any,
) -> Result:
    """Ask the policy, record the read, then run it. `read` is told whether it may see what only a hold keeps.

    `reached` tells whose data is read. By default that is the subject's or, if none is named, everyone's.
    """
    access = ledger.authorize(caller, action, subject)
    with ledger.write() as tx:
        if reached or subject is None:
            details["subjects"] = reached(tx) if reached else [audit.EVERYONE]
        tx.record(caller, action, subject=ledger.hashed(caller, subject), **details)
    while True:
        with ledger.read() as tx:
            epoch, result = tx.epoch(caller.tenant), read(tx, access.sees_held)
        with ledger.read() as tx:
            if tx.epoch(caller.tenant) == epoch:  # otherwise a deletion came between, and it wins
                return result


def list_events(
    ledger: Ledger,
    caller: Caller,
    selector: Selector,
    *,
    original: bool = False,
    after: int = -1,
    limit: int | None = None,
) -> EventPage:
    def read(tx: Transaction, sees_held: bool) -> EventPage:
        found = selector.find(tx, caller.tenant)
        return event_page(tx, caller.tenant, found, sees_held, original=original, after=after, limit=limit)

    return _read_selected(ledger, caller, "events.read", selector, read)


def _read_selected(
    ledger: Ledger, caller: Caller, action: str, selector: Selector, read: Callable[[Transaction, bool], Result]
) -> Result:
    def reached(tx: Transaction) -> list[str]:
        return [audit.EVERYONE] if selector.kind == "tenant" else audit.subjects_of(selector.find(tx, caller.tenant))

    return read_content(ledger, caller, action, selector.subject, read, reached=reached, selector=selector.kind)


def readable(tx: Transaction, tenant: str, found: list[Segment], sees_held: bool) -> dict[int, int]:
    """By segment, the events that may be shown."""
    holds = Holds(tx, tenant)
    return {
        s.id: s.stored if sees_held and (tx.now < s.source_deadline or holds.on(s)) else s.retained(tx.now)
        for s in found
    }


def event_page(
    tx: Transaction,
    tenant: str,
    found: list[Segment],
    sees_held: bool,
    *,
    original: bool,
    after: int = -1,
    limit: int | None = None,
) -> EventPage:
    masks, cursor = readable(tx, tenant, found, sees_held), None
    if limit is not None:
        masks, cursor = _page(tx, masks, after, limit)
    corrected = segments.corrected(found)
    views, unreadable, keyless = [], 0, 0
    for opened in events.open_segments(
        tx, [(segment, masks[segment.id]) for segment in found if masks.get(segment.id)]
    ):
        unreadable += opened.unreadable.bit_count()
        keyless += 0 if opened.has_key else opened.unreadable.bit_count()
        overridden = corrected.get(opened.segment.id, 0)
        views += [(e.seq, event_view(opened.label, e, overridden, original)) for e in opened.events if opened.label]
    if keyless and not views:
        raise KeyMissing(f"The keys of these {keyless:,} events are not in the key store.", RESTORE_KEYS)
    return EventPage([view for _, view in sorted(views, key=lambda pair: pair[0])], unreadable, cursor)


def _page(tx: Transaction, masks: dict[int, int], after: int, limit: int) -> tuple[dict[int, int], str | None]:
    query = select(col(EventRow.seq), col(EventRow.segment), col(EventRow.position)).where(col(EventRow.seq) > after)
    if len(masks) < 10_000:
        query = query.where(col(EventRow.segment).in_(masks))
    page: dict[int, int] = defaultdict(int)
    with database.stream(tx.db, query.order_by(col(EventRow.seq))) as rows:
        for seq, segment_id, position in rows:
            if position >= 0 and masks.get(segment_id, 0) >> position & 1:
                if limit == 0:
                    return page, str(after)
                page[segment_id] |= 1 << position
                after, limit = seq, limit - 1
    return page, None


def event_view(label: Label, event: Event, corrected: int, original: bool) -> EventView:
    return EventView(
        *label,
        event.id,
        event.role,
        event.text,
        iso(event.time),
        event.name,
        iso_second(event.recorded),
        event.corrects,
        bool(corrected >> event.position & 1),
        orjson.loads(event.original) if original else None,
        event.branch,
    )


def list_histories(
    ledger: Ledger, caller: Caller, selector: Selector, *, after: int = -1, limit: int | None = None
) -> HistoryPage:
    def read(tx: Transaction, sees_held: bool) -> HistoryPage:
        return history_page(tx, caller.tenant, selector.find(tx, caller.tenant), after=after, limit=limit)

    return _read_selected(ledger, caller, "histories.list", selector, read)


def histories_about(ledger: Ledger, caller: Caller, subject: str, *, limit: int | None = None) -> HistoryPage:
    """With other people's histories that are also about the subject: all that their erasure would take."""

    def read(tx: Transaction, sees_held: bool) -> HistoryPage:
        found = segments.about(tx, caller.tenant, ledger.keys.subject(caller.tenant, subject))
        return history_page(tx, caller.tenant, found, limit=limit)

    return read_about(ledger, caller, "histories.list", subject, read)


def read_about(
    ledger: Ledger, caller: Caller, action: str, subject: str, read: Callable[[Transaction, bool], Result]
) -> Result:
    """As read_content(), for a read of all that is about a subject, which takes in other people's histories."""

    def reached(tx: Transaction) -> list[str]:
        tenants.require(tx, caller.tenant)  # or it would say that nothing is held
        return audit.subjects_of(segments.about(tx, caller.tenant, ledger.keys.subject(caller.tenant, subject)))

    return read_content(ledger, caller, action, subject, read, reached=reached)


def history_page(
    tx: Transaction, tenant: str, found: list[Segment], *, after: int = -1, limit: int | None = None
) -> HistoryPage:
    """A history is listed while anything of it is held, other than by a sweep that has yet to run."""
    holds = Holds(tx, tenant)

    def kept(segment: Segment) -> bool:
        return segment.kept and (tx.now < segment.memory_deadline or bool(holds.on(segment)))

    def held(segment: Segment) -> bool:
        return segment.events > 0 and kept(segment)

    groups = [group for group in segments.by_history(found).values() if group[0].id > after and any(map(held, group))]
    page = groups[:limit]
    labels = events.labels(tx, [segment for group in page for segment in group if held(segment)])
    views = [_history_view(tx.now, group, list(filter(held, group)), labels, holds) for group in page]
    never_retained = sum(segment.gone(tx.now).get("never_retained", 0) for segment in found if segment.never_retained)
    sourceless = [segment.memory_deadline for segment in found if not segment.events and kept(segment)]
    cursor = str(page[-1][0].id) if len(page) < len(groups) else None
    return HistoryPage(views, never_retained, cursor, bool(sourceless), iso_deadline(max(sourceless, default=0)))


def _history_view(
    now: float, group: list[Segment], held: list[Segment], labels: dict[int, Label], holds: Holds
) -> HistoryView:
    gone: dict[str, int] = defaultdict(int)
    for segment in group:
        for reason, count in segment.gone(now).items():
            gone[reason] += count
    subject, history = next((labels[segment.id] for segment in held if segment.id in labels), (None, None))
    with_source = [segment for segment in held if segment.retained(now)] or held
    return HistoryView(
        subject,
        history,
        held[-1].retention,
        sum(segment.retained(now).bit_count() for segment in held),
        dict(gone),
        len(held),
        iso(min(segment.first_time for segment in held)),
        iso(max(segment.last_time for segment in held)),
        iso_deadline(min(segment.source_deadline for segment in with_source)),
        iso_deadline(min(segment.memory_deadline for segment in held)),
        iso_deadline(max(segment.minimum for segment in held)),
        sorted({hold for segment in held for hold in holds.on(segment)}),
        any(segment.shared for segment in held),
    )
