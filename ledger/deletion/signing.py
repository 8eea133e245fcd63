"""Step 6 of every deletion: read back what is left, and sign the receipt."""

from typing import cast

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.base.listing import first_few
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import condemned_rows, key_destruction
from sourcekeep.ledger.histories import segments
from sourcekeep.results import DeletionStatement, Receipt


def sign_receipts(ledger: Ledger, deletions: list[Deletion]) -> None:
    """Sign each deletion's statement as it stands, and save that as its receipt.

    If any key, event or item that they condemned is still in the ledger, raise IntegrityFailure and sign nothing.
    """
    if not deletions:
        return

    with ledger.read() as tx:
        _require_nothing_left(tx, deletions)
        completed = iso_second(tx.clock.own)

    signed = proofs.attest_all(ledger, [_as_read_back(deletion.statement, completed) for deletion in deletions])
    for deletion, receipt in zip(deletions, signed, strict=True):
        deletion.awaiting = "pending" in _answers(deletion.statement)
        deletion.receipt = cast(Receipt, receipt)
    with ledger.write() as tx:
        guarded.save_all(tx, Deletion, deletions)


def is_finished(deletion: Deletion) -> bool:
    """Return whether the deletion's receipt shows all of its own work as done, leaving aside what it deferred."""
    return bool(deletion.receipt) and not _left_something(deletion.receipt)


def _require_nothing_left(tx: Transaction, deletions: list[Deletion]) -> None:
    marked = segments.by_id(tx, {segment_id for deletion in deletions for segment_id in deletion.segments["ids"]})
    events_left = condemned_rows.count_events(tx, marked)
    items_left = condemned_rows.count_items(tx, marked).total()
    keys_left = len(key_destruction.condemned_keys(tx.ledger, marked))
    if events_left or items_left or keys_left:
        ids = first_few([deletion.id for deletion in deletions])
        raise IntegrityFailure(f"The deletion {ids} left data behind, so it has no receipt.", "sourcekeep verify")


def _as_read_back(statement: DeletionStatement, completed: str) -> dict[str, object]:
    """Return all of a receipt but its proof and its signature, once nothing was found left in the ledger."""
    return {
        **statement,
        "stores": [{**removal, "remaining": 0} for removal in statement["stores"]],
        "events_remaining": 0,
        "keys_remaining": 0,
        "status": _status(statement),
        "action": "receipt",
        "time": completed,
    }


def _status(statement: DeletionStatement) -> str:
    if _left_something(statement):
        return "incomplete"
    return statement["status"]


def _left_something(statement: DeletionStatement) -> bool:
    """Return whether any copy is unpurged, or the deletion left data under another name of its person."""
    all_purged = _answers(statement) <= {"purged"}
    return not all_purged or bool(statement.get("similar_subjects") or statement.get("links_left"))


def _answers(statement: DeletionStatement) -> set[str]:
    """Return the distinct statuses of the statement's sinks, copies of the keys and adopted stores."""
    of_sinks = {answer["status"] for answer in statement["sinks"]}
    of_key_copies = {answer["status"] for answer in statement.get("key_copies", [])}
    of_adopted_stores = {answer["status"] for answer in statement.get("adopted", [])}
    return of_sinks | of_key_copies | of_adopted_stores
