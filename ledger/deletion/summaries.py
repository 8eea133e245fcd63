"""Sum up a period's erasures, erasure requests and holds for an auditor. Nothing here names or hints at a subject."""

from collections import defaultdict
from collections.abc import Iterator

from sqlmodel import col

from sourcekeep.ledger.base.times import Period, iso_if_set, iso_second, parse_time
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Deletion, ErasureRequestRow, HoldRow
from sourcekeep.ledger.deletion import deferred_receipts
from sourcekeep.ledger.histories import segments
from sourcekeep.results import ReportedErasure, ReportedHold, ReportedRequest

_ERASURE_PREFIX = "er_"  # of its receipt's id


def erasures(tx: Transaction, tenant: str, period: Period) -> Iterator[ReportedErasure]:
    """Yield each erasure that was asked for or under way in the period, oldest first.

    One that finishes a deferred erasure is counted as a part of that one.
    """
    is_erasure = col(Deletion.id).startswith(_ERASURE_PREFIX)
    deletions = guarded.rows(tx, Deletion, Deletion.tenant == tenant, is_erasure, order=Deletion.version)
    takers = _by_segment_taken(deletions)
    first_filed = {request.outcome: request.created for request in reversed(_requests(tx, tenant))}

    for deletion in deletions:
        statement = deletion.statement
        if "completes" in statement:
            continue
        later, is_waiting = _follow_deferred(tx, deletion, takers)
        parts = [deletion, *later]
        status = _status(parts, is_waiting=is_waiting)

        requested = int(first_filed.get(deletion.id) or parse_time(statement["requested"]))
        completed = None
        seconds = None
        if status == "complete":
            # The first receipt is signed again once the later ones are complete, and that may be some time after.
            completed = max(parse_time(part.receipt["time"]) for part in later or parts)
            seconds = int(completed) - requested

        if period.overlaps(requested, completed):
            yield ReportedErasure(
                receipt=deletion.id,
                selector=statement.get("selector"),
                requested=iso_second(requested),
                began=statement["requested"],
                status=status,
                completed=iso_if_set(completed),
                seconds=seconds,
                events=statement["events"] + _events_taken_later(deletion, later, is_waiting=is_waiting),
                later_receipts=[part.id for part in later],
            )


def requests_not_carried_out(tx: Transaction, tenant: str, period: Period) -> Iterator[ReportedRequest]:
    """Yield each request that awaited a decision in the period, and that was declined or is still open."""
    for request in _requests(tx, tenant):
        if not request.outcome.startswith(_ERASURE_PREFIX) and period.overlaps(request.created, request.closed or None):
            yield ReportedRequest(id=request.id, filed=iso_second(request.created), declined=iso_if_set(request.closed))


def holds(tx: Transaction, tenant: str, period: Period) -> Iterator[ReportedHold]:
    """Yield each hold that was in force at any time in the period, oldest first."""
    for hold in guarded.rows(tx, HoldRow, HoldRow.tenant == tenant, order=HoldRow.created):
        if period.overlaps(hold.created, hold.released or None):
            yield ReportedHold(
                id=hold.id,
                scope="history" if hold.name else "subject",
                placed=iso_second(hold.created),
                released=iso_if_set(hold.released),
            )


def _requests(tx: Transaction, tenant: str) -> list[ErasureRequestRow]:
    return guarded.rows(tx, ErasureRequestRow, ErasureRequestRow.tenant == tenant, order=ErasureRequestRow.created)


def _by_segment_taken(deletions: list[Deletion]) -> dict[int, list[Deletion]]:
    """Return, by segment, the erasures that destroyed a key of it and left none of it waiting, oldest first."""
    takers = defaultdict(list)
    for deletion in deletions:
        for segment_id in set(deletion.segments["ids"]).difference(deletion.segments["deferred"]):
            takers[segment_id].append(deletion)
    return takers


def _follow_deferred(
    tx: Transaction, erasure: Deletion, takers: dict[int, list[Deletion]]
) -> tuple[list[Deletion], bool]:
    """Return the later deletions that took what an erasure deferred, and whether any of that still waits."""
    later_ids = set()
    is_waiting = erasure.statement["status"] == "deferred" and deferred_receipts.awaits_sinks(tx, erasure)
    for segment in segments.by_id(tx, erasure.segments["deferred"]):
        later_takers = [taker for taker in takers.get(segment.id, []) if taker.version > erasure.version]
        if later_takers:
            later_ids.add(later_takers[0].id)
        elif segment.awaits_erasure:
            is_waiting = True
        else:  # It had no key left for an erasure to destroy.
            later_ids.add(segment.deletion)
    later = guarded.by_keys(tx, Deletion, later_ids - {erasure.id})
    return sorted(later, key=lambda deletion: deletion.version), is_waiting


def _status(parts: list[Deletion], *, is_waiting: bool) -> str:
    if any(not part.receipt or part.receipt["status"] == "incomplete" for part in parts):
        return "incomplete"
    if is_waiting:
        return "deferred"
    return "complete"


def _events_taken_later(erasure: Deletion, later: list[Deletion], *, is_waiting: bool) -> int:
    """Count those of its deferred events that have been erased since. Another erasure may have taken more besides."""
    if not is_waiting:
        return erasure.statement["events_deferred"]
    return sum(part.statement["events"] for part in later if part.statement.get("completes") == erasure.id)
