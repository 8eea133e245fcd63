"""Show that no segment was dropped or put back to an earlier state, without a look at the journal's rows.

A segment's version only rises, and no segment is ever removed. So a sum of versions that the tenant's row vouches for
is lowered by any loss. There is one sum for the whole tenant, one for each page of subjects, and one for the segments
that are about several subjects. An erasure checks only those that it needs.
"""

import struct
from collections import Counter
from collections.abc import Iterable
from typing import Any, NamedTuple

from sqlalchemy import func, select, text
from sqlmodel import col

from sourcekeep.ledger.base.subject_pages import PAGES, bounds, page_of
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import SegmentRow, Tenant

IS_SHARED = text("shared")  # SQLite uses the partial index only if the condition is spelled as the index's is.

_SHARED = PAGES  # the place of the shared segments' sum, after those of the pages
_PARTS = struct.Struct(f">{PAGES + 1}Q")


class Counted(NamedTuple):
    """What the sums know of one segment."""

    tenant: str
    subject: bytes
    shared: bool
    version: int


SELECT_COUNTED = select(
    col(SegmentRow.tenant), col(SegmentRow.subject), col(SegmentRow.shared), col(SegmentRow.changed)
)


def update(tx: Transaction, before: Iterable[Counted], after: Iterable[Counted]) -> None:
    """Take segments out of the sums as they were stored, and put them in as they have just been saved."""
    growth = _add_up(after)
    for name, removed in _add_up(before).items():
        growth[name].subtract(removed)

    for name, by_part in growth.items():
        if any(by_part.values()):
            tenant = tx.tenant(name)
            parts = _parts(tenant)
            for part, amount in by_part.items():
                parts[part] += amount
            _save(tx, tenant, parts)


def recount(tx: Transaction) -> None:
    """Set every tenant's sums afresh. The caller must have made sure that the segments are whole."""
    stored = (Counted(*row) for row in queries.stream(tx.db, SELECT_COUNTED))
    for name, by_part in _add_up(stored).items():
        _save(tx, tx.tenant(name), [by_part[part] for part in range(PAGES + 1)])


def require_whole(tx: Transaction, tenant: str) -> None:
    """Raise guarded.Altered if any of the tenant's segments was dropped, or put back to an earlier state."""
    _require_sum(tx, tenant, _vouched(tx, tenant).segment_versions)


def require_whole_for(tx: Transaction, tenant: str, subject: bytes) -> None:
    """Do as require_whole does, for the segments that may be about one subject."""
    parts = _parts(_vouched(tx, tenant))
    page = page_of(subject)
    _require_sum(tx, tenant, parts[page], col(SegmentRow.subject).between(*bounds(page)))
    _require_sum(tx, tenant, parts[_SHARED], IS_SHARED)


def _add_up(segments: Iterable[Counted]) -> dict[str, Counter[int]]:
    """Return the sums of these segments' versions, by tenant and then by their place in the tenant's row."""
    sums: dict[str, Counter[int]] = {}
    for segment in segments:
        by_part = sums.setdefault(segment.tenant, Counter())
        by_part[page_of(segment.subject)] += segment.version
        if segment.shared:
            by_part[_SHARED] += segment.version
    return sums


def _vouched(tx: Transaction, tenant: str) -> Tenant:
    guarded.require_latest(tx, Tenant, [tenant])
    return tx.tenant(tenant)


def _parts(tenant: Tenant) -> list[int]:
    return list(_PARTS.unpack(tenant.version_parts or bytes(_PARTS.size)))


def _save(tx: Transaction, tenant: Tenant, parts: list[int]) -> None:
    tenant.segment_versions = sum(parts[:PAGES])
    tenant.version_parts = _PARTS.pack(*parts)
    guarded.save(tx, tenant)


def _require_sum(tx: Transaction, tenant: str, expected: int, *where: Any) -> None:
    query = select(func.sum(SegmentRow.changed)).where(col(SegmentRow.tenant) == tenant, *where)
    if (tx.db.execute(query).scalar() or 0) != expected:
        raise guarded.Altered(tx, SegmentRow)
