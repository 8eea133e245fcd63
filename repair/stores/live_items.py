"""Count a generation's items, and how many are missing, corrupt or stale. That is what a repair would mend."""

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation, Memory
from sourcekeep.ledger.histories import memory
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.verify.item_checks import expected_segments
from sourcekeep.repair.stores.evidence import Evidence, events_to_build
from sourcekeep.results import Live


def count_items(
    tx: Transaction, generation: Generation | None, evidence: Evidence, now: float, *, open_rows: bool = False
) -> Live:
    """Return the state of a generation's items in the surveyed segments. Only `open_rows` can find corrupt ones."""
    rows = readable_rows(tx, generation, evidence, now)

    number = None
    missing: dict[int, int] = {}
    if generation is not None:
        number = generation.number
        missing = _missing_items(generation, rows, evidence, now)

    corrupt = None
    if open_rows:
        corrupt = _count_corrupt(tx, rows, evidence)

    orphaned_rows = [row for row in rows.values() if now >= evidence.segments[row.segment].source_deadline]
    return Live(
        generation=number,
        items=sum(row.items for row in rows.values()),
        missing=sum(missing.values()),
        corrupt=corrupt,
        stale=_count_stale(rows, missing, evidence),
        orphans=sum(row.items for row in orphaned_rows),
    )


def readable_rows(
    tx: Transaction, generation: Generation | None, evidence: Evidence, now: float
) -> dict[int, MemoryHeader]:
    """Return, by segment, those of a generation's rows that lie in the surveyed segments and may be read."""
    if generation is None:
        return {}
    homes = evidence.segments
    if 0 < len(generation.manifest) < 2 * len(homes):  # To name most of its segments would only be slower.
        rows = memory.headers(tx, Memory.generation == generation.id)
    else:
        rows = memory.headers_for_segments(tx, homes, generation.id)
    return {row.segment: row for row in rows if row.segment in homes and row.readable(homes[row.segment], now)}


def listed_items(generation: Generation, segment_id: int) -> int:
    """Return how many items the generation had for a segment when it was activated."""
    _revision, items, *_ = generation.manifest[str(segment_id)]
    return items


def _missing_items(
    generation: Generation, rows: dict[int, MemoryHeader], evidence: Evidence, now: float
) -> dict[int, int]:
    """Return, for each segment that should have a row and has none, how many items it held."""
    without_row = expected_segments(generation, evidence.segments, now) - rows.keys()
    missing = {}
    for segment_id in without_row:
        if not evidence.segments[segment_id].restricted:  # A restriction hides the row, which is not lost.
            missing[segment_id] = listed_items(generation, segment_id)
    return missing


def _count_stale(rows: dict[int, MemoryHeader], missing: dict[int, int], evidence: Evidence) -> int:
    """Count the events that a row reflects and should not, or should and does not."""
    to_build = events_to_build(evidence)
    stale = 0

    # A view hides what cites such events, but any of a pipeline's items may draw on them.
    for segment_id in evidence.usable.keys() - to_build.keys():
        if segment_id in rows and rows[segment_id].pool is not None:
            stale += rows[segment_id].covers.bit_count()

    for segment_id, wanted in to_build.items():
        if segment_id in rows:
            stale += (wanted ^ rows[segment_id].covers).bit_count()
        elif segment_id not in missing:
            stale += wanted.bit_count()
    return stale


def _count_corrupt(tx: Transaction, rows: dict[int, MemoryHeader], evidence: Evidence) -> int:
    """Count the items in the rows that do not open. Such a row counts even if it claims to have none."""
    to_open = ((row, evidence.segments[row.segment]) for row in rows.values())
    return sum(max(1, opened.header.items) for opened in memory.read(tx, to_open) if opened.body is None)
