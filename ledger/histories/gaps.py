"""Gaps in capture: entries that were refused or dropped, and so count as `lost` in every verdict that would need them.

A gap is a segment that has a number of events and none of their content. It is known by a name of the client's.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.segments import Segment

UNKNOWN = b"?"  # in place of a subject's keyed hash: it may have been anybody's


@dataclass(frozen=True)
class Gap:
    name: str
    subject: bytes
    retention: str
    entries: int = 1


def record(tx: Transaction, tenant: str, gaps: Collection[Gap]) -> None:
    """One that is on record already is passed over."""
    by_key = {_key(tx, tenant, gap.name): gap for gap in gaps}
    known = segments.of_histories(tx, by_key)
    new = []
    for key, segment_id in zip(sorted(by_key.keys() - known.keys()), segments.new_ids(tx), strict=False):
        gap = by_key[key]
        segment = Segment(segment_id, tenant, gap.subject, key, b"", gap.retention, "", events=gap.entries)
        segment.lost, segment.never_retained, segment.closed = gap.entries, True, True
        segment.source_kept = segment.memory_kept = False
        segment.first_recorded = segment.last_recorded = int(tx.now)
        new.append(segment)
    segments.save(tx, new)


def still_open(tx: Transaction, tenant: str, names: Iterable[str]) -> list[Segment]:
    found = segments.of_histories(tx, [_key(tx, tenant, name) for name in names])
    return [segment for group in found.values() for segment in group if not segment.replaced]


def close(tx: Transaction, tenant: str, names: Iterable[str]) -> None:
    """Their entries have been taken after all."""
    found = still_open(tx, tenant, names)
    for segment in found:
        segment.replaced = segment.everything
    segments.save(tx, found)


def of_unknown_subjects(tx: Transaction, tenant: str, retention: str | None) -> list[Segment]:
    return segments.in_scope(tx, tenant, UNKNOWN, retention=retention)


def _key(tx: Transaction, tenant: str, name: str) -> bytes:
    return tx.ledger.keys.hash("gap", tenant, name)
