"""Keep a record of each store's verdict over time, and read a period back from it.

A server looks at every verdict once a minute. The time between two looks goes on record only if

1. both found the same status,
2. no look was missed between them, and
3. for `recoverable`, nothing on record could have mended the store meanwhile, which would mean that it had been broken.

All other time is `unknown`.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

from sqlmodel import col

from sourcekeep.ledger.access import audit
from sourcekeep.ledger.access.audit import AuditEntry
from sourcekeep.ledger.base.times import Period, parse_time
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import VerdictSpan
from sourcekeep.results import Verdict

SECONDS_BETWEEN_LOOKS = 60
UNKNOWN = "unknown"
_LONGEST_GAP_SECONDS = 110  # A look may be late, but none may be missed.
_NEWEST_FIRST = col(VerdictSpan.id).desc()

# The acts that can improve a verdict. A full rebuild can too, which the verdict's `checked_at` shows.
_MENDING_ACTIONS = (
    *("loss.accept", "orphans.drop", "store.set", "store.rollback", "migration.cutover", "migration.rollback"),
    *("policy.apply", "histories.set", "keys.restore", "keys.accept_loss", "clock.trust"),
)


@dataclass(frozen=True)
class Bookmark:
    """Where the ledger stood before a round of looks."""

    time: float
    log_origin: str
    log_size: int

    @classmethod
    def now(cls, ledger: Ledger) -> Self:
        """Return where the ledger stands now. That needs no keys."""
        with ledger.unchecked() as tx:
            return cls(tx.clock.own, tx.state.origin, tx.log.size)


class Look(NamedTuple):
    """A store's verdict, as it has just been given."""

    tenant: str
    store_id: str
    verdict: Verdict


class Stretch(NamedTuple):
    """A part of a period in which a store had one status, which may be UNKNOWN."""

    status: str
    reasons: list[str]
    start: int
    end: int


def record(ledger: Ledger, before: Bookmark, looks: Sequence[Look]) -> None:
    """Lengthen each store's newest span, or begin another. All the looks must have been taken since `before`."""
    if not looks:
        return
    with ledger.write() as tx:
        for look in looks:
            span = guarded.first(tx, VerdictSpan, VerdictSpan.store == look.store_id, order=_NEWEST_FIRST)
            if span is None or not _goes_on(tx, span, before, look):
                span = _new_span(tx, look)
            span.reasons = sorted({*span.reasons, *(reason.code for reason in look.verdict.reasons)})
            span.ended = before.time
            span.log_origin = before.log_origin
            span.log_size = before.log_size
            guarded.save(tx, span)


def stores_on_record(tx: Transaction, tenant: str, period: Period) -> set[str]:
    """Return the ids of the tenant's stores, present or removed, that have a span in the period."""
    spans = guarded.rows(tx, VerdictSpan, VerdictSpan.tenant == tenant, *_within(period))
    return {span.store for span in spans}


def timeline(tx: Transaction, store_id: str, period: Period) -> list[Stretch]:
    """Divide the whole period into stretches, in order. Part of a second is left to the unknown ones."""
    spans = guarded.rows(tx, VerdictSpan, VerdictSpan.store == store_id, *_within(period), order=_NEWEST_FIRST)
    return list(_stretches_from_the_end(spans, period))[::-1]


def _stretches_from_the_end(newest_first: list[VerdictSpan], period: Period) -> Iterator[Stretch]:
    """Where the clock was set back, two spans claim the same time. The newer one is believed."""
    reached = period.end
    for span in newest_first:
        start = max(period.start, math.ceil(span.began))
        end = min(reached, math.floor(span.ended))
        if start >= end:
            continue
        if end < reached:
            yield Stretch(UNKNOWN, [], end, reached)
        yield Stretch(span.status, span.reasons, start, end)
        reached = start
    if period.start < reached:
        yield Stretch(UNKNOWN, [], period.start, reached)


def _within(period: Period) -> tuple[object, object]:
    return col(VerdictSpan.began) < period.end, col(VerdictSpan.ended) > period.start


def _new_span(tx: Transaction, look: Look) -> VerdictSpan:
    return VerdictSpan(
        id=queries.next_id(tx.db, VerdictSpan),
        tenant=look.tenant,
        store=look.store_id,
        status=look.verdict.status,
        reasons=[],
        began=tx.now,
        ended=tx.now,
        log_origin=tx.state.origin,
        log_size=tx.log.size,
    )


def _goes_on(tx: Transaction, span: VerdictSpan, before: Bookmark, look: Look) -> bool:
    """Apply the rules at the top of this module."""
    if span.status != look.verdict.status:
        return False
    if not 0 <= before.time - span.ended <= _LONGEST_GAP_SECONDS:
        return False
    return span.status != "recoverable" or not _may_have_been_mended(tx, span, look.verdict)


def _may_have_been_mended(tx: Transaction, span: VerdictSpan, verdict: Verdict) -> bool:
    if span.log_origin != tx.state.origin:  # The ledger was restored.
        return True
    if verdict.checked_at and parse_time(verdict.checked_at) >= math.floor(span.ended):
        return True
    since_last_look = audit.entries_of(tx, [*_MENDING_ACTIONS, "repair"], tenant=None, start=span.log_size)
    return any(_casts_doubt(entry, span.store) for entry in since_last_look)


def _casts_doubt(entry: AuditEntry, store_id: str) -> bool:
    if entry.details.get("store", store_id) != store_id:
        return False
    if entry.action == "repair":  # One that failed counts against the store until a later one passes.
        return bool(entry.details.get("reasons"))
    return True
