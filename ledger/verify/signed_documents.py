"""Check what the ledger signed and a user has kept: a receipt, a report or a checkpoint.

Each may be given alone, or within the JSON reply of the command that made it.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import orjson

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.log import statements
from sourcekeep.ledger.log.checkpoints import Checkpoint, Verifier
from sourcekeep.ledger.verify.findings import Findings, Verification

_MEND_RECEIPT = (
    "sourcekeep receipt show ID; if it is older than the key, give as --key a file of: sourcekeep checkpoint --json"
)


def read_verifiers(text: str) -> list[Verifier]:
    """Read verifier keys from lines of text, or from the reply of `checkpoint`. Raise ValueError if it is neither."""
    keys = text.split()
    if text.lstrip().startswith("{"):
        reply = orjson.loads(text)
        keys = [reply.get("verifier_key"), *reply.get("earlier_keys", [])]
    if not keys:
        raise ValueError("there is no key")
    return [Verifier.parse(str(key)) for key in keys]


def verify_receipt(text: str, trusted: Sequence[Verifier]) -> Verification:
    """Check a receipt or a signed report against the keys that the user trusts. This needs no ledger."""
    findings = Findings()
    findings.checked["receipts"] = 1
    receipt = _unwrap(text, "receipt", "report")
    fault = statements.find_fault(receipt, trusted)
    if fault:
        findings.add("receipt", f"The receipt is not valid: {fault}.", _MEND_RECEIPT)
    return findings.report()


def page_differs() -> Verification:
    """Return the finding for a page that carries a sound report, but does not show just that."""
    findings = Findings()
    message = "The page differs from the signed report in it: it was changed, or another release wrote it."
    findings.add("page", message, "save the signed JSON that the page links to, and read and verify that")
    return findings.report()


def check_checkpoint(tx: Transaction, findings: Findings, text: str) -> None:
    """Check that this ledger signed the checkpoint, and that its log has only grown since."""
    as_kept = str(_unwrap(text, "checkpoint"))
    note = as_kept.replace("\r\n", "\n").strip() + "\n"
    checkpoint = _open_with_any_key(tx, note)
    if checkpoint is None:
        findings.add("checkpoint", "The checkpoint was changed, or is not this ledger's.", "sourcekeep checkpoint")
        return
    if checkpoint.size <= tx.log.size and tx.log.root(checkpoint.size) == checkpoint.root:
        return
    cause = "was cut or rewritten"
    if checkpoint.origin != tx.state.origin:
        cause = "was restored from a backup older than it"
    findings.add("checkpoint", f"The log does not extend the checkpoint: it {cause}.", RESTORE_LEDGER)


def _open_with_any_key(tx: Transaction, note: str) -> Checkpoint | None:
    for signer in tx.signers():
        with suppress(ValueError):
            return Checkpoint.open(note, signer.verifier)
    return None


def _unwrap(text: str, *keys: str) -> Any:
    """Return the document, which a command's reply has under one of the keys. What is not JSON is returned as it is."""
    try:
        parsed = orjson.loads(text)
    except orjson.JSONDecodeError:
        return text
    if isinstance(parsed, dict) and "signature" not in parsed:
        for key in keys:
            if key in parsed:
                return parsed[key]
    return parsed
