"""The rows of events and of memory that a segment's marks condemn.

The preview counts them, step 4 removes them, and step 6 checks that none is left.
"""

from collections import Counter
from collections.abc import Iterator

from sqlalchemy import ColumnElement, and_, func, select
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import EventRow, table
from sourcekeep.ledger.histories import memory, segment_state
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment


def events_of(marked: list[Segment]) -> Iterator[ColumnElement[bool]]:
    """Yield SQL conditions for the segments' events that must have no row. No event meets two of them."""
    for whole in batching.batches(segment.id for segment in marked if not segment.source_kept):
        yield col(EventRow.segment).in_(whole)

    for segment in marked:
        if segment.source_kept and segment.erased:
            erased_positions = list(segment_state.positions(segment.erased))
            yield and_(col(EventRow.segment) == segment.id, col(EventRow.position).in_(erased_positions))


def memory_of(tx: Transaction, marked: list[Segment]) -> list[MemoryHeader]:
    """Return the segments' rows of memory, in every generation, that are sealed under a condemned key."""
    by_id = {segment.id: segment for segment in marked}
    return [header for header in memory.headers_for_segments(tx, by_id) if not header.has_key(by_id[header.segment])]


def count_events(tx: Transaction, marked: list[Segment]) -> int:
    """Count the segments' condemned events that still have a row."""
    count = select(func.count()).select_from(table(EventRow))
    return sum(tx.db.execute(count.where(condition)).scalar_one() for condition in events_of(marked))


def count_items(tx: Transaction, marked: list[Segment]) -> Counter[str]:
    """Count the segments' condemned items that still have a row, by the id of their store."""
    counts: Counter[str] = Counter()
    for header in memory_of(tx, marked):
        counts[header.store] += header.items
    return counts
