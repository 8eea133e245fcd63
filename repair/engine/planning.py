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
    """Return the wanted segments for which none of these rows, given by segment id, is up to date."""
    missing = {}
    for segment_id, event_mask in evidence.events_to_build(surveyed).items():
        if not is_up_to_date(rows.get(segment_id), event_mask):
            missing[segment_id] = event_mask
    return missing


def is_up_to_date(row: MemoryHeader | None, event_mask: int) -> bool:
    """Return whether the row is complete, and was built from exactly these events."""
    return row is not None and row.complete and row.covers == event_mask
