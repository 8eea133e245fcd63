"""Read a store that something else built, and keep the record of it up to date. The store is never written to.

An item with no source stays on the record even once it has left the store, since nothing could rebuild it.
"""

from collections import Counter
from dataclasses import replace

from sourcekeep.errors import MissingExtra
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Unanswered
from sourcekeep.ledger.db.tables import Adoption
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoption_records, linking, store_evidence
from sourcekeep.repair.adoption.adoption_records import AdoptionRecord
from sourcekeep.repair.adoption.linking import Link, LinkKind
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Adopted

_READ_TIME_PRECISION = 3600  # seconds; a reading that finds nothing new is saved no more often than this


def read(location: Location) -> list[OutsideItem]:
    """Return all the items of the store at a location. Raise Unanswered if it cannot be read."""
    with location.open("read", "The adopted store") as contents:
        return list(contents.held())


def begin(tx: Transaction, store: Store, location: Location, items: list[OutsideItem]) -> None:
    """Save the first record of a store that is being adopted, from the items that `read` returned."""
    blank = AdoptionRecord(location, Adopted(location.kind))
    adoption_records.save(tx, store, _relinked(tx, store, blank, items))


def refresh(store: Store) -> list[OutsideItem]:
    """Read an adopted store again, since its agent goes on writing to it, and update its record.

    Return its items. There are none if the store is not adopted, or could not be read, which the record then says.
    """
    if not store.row.adopted:
        return []
    ledger = store.runtime.ledger
    with ledger.read() as tx:
        location = adoption_records.load(tx, store).location

    try:
        items = read(location)
        why_none = "The adopted store is empty."
    except (Unanswered, MissingExtra) as error:
        items = []
        why_none = error.message

    with ledger.read() as tx:
        guarded.require_latest(tx, Adoption, [store.row.id])
        old = adoption_records.load(tx, store)
        new = _relinked(tx, store, old, items) if items else _with_fault(old, why_none)

    if _is_worth_saving(new, old, tx.clock.own):
        with ledger.write() as tx:
            stores.reload_row(tx, store)  # It raises if the store was removed meanwhile.
            adoption_records.save(tx, store, new)
    return items


def summary(tx: Transaction, store: Store) -> Adopted | None:
    """Return how the store's items were linked when it was last read, or None if it is not adopted."""
    if not store.row.adopted:
        return None
    return adoption_records.load(tx, store).summary


def items_to_give_back(tx: Transaction, store: Store, items: list[OutsideItem]) -> list[Link]:
    """Return the items that a rebuild should give back: all but those whose source was deleted, or accepted as lost."""
    newest = generations.newest(tx, store)
    accepted = newest.losses if newest else {}
    expected = []
    for link in linking.link_items(tx, store, items):
        if link.kind == "deleted":
            continue
        if link.kind == "none":
            tag = adoption_records.item_tag(tx, store, link.item.id)
            if store_evidence.loss_key(tag) in accepted:
                continue
        expected.append(link)
    return expected


def _relinked(tx: Transaction, store: Store, old: AdoptionRecord, items: list[OutsideItem]) -> AdoptionRecord:
    """Return the record as it is after a reading that found these items."""
    unsourced = dict(old.unsourced)
    counts: Counter[LinkKind] = Counter()
    for link in linking.link_items(tx, store, items):
        counts[link.kind] += 1
        tag = adoption_records.item_tag(tx, store, link.item.id)
        if link.kind == "none":
            unsourced[tag] = link.subject.hex()
        else:
            unsourced.pop(tag, None)

    new_summary = Adopted(
        format=old.summary.format,
        items=counts.total(),
        linked_by_id=counts["id"],
        linked_by_scope=counts["scope"],
        source_deleted=counts["deleted"],
        no_source=counts["none"],
        read_at=iso_second(tx.clock.own),
    )
    return AdoptionRecord(old.location, new_summary, unsourced)


def _with_fault(old: AdoptionRecord, fault: str) -> AdoptionRecord:
    """Return the record as it is after a reading that found nothing. The counts stay as they were."""
    return replace(old, summary=replace(old.summary, fault=fault))


def _is_worth_saving(new: AdoptionRecord, old: AdoptionRecord, now: float) -> bool:
    """Return whether more has changed than the time of reading, or the time on record is long past."""
    at_old_time = replace(new.summary, read_at=old.summary.read_at)
    if at_old_time != old.summary or new.unsourced != old.unsourced:
        return True
    if old.summary.fault:
        return False
    last_read = old.summary.read_at or ""
    return last_read < iso_second(now - _READ_TIME_PRECISION)
