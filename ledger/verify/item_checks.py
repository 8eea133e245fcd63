"""Verify the sealed items of stores against the manifests of their generations."""

from collections.abc import Iterator
from typing import NamedTuple

from sqlmodel import col

from sourcekeep.ledger.base.suggestions import name_tenant
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.db.tables import Generation, StoreRow
from sourcekeep.ledger.histories import memory, segments
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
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
    """Check that each generation has the rows of items that it lists, that they open, and that there are no others."""
    stores = {store.id: store for store in guarded.rows(tx, StoreRow)}
    with_items = [Manifest(generation) for generation in guarded.rows(tx, Generation, ~col(Generation.pruned))]
    for header in memory.headers_without_segment(tx):
        _report(findings, stores, _Fault(header.store, "items_added"))
    for page in segments.pages(tx):
        for fault in _check_page(tx, findings, with_items, page):
            _report(findings, stores, fault)


def _check_page(
    tx: Transaction, findings: Findings, with_items: list[Manifest], page: dict[int, Segment]
) -> Iterator[_Fault]:
    """Yield the faults in the rows of items of some segments, and count the items that open."""
    store_ids: dict[MemoryHeader, str] = {}  # for each row that a generation has
    for manifest in with_items:
        store_id = manifest.generation.store
        rows = manifest.rows(tx, page.values())
        store_ids |= dict.fromkeys(rows, store_id)
        for _ in manifest.expected(tx, page, tx.now).keys() - {row.segment for row in rows}:
            yield _Fault(store_id, "items_missing")

    to_open = []
    for header in memory.headers_for_segments(tx, page):
        segment = page[header.segment]
        if header in store_ids and header.has_key(segment):
            to_open.append((header, segment))
        else:
            yield _Fault(header.store, "items_added")

    for row in memory.read(tx, to_open):
        if row.body is None:
            yield _Fault(store_ids[row.header], "items_corrupt")
        else:
            findings.checked["items"] += row.header.items


def _report(findings: Findings, stores: dict[str, StoreRow], fault: _Fault) -> None:
    store = stores.get(fault.store_id)
    message = _MESSAGES[fault.code]
    if store is None:
        findings.add("store_dropped", "Rows belong to a store that does not exist.", RESTORE_LEDGER)
    elif findings.only_tenant in (None, store.tenant):
        mend = name_tenant(f"sourcekeep repair {store.name}", store.tenant)
        findings.add(fault.code, f"{store.name}: {message}", mend)
    else:
        findings.add(fault.code, f"A store of another tenant: {message}", "sourcekeep verify")
