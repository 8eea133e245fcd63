"""Verify guarded rows against the journal, and the items of stores against their manifests."""

from collections import Counter
from collections.abc import Iterator

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import failures, queries
from sourcekeep.ledger.db.tables import GUARDED, Generation, Guarded, Removal, SegmentRow, StoreRow
from sourcekeep.ledger.deletion import shredding
from sourcekeep.ledger.histories import events, memory, segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.verify.findings import Findings

_ITEM_FAULTS = {
    "items_missing": "the items of a segment are missing.",
    "items_added": "a row of items belongs to nothing that the ledger holds.",
    "items_corrupt": "the items of a segment do not open.",
}


_DIFFERENCES = {
    "changed": "A row of '{}' was changed outside Sourcekeep.",
    "added": "A row of '{}' was added outside Sourcekeep.",
    "dropped": "A row of '{}' that the journal records is missing.",
}


def check_guarded(tx: Transaction, findings: Findings) -> bool:
    """Compare every guarded row with the journal and its mirror. Gives whether all are as they should be."""
    whole, mend = True, tx.ledger.config.restore_in_place
    models: tuple[type[Guarded], ...] = (*GUARDED, Removal)
    for model in models:
        name, found = str(model.__tablename__), Counter[guarded.Difference]()
        for journal in tx.ledger.surviving_journals():
            found |= guarded.differences(tx, journal, model)
        for difference, count in found.items():
            findings.add(f"{name}_{difference}", _DIFFERENCES[difference].format(name), mend, count)
        if count := queries.count(tx.db, model):
            findings.checked[name] = count
        whole = whole and not found
    return whole


def note_altered_segments(ledger: Ledger) -> None:
    """An edit can move a segment out of a store's scope, where its verdicts would not look at it."""
    with ledger.read() as tx:
        altered = guarded.differences(tx, tx.journal, SegmentRow)
    if altered:
        with ledger.write() as tx:
            events.record_damage(tx, {events.ROWS_ALTERED: 1})


def check_destroyed(tx: Transaction, findings: Findings) -> None:
    condemned = [key for page in segments.pages(tx) for key in shredding.condemned_keys(tx.ledger, [*page.values()])]
    mend = tx.ledger.config.restore_in_place
    findings.add("key_not_destroyed", "A key exists that the ledger says was destroyed.", mend, len(condemned))


def check_items(tx: Transaction, findings: Findings) -> None:
    stores = {store.id: store for store in guarded.rows(tx, StoreRow)}
    generations = {generation.id: generation for generation in guarded.rows(tx, Generation)}
    for store_id, code, count in _faults_of_items(tx, generations, findings):
        store = stores.get(store_id)
        if store is None:
            findings.add("store_dropped", "Rows belong to a store that does not exist.", failures.RESTORE_LEDGER, count)
        elif findings.only_tenant in (None, store.tenant):
            tenant = "" if store.tenant == "default" else f" --tenant {store.tenant}"
            findings.add(code, f"{store.name}: {_ITEM_FAULTS[code]}", f"sourcekeep repair {store.name}{tenant}", count)
        else:
            findings.add(code, f"A store of another tenant: {_ITEM_FAULTS[code]}", "sourcekeep verify", count)


def _faults_of_items(
    tx: Transaction, generations: dict[int, Generation], findings: Findings
) -> Iterator[tuple[str, str, int]]:
    """The store, the code and how many."""
    for header in memory.homeless(tx):
        yield header.store, "items_added", 1
    for page in segments.pages(tx):
        headers = memory.of_segments(tx, page)
        present = {header[:2] for header in headers}
        for generation in generations.values():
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
