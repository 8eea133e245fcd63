"""Check receipts and signed reports. Anyone may: it takes only the public key, so no policy is asked."""

from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import UsageError
from sourcekeep.ledger.log.checkpoints import Verifier
from sourcekeep.ledger.verify import signed_documents
from sourcekeep.ledger.verify.findings import Verification


def verifier_key(service: Service) -> str:
    """Return the public key that checks what this ledger signs."""
    return str(service.ledger.signer.verifier)


def verify_statement(text: str, key: str) -> Verification:
    """Check a receipt or a signed report against a verifier key. It needs no ledger."""
    try:
        return signed_documents.verify_receipt(text, Verifier.parse(key))
    except ValueError:
        raise UsageError("--key is not a verifier key.", "take it from: sourcekeep checkpoint") from None
