"""Choose the segment under whose keys a copied item is sealed, so that erasure and expiry reach it.

- An item that cites events of one segment is kept with that segment, as a writer's item would be.
- Any other is kept in a *shadow*: a sourceless segment with the history, class and deadlines of the segment that it
  expires with. Its row is pooled, so that an erasure of any of its subject's earlier events destroys it.
- With no such segment, the shadow has a class's deadline, counted from the reading that first had the item.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion.erased_sources import ErasedSources
from sourcekeep.ledger.histories import deadlines
from sourcekeep.ledger.histories.citations import Place
from sourcekeep.ledger.histories.gaps import UNKNOWN_SUBJECT
from sourcekeep.ledger.histories.segment_state import Segment, mask_of
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption.sightings import Sightings
from sourcekeep.repair.builders.items import Cited, Given, Item
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store

_DEFAULT_CLASS = "standard"
ORIGIN = "copied"


class Home(NamedTuple):
    """Where some items are kept. Shadows that agree in these fields are as good as each other."""

    segment_id: int | None  # None for a shadow
    history: bytes
    retention: str
    deadline: int

    @classmethod
    def of(cls, segment: Segment) -> "Home":
        """Return the home that a segment gives."""
        segment_id = segment.id if segment.events else None
        return cls(segment_id, segment.history, segment.retention, segment.memory_deadline)


@dataclass
class Lodging:
    """The items of one home."""

    segment: Segment  # the home itself or, for a shadow, one that has not been saved
    items: list[Item] = field(default_factory=list)
    covers: int = 0  # the mask of the events that they cite
    draws_until: float = 0.0  # for a shadow


class Homes:
    """Finds the homes of one subject's items, in one transaction. `subject` is empty for items that name none."""

    def __init__(self, tx: Transaction, store: Store, subject: bytes, sightings: Sightings):
        self._tx = tx
        self._store = store
        self._subject = subject
        self._sightings = sightings
        self._erased = ErasedSources(tx, store.row.tenant, with_deferred=True)
        self._by_class: dict[tuple[str, int], Segment] = {}

    def lodge(self, items: Iterable[OutsideItem]) -> dict[Home, Lodging]:
        """Return the items by their homes, without those that an erasure or an expiry has taken."""
        lodgings: dict[Home, Lodging] = {}
        for item in sorted(items, key=lambda item: item.id):
            dated = self._sightings.dated(item)
            if self._erased.reached(dated, self._subject):
                continue

            places = self._cited_places(item)
            segment, draws_until = self._choose(dated, places)
            if not segment.remembers(self._tx.now):
                continue

            lodging = lodgings.setdefault(Home.of(segment), Lodging(segment))
            lodging.draws_until = max(lodging.draws_until, draws_until)
            positions = {event_id: position for event_id, (home, position) in places.items() if home is segment}
            lodging.covers |= mask_of(positions.values())
            lodging.items.append(_to_item(item, positions, time=dated.updated or dated.time or 0))
        return lodgings

    def _cited_places(self, item: OutsideItem) -> dict[str, Place]:
        """Return where each of the item's events is, by id, or nothing if any is unknown or ambiguous."""
        if not self._subject or item.marks:
            return {}

        citations = self._erased.citations(self._subject)
        histories = item.source_histories or (item.history,) * len(item.source_ids)
        places = {}
        for event_id, history in zip(item.source_ids, histories, strict=False):
            candidates = citations.places(event_id, history or None)
            if len(candidates) != 1:
                return {}
            places[event_id] = candidates[0]
        return places

    def _choose(self, dated: OutsideItem, places: dict[str, Place]) -> tuple[Segment, float]:
        """Return the item's home, and the time of the newest event that it may draw on if that home is a shadow."""
        cited = {segment.id: segment for segment, _ in places.values()}
        if len(cited) == 1:
            return next(iter(cited.values())), 0.0
        if cited:
            first_to_go = min(cited.values(), key=lambda segment: segment.memory_deadline)
            return _shadow_of(first_to_go), max(segment.last_time for segment in cited.values())

        until = max(dated.time or 0, dated.updated or 0)
        newest = self._newest_before(until)
        if newest is None or dated.marks:
            until = max(until, self._sightings.first_seen(dated))
            newest = self._newest_before(until)
        if newest is None:
            return self._shadow_by_class(int(self._sightings.first_seen(dated))), until
        return _shadow_of(newest), until

    def _newest_before(self, time: float) -> Segment | None:
        if not self._subject:
            return None

        theirs = self._erased.citations(self._subject).segments
        earlier = [segment for segment in theirs if segment.first_time <= time and not _was_erased_whole(segment)]
        return max(earlier, key=lambda segment: (min(segment.last_time, time), segment.id), default=None)

    def _shadow_by_class(self, first_seen: int) -> Segment:
        name = self._store.options.retention or _DEFAULT_CLASS
        if (name, first_seen) not in self._by_class:
            self._by_class[name, first_seen] = self._new_shadow(name, first_seen)
        return self._by_class[name, first_seen]

    def _new_shadow(self, class_name: str, first_seen: int) -> Segment:
        tx = self._tx
        tenant = self._store.row.tenant
        policy = tx.ledger.policy(tx)
        retention = tx.ledger.config.retention(class_name)

        shadow = Segment(
            id=0,
            tenant=tenant,
            subject=self._subject or UNKNOWN_SUBJECT,
            history=tx.ledger.keys.hash("copied", tenant, self._subject),
            name=b"",
            retention=class_name,
            terms=deadlines.terms_fingerprint(policy, retention),
            first_time=first_seen,
            last_time=first_seen,
            first_recorded=first_seen,
            last_recorded=first_seen,
            closed=True,
            source_kept=False,
        )
        deadlines.set_deadlines(policy, retention, "recorded", [shadow])
        shadow.memory_deadline = shadow.source_deadline
        shadow.minimum = 0
        return shadow


def to_outside(entry: Entry) -> OutsideItem:
    """Return a copied item as it was read."""
    given = entry.item.given
    assert given is not None
    assert given.outside is not None

    others: dict[str, Any] = {
        name: tuple(value) if isinstance(value, list) else value for name, value in given.outside.items()
    }
    return OutsideItem(id=str(given.id), text=entry.text, metadata=given.metadata, **others)


def _to_item(item: OutsideItem, positions: dict[str, int], time: float) -> Item:
    outside = {
        each.name: getattr(item, each.name) for each in fields(item) if each.name not in ("id", "text", "metadata")
    }
    is_dated = item.time is not None
    time = item.time or time

    # Views take an item's time from its last source, so one that cites nothing is given a source without an id.
    cited = positions or {"": 0}
    sources = [Cited(position, event_id, 0, time, is_dated, speaker="") for event_id, position in cited.items()]
    return Item(ORIGIN, sources, item.text, given=Given(item.id, item.metadata, outside=outside))


def _was_erased_whole(segment: Segment) -> bool:
    return segment.doomed or (not segment.memory_kept and bool(segment.erased_at or segment.erased))


def _shadow_of(segment: Segment) -> Segment:
    return Segment(
        id=0,
        tenant=segment.tenant,
        subject=segment.subject,
        history=segment.history,
        name=segment.name,
        retention=segment.retention,
        terms=segment.terms,
        first_time=segment.first_time,
        last_time=segment.last_time,
        first_recorded=segment.first_recorded,
        last_recorded=segment.last_recorded,
        source_deadline=segment.source_deadline,
        memory_deadline=segment.memory_deadline,
        closed=True,
        source_kept=False,
        memory_kept=segment.memory_kept,
    )
