"""Signed statements that anyone can check with the public key alone. No I/O.

A receipt is a statement, a `proof` that the log commits to that statement, and a `signature` over both.
After a rotation the proof also has `signer`: a note in which each earlier key of the ledger names the key that signed.
So a key that was pinned once checks all later receipts.
"""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import sha256
from typing import Any

from sourcekeep.ledger.base.canonical_json import canonical
from sourcekeep.ledger.log import merkle
from sourcekeep.ledger.log.checkpoints import Checkpoint, Signer, Verifier, decode_base64, encode_base64, sign_note
from sourcekeep.ledger.log.stored_log import act_leaf

# A checkpoint begins with its origin, so neither kind of message can pass for the other.
_DOMAIN = b"\x00sourcekeep receipt v1\n"
_SIGNER_HEADING = "sourcekeep signing key v1\n"  # An origin has no spaces, so no checkpoint begins with this.


def sign(
    statement: Mapping[str, Any],
    index: int,
    salt: bytes,
    hashes: Sequence[bytes],
    checkpoint: Checkpoint,
    signers: Sequence[Signer],
) -> dict[str, Any]:
    """Return a receipt: the statement's fields, with `proof` and `signature` added.

    The log must hold the statement's commitment, made with `salt`, at `index`. `hashes` must be that leaf's
    inclusion proof in `checkpoint`. `signers` are the key in force, and then the earlier ones.
    """
    signer, *earlier_signers = signers
    proof = {
        "index": index,
        "salt": encode_base64(salt),
        "hashes": [encode_base64(node) for node in hashes],
        "checkpoint": checkpoint.signed([signer]),
    }
    if earlier_signers:
        proof["signer"] = sign_note(f"{_SIGNER_HEADING}{signer.verifier}\n", earlier_signers)
    unsigned = {**statement, "proof": proof}
    signature = signer.key.sign(_DOMAIN + canonical(unsigned))
    return {**unsigned, "signature": encode_base64(signature)}


def find_fault(receipt: Any, trusted: Sequence[Verifier]) -> str | None:
    """Return why a receipt must not be believed, or None if it is sound. It may be any value from a JSON file."""
    try:
        unsigned = dict(receipt)
        signature = decode_base64(unsigned.pop("signature"))
        message = _DOMAIN + canonical(unsigned)
        candidates = [*trusted, *_successors(unsigned["proof"], trusted)]
        verifier = next((key for key in candidates if key.accepts(signature, message)), None)
        if verifier is None:
            return "its signature does not match: it was changed, or another key signed it"
        statement = dict(unsigned)
        proof = statement.pop("proof")
        if not _is_in_log(statement, proof, verifier):
            return "its proof does not place it in the log"
    except (KeyError, TypeError, ValueError):
        return "it is not a well-formed receipt"
    return None


def _successors(proof: Mapping[str, Any], trusted: Sequence[Verifier]) -> Iterator[Verifier]:
    """Yield the key that the proof names as its signer, once for each trusted key that vouches for it."""
    if "signer" not in proof:
        return
    for verifier in trusted:
        try:
            text = verifier.open_note(str(proof["signer"]))
        except ValueError:
            continue
        if text.startswith(_SIGNER_HEADING):
            yield Verifier.parse(text.removeprefix(_SIGNER_HEADING))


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
