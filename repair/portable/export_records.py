"""Turn a store's entries into the records that the writers of portable formats take."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from typing import NamedTuple
from uuid import UUID

import orjson

from sourcekeep import results
from sourcekeep.repair.builders.kg_schema import USER
from sourcekeep.repair.formats import detection
from sourcekeep.repair.formats.records import Record, Source, VectorSpace
from sourcekeep.repair.portable.store_entries import StoreEntries
from sourcekeep.repair.recall import views
from sourcekeep.repair.stores.entries import Entry
from sourcekeep.repair.stores.stores import Store


class _Mention(NamedTuple):
    """One statement of a fact, spelled alike whether the fact was built here or imported."""

    source: results.Source
    words: str


class _Status(NamedTuple):
    status: str
    valid_to: float | None


class ExportRecords:
    """The records of one export in one format. Iterate once; `count` then says how many there were."""

    def __init__(self, entries: StoreEntries, format: str):
        self._entries = entries
        self._format = format
        self._has_imported_facts = False  # among the entries read so far
        self.count = 0

    def __iter__(self) -> Iterator[Record]:
        for group in self._entries.groups(imported_apart=True):
            for record in self._records_of(group):
                self.count += 1
                yield record

    def _records_of(self, group: list[Entry]) -> Iterator[Record]:
        """Yield each imported item as it came, repeats included, and then the items that were built here."""
        if any(entry.item.imported and entry.item.fact for entry in group):
            self._has_imported_facts = True

        built = []
        for entry in group:
            imported = entry.item.imported
            if imported is None or entry.masked:  # As it came, it holds a credential.
                built.append(entry)
            elif entry.text or imported.format == self._format:  # One with no text means nothing in another format.
                record = replace(detection.record_of(imported), subject=entry.label.subject)
                yield self._with_status(record, entry)
        yield from self._built_records(built)

    def _with_status(self, record: Record, entry: Entry) -> Record:
        """Return a record with the status that a reader sees.

        Imported facts are exported apart from the others, but either kind can supersede the other. A subject's
        imported facts are read first.
        """
        if self._entries.store.kind != "kg" or not self._has_imported_facts:
            return record
        past = self._past_facts.get(_mention(entry, entry.sources[0]))
        if past is None:
            return record
        return replace(record, status=past.status, valid_to=past.valid_to)

    @cached_property
    def _past_facts(self) -> dict[_Mention, _Status]:
        """The facts of a graph that are superseded or contradicted. Finding them takes a pass over the store."""
        past = {}
        for group in self._entries.groups():
            for entry in views.arrange(self._entries.store, group):
                if entry.status == "current":
                    continue
                for source in entry.sources:
                    past[_mention(entry, source)] = _Status(entry.status, entry.valid_to)
        return past

    def _built_records(self, built: list[Entry]) -> Iterator[Record]:
        """Yield the items as a reader gets them, but without the size cap."""
        store = self._entries.store
        sources = _sources_of(built)
        repeats: Counter[bytes] = Counter()
        for entry in views.arrange(store, built):
            record = Record(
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
                vector=b"" if entry.item_space else entry.vector,  # Those of notes and facts are only for search.
            )
            yield self._with_status(record, entry)

    def _space_of(self, entry: Entry) -> VectorSpace | None:
        if not entry.vector or entry.item_space:
            return None
        space = self._entries.generation.recipe["space"]
        return VectorSpace(space["model"], space["dimensions"], space["fingerprint"])


def _mention(entry: Entry, source: results.Source) -> _Mention:
    subject, predicate, value = entry.item.fact or ("", "", "")
    if subject == USER:
        subject = entry.label.subject
    words = f"{subject} {predicate} {entry.item.qualifier} {value}"
    return _Mention(source, words.casefold())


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
