"""Check what the ledger signed and a user has kept: a receipt, a drill's report or a checkpoint.

Each may be given alone, or within the JSON reply of the command that made it.
"""

from typing import Any

import orjson

from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.log import statements
from sourcekeep.ledger.log.checkpoints import Checkpoint, Verifier
from sourcekeep.ledger.verify.findings import Findings, Verification


def verify_receipt(text: str, verifier: Verifier) -> Verification:
    """Check a receipt or a drill's signed report. This needs no ledger."""
    findings = Findings()
    findings.checked["receipts"] = 1
    receipt = _unwrap(text, "receipt", "report")
    fault = statements.find_fault(receipt, verifier)
    if fault:
        findings.add("receipt", f"The receipt is not valid: {fault}.", "sourcekeep receipt show ID")
    return findings.report()


def check_checkpoint(tx: Transaction, findings: Findings, text: str) -> None:
    """Check that this ledger signed the checkpoint, and that its log has only grown since."""
    as_kept = str(_unwrap(text, "checkpoint"))
    note = as_kept.replace("\r\n", "\n").strip() + "\n"
    try:
        checkpoint = Checkpoint.open(note, tx.ledger.signer.verifier)
    except ValueError:
        findings.add("checkpoint", "The checkpoint was changed, or is not this ledger's.", "sourcekeep checkpoint")
        return
    if checkpoint.size <= tx.log.size and tx.log.root(checkpoint.size) == checkpoint.root:
        return
    cause = "was cut or rewritten"
    if checkpoint.origin != tx.state.origin:
        cause = "was restored from a backup older than it"
    findings.add("checkpoint", f"The log does not extend the checkpoint: it {cause}.", RESTORE_LEDGER)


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
