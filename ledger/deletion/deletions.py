"""Moved."""

from sourcekeep.ledger.deletion.disclosures import note_disclosure as note_disclosure  # RENAMED
from sourcekeep.ledger.deletion.plans import Plan as Plan  # RENAMED
from sourcekeep.ledger.deletion.receipts import ReceiptPage as ReceiptPage  # RENAMED
