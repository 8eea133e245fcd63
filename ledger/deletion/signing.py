"""Step 6 of every deletion: read back what is left, and sign the receipt."""

from typing import cast

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import condemned_rows, key_destruction
from sourcekeep.ledger.histories import segments
from sourcekeep.results import DeletionStatement, Receipt


def sign_receipt(ledger: Ledger, deletion: Deletion) -> None:
    """Sign a deletion's statement as it stands, and save that as its receipt.

    If any key, event or item that it condemned is still in the ledger, raise IntegrityFailure and sign nothing.
    """
    with ledger.read() as tx:
        marked = segments.by_id(tx, deletion.segments["ids"])
        events_left = condemned_rows.count_events(tx, marked)
        items_left = condemned_rows.count_items(tx, marked)
        keys_left = len(key_destruction.condemned_keys(ledger, marked))
        completed = iso_second(tx.clock.own)
    if events_left or keys_left or items_left.total():
        message = f"The deletion {deletion.id} left data behind, so it has no receipt."
        raise IntegrityFailure(message, "sourcekeep verify")

    statement = deletion.statement
    stores = zip(deletion.segments["stores"], statement["stores"], strict=True)
    unsigned = {
        **statement,
        "stores": [{**removal, "remaining": items_left[store_id]} for store_id, removal in stores],
        "events_remaining": events_left,
        "keys_remaining": keys_left,
        "status": _status(statement),
        "action": "receipt",
        "time": completed,
    }
    deletion.awaiting = "pending" in _answers(statement)
    deletion.receipt = cast(Receipt, proofs.attest(ledger, unsigned))  # it adds the proof and the signature
    with ledger.write() as tx:
        guarded.save(tx, deletion)


def _status(statement: DeletionStatement) -> str:
    """A deletion is incomplete while any copy is unpurged, or if it left data under another name of its person."""
    all_purged = _answers(statement) <= {"purged"}
    if not all_purged or statement.get("similar_subjects") or statement.get("links_left"):
        return "incomplete"
    return statement["status"]


def _answers(statement: DeletionStatement) -> set[str]:
    """Return the distinct statuses of the statement's sinks, copies of the keys and adopted stores."""
    of_sinks = {answer["status"] for answer in statement["sinks"]}
    of_key_copies = {answer["status"] for answer in statement.get("key_copies", [])}
    of_adopted_stores = {answer["status"] for answer in statement.get("adopted", [])}
    return of_sinks | of_key_copies | of_adopted_stores
