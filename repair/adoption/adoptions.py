"""Read a store that something else built, and keep its record and its copy up to date. `refresh` lists the steps.

An item with no source stays on the record even once it has left the store, since nothing could rebuild it.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

from sourcekeep.adapters import mem0_expiration
from sourcekeep.errors import Conflict, MissingExtra
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded, sinks
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sinks import Reach, Unanswered
from sourcekeep.ledger.db.tables import Adoption, StoreRow
from sourcekeep.ledger.deletion import receipts
from sourcekeep.ledger.deletion.erased_sources import ErasedSources
from sourcekeep.plugins import Concern, OutsideItem
from sourcekeep.repair.adoption import adoption_records, copies, copying, leftovers, linking, own_sinks, store_evidence
from sourcekeep.repair.adoption.adoption_records import AdoptionRecord, Compared
from sourcekeep.repair.adoption.linking import Link
from sourcekeep.repair.adoption.sightings import Sightings
from sourcekeep.repair.connectors.locations import Location
from sourcekeep.repair.stores import generations, stores
from sourcekeep.repair.stores.runtime import Runtime
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Adopted

_LOCK_SECONDS = 600
_READ_TIME_PRECISION = 300  # seconds; a reading that finds nothing new is saved no more often than this


class _Beginning(NamedTuple):
    """The ledger's version and time just before a reading. It can answer for nothing that came later."""

    version: int
    time: float


def read(location: Location, concern: Concern | None = None) -> list[OutsideItem]:
    """Return the items of the store at a location, or only those of concern. Raise Unanswered if it cannot be read."""
    with location.open("read", "The adopted store") as contents:
        return sinks.items_of(sinks.narrowed(contents, concern), concern)


def begin(tx: Transaction, store: Store, location: Location, items: list[OutsideItem]) -> None:
    """Save the first record of a store that is being adopted, from the items that `read` returned."""
    blank = AdoptionRecord(location, Adopted(location.kind))
    adoption_records.save(tx, store, _relinked(tx, store, blank, items))


def refresh(store: Store, *, replace_copy: bool = False, reach: Reach | None = None) -> list[OutsideItem]:
    """Take a reading of an adopted store, since its agent goes on writing to it, and return its items.

    1. If the settings name its place as a sink, see that it is listed as one.
    2. Read it and, if it is a sink, remove what an erasure has left. If it cannot be read, the last reading stands.
    3. Link its items to source, and count those that draw on erased data.
    4. Bring its copy up to date, unless much of the copy is missing from it and `replace_copy` is not given.
    5. Save the record, and answer the erasures that were waiting for a reading.

    With an erasure's `reach`, only the items that it concerns are read. They are linked and counted, but not copied.
    There are no items if the store is not adopted, or could not be read.
    """
    if not store.row.adopted or not store.runtime.reads_adopted:
        return []

    ledger = store.runtime.ledger
    with _one_reading_at_a_time(store):
        with ledger.read() as tx:
            guarded.require_latest(tx, Adoption, [store.row.id])
            old = adoption_records.load(tx, store)

        # 1. List it as a sink.
        own_sinks.follow_settings(store, old.location)

        # 2. Read it.
        with ledger.read() as tx:
            began = _Beginning(tx.state.version, tx.now)
        try:
            items = _read_purged(store, old, reach)
        except (Unanswered, MissingExtra) as error:
            _save_unread(store, old, error.message)
            items = []
        else:
            if reach:
                _take_in_part(store, old, items, began, reach)
            else:
                _take_in(store, old, items, began, replace_copy=replace_copy)

    receipts.sign_answered(ledger, store.row.tenant)
    return items


def read_awaited(runtime: Runtime, tenant: str, store_id: str, reach: Reach | None) -> None:
    """Take the reading that an erasure awaits. This is the ledger's `read_adopted`."""
    with runtime.ledger.read() as tx:
        row = guarded.first(tx, StoreRow, StoreRow.tenant == tenant, StoreRow.id == store_id)
    if row is None:
        return

    store = stores.from_row(runtime, row)
    # An erasure of part of a subject can take too much from a copy, and only a whole reading puts that back.
    must_mend_copy = reach and store.options.keep_copy and not reach.is_one_whole_subject
    if must_mend_copy or row.subject:
        reach = None
    refresh(store, reach=reach)


def items_or_copy(tx: Transaction, store: Store, items: list[OutsideItem]) -> list[OutsideItem]:
    """Return the items of a reading or, if it found none, those of the store's copy."""
    return items or [copied.item for copied in copies.load(tx, store).items]


def showable(tx: Transaction, store: Store, items: list[OutsideItem]) -> list[Link]:
    """Return the links of those items that may be shown: none that could tell what the ledger has deleted."""
    sightings = Sightings(tx, store, adoption_records.load(tx, store))
    erased = ErasedSources(tx, store.row.tenant, with_deferred=True)
    return [
        link
        for link in linking.link_items(tx, store, items)
        if link.kind != "deleted" and not erased.reached(sightings.dated(link.item), link.subject)
    ]


def note_comparison(store: Store, compared: Compared) -> None:
    """Keep a drill's comparison on the record, in place of the last."""
    with _one_reading_at_a_time(store), store.runtime.ledger.write() as tx:
        stores.reload_row(tx, store)  # It raises if the store was removed meanwhile.
        record = adoption_records.load(tx, store)
        adoption_records.save(tx, store, replace(record, compared=compared))


def summary(tx: Transaction, store: Store) -> Adopted | None:
    """Return how the store's items were linked when it was last read, or None if it is not adopted."""
    if not store.row.adopted:
        return None
    return adoption_records.load(tx, store).summary


def items_to_give_back(tx: Transaction, store: Store, items: list[OutsideItem]) -> list[Link]:
    """Return the items that a rebuild should give back: all but those whose source was deleted, or accepted as lost.

    One that has expired in mem0 is left out too.
    """
    accepted = store_evidence.accepted_unsourced(tx, store)
    expected = []
    for link in linking.link_items(tx, store, items):
        if link.kind == "deleted" or mem0_expiration.is_expired(link.item.metadata, tx.now):
            continue
        if link.kind == "none":
            tag = adoption_records.item_tag(tx, store, link.item.id)
            if store_evidence.loss_key(tag) in accepted:
                continue
        expected.append(link)
    return expected


@contextmanager
def _one_reading_at_a_time(store: Store) -> Iterator[None]:
    """Keep an older reading from being saved over a newer one. Take this before a sink's lock or the ledger's."""
    try:
        with store.runtime.ledger.locks.hold(f"{store.row.id}.reading", _LOCK_SECONDS):
            yield
    except Busy:
        raise Conflict(f"{store.name} is being read by another job.", "try again") from None


def _read_purged(store: Store, record: AdoptionRecord, reach: Reach | None) -> list[OutsideItem]:
    concern = reach.concern if reach else None
    items = read(record.location, concern)
    if own_sinks.sink_at(store, record.location) is None:
        return items

    with store.runtime.ledger.read() as tx:
        found = leftovers.find_awaited(tx, store, record, items)
    if own_sinks.remove(store, record.location, found, concern):
        return read(record.location, concern)
    return items


def _take_in(
    store: Store, old: AdoptionRecord, items: list[OutsideItem], began: _Beginning, *, replace_copy: bool
) -> None:
    """Take steps 3 to 5 of `refresh`."""
    ledger = store.runtime.ledger

    # 3. Link and count.
    with ledger.read() as tx:
        new = _relinked(tx, store, old, items) if items else _with_fault(old, "The adopted store is empty.")
        sightings = Sightings(tx, store, old)
        counts: Counter[str] = Counter()
        for subject, item in linking.with_subjects(tx, store, items):
            counts[subject.hex()] += 1
            sightings.dated(item)

        left = leftovers.find_awaited(tx, store, old, items)
        is_awaited = leftovers.is_awaited(tx, store)
        refusal = None
        if store.options.keep_copy and not replace_copy:
            refusal = copying.why_not_replace(tx, store, items)
        now = tx.clock.own

    # 4. Copy.
    if store.options.keep_copy and refusal is None:
        copying.replace_copy(store, items, sightings)
        with ledger.read() as tx:
            generation = generations.copy(tx, store)
        written = generation.created if generation else 0.0
        new = replace(new, copied_at=iso_second(now), copy_written=written, copied_counts=dict(counts))

    # 5. Save and answer.
    new = replace(new, read_at=began.time, counts=dict(counts), sightings=sightings.by_tag, copy_fault=refusal)
    new = replace(new, subjects_read_at={})
    is_news = _is_worth_saving(new, old)
    if is_news or is_awaited:
        with ledger.write() as tx:
            stores.reload_row(tx, store)  # It raises if the store was removed meanwhile.
            if is_news:
                adoption_records.save(tx, store, new)
            leftovers.answer(tx, store, began.version, left)


def _take_in_part(store: Store, old: AdoptionRecord, items: list[OutsideItem], began: _Beginning, reach: Reach) -> None:
    """Note what a reading found of the subjects that one erasure reaches, and answer the erasures of those alone."""
    ledger = store.runtime.ledger
    counts = {subject.hex(): 0 for subject in reach.subjects}
    with ledger.read() as tx:
        sightings = Sightings(tx, store, old)
        theirs = []
        for subject, item in linking.with_subjects(tx, store, items):
            if subject in reach.subjects:
                theirs.append(item)
                counts[subject.hex()] += 1
                sightings.dated(item)
        left = leftovers.find_awaited(tx, store, old, items)

        new = old
        if old.links is not None:
            of_others = {subject: links for subject, links in old.links.items() if subject not in counts}
            new = _with_links(tx, store, old, theirs, of_others)

    new = replace(
        new,
        counts=None if old.counts is None else old.counts | counts,
        sightings=sightings.by_tag,
        subjects_read_at=old.subjects_read_at | dict.fromkeys(counts, began.time),
    )
    with ledger.write() as tx:
        stores.reload_row(tx, store)  # It raises if the store was removed meanwhile.
        adoption_records.save(tx, store, new)
        leftovers.answer(tx, store, began.version, left, only_subjects=set(counts))


def _save_unread(store: Store, old: AdoptionRecord, fault: str) -> None:
    new = _with_fault(old, fault)
    with store.runtime.ledger.read() as tx:
        if new == old and not leftovers.is_awaited(tx, store):
            return

    with store.runtime.ledger.write() as tx:
        stores.reload_row(tx, store)
        if new != old:
            adoption_records.save(tx, store, new)
        leftovers.answer_unread(tx, store, old)


def _relinked(tx: Transaction, store: Store, old: AdoptionRecord, items: list[OutsideItem]) -> AdoptionRecord:
    """Return the record as it is after a whole reading that found these items."""
    new = _with_links(tx, store, old, items, of_others={})
    return replace(new, summary=replace(new.summary, read_at=iso_second(tx.clock.own), fault=None))


def _with_links(
    tx: Transaction, store: Store, old: AdoptionRecord, items: list[OutsideItem], of_others: dict[str, dict[str, int]]
) -> AdoptionRecord:
    """Return the record with the counts of these items, added to those of the subjects who were not read.

    An item that has expired in mem0 is no longer part of the agent's memory, so it is neither counted nor a loss.
    """
    unsourced = dict(old.unsourced)
    by_subject: dict[str, Counter[str]] = defaultdict(Counter)
    for link in linking.link_items(tx, store, items):
        tag = adoption_records.item_tag(tx, store, link.item.id)
        unsourced.pop(tag, None)
        if mem0_expiration.is_expired(link.item.metadata, tx.now):
            continue
        by_subject[link.subject.hex()][link.kind] += 1
        if link.kind == "none":
            unsourced[tag] = link.subject.hex()

    links = of_others | {subject: dict(counts) for subject, counts in by_subject.items()}
    total: Counter[str] = Counter()
    for counts in links.values():
        total.update(counts)
    new_summary = replace(
        old.summary,
        items=total.total(),
        linked_by_id=total["id"],
        linked_by_scope=total["scope"],
        source_deleted=total["deleted"],
        no_source=total["none"],
    )
    return replace(old, summary=new_summary, unsourced=unsourced, links=links)


def _with_fault(old: AdoptionRecord, fault: str) -> AdoptionRecord:
    """Return the record as it is after a reading that found nothing. The counts stay as they were."""
    return replace(old, summary=replace(old.summary, fault=fault))


def _is_worth_saving(new: AdoptionRecord, old: AdoptionRecord) -> bool:
    """Return whether more has changed than the times of reading, or the time on record is no longer close."""
    old_summary = replace(new.summary, read_at=old.summary.read_at)
    at_old_times = replace(new, summary=old_summary, read_at=old.read_at, copied_at=new.copied_at and old.copied_at)
    return at_old_times != old or new.read_at - old.read_at >= _READ_TIME_PRECISION
