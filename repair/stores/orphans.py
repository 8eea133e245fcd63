"""Orphans: items whose source is past its deadline. They cannot be derived again, so nothing drops them silently."""

from sourcekeep.errors import Denied
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Generation
from sourcekeep.ledger.deletion.plans import Plan
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.histories.manifests import Manifest
from sourcekeep.ledger.histories.memory import MemoryHeader
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.stores import Store


def possible_homes(tx: Transaction, store: Store) -> dict[int, Segment]:
    """Return, by id, every segment in which the store may have orphans, even one that has left its scope."""
    segment_ids: set[int] = set()
    for generation in _active_and_newer(tx, store):
        segment_ids.update(Manifest(generation).all_listings(tx))
    return {segment.id: segment for segment in segments.by_id(tx, segment_ids)}


def irreplaceable(tx: Transaction, store: Store, homes: dict[int, Segment]) -> list[MemoryHeader]:
    """Return the rows of orphans in these segments: the active generation's and, after a rollback, newer ones'.

    Rows that no reader can see count too while they have a key, since a hold or a wrong clock may be why.
    """
    overdue = [segment for segment in homes.values() if segment.memory_kept and tx.now >= segment.source_deadline]
    if not overdue:
        return []
    newest_rows: dict[int, MemoryHeader] = {}
    for generation in _active_and_newer(tx, store):
        for row in Manifest(generation).rows(tx, overdue):
            if row.items and row.has_key(homes[row.segment]):
                newest_rows[row.segment] = row
    return list(newest_rows.values())


def visible(tx: Transaction, rows: list[MemoryHeader], homes: dict[int, Segment]) -> list[MemoryHeader]:
    """Return those of the rows that a reader can see now."""
    return [row for row in rows if row.readable(homes[row.segment], tx.now)]


def check_droppable(tx: Transaction, store: Store, rows: list[MemoryHeader], homes: dict[int, Segment]) -> None:
    """Raise Denied if a hold, or anything else in policy, forbids deleting these rows."""
    plan = Plan.start(tx, store.row.tenant)
    if not plan.blocked_erasures([homes[row.segment] for row in rows]):
        return

    holds = sorted(plan.blocking_holds)
    cause = f"policy ({', '.join(sorted(plan.blockers))})"
    if holds:
        cause = f"the legal hold {', '.join(holds)}"
    message = f"{store.name} holds items with no source left, and {cause} keeps them."
    raise Denied(message, "sourcekeep hold list", details={"holds": holds})


def _active_and_newer(tx: Transaction, store: Store) -> list[Generation]:
    """Return the active generation and those activated after it, oldest first. With none active, return all."""
    activated = generations.kept_for_rollback(tx, store)
    for position, generation in enumerate(activated):
        if generation.id == store.row.active:
            return activated[position:]
    return activated
