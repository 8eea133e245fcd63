"""Find the events that an outside store cites by id, from their keyed hashes, so that deleted ones are found too."""

from collections import defaultdict
from functools import cached_property

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.segment_state import Segment

Place = tuple[Segment, int]  # an event's segment and position; a plain tuple, since there is one for every event


class Citations:
    """An index of the events in some of a tenant's segments. It opens no event, so it needs none of their keys."""

    def __init__(self, tx: Transaction, tenant: str, segments: list[Segment]):
        self.segments = segments
        self._keys = tx.ledger.keys
        self._tenant = tenant
        self._all_histories = sorted({segment.history for segment in segments})
        self._histories_by_name: dict[bytes, set[bytes]] = defaultdict(set)
        for segment in segments:
            self._histories_by_name[segment.name].add(segment.history)

    def places(self, event_id: str, history: str | None = None) -> list[Place]:
        """Return where the events with this id are. An id is unique only within its history, so several may have it."""
        places: list[Place] = []
        for history_hash in self._histories_named(history):
            tag = self._keys.tag(history_hash, event_id)
            places += self._places_by_tag.get(tag, ())
        return places

    def _histories_named(self, history: str | None) -> list[bytes]:
        """Return the keyed hashes of the histories that have this name or, without a name, of all of them."""
        if not history:
            return self._all_histories
        name = self._keys.name(self._tenant, history)
        return sorted(self._histories_by_name.get(name, ()))

    @cached_property
    def _places_by_tag(self) -> dict[bytes, list[Place]]:
        places = defaultdict(list)
        for segment in self.segments:
            for position, tag in enumerate(segment.tag_list()):
                if not (segment.replaced and segment.is_replaced(position)):  # Few have any, so few pay for the call.
                    places[tag].append((segment, position))
        return places
