"""Check receipts and signed reports. Anyone may: it takes only the public key, so no policy is asked."""

from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import UsageError
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.verify import signed_documents
from sourcekeep.ledger.verify.findings import Verification


def verifier_keys(service: Service) -> list[str]:
    """Return the public key that checks what this ledger signs, and then those from before its rotations."""
    return [str(verifier) for verifier in proofs.verifiers(service.ledger)]


def verify_statement(text: str, keys: str) -> Verification:
    """Check a receipt or a signed report against a verifier key, or several. It needs no ledger."""
    try:
        trusted = signed_documents.read_verifiers(keys)
    except (ValueError, TypeError):
        raise UsageError("--key is not a verifier key.", "take it from: sourcekeep checkpoint") from None
    return signed_documents.verify_receipt(text, trusted)
