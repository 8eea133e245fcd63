"""Signed statements that anyone can check with the public key alone. No I/O.

A receipt is a statement, a `proof` that the log commits to that statement, and a `signature` over both.
"""

from collections.abc import Mapping, Sequence
from hashlib import sha256
from typing import Any

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.log import merkle
from sourcekeep.ledger.log.checkpoints import Checkpoint, Signer, Verifier, decode_base64, encode_base64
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
    """Return a receipt: the statement's fields, with `proof` and `signature` added.

    The log must hold the statement's commitment, made with `salt`, at `index`. `hashes` must be that leaf's
    inclusion proof in `checkpoint`.
    """
    proof = {
        "index": index,
        "salt": encode_base64(salt),
        "hashes": [encode_base64(node) for node in hashes],
        "checkpoint": checkpoint.signed(signer),
    }
    unsigned = {**statement, "proof": proof}
    signature = signer.key.sign(_DOMAIN + canonical(unsigned))
    return {**unsigned, "signature": encode_base64(signature)}


def find_fault(receipt: Any, verifier: Verifier) -> str | None:
    """Return why a receipt must not be believed, or None if it is sound. It may be any value from a JSON file."""
    try:
        unsigned = dict(receipt)
        signature = decode_base64(unsigned.pop("signature"))
        if not verifier.accepts(signature, _DOMAIN + canonical(unsigned)):
            return "its signature does not match: it was changed, or another key signed it"
        statement = dict(unsigned)
        proof = statement.pop("proof")
        if not _is_in_log(statement, proof, verifier):
            return "its proof does not place it in the log"
    except (KeyError, TypeError, ValueError):
        return "it is not a well-formed receipt"
    return None


def _is_in_log(statement: Mapping[str, Any], proof: Mapping[str, Any], verifier: Verifier) -> bool:
    checkpoint = Checkpoint.open(proof["checkpoint"], verifier)
    salt = decode_base64(proof["salt"])
    commitment = sha256(salt + canonical(statement)).digest()
    return merkle.proves_inclusion(
        root=checkpoint.root,
        size=checkpoint.size,
        index=proof["index"],
        leaf=merkle.leaf_hash(act_leaf(commitment)),
        proof=[decode_base64(node) for node in proof["hashes"]],
    )
