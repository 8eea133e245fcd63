"""Link the items of an adopted store to source: by the event ids that they record, or else by scope."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.ledger.histories import events
from sourcekeep.ledger.histories.citations import Citations, Place
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.stores.stores import Store

# `deleted`: its source was in the ledger and is gone, which the verdict counts already. `none`: it never was.
How = Literal["id", "scope", "deleted", "none"]
_ZONES = 86400  # a time without a zone can be this far out


@dataclass(frozen=True)
class Link:
    item: Held
    subject: bytes  # empty if neither the item nor the store names one
    how: How
    cited: tuple[tuple[Segment, str], ...] = ()  # with each event's id


def link(tx: Transaction, store: Store, held: Iterable[Held]) -> Iterator[Link]:
    """Items of subjects outside the store's scope are passed over."""
    scopes: dict[bytes, _Scope] = {}
    for item in held:
        subject = tx.ledger.keys.subject(store.row.tenant, item.subject) if item.subject else store.row.subject
        if store.row.subject in (b"", subject):
            if subject not in scopes:
                scopes[subject] = _Scope(tx, store, subject)
            yield scopes[subject].link(item)


class _Scope:
    def __init__(self, tx: Transaction, store: Store, subject: bytes):
        self._tx, self._subject = tx, subject
        self._segments = [s for s in store.segments(tx, subject or None) if s.events and not s.never_retained]
        self._retained = [(s, mask) for s in self._segments if (mask := s.retained(tx.now))]
        self._tenant, self._citations = store.row.tenant, Citations(tx, store.row.tenant, self._segments)
        # The names of their histories; an item that names none may have come from any.
        self._names = {each for segment in self._segments for each in (segment.name, None, "")}
        self._names_retained = {each for segment, _ in self._retained for each in (segment.name, None, "")}

    def link(self, item: Held) -> Link:
        if not item.source_ids:
            return Link(item, self._subject, self._by_scope(item))
        found = {each: self._places(each, item.history) for each in item.source_ids}
        retained = {
            each: [segment for segment, position in places if segment.retained(self._tx.now) >> position & 1]
            for each, places in found.items()
        }
        how: How = "none" if not all(found.values()) else "id" if all(retained.values()) else "deleted"
        return Link(item, self._subject, how, tuple((homes[0], each) for each, homes in retained.items() if homes))

    def _by_scope(self, item: Held) -> How:
        name = item.history and self._tx.ledger.keys.name(self._tenant, item.history)
        if name not in self._names_retained:
            return "deleted" if name in self._names else "none"
        return "none" if item.time is not None and item.time + _ZONES < self._beginning else "scope"

    def _places(self, event_id: str, history: str | None) -> list[Place]:
        # Trying an id against every history of a tenant would take quadratic time.
        return self._citations.places(event_id, history) if self._subject or history else self._by_id.get(event_id, [])

    @cached_property
    def _by_id(self) -> dict[str, list[Place]]:
        places = defaultdict(list)
        for opened in events.open_segments(self._tx, self._retained):
            for event in opened.events:
                places[event.id].append((opened.segment, event.position))
        return places

    @cached_property
    def _beginning(self) -> float:
        """What was written before the oldest event cannot have come from it. An undated event may be of any age."""
        firsts = events.open_segments(self._tx, [(segment, mask & -mask) for segment, mask in self._retained])
        if any(event.claimed_time is None for opened in firsts for event in opened.events):
            return 0.0
        return min(segment.first_time for segment in self._segments)
