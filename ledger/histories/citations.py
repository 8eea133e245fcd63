"""Find the events that an outside store cites by id, from their keyed hashes, so that deleted ones are found too."""

from collections import defaultdict
from functools import cached_property

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories.segments import Segment

Place = tuple[Segment, int]


class Citations:
    def __init__(self, tx: Transaction, tenant: str, segments: list[Segment]):
        self.segments, self._keys, self._tenant = segments, tx.ledger.keys, tenant
        self._histories: dict[bytes | None, set[bytes]] = defaultdict(set)  # by name; None for all
        for segment in segments:
            self._histories[None].add(segment.history)
            self._histories[segment.name].add(segment.history)

    def places(self, event_id: str, history: str | None = None) -> list[Place]:
        """An id is unique only within its history, so without one there may be several."""
        name = self._keys.name(self._tenant, history) if history else None
        histories = sorted(self._histories.get(name, ()))
        return [place for key in histories for place in self._by_tag.get(self._keys.tag(key, event_id), ())]

    @cached_property
    def _by_tag(self) -> dict[bytes, list[Place]]:
        places = defaultdict(list)
        for segment in self.segments:
            for position, tag in enumerate(segment.tag_list()):
                if not segment.replaced >> position & 1:
                    places[tag].append((segment, position))
        return places
