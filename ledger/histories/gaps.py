"""Record gaps in capture: entries that were refused or dropped, and so are `lost` to every verdict that needs them.

A gap is a segment that has a number of events and none of their content. It is known by a name of the client's.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain

from sourcekeep.ledger.core import tenants
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segment_state import Segment

UNKNOWN_SUBJECT = b"?"  # in place of a subject's keyed hash: the entries may have been anybody's


@dataclass(frozen=True)
class Gap:
    """Entries that a client captured and the ledger did not get."""

    name: str
    subject: bytes  # a keyed hash, or UNKNOWN_SUBJECT
    retention: str
    entries: int = 1


def record(tx: Transaction, tenant: str, gaps: Collection[Gap]) -> None:
    """Save a segment for each gap that is not on record already."""
    tenants.require_open(tx, tenant)
    by_history = {_history_hash(tx, tenant, gap.name): gap for gap in gaps}
    on_record = segments.for_histories(tx, by_history)
    segment_ids = segments.new_ids(tx)
    new_segments = []
    for history in sorted(by_history.keys() - on_record.keys()):
        gap = by_history[history]
        segment = Segment(
            id=next(segment_ids),
            tenant=tenant,
            subject=gap.subject,
            history=history,
            name=b"",
            retention=gap.retention,
            terms="",
            events=gap.entries,
            lost=gap.entries,
            first_recorded=int(tx.now),
            last_recorded=int(tx.now),
            closed=True,
            source_kept=False,
            memory_kept=False,
            never_retained=True,
        )
        new_segments.append(segment)
    segments.save(tx, new_segments)


def close(tx: Transaction, tenant: str, names: Iterable[str]) -> None:
    """Record that the entries of these gaps have been taken after all."""
    open_gaps = still_open(tx, tenant, names)
    for segment in open_gaps:
        segment.replaced = segment.all_events
    segments.save(tx, open_gaps)


def still_open(tx: Transaction, tenant: str, names: Iterable[str]) -> list[Segment]:
    """Return the segments of those of the named gaps that are on record, and have not been closed."""
    histories = [_history_hash(tx, tenant, name) for name in names]
    on_record = segments.for_histories(tx, histories)
    return [segment for segment in chain.from_iterable(on_record.values()) if not segment.replaced]


def _history_hash(tx: Transaction, tenant: str, name: str) -> bytes:
    return tx.ledger.keys.hash("gap", tenant, name)
