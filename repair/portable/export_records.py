"""Turn a store's entries into the records that the writers of portable formats take."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from uuid import UUID

import orjson

from sourcekeep import results
from sourcekeep.repair.formats import detection
from sourcekeep.repair.formats.records import Record, Source, VectorSpace
from sourcekeep.repair.portable.store_entries import StoreEntries
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store


class ExportRecords:
    """The records of one export in one format. Iterate once; `count` then says how many there were."""

    def __init__(self, entries: StoreEntries, format: str):
        self._entries = entries
        self._format = format
        self.count = 0

    def __iter__(self) -> Iterator[Record]:
        for group in self._entries.groups(imported_apart=True):
            for record in self._records_of(group):
                self.count += 1
                yield record

    def _records_of(self, group: list[Entry]) -> Iterator[Record]:
        """Yield each imported item as it came, repeats included, and then the items that were built here."""
        built = []
        for entry in group:
            imported = entry.item.imported
            if imported is None:
                built.append(entry)
            elif entry.text or imported.format == self._format:  # One with no text means nothing in another format.
                yield replace(detection.record_of(imported), subject=entry.label.subject)
        yield from self._built_records(built)

    def _built_records(self, built: list[Entry]) -> Iterator[Record]:
        """Yield the items as a reader gets them, but without the size cap."""
        store = self._entries.store
        sources = _sources_of(built)
        repeats: Counter[bytes] = Counter()
        for entry in views.arrange(store, built):
            yield Record(
                _stable_id(store, entry, repeats),
                entry.text,
                subject=entry.label.subject,
                history=entry.label.history,
                sources=tuple(sources[source] for source in dict.fromkeys(entry.sources)),
                time=entry.latest.time,
                speaker=entry.latest.speaker,
                origin=entry.item.origin,
                fact=entry.fact,
                qualifier=entry.item.qualifier,
                status=entry.status,
                valid_to=entry.valid_to,
                space=self._space_of(entry),
                vector=entry.vector,
            )

    def _space_of(self, entry: Entry) -> VectorSpace | None:
        if not entry.vector:
            return None
        space = self._entries.generation.recipe["space"]
        return VectorSpace(space["model"], space["dimensions"], space["fingerprint"])


def _sources_of(entries: list[Entry]) -> dict[results.Source, Source]:
    """Return the time and speaker of every cited event. Merging entries keeps only the events' names."""
    sources = {}
    for entry in entries:
        subject, history = entry.label
        for cited in entry.item.sources:
            sources[results.Source(subject, history, cited.id)] = Source(history, cited.id, cited.time, cited.speaker)
    return sources


def _stable_id(store: Store, entry: Entry, repeats: Counter[bytes]) -> str:
    """Return an id that the item keeps from one export to the next. `repeats` counts the identical items so far."""
    identity = orjson.dumps([store.row.id, entry.sources[0], entry.fact or entry.text, entry.item.qualifier])
    # orjson's result keeps a buffer of some KiB, so a digest of it is what is remembered.
    digest = sha256(identity).digest()
    repeats[digest] += 1
    id_bytes = store.runtime.ledger.keys.hash("exported", identity, repeats[digest])
    return str(UUID(bytes=id_bytes, version=4))
