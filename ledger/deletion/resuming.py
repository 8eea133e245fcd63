"""Take up deletions that are committed but unfinished: a process died, or a sink was down."""

from sourcekeep.errors import NotFound
from sourcekeep.ledger.base import outages
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db.tables import Deletion
from sourcekeep.ledger.deletion import deferred_receipts, purging, receipts, shredding
from sourcekeep.results import Receipt


def get_receipt(ledger: Ledger, permit: Permit, receipt_id: str) -> Receipt:
    """Return one of the tenant's receipts, after trying again whatever kept it incomplete."""
    with ledger.read() as tx:
        deletion = guarded.first(tx, Deletion, Deletion.id == receipt_id, Deletion.tenant == permit.tenant)
    if deletion is None:
        raise NotFound("There is no receipt with that id.", "sourcekeep receipt list")
    [receipt] = finish(ledger, permit.tenant, [receipt_id])
    if receipt["status"] != "complete":
        deferred_receipts.update(ledger, [receipt_id])
        [receipt] = receipts.load(ledger, [receipt_id])
    return receipt


def finish(ledger: Ledger, tenant: str, receipt_ids: list[str]) -> list[Receipt]:
    """Take whatever is left of steps 2 to 6 for the tenant's deletions, and return the receipts with these ids.

    The caller must not be keeping writers out, since a sink can be slow.
    """
    with outages.after_commit(outages.effect_of_deletions(receipt_ids)):
        shredding.finish_deletions(ledger)
        purging.purge_copies(ledger, tenant)
        receipts.sign_answered(ledger, tenant)
        return receipts.load(ledger, receipt_ids)
