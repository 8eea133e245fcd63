"""Signed statements that anyone can check with the public key alone. No I/O.

A receipt is a statement, a `proof` that the log commits to that statement, and a `signature` over both.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.log import merkle
from sourcekeep.ledger.log.checkpoints import Checkpoint, Signer, Verifier, decode, encode
from sourcekeep.ledger.log.stored_log import act_leaf

# A checkpoint begins with its origin, so neither kind of message can pass for the other.
_DOMAIN = b"\x00sourcekeep receipt v1\n"


def sign(
    statement: Mapping[str, Any],
    index: int,
    salt: bytes,
    hashes: Sequence[bytes],
    checkpoint: Checkpoint,
    signer: Signer,
) -> dict[str, Any]:
    proof = {
        "index": index,
        "salt": encode(salt),
        "hashes": list(map(encode, hashes)),
        "checkpoint": checkpoint.signed(signer),
    }
    receipt = {**statement, "proof": proof}
    return {**receipt, "signature": encode(signer.key.sign(_DOMAIN + canonical(receipt)))}


def fault(receipt: Any, verifier: Verifier) -> str | None:
    """Why the receipt must not be believed, if there is a reason."""
    try:
        statement = dict(receipt)
        signature = decode(statement.pop("signature"))
        if not verifier.accepts(signature, _DOMAIN + canonical(statement)):
            return "its signature does not match: it was changed, or another key signed it"
        proof = statement.pop("proof")
        checkpoint = Checkpoint.open(proof["checkpoint"], verifier)
        leaf = merkle.leaf_hash(act_leaf(sha256(decode(proof["salt"]) + canonical(statement)).digest()))
        if not merkle.includes(
            checkpoint.root, checkpoint.size, proof["index"], leaf, list(map(decode, proof["hashes"]))
        ):
            return "its proof does not place it in the log"
    except (KeyError, TypeError, ValueError):
        return "it is not a well-formed receipt"
    return None
