"""Verify the sealed items of stores against the manifests of their generations."""

from collections.abc import Iterator
from typing import NamedTuple

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.db.tables import Generation, StoreRow
from sourcekeep.ledger.histories import memory, segments
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.verify.findings import Findings

_MESSAGES = {
    "items_missing": "the items of a segment are missing.",
    "items_added": "a row of items belongs to nothing that the ledger holds.",
    "items_corrupt": "the items of a segment do not open.",
}


class _Fault(NamedTuple):
    """What is wrong with one row of items."""

    store_id: str
    code: str


def check_items(tx: Transaction, findings: Findings) -> None:
    """Check that each generation has just the rows of items that it lists, and that they open."""
    stores = {store.id: store for store in guarded.rows(tx, StoreRow)}
    generations = {generation.id: generation for generation in guarded.rows(tx, Generation)}
    for header in memory.headers_without_segment(tx):
        _report(findings, stores, _Fault(header.store, "items_added"))
    for page in segments.pages(tx):
        for fault in _check_page(tx, findings, generations, page):
            _report(findings, stores, fault)


def expected_segments(generation: Generation, among: dict[int, Segment], now: float) -> set[int]:
    """Return the ids of those of the segments for which the generation must still have a row of items."""
    needs_source = generation.recipe.get("kind") == "embeddings"
    manifest = generation.manifest
    expected = set()
    for segment_id, segment in among.items():
        listed = manifest.get(str(segment_id))
        if not listed:
            continue
        built_from_revision = listed[0]
        if segment.revision != built_from_revision or not segment.remembers(now):
            continue
        built_in_pool = listed[2:]
        if built_in_pool and built_in_pool != [segment.pool_revision]:
            continue

        has_source = segment.source_kept and now < segment.source_deadline
        if has_source or not needs_source:
            expected.add(segment_id)
    return expected


def _check_page(
    tx: Transaction, findings: Findings, generations: dict[int, Generation], page: dict[int, Segment]
) -> Iterator[_Fault]:
    """Yield the faults in the rows of items of some segments, and count the items that open."""
    headers = memory.headers_for_segments(tx, page)
    present = {(header.generation, header.segment) for header in headers}
    for generation in generations.values():
        for segment_id in expected_segments(generation, page, tx.now):
            if (generation.id, segment_id) not in present:
                yield _Fault(generation.store, "items_missing")

    to_open = []
    for header in headers:
        segment = page[header.segment]
        if header.generation in generations and header.has_key(segment):
            to_open.append((header, segment))
        else:
            yield _Fault(header.store, "items_added")

    for row in memory.read(tx, to_open):
        if row.body is None:
            yield _Fault(generations[row.header.generation].store, "items_corrupt")
        else:
            findings.checked["items"] += row.header.items


def _report(findings: Findings, stores: dict[str, StoreRow], fault: _Fault) -> None:
    store = stores.get(fault.store_id)
    message = _MESSAGES[fault.code]
    if store is None:
        findings.add("store_dropped", "Rows belong to a store that does not exist.", RESTORE_LEDGER)
    elif findings.only_tenant in (None, store.tenant):
        mend = f"sourcekeep repair {store.name}"
        if store.tenant != "default":
            mend += f" --tenant {store.tenant}"
        findings.add(fault.code, f"{store.name}: {message}", mend)
    else:
        findings.add(fault.code, f"A store of another tenant: {message}", "sourcekeep verify")
