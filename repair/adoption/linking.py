"""Link the items of an adopted store to source: by the event ids that they record, or else by scope."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.histories.citations import Citations, Place
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.stores.stores import Store

LinkKind = Literal[
    "id",  # Every event that the item cites is retained.
    "scope",  # It cites none, and is assumed to come from the retained events of its subject or its history.
    "deleted",  # Its source was in the ledger and is gone, which the verdict counts already.
    "none",  # Its source, or some of it, never was in the ledger.
]
_MAX_ZONE_ERROR = 86400  # seconds; a time without a zone can be this far out


class CitedEvent(NamedTuple):
    """A retained event that an item names as its source."""

    segment: Segment
    event_id: str


@dataclass(frozen=True)
class Link:
    """An adopted item, and what is known of its source."""

    item: OutsideItem
    subject: bytes  # a keyed hash; empty if neither the item nor the store names a subject
    kind: LinkKind
    cited: tuple[CitedEvent, ...] = ()


def link_items(tx: Transaction, store: Store, items: Iterable[OutsideItem]) -> Iterator[Link]:
    """Yield a link for each item, in order. Items of subjects outside the store's scope are passed over."""
    linkers: dict[bytes, _Linker] = {}
    for subject, item in with_subjects(tx, store, items):
        if subject not in linkers:
            linkers[subject] = _Linker(tx, store, subject)
        yield linkers[subject].link(item)


def with_subjects(tx: Transaction, store: Store, items: Iterable[OutsideItem]) -> Iterator[tuple[bytes, OutsideItem]]:
    """Yield each item in the store's scope after its subject's keyed hash, which is empty if nothing names one."""
    for item in items:
        subject = store.row.subject
        if item.subject:
            subject = tx.ledger.keys.subject(store.row.tenant, item.subject)
        if store.covers_subject(subject):
            yield subject, item


class _Linker:
    """Links items to the events of one subject or, if `subject` is empty, of the store's whole scope."""

    def __init__(self, tx: Transaction, store: Store, subject: bytes):
        self._tx = tx
        self._tenant = store.row.tenant
        self._subject = subject

        in_scope = store.segments(tx, subject or None)
        self._recorded = [segment for segment in in_scope if segment.events and not segment.never_retained]
        self._retained = [segment for segment in self._recorded if segment.retained(tx.now)]
        self._recorded_histories = {segment.name for segment in self._recorded}
        self._retained_histories = {segment.name for segment in self._retained}
        self._citations = Citations(tx, self._tenant, self._recorded)

    def link(self, item: OutsideItem) -> Link:
        if item.source_ids:
            return self._link_by_id(item)
        return Link(item, self._subject, self._kind_by_scope(item))

    def _link_by_id(self, item: OutsideItem) -> Link:
        places_by_id = {event_id: self._places(event_id, item.history) for event_id in item.source_ids}
        cited = []
        for event_id, places in places_by_id.items():
            segment = self._first_retaining(places)
            if segment is not None:
                cited.append(CitedEvent(segment, event_id))

        kind: LinkKind
        if not all(places_by_id.values()):
            kind = "none"
        elif len(cited) < len(places_by_id):
            kind = "deleted"
        else:
            kind = "id"
        return Link(item, self._subject, kind, tuple(cited))

    def _kind_by_scope(self, item: OutsideItem) -> LinkKind:
        if item.history:
            history = self._tx.ledger.keys.name(self._tenant, item.history)
            was_recorded = history in self._recorded_histories
            is_retained = history in self._retained_histories
        else:  # It may have come from any history.
            was_recorded = bool(self._recorded)
            is_retained = bool(self._retained)

        if not was_recorded:
            return "none"
        if not is_retained:
            return "deleted"
        if item.time is not None and item.time + _MAX_ZONE_ERROR < self._oldest_event_time:
            return "none"  # What was written before the oldest event cannot have come from it.
        return "scope"

    def _places(self, event_id: str, history: str | None) -> list[Place]:
        if self._subject or history:
            return self._citations.places(event_id, history)
        # Trying an id against every history of a tenant would take quadratic time.
        return self._retained_places_by_id.get(event_id, [])

    def _first_retaining(self, places: list[Place]) -> Segment | None:
        for segment, position in places:
            if segment.retains(1 << position, self._tx.now):
                return segment
        return None

    @cached_property
    def _retained_places_by_id(self) -> dict[str, list[Place]]:
        to_open = [(segment, segment.retained(self._tx.now)) for segment in self._retained]
        places = defaultdict(list)
        for opened in events.open_segments(self._tx, to_open):
            for event in opened.events:
                places[event.id].append((opened.segment, event.position))
        return places

    @cached_property
    def _oldest_event_time(self) -> float:
        """The time of the oldest event, or 0 if a segment begins with an undated one, which may be of any age."""
        first_events = [(segment, _lowest_bit(segment.retained(self._tx.now))) for segment in self._retained]
        for opened in events.open_segments(self._tx, first_events):
            if any(event.claimed_time is None for event in opened.events):
                return 0.0
        return min(segment.first_time for segment in self._recorded)


def _lowest_bit(mask: int) -> int:
    return mask & -mask
