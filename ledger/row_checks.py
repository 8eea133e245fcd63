"""Verify governance rows against the journal, and stores against their seals and manifests."""

from collections import Counter
from collections.abc import Iterator, Mapping
from hashlib import sha256
from typing import Any

import orjson
from sqlalchemy import select
from sqlmodel import SQLModel

from sourcekeep.ledger import catalogue, database, events, memory, segments, shredding
from sourcekeep.ledger.core import Ledger, Transaction
from sourcekeep.ledger.findings import Findings
from sourcekeep.ledger.journal import Journal, row_key
from sourcekeep.ledger.segments import Segment
from sourcekeep.ledger.tables import Generation, Migration, Run, SegmentRow, StoreRow, table

_ITEM_FAULTS = {
    "items_missing": "the items of a segment are missing.",
    "items_added": "a row of items belongs to nothing that the ledger holds.",
    "items_corrupt": "the items of a segment do not open.",
}


def journaled_digests(journal: Journal, model: type[SQLModel]) -> dict[str, bytes]:
    """By key. Digests take a twentieth of the memory of the rows."""
    return {row_key(model, row): _digest(row) for row in journal.rows(model)}


def _digest(row: Mapping[Any, Any]) -> bytes:
    options = orjson.OPT_SORT_KEYS | orjson.OPT_NON_STR_KEYS
    return sha256(orjson.dumps(dict(row), default=lambda value: {"bytes": value.hex()}, option=options)).digest()


def check_governance(tx: Transaction, model: type[SQLModel], journaled: dict[str, bytes], findings: Findings) -> None:
    name, mend = str(model.__tablename__), tx.ledger.config.restore_in_place
    for row in database.stream(tx.db, select(table(model))).mappings():
        findings.checked[name] += 1
        expected = journaled.pop(row_key(model, row), None)
        if expected != _digest(row):
            what = "changed" if expected else "added"
            findings.add(f"{name}_{what}", f"A row of '{name}' was {what} outside Sourcekeep.", mend)
    findings.add(f"{name}_dropped", f"A row of '{name}' that the journal records is missing.", mend, len(journaled))


def note_altered_segments(ledger: Ledger) -> None:
    """Evidence is counted from these rows, so one that was dropped or edited must fail every verdict."""
    with ledger.exclusive():
        findings = Findings()
        with ledger.read() as tx:
            ledger.update_journals()
            journaled = journaled_digests(ledger.journals[0], SegmentRow)
            check_governance(tx, SegmentRow, journaled, findings)
            known = events.SEGMENTS_ALTERED in events.known_damage(tx)
        if known == findings.report().ok:
            with ledger.write() as tx:
                events.record_damage(tx, {events.SEGMENTS_ALTERED: int(not known)})


def check_destroyed(tx: Transaction, findings: Findings) -> None:
    condemned = [key for page in segments.pages(tx) for key in shredding.condemned_keys(tx.ledger, [*page.values()])]
    mend = tx.ledger.config.restore_in_place
    findings.add("key_not_destroyed", "A key exists that the ledger says was destroyed.", mend, len(condemned))


def check_stores(tx: Transaction, findings: Findings) -> None:
    stores = {store.id: store for store in database.rows(tx.db, StoreRow)}
    generations = {generation.id: generation for generation in database.rows(tx.db, Generation)}
    runs = Counter(run.store for run in database.rows(tx.db, Run) if catalogue.authentic(tx.ledger, run))
    forged = Counter(run.store for run in database.rows(tx.db, Run)) - runs

    def damaged(store_id: str, code: str, what: str, count: int = 1, verb: str = "repair") -> None:
        store = stores.get(store_id)
        if store is None:
            findings.add("store_dropped", "Rows belong to a store that does not exist.", database.RESTORE_LEDGER, count)
        elif findings.only_tenant in (None, store.tenant):
            mend = f"sourcekeep {verb} {store.name}" + (
                f" --tenant {store.tenant}" if store.tenant != "default" else ""
            )
            findings.add(code, f"{store.name}: {what}", mend, count)
        else:
            findings.add(code, f"A store of another tenant: {what}", "sourcekeep verify", count)

    for store in stores.values():
        if not catalogue.authentic(tx.ledger, store) or runs[store.id] != store.runs or forged[store.id]:
            what = "its options or its record of drills were changed; restore a backup, or remove it and add it again."
            damaged(store.id, "store_changed", what, verb="store remove")
        if store.active is not None and store.active not in generations:
            damaged(store.id, "generation_dropped", "its active generation is missing.")
    altered = sum(not catalogue.authentic(tx.ledger, row) for row in database.rows(tx.db, Migration))
    findings.add("migration_changed", "A migration's record was changed.", database.RESTORE_LEDGER, altered)
    for store_id in (runs + forged).keys() - stores.keys():
        damaged(store_id, "", "")
    sound = [each for each in generations.values() if catalogue.authentic(tx.ledger, each) and each.store in stores]
    for each in generations.keys() - {generation.id for generation in sound}:
        damaged(generations[each].store, "generation_changed", "a generation's record was changed.")
    for store_id, code, count in _faults_of_items(tx, generations, sound, findings):
        damaged(store_id, code, _ITEM_FAULTS[code], count)


def _faults_of_items(
    tx: Transaction, generations: dict[int, Generation], sound: list[Generation], findings: Findings
) -> Iterator[tuple[str, str, int]]:
    """The store, the code and how many."""
    for header in memory.homeless(tx):
        yield header.store, "items_added", 1
    for page in segments.pages(tx):
        headers = memory.of_segments(tx, page)
        present = {header[:2] for header in headers}
        for generation in sound:
            expected = expected_segments(generation, page, tx.now)
            yield generation.store, "items_missing", sum((generation.id, each) not in present for each in expected)
        homed = [h for h in headers if h.generation in generations and h.has_key(page[h.segment])]
        yield from ((header.store, "items_added", 1) for header in set(headers) - set(homed))
        for row in memory.read(tx, ((header, page[header.segment]) for header in homed)):
            if row.body is None:
                yield generations[row.header.generation].store, "items_corrupt", 1
            else:
                findings.checked["items"] += row.header.items


def expected_segments(generation: Generation, found: dict[int, Segment], now: float) -> set[int]:
    """Those of the segments for which the generation must still have a row."""
    needs_source, manifest = generation.recipe.get("kind") == "embeddings", generation.manifest
    return {
        each
        for each, segment in found.items()
        if (listed := manifest.get(str(each))) and segment.revision == listed[0] and segment.remembers(now)
        if not needs_source or (segment.source_kept and now < segment.source_deadline)
    }
