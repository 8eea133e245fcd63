"""Items whose source is past its deadline. They cannot be derived again, so nothing drops them silently."""

from sourcekeep.errors import Denied
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.deletion.deletions import Plan
from sourcekeep.ledger.histories import memory
from sourcekeep.ledger.histories.memory import Header
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.repair.stores import generations
from sourcekeep.repair.stores.stores import Store


def irreplaceable(tx: Transaction, store: Store, found: dict[int, Segment]) -> list[Header]:
    """Those of the active generation and, after a rollback, of the newer ones.

    Rows that no reader can see count too while they have a key: a hold, or a wrong clock, may be why.
    """
    overdue = [segment.id for segment in found.values() if segment.memory_kept and tx.now >= segment.source_deadline]
    rows: dict[int, Header] = {}
    built = [generation for generation in (generations.all_of(tx, store) if overdue else ()) if generation.number]
    active = next((generation.number for generation in built if generation.id == store.row.active), 0)
    for generation in built:
        if (generation.number or 0) >= (active or 0):
            held = memory.of_segments(tx, overdue, generation.id)
            rows |= {row.segment: row for row in held if row.items and row.has_key(found[row.segment])}
    return list(rows.values())


def visible(tx: Transaction, rows: list[Header], found: dict[int, Segment]) -> list[Header]:
    return [row for row in rows if row.readable(found[row.segment], tx.now)]


def check_droppable(tx: Transaction, store: Store, rows: list[Header], found: dict[int, Segment]) -> None:
    plan = Plan.start(tx, store.row.tenant)
    if not all(plan.ask("erase", [(found[row.segment], 0) for row in rows])):
        holds = sorted(plan.blocking_holds)
        cause = f"the legal hold {', '.join(holds)}" if holds else f"policy ({', '.join(sorted(plan.blockers))})"
        message = f"{store.name} holds items with no source left, and {cause} keeps them."
        raise Denied(message, "sourcekeep hold list", details={"holds": holds})
