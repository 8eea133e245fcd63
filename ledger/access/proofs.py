"""Checkpoints of the log, proofs about it, and receipts for statements put in it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from sourcekeep.errors import UsageError
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.log import merkle, statements
from sourcekeep.ledger.log.checkpoints import Checkpoint, encode_base64
from sourcekeep.ledger.log.stored_log import Log


@dataclass(frozen=True)
class SignedCheckpoint:
    checkpoint: str
    verifier_key: str
    size: int


@dataclass(frozen=True)
class InclusionProof:
    index: int
    size: int
    leaf_hash: str
    hashes: list[str]


@dataclass(frozen=True)
class ConsistencyProof:
    old_size: int
    size: int
    hashes: list[str]


def checkpoint(ledger: Ledger, permit: Permit) -> SignedCheckpoint:
    with _journaled(ledger) as log:
        note = Checkpoint(log.state.origin, log.size, log.root()).signed(ledger.signer)
        return SignedCheckpoint(note, str(ledger.signer.verifier), log.size)


def inclusion(ledger: Ledger, permit: Permit, index: int, size: int | None) -> InclusionProof:
    with ledger.read() as tx:
        size = tx.log.size if size is None else size
        if not 0 <= index < size <= tx.log.size:
            raise UsageError(f"An inclusion proof needs 0 <= index < size <= {tx.log.size}.")
        hashes = merkle.inclusion_proof(tx.log.subtree, index, size)
        return InclusionProof(index, size, encode_base64(tx.log.subtree(0, index)), list(map(encode_base64, hashes)))


def consistency(ledger: Ledger, permit: Permit, old_size: int, size: int | None) -> ConsistencyProof:
    with ledger.read() as tx:
        size = tx.log.size if size is None else size
        if not 0 < old_size <= size <= tx.log.size:
            raise UsageError(f"A consistency proof needs 0 < old size <= size <= {tx.log.size}.")
        return ConsistencyProof(
            old_size, size, list(map(encode_base64, merkle.consistency_proof(tx.log.subtree, old_size, size)))
        )


def attest(ledger: Ledger, statement: Mapping[str, Any]) -> dict[str, Any]:
    """Put a statement in the log and, once that has committed, sign it."""
    with ledger.write() as tx:
        index, salt = tx.record_body(statement)
        hashes = merkle.inclusion_proof(tx.log.subtree, index, tx.log.size)
        head = Checkpoint(tx.state.origin, tx.log.size, tx.log.root())
    return statements.sign(statement, index, salt, hashes, head, ledger.signer)


@contextmanager
def _journaled(ledger: Ledger) -> Iterator[Log]:
    """What is signed must be in the journal, or an older database could be put back unnoticed and fork the log."""
    with ledger.exclusive(), ledger.read() as tx:
        ledger.update_journals()
        yield tx.log
