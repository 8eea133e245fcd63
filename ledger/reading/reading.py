"""Open events, and list histories."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

import orjson

from sourcekeep import results
from sourcekeep.errors import KeyMissing
from sourcekeep.ledger.access import audit
from sourcekeep.ledger.access.audited_reads import Result, read_between_deletions, read_content, record_selected
from sourcekeep.ledger.base.times import iso, iso_deadline, iso_second
from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion.holds import Holds
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Event, Label
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.histories.selection import Selector
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS


@dataclass
class OpenedEvents:
    """Events in recorded order, with counts of those that did not open."""

    events: list[results.Event]
    unreadable: int
    keyless: int  # those of the unreadable whose keys are missing

    def require_keys(self) -> None:
        """Raise if nothing opened, and missing keys are the cause."""
        if self.keyless and not self.events:
            raise KeyMissing(f"The keys of these {self.keyless:,} events are not in the key store.", RESTORE_KEYS)


@dataclass(frozen=True)
class HistoryPage:
    histories: list[results.History]
    never_retained: int
    next_cursor: str | None
    sourceless: bool  # whether imported memory or probes are held that belong to no recorded history
    sourceless_until: str | None


def readable(tx: Transaction, tenant: str, found: list[Segment], sees_held: bool) -> dict[int, int]:
    """By segment, the events that may be shown."""
    holds = Holds(tx, tenant)
    return {
        s.id: s.stored if sees_held and (tx.now < s.source_deadline or holds.on(s)) else s.retained(tx.now)
        for s in found
    }


def open_events(
    tx: Transaction, wanted: list[tuple[Segment, int]], corrected: dict[int, int], *, original: bool
) -> OpenedEvents:
    """Decrypt the events that each segment's mask names. `corrected` has the masks of those that were corrected."""
    views: dict[int, results.Event] = {}
    unreadable = keyless = 0
    for opened in events.open_segments(tx, wanted):
        unreadable += opened.unreadable.bit_count()
        if not opened.has_key:
            keyless += opened.unreadable.bit_count()
        if opened.label:
            overridden = corrected.get(opened.segment.id, 0)
            views |= {event.seq: event_view(opened.label, event, overridden, original) for event in opened.events}
    return OpenedEvents([views[seq] for seq in sorted(views)], unreadable, keyless)


def event_view(label: Label, event: Event, corrected: int, original: bool) -> results.Event:
    return results.Event(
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
    ledger: Ledger, permit: Permit, selector: Selector, *, after: int = -1, limit: int | None = None
) -> HistoryPage:
    def read(tx: Transaction) -> HistoryPage:
        return history_page(tx, permit.tenant, selector.find(tx, permit.tenant), after=after, limit=limit)

    record_selected(ledger, permit, selector)
    return read_between_deletions(ledger, permit.tenant, read)


def histories_about(ledger: Ledger, permit: Permit, subject: str, *, limit: int | None = None) -> HistoryPage:
    """With other people's histories that are also about the subject: all that their erasure would take."""

    def read(tx: Transaction) -> HistoryPage:
        found = segments.about(tx, permit.tenant, ledger.keys.subject(permit.tenant, subject))
        return history_page(tx, permit.tenant, found, limit=limit)

    return read_about(ledger, permit, subject, read)


def read_about(ledger: Ledger, permit: Permit, subject: str, read: Callable[[Transaction], Result]) -> Result:
    """As read_content(), for a read of all that is about a subject, which takes in other people's histories."""

    def reached(tx: Transaction) -> list[str]:
        tenants.require(tx, permit.tenant)  # or it would say that nothing is held
        return audit.subjects_of(segments.about(tx, permit.tenant, ledger.keys.subject(permit.tenant, subject)))

    return read_content(ledger, permit, subject, read, reached=reached)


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
) -> results.History:
    gone: dict[str, int] = defaultdict(int)
    for segment in group:
        for reason, count in segment.gone(now).items():
            gone[reason] += count
    subject, history = next((labels[segment.id] for segment in held if segment.id in labels), (None, None))
    with_source = [segment for segment in held if segment.retained(now)] or held
    return results.History(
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
