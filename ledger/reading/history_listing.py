"""List histories, with what is kept of each and until when."""

from collections import Counter
from dataclasses import dataclass

from sourcekeep import results
from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.base.times import iso, iso_deadline
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion.holds_in_force import Holds
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.events import Label
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.selection import Selector


@dataclass(frozen=True)
class HistoryPage:
    """Some of the selected histories, with totals for all of them."""

    histories: list[results.History]
    never_retained: int
    next_cursor: str | None
    sourceless: bool  # whether imported memory or probes are held that belong to no recorded history
    sourceless_until: str | None


@dataclass(frozen=True)
class _Listed:
    """The segments of a history that is listed."""

    segments: list[Segment]
    kept: list[Segment]  # those that have events, and of which anything is kept

    @property
    def cursor(self) -> int:
        return self.segments[0].id


def list_histories(
    ledger: Ledger, permit: Permit, selector: Selector, *, after: int = -1, limit: int | None = None
) -> HistoryPage:
    """Return the page of the selected histories that follows the cursor `after`."""

    def read(tx: Transaction) -> HistoryPage:
        selected = selector.find(tx, permit.tenant)
        return history_page(tx, selected, after=after, limit=limit)

    audited_reads.record_selected(ledger, permit, selector)
    return audited_reads.read_between_deletions(ledger, permit.tenant, read)


def history_page(tx: Transaction, selected: list[Segment], *, after: int = -1, limit: int | None = None) -> HistoryPage:
    """Describe the histories of some segments. The caller has put the read in the audit trail.

    A history is listed while anything of it is kept, other than by a sweep that has yet to run.
    """
    holds = Holds(tx).read_for(selected)
    listed = []
    for group in segments.group_by_history(selected).values():
        if group[0].id <= after:
            continue
        kept = [segment for segment in group if segment.events and is_kept(segment, tx.now, holds)]
        if kept:
            listed.append(_Listed(group, kept))

    page = listed[:limit]
    next_cursor = None
    if len(page) < len(listed):
        next_cursor = str(page[-1].cursor)
    labels = events.labels(tx, [segment for history in page for segment in history.kept])

    never_retained = 0
    sourceless_deadlines = []
    for segment in selected:
        if segment.never_retained:
            never_retained += segment.gone(tx.now).get("never_retained", 0)
        if not segment.events and is_kept(segment, tx.now, holds):
            sourceless_deadlines.append(segment.memory_deadline)

    return HistoryPage(
        histories=[_describe(history, tx.now, labels, holds) for history in page],
        never_retained=never_retained,
        next_cursor=next_cursor,
        sourceless=bool(sourceless_deadlines),
        sourceless_until=iso_deadline(max(sourceless_deadlines, default=0)),
    )


def is_kept(segment: Segment, now: float, holds: Holds) -> bool:
    """Return whether anything of a segment is kept, other than by a sweep that has yet to run."""
    if not segment.kept:
        return False
    return now < segment.memory_deadline or bool(holds.on(segment))


def _describe(history: _Listed, now: float, labels: dict[int, Label], holds: Holds) -> results.History:
    kept = history.kept
    gone: Counter[str] = Counter()
    for segment in history.segments:
        gone.update(segment.gone(now))
    opened_labels = (labels[segment.id] for segment in kept if segment.id in labels)
    subject, name = next(opened_labels, (None, None))
    with_source = [segment for segment in kept if segment.retained(now)] or kept
    hold_ids = {hold for segment in kept for hold in holds.on(segment)}
    return results.History(
        subject=subject,
        history=name,
        retention=kept[-1].retention,
        events=sum(segment.retained(now).bit_count() for segment in kept),
        gone=dict(gone),
        segments=len(kept),
        first_event=iso(min(segment.first_time for segment in kept)),
        last_event=iso(max(segment.last_time for segment in kept)),
        source_deadline=iso_deadline(min(segment.source_deadline for segment in with_source)),
        memory_deadline=iso_deadline(min(segment.memory_deadline for segment in kept)),
        minimum_until=iso_deadline(max(segment.minimum for segment in kept)),
        holds=sorted(hold_ids),
        shared=any(segment.shared for segment in kept),
        last_source_deadline=iso_deadline(max(segment.source_deadline for segment in with_source)),
        last_memory_deadline=iso_deadline(max(segment.memory_deadline for segment in kept)),
    )
