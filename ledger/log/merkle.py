"""The RFC 6962 Merkle tree: hashing, proofs and their checks. No I/O."""

from collections.abc import Callable, Sequence
from hashlib import sha256

EMPTY_ROOT = sha256().digest()
HASH_BYTES = 32

# The hash of the complete subtree of 2**level leaves that stands at `position` in its level.
Subtree = Callable[[int, int], bytes]


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def extend(
    frontier: Sequence[bytes], size: int, leaf_hashes: Sequence[bytes], lowest: int
) -> tuple[list[bytes], list[tuple[int, int, bytes]]]:
    """Add leaves to a tree. Gives the new frontier, and the new nodes from level `lowest` up."""
    older, newer, nodes = list(frontier), [], []
    row, start, level = list(leaf_hashes), size, 0
    while row:
        if level >= lowest:
            nodes += [(level, start + offset, node) for offset, node in enumerate(row)]
        if start % 2:
            row.insert(0, older.pop())
        if len(row) % 2:
            newer.append(row.pop())
        row = [sha256(b"\x01" + left + right).digest() for left, right in zip(row[::2], row[1::2], strict=True)]
        start, level = start // 2, level + 1
    return older + newer[::-1], nodes


def frontier_root(frontier: Sequence[bytes]) -> bytes:
    root = frontier[-1] if frontier else EMPTY_ROOT
    for left in reversed(frontier[:-1]):
        root = node_hash(left, root)
    return root


def range_hash(subtree: Subtree, start: int, end: int) -> bytes:
    width = end - start
    if width == 0:
        return EMPTY_ROOT
    if width & (width - 1) == 0:
        return subtree(width.bit_length() - 1, start // width)
    middle = _split(start, end)
    return node_hash(range_hash(subtree, start, middle), range_hash(subtree, middle, end))


def inclusion_proof(subtree: Subtree, index: int, size: int) -> list[bytes]:
    proof, start, end = [], 0, size
    while end - start > 1:
        middle = _split(start, end)
        proof.append(range_hash(subtree, middle, end) if index < middle else range_hash(subtree, start, middle))
        start, end = (start, middle) if index < middle else (middle, end)
    return proof[::-1]


def consistency_proof(subtree: Subtree, old_size: int, size: int) -> list[bytes]:
    proof, start, end = [], 0, size
    while end != old_size:
        middle = _split(start, end)
        proof.append(range_hash(subtree, middle, end) if old_size <= middle else range_hash(subtree, start, middle))
        start, end = (start, middle) if old_size <= middle else (middle, end)
    if start:
        proof.append(range_hash(subtree, start, end))
    return proof[::-1]


def includes(root: bytes, size: int, index: int, leaf: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= index < size or len(leaf) != HASH_BYTES:
        return False
    sides = _sibling_is_left(index, size - 1)
    if len(sides) != len(proof):
        return False
    for left, sibling in zip(sides, proof, strict=True):
        leaf = node_hash(sibling, leaf) if left else node_hash(leaf, sibling)
    return leaf == root


def consistent(old_root: bytes, old_size: int, root: bytes, size: int, proof: Sequence[bytes]) -> bool:
    if not 0 < old_size <= size:
        return False
    if old_size == size:
        return not proof and old_root == root
    # The proof starts from the old tree's last complete subtree, which is the old root if that is all of it.
    level = (old_size & -old_size).bit_length() - 1
    path = [old_root, *proof] if old_size == 1 << level else list(proof)
    sides = _sibling_is_left((old_size - 1) >> level, (size - 1) >> level)
    if len(path) != len(sides) + 1:
        return False
    old = new = path[0]
    for left, sibling in zip(sides, path[1:], strict=True):
        old, new = (node_hash(sibling, old), node_hash(sibling, new)) if left else (old, node_hash(new, sibling))
    return old == old_root and new == root


def _split(start: int, end: int) -> int:
    return start + (1 << (end - start - 1).bit_length() - 1)


def _sibling_is_left(position: int, last: int) -> list[bool]:
    """For each sibling on the way from a node to the root, whether it stands on the left."""
    sides = []
    while last:
        if position % 2 or position != last:
            sides.append(position % 2 == 1)
        position, last = position // 2, last // 2
    return sides
