"""Give a time to an adopted item that has none, from the readings between which it first appeared."""

from dataclasses import replace
from functools import partial

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion.erased_sources import CLOCKS_APART
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoption_records
from sourcekeep.repair.adoption.adoption_records import AdoptionRecord
from sourcekeep.repair.stores.stores import Store


class Sightings:
    """The first appearances on a store's record, and those of a reading that is being made now."""

    def __init__(self, tx: Transaction, store: Store, record: AdoptionRecord):
        self.by_tag = dict(record.sightings)  # None is ever dropped, or an item could return as a new one.
        self._tag = partial(adoption_records.item_tag, tx, store)
        self._hash_subject = partial(tx.ledger.keys.subject, store.row.tenant)
        self._record = record
        self._now = tx.now

    def first_seen(self, item: OutsideItem) -> float:
        """Return the time of the first reading that had the item."""
        _, seen = self._appearance(item)
        return seen

    def dated(self, item: OutsideItem) -> OutsideItem:
        """Return the item with times that are no later than its making, and no earlier than its last change."""
        if item.time is not None and item.time <= self._now + CLOCKS_APART:
            return item
        absent, seen = self._appearance(item)
        return replace(item, time=absent, updated=seen)

    def _appearance(self, item: OutsideItem) -> list[float]:
        subject = self._hash_subject(item.subject or "").hex()
        last_reading = self._record.subjects_read_at.get(subject, self._record.read_at)
        return self.by_tag.setdefault(self._tag(item.id), [last_reading, self._now])
