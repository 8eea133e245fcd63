"""Count a generation's items, and how many are missing, corrupt or stale. That is what a repair would mend."""

from dataclasses import dataclass

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories import memory
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.stores.evidence import Evidence, events_to_build
from sourcekeep.results import Live


@dataclass(frozen=True)
class ItemSurvey:
    """The state of a generation's items in some segments. Each mapping is by segment id."""

    rows: dict[int, MemoryHeader]  # those that may be read
    missing: dict[int, int]  # how many items were in a row that should be there, and is not
    stale: dict[int, int]  # how many events a row reflects and should not, or should and does not
    orphans: dict[int, int]  # how many items have outlived their source, even if their row has gone missing


def survey_items(tx: Transaction, generation: Generation | None, evidence: Evidence, now: float) -> ItemSurvey:
    """Compare a generation with the surveyed segments. No row is opened."""
    homes = evidence.segments
    rows = {}
    expected = {}
    if generation is not None:
        manifest = Manifest(generation)
        rows = _readable(manifest.rows(tx, homes.values()), homes, now)
        expected = manifest.expected(tx, homes, now)

    missing = {}
    orphans = {}
    for segment_id, listing in expected.items():
        segment = homes[segment_id]
        if segment.restricted:  # A restriction hides the row, which is not lost.
            continue
        if segment_id not in rows:
            missing[segment_id] = listing.items
        if listing.items and now >= segment.source_deadline:
            orphans[segment_id] = listing.items
    return ItemSurvey(rows, missing, _stale_events(rows, missing, evidence), orphans)


def count_items(
    tx: Transaction, generation: Generation | None, evidence: Evidence, now: float, *, open_rows: bool = False
) -> Live:
    """Return the state of a generation's items in the surveyed segments. Only `open_rows` can find corrupt ones."""
    surveyed = survey_items(tx, generation, evidence, now)
    rows = surveyed.rows.values()
    corrupt = None
    if open_rows:
        corrupt = _count_corrupt(tx, surveyed.rows, evidence)

    return Live(
        generation=generation.number if generation else None,
        items=sum(row.items for row in rows),
        missing=sum(surveyed.missing.values()),
        corrupt=corrupt,
        stale=sum(surveyed.stale.values()),
        orphans=sum(row.items for row in rows if now >= evidence.segments[row.segment].source_deadline),
    )


def readable_rows(
    tx: Transaction, generation: Generation | None, evidence: Evidence, now: float
) -> dict[int, MemoryHeader]:
    """Return, by segment, those of a generation's rows that lie in the surveyed segments and may be read."""
    if generation is None:
        return {}
    homes = evidence.segments
    return _readable(Manifest(generation).rows(tx, homes.values()), homes, now)


def stranded_segments(rows: dict[int, MemoryHeader], evidence: Evidence, now: float) -> set[int]:
    """Return the ids of the segments that could be built again only by dropping items.

    Their rows reflect events that nobody deleted, but that are damaged, have no key or are hidden from the model.
    A pipeline's rows stand or fall together, so for one of those that is all its subject's segments.
    """
    homes = evidence.segments
    stranded = set()
    for segment_id, row in rows.items():
        unusable = homes[segment_id].retained(now) & ~evidence.usable.get(segment_id, 0)
        if row.covers & unusable:
            stranded.add(segment_id)

    pooled_subjects = {homes[segment_id].subject for segment_id in stranded if rows[segment_id].pool is not None}
    return stranded | {segment.id for segment in homes.values() if segment.subject in pooled_subjects}


def _readable(rows: list[MemoryHeader], homes: dict[int, Segment], now: float) -> dict[int, MemoryHeader]:
    return {row.segment: row for row in rows if row.readable(homes[row.segment], now)}


def _stale_events(rows: dict[int, MemoryHeader], missing: dict[int, int], evidence: Evidence) -> dict[int, int]:
    to_build = events_to_build(evidence)
    masks = {}

    # A view hides what cites such events, but any of a pipeline's items may draw on them.
    for segment_id in evidence.usable.keys() - to_build.keys():
        if segment_id in rows and rows[segment_id].pool is not None:
            masks[segment_id] = rows[segment_id].covers

    for segment_id, wanted in to_build.items():
        if segment_id in rows:
            masks[segment_id] = wanted ^ rows[segment_id].covers
        elif segment_id not in missing:
            masks[segment_id] = wanted
    return {segment_id: mask.bit_count() for segment_id, mask in masks.items() if mask}


def _count_corrupt(tx: Transaction, rows: dict[int, MemoryHeader], evidence: Evidence) -> int:
    """Count the items in the rows that do not open. Such a row counts even if it claims to have none."""
    to_open = ((row, evidence.segments[row.segment]) for row in rows.values())
    return sum(max(1, opened.header.items) for opened in memory.read(tx, to_open) if opened.body is None)
