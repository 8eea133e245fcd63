"""Move what format 1 listed in the rows of a store and its generations, segment by segment, to pages of subjects.

When a backup of format 1 is restored, some rows come from a journal of format 2. So each value is told by its shape.
"""

from collections import Counter
from typing import Any

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, StoreRow
from sourcekeep.ledger.histories import accepted_losses, segments
from sourcekeep.ledger.histories.manifests import Listing, Manifest
from sourcekeep.ledger.histories.segment_state import Segment


def move_to_pages(tx: Transaction, store: StoreRow) -> None:
    """Give a store's baseline, and its generations' accepted losses and manifests, the form of format 2."""
    if _is_by_segment(store.baseline):
        store.baseline = _move_losses(tx, store, accepted_losses.BASELINE, store.baseline, earlier={})
        guarded.save(tx, store)

    generations = guarded.rows(tx, Generation, Generation.store == store.id, order=Generation.number)
    has_old_losses = any(_is_by_segment(generation.losses) for generation in generations)
    earlier: dict[str, Any] = {}
    for generation in generations:
        if has_old_losses and generation.number:
            by_segment = generation.losses
            generation.losses = _move_losses(tx, store, generation.number, by_segment, earlier)
            earlier = by_segment
        if _is_by_segment(generation.manifest):
            _move_manifest(tx, generation)
        guarded.save(tx, generation)


def _is_by_segment(value: dict[str, Any]) -> bool:
    return any(isinstance(entry, dict | list) for entry in value.values())


def _move_losses(
    tx: Transaction, store: StoreRow, number: int, losses: dict[str, Any], earlier: dict[str, Any]
) -> dict[str, int]:
    """Record how a generation's losses differ from those of the one before it, and return their counts by reason."""
    changed = {key: losses.get(key, {}) for key in losses | earlier if losses.get(key) != earlier.get(key)}
    homes = _segments_named(tx, changed)
    on_record = {key: counts for key, counts in changed.items() if not key.isdigit() or int(key) in homes}
    accepted_losses.record(tx, store.id, number, on_record, homes)
    return dict(sum(map(Counter, losses.values()), Counter[str]()))


def _move_manifest(tx: Transaction, generation: Generation) -> None:
    listed: dict[str, Any] = generation.manifest
    listings = {
        int(key): Listing(generation.id, revision, items, pool=None) for key, (revision, items) in listed.items()
    }
    generation.manifest = {}
    Manifest(generation).replace(tx, _segments_named(tx, listed), listings)


def _segments_named(tx: Transaction, by_key: dict[str, Any]) -> dict[int, Segment]:
    segment_ids = [int(key) for key in by_key if key.isdigit()]
    return {segment.id: segment for segment in segments.by_id(tx, segment_ids)}
