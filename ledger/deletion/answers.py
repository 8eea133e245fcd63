"""The answers that a deletion awaits from outside the ledger.

Its statement lists each sink, each copy of the keys and each adopted store as `pending`. Step 5 writes their answers
into the statement, and step 6 signs it anew whenever they differ from those on its receipt.
"""

from typing import Any, Literal

from sqlmodel import col

from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.tables import Deletion, SinkRow
from sourcekeep.results import AdoptedAnswer


def awaiting(tx: Transaction, *where: Any) -> list[Deletion]:
    """Return the deletions, oldest first, whose receipt lacks an answer or has yet to be signed for the first time."""
    return guarded.rows(tx, Deletion, col(Deletion.awaiting), *where, order=Deletion.version)


def has_unsigned_answers(deletion: Deletion) -> bool:
    """Return whether the answers in the deletion's statement differ from those on its receipt."""
    parts = ("sinks", "key_copies", "adopted")
    return any(deletion.receipt.get(part) != deletion.statement.get(part) for part in parts)


def record_sink_answer(
    tx: Transaction, row: SinkRow, through: int, *, status: Literal["purged", "abandoned"], removed: int = 0
) -> None:
    """Save a sink's row, and give its answer to the deletions up to the version `through` that await it."""
    guarded.save(tx, row)
    answered = []
    for deletion in awaiting(tx, Deletion.tenant == row.tenant, col(Deletion.version) <= through):
        for answer in deletion.statement["sinks"]:
            if answer["id"] != row.id or answer["status"] != "pending":
                continue
            answer["status"] = status
            if status == "purged":
                answer["removed"] = removed
                answer["remaining"] = 0
            answered.append(deletion)
    guarded.save_all(tx, Deletion, answered)


def pending_adopted(tx: Transaction, tenant: str) -> list[tuple[Deletion, AdoptedAnswer]]:
    """Return each answer that an erasure awaits from an adopted store. A caller who changes one saves its deletion."""
    return [
        (deletion, answer)
        for deletion in awaiting(tx, Deletion.tenant == tenant)
        for answer in deletion.statement.get("adopted", [])
        if answer["status"] == "pending"
    ]
