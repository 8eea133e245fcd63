"""Operations on the signed receipts of erasures and sweeps."""

from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.deletion import receipts, resuming
from sourcekeep.ledger.deletion.receipts import ReceiptPage
from sourcekeep.ledger.reading import provenance
from sourcekeep.ledger.reading.provenance import ReceiptRef
from sourcekeep.results import Receipt


@operation("receipts.read")
def get_receipt(call: Permitted, receipt_id: str) -> Receipt:
    """Return a receipt, after trying again whatever kept it incomplete."""
    return resuming.get_receipt(call.ledger, call.permit, receipt_id)


@operation("receipts.read")
def list_receipts(
    call: Permitted, *, after: int = -1, limit: int | None = None, newest_first: bool = False
) -> ReceiptPage:
    """Return one page of the tenant's receipts."""
    return receipts.list_receipts(call.ledger, call.permit, after=after, limit=limit, newest_first=newest_first)


@operation("receipts.read")
def receipts_about(call: Permitted, subject: str) -> list[ReceiptRef]:
    """Name the deletions that took or restricted anything of the subject's own histories, oldest first."""
    return provenance.receipts_about(call.ledger, call.permit, subject)
