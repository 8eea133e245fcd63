"""The copy of an adopted store: its items as they were last read, sealed in a generation that is never active."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from sourcekeep.adapters import replay_options
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion.erased_sources import ErasedSources
from sourcekeep.ledger.histories import events, memory, segments, visibility
from sourcekeep.ledger.histories.events import Event
from sourcekeep.ledger.histories.gaps import UNKNOWN_SUBJECT
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.plugins import OutsideItem
from sourcekeep.repair.adoption import adoption_records, copy_homes
from sourcekeep.repair.adoption.adoption_records import AdoptionRecord
from sourcekeep.repair.builders import items
from sourcekeep.repair.connectors import payloads
from sourcekeep.repair.stores import entries, generations
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store
from sourcekeep.results import Copy


class Copied(NamedTuple):
    """One item of a copy."""

    item: OutsideItem  # as it was read
    entry: Entry
    home: Segment


class Contents(NamedTuple):
    """What can be put back of a copy."""

    items: list[Copied]
    damaged: int  # items that did not open, or whose rows are missing


def load(tx: Transaction, store: Store, subject: bytes | None = None) -> Contents:
    """Return the copy's items, or one subject's. Those that their user has since deleted or changed are left out.

    An item whose metadata alone was changed since, in a captured agent, has the new metadata.
    """
    generation = generations.copy(tx, store)
    if generation is None:
        return Contents([], damaged=0)

    homes = _homes(tx, store, subject)
    readable = _readable_rows(tx, generation, homes)
    expected = Manifest(generation).expected(tx, homes, tx.now)
    missing = expected.keys() - {row.segment for row in readable}
    damaged = sum(expected[home].items for home in missing if not homes[home].restricted)

    built = []
    for row in memory.read(tx, [(header, homes[header.segment]) for header in readable]):
        if row.body is None or row.label is None:
            damaged += row.header.items
        else:
            built.append((row.segment, row.label, items.decode(row.body)))

    standing = _Standing(tx, store)
    copied = []
    for entry in entries.from_parts(tx, built, hidden={}):
        [home_id] = entry.homes
        each = Copied(copy_homes.to_outside(entry), entry, homes[home_id])
        if standing.includes(each):
            copied.append(each._replace(item=standing.as_last_stated(each)))
    return Contents(copied, damaged)


def summary(tx: Transaction, store: Store, subject: bytes | None = None, *, counted: int | None = None) -> Copy | None:
    """Describe the copy, or one subject's part of it. Return None if the store keeps no copy.

    `counted` is the number of its items, if the caller has that already.
    """
    if not store.options.keep_copy:
        return None
    if counted is None:
        counted = sum(count_by_segment(tx, store, _homes(tx, store, subject), tx.now).values())
    record = adoption_records.load(tx, store)
    return Copy(items=counted, taken_at=taken_at(record, generations.copy(tx, store)), fault=record.copy_fault)


def count_by_segment(tx: Transaction, store: Store, homes: dict[int, Segment], now: float) -> dict[int, int]:
    """Return how many of the copy's items may be read in each of these segments, without opening them."""
    generation = generations.copy(tx, store)
    if generation is None:
        return {}
    rows = Manifest(generation).rows(tx, homes.values())
    return {row.segment: row.items for row in rows if row.readable(homes[row.segment], now)}


def taken_at(record: AdoptionRecord, generation: Generation | None) -> str | None:
    """Return the time of the last reading that a copy agrees with. A ledger from a backup has an older copy."""
    if generation is None:
        return None if record.copy_written else record.copied_at
    if generation.created == record.copy_written:
        return record.copied_at
    return iso_second(generation.created)


def _homes(tx: Transaction, store: Store, subject: bytes | None) -> dict[int, Segment]:
    if subject:
        candidates = segments.in_scope(tx, store.row.tenant, subject)
    elif generation := generations.copy(tx, store):
        candidates = segments.by_id(tx, Manifest(generation).all_listings(tx))
    else:
        candidates = []
    return {segment.id: segment for segment in candidates}


def _readable_rows(tx: Transaction, generation: Generation, homes: dict[int, Segment]) -> list[MemoryHeader]:
    rows = Manifest(generation).rows(tx, homes.values())
    return [row for row in sorted(rows, key=lambda row: row.segment) if row.readable(homes[row.segment], tx.now)]


class _Corrections:
    """What one subject's corrections say."""

    def __init__(self, corrections: Iterable[Event]):
        self.texts: set[str] = set()
        self.metadata_by_memory: dict[str, Mapping[str, Any]] = {}  # by its id in mem0, as it was last stated
        for event in sorted(corrections, key=lambda event: event.seq):
            self.texts.add(event.text)
            options: Mapping[str, Any] = replay_options.in_record(event.original) or {}
            if "memory" in options:
                self.metadata_by_memory[options["memory"]] = options["metadata"]


class _Standing:
    """Tells which copied items still stand. A deletion or an edit in the agent takes their events out of view."""

    def __init__(self, tx: Transaction, store: Store):
        self._tx = tx
        self._erased = ErasedSources(tx, store.row.tenant, with_deferred=True)
        self._hidden: dict[bytes, dict[int, int]] = {}  # by subject
        self._corrections: dict[bytes, _Corrections] = {}  # by subject

    def includes(self, copied: Copied) -> bool:
        item = copied.item
        subject = copied.home.subject
        if subject == UNKNOWN_SUBJECT:
            return True
        if self._erased.reached(item, subject):  # as when its source was recorded, and erased, after it was copied
            return False

        # When one memory is changed, capture states again each other one that came from the same event.
        return not self._cites_hidden(item, subject) or item.text in self._corrections_of(subject).texts

    def as_last_stated(self, copied: Copied) -> OutsideItem:
        """Return the item with the metadata of a later `update`, which may have given it an expiration date."""
        item = copied.item
        subject = copied.home.subject
        if subject == UNKNOWN_SUBJECT:
            return item
        metadata = self._corrections_of(subject).metadata_by_memory.get(item.id, {})
        updated = payloads.read_time(metadata.get("updated_at"))
        if updated is None or updated <= (item.updated or item.time or 0):
            return item
        return replace(item, metadata={**item.metadata, **metadata}, updated=updated)

    def _cites_hidden(self, item: OutsideItem, subject: bytes) -> bool:
        citations = self._erased.citations(subject)
        hidden = self._hidden_events(subject)
        if not hidden:
            return False

        for event_id in item.source_ids:
            places = citations.places(event_id, item.history)
            if places and all(hidden.get(segment.id, 0) >> position & 1 for segment, position in places):
                return True
        return False

    def _hidden_events(self, subject: bytes) -> dict[int, int]:
        if subject not in self._hidden:
            self._hidden[subject] = visibility.out_of_view(self._erased.citations(subject).segments)
        return self._hidden[subject]

    def _corrections_of(self, subject: bytes) -> _Corrections:
        if subject not in self._corrections:
            hidden = self._hidden_events(subject)
            to_open = [
                (segment, segment.retained(self._tx.now) & ~hidden.get(segment.id, 0))
                for segment in self._erased.citations(subject).segments
                if segment.corrections
            ]
            opened = events.open_segments(self._tx, to_open)
            self._corrections[subject] = _Corrections(
                event for each in opened for event in each.events if event.corrects
            )
        return self._corrections[subject]
