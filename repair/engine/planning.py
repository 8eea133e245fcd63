"""Say which segments need building. All that a store wants is given by `evidence.events_to_build`."""

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.repair.engine.work import Wanted
from sourcekeep.repair.stores import evidence, live_items
from sourcekeep.repair.stores.evidence import Evidence


def missing_from_generation(tx: Transaction, generation: Generation | None, surveyed: Evidence) -> Wanted:
    """Return the wanted segments for which the generation has no readable row that is up to date."""
    rows = live_items.readable_rows(tx, generation, surveyed, tx.now)
    return missing_from_rows(rows, surveyed)


def missing_from_rows(rows: dict[int, MemoryHeader], surveyed: Evidence) -> Wanted:
    """Return the wanted segments for which none of these rows, given by segment id, is up to date.

    A pipeline's rows stand or fall together, so for a subject who has any, that is all their segments or none.
    """
    wanted = evidence.events_to_build(surveyed)
    missing = {segment_id for segment_id, mask in wanted.items() if not is_up_to_date(rows.get(segment_id), mask)}

    pooled = {row.segment for row in rows.values() if row.pool is not None}
    out_of_view = (pooled & surveyed.usable.keys()) - wanted.keys()
    stale_subjects = _subjects(surveyed, pooled) & _subjects(surveyed, missing | out_of_view)

    return {
        segment_id: mask
        for segment_id, mask in wanted.items()
        if segment_id in missing or surveyed.segments[segment_id].subject in stale_subjects
    }


def is_up_to_date(row: MemoryHeader | None, event_mask: int) -> bool:
    """Return whether the row is complete, and was built from exactly these events."""
    return row is not None and row.complete and row.covers == event_mask


def _subjects(surveyed: Evidence, segment_ids: set[int]) -> set[bytes]:
    return {surveyed.segments[segment_id].subject for segment_id in segment_ids}
