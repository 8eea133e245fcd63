"""Sign checkpoints of the log, prove things about it, and give receipts for statements that are put in it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from sourcekeep.errors import UsageError
from sourcekeep.ledger.core import sealed_acts
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.log import merkle, statements
from sourcekeep.ledger.log.checkpoints import Checkpoint, Verifier, encode_base64
from sourcekeep.ledger.log.stored_log import Log


@dataclass(frozen=True)
class SignedCheckpoint:
    """The log's size and root as a signed note, with the public key that checks it."""

    checkpoint: str
    verifier_key: str
    size: int
    earlier_keys: list[str]  # from before rotations, the newest first; they check the receipts of their time


@dataclass(frozen=True)
class InclusionProof:
    """Proof that a leaf was in the log when the log had `size` leaves. Hashes are in base64."""

    index: int
    size: int
    leaf_hash: str
    hashes: list[str]


@dataclass(frozen=True)
class ConsistencyProof:
    """Proof that the log only grew between two sizes. Hashes are in base64."""

    old_size: int
    size: int
    hashes: list[str]


def checkpoint(ledger: Ledger, permit: Permit) -> SignedCheckpoint:
    """Sign the log's size and root as they are now. The earlier keys sign too, for those who pinned one of them."""
    with ledger.exclusive(), ledger.read() as tx:
        # What is signed must be in the journal, or an older database could be put back unnoticed and fork the log.
        ledger.update_journals()
        head = _head(tx.log)
        signers = tx.signers()
    verifier_key, *earlier_keys = [str(signer.verifier) for signer in signers]
    note = head.signed(signers)
    return SignedCheckpoint(checkpoint=note, verifier_key=verifier_key, size=head.size, earlier_keys=earlier_keys)


def verifiers(ledger: Ledger) -> list[Verifier]:
    """Return the public key in force, and then the earlier ones. This needs no journal."""
    with ledger.unchecked() as tx:
        return [signer.verifier for signer in tx.signers()]


def inclusion(ledger: Ledger, permit: Permit, index: int, size: int | None) -> InclusionProof:
    """Prove that the leaf at `index` was in the log at this size or, by default, that it is in the log now."""
    with ledger.read() as tx:
        if size is None:
            size = tx.log.size
        if not 0 <= index < size <= tx.log.size:
            raise UsageError(f"An inclusion proof needs 0 <= index < size <= {tx.log.size}.")
        hashes = merkle.inclusion_proof(tx.log.subtree, index, size)
        leaf_hash = tx.log.subtree(level=0, position=index)
    return InclusionProof(index=index, size=size, leaf_hash=encode_base64(leaf_hash), hashes=_in_base64(hashes))


def consistency(ledger: Ledger, permit: Permit, old_size: int, size: int | None) -> ConsistencyProof:
    """Prove that the log only grew from `old_size` to `size`, which by default is its size now."""
    with ledger.read() as tx:
        if size is None:
            size = tx.log.size
        if not 0 < old_size <= size <= tx.log.size:
            raise UsageError(f"A consistency proof needs 0 < old size <= size <= {tx.log.size}.")
        hashes = merkle.consistency_proof(tx.log.subtree, old_size, size)
    return ConsistencyProof(old_size=old_size, size=size, hashes=_in_base64(hashes))


def attest(ledger: Ledger, statement: Mapping[str, Any]) -> dict[str, Any]:
    """Put a statement in the log and, once that has committed, return it as a signed receipt.

    The statement is an act of the audit trail too, so it must have an act's common fields.
    """
    [receipt] = attest_all(ledger, [statement])
    return receipt


def attest_all(ledger: Ledger, unsigned: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Do as `attest` does for several statements, in one write. Each receipt can be checked without the others."""
    with ledger.write() as tx:
        acts = sealed_acts.append_acts(tx, unsigned)
        subtree = tx.log.cached_subtree()  # Neighbours' proofs have most of their nodes in common.
        paths = [merkle.inclusion_proof(subtree, act.seq, tx.log.size) for act in acts]
        head = _head(tx.log)
        signers = tx.signers()

    return [
        statements.sign(statement, act.seq, act.salt, hashes, head, signers)
        for statement, act, hashes in zip(unsigned, acts, paths, strict=True)
    ]


def _head(log: Log) -> Checkpoint:
    return Checkpoint(origin=log.state.origin, size=log.size, root=log.root())


def _in_base64(hashes: Iterable[bytes]) -> list[str]:
    return [encode_base64(node) for node in hashes]
