"""The RFC 6962 Merkle tree: hashing, proofs and their checks. No I/O.

Leaves are at level 0. The node at (level, position) is the root of a complete subtree of 2**level leaves.
A tree's frontier is the roots of the largest complete subtrees that make it up, from left to right. There is one for
each bit that is set in the tree's size, and they are all that is needed to add leaves or to compute the root.
"""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import NamedTuple

EMPTY_ROOT = sha256().digest()
HASH_BYTES = 32
_LEAF_PREFIX = b"\x00"
_NODE_PREFIX = b"\x01"

# Takes a level and a position, and returns the hash of that node.
Subtree = Callable[[int, int], bytes]


class TreeNode(NamedTuple):
    """The root of a complete subtree."""

    level: int
    position: int
    hash: bytes


class Extension(NamedTuple):
    """What adding leaves gives: the tree's new frontier, and the nodes that the leaves completed."""

    frontier: list[bytes]
    nodes: list[TreeNode]


# Hashing


def leaf_hash(data: bytes) -> bytes:
    """Return the hash of a leaf. Its prefix keeps a leaf from passing for an inner node."""
    return sha256(_LEAF_PREFIX + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    """Return the hash of the inner node with these two children."""
    return sha256(_NODE_PREFIX + left + right).digest()


def extend(frontier: Sequence[bytes], size: int, leaf_hashes: Sequence[bytes], lowest: int) -> Extension:
    """Add leaves to a tree of `size` leaves, a level at a time. Of the new nodes, list those from level `lowest` up."""
    old_frontier = list(frontier)
    unpaired = []  # these join the frontier; the lowest comes first
    nodes = []

    level = 0
    row = list(leaf_hashes)  # the new nodes of this level
    start = size  # the position of the first of them
    while row:
        if level >= lowest:
            nodes += [TreeNode(level, position, node) for position, node in enumerate(row, start)]
        if start % 2:  # the first is a right child, whose sibling was waiting in the frontier
            row.insert(0, old_frontier.pop())
        if len(row) % 2:
            unpaired.append(row.pop())
        pairs = zip(row[::2], row[1::2], strict=True)
        # This is node_hash, spelled out because it runs once for every event.
        row = [sha256(_NODE_PREFIX + left + right).digest() for left, right in pairs]
        start //= 2
        level += 1
    return Extension(old_frontier + unpaired[::-1], nodes)


def frontier_root(frontier: Sequence[bytes]) -> bytes:
    """Return the root of the tree that has this frontier."""
    if not frontier:
        return EMPTY_ROOT
    root = frontier[-1]
    for left in reversed(frontier[:-1]):
        root = node_hash(left, root)
    return root


def frontier_nodes(frontier: Sequence[bytes], size: int) -> dict[tuple[int, int], bytes]:
    """Return the nodes of the frontier of a tree of this size, by their level and position."""
    levels = [level for level in reversed(range(size.bit_length())) if size >> level & 1]
    return {(level, (size >> level) - 1): node for level, node in zip(levels, frontier, strict=False)}


def range_hash(subtree: Subtree, start: int, end: int) -> bytes:
    """Return the root over the leaves from `start` up to `end`. They must be a subtree of the tree of size `end`."""
    width = end - start
    if width == 0:
        return EMPTY_ROOT
    if width.bit_count() == 1:  # a power of two, so the subtree is complete
        level = width.bit_length() - 1
        return subtree(level, start // width)
    middle = _split_point(start, end)
    left = range_hash(subtree, start, middle)
    right = range_hash(subtree, middle, end)
    return node_hash(left, right)


# Making proofs. Each walks down from the root, noting the side that it does not take, and is listed from the bottom up.


def inclusion_proof(subtree: Subtree, index: int, size: int) -> list[bytes]:
    """Return the proof that the leaf at `index` is in the tree of this size."""
    proof = []
    start = 0
    end = size
    while end - start > 1:
        middle = _split_point(start, end)
        if index < middle:
            proof.append(range_hash(subtree, middle, end))
            end = middle
        else:
            proof.append(range_hash(subtree, start, middle))
            start = middle
    return proof[::-1]


def consistency_proof(subtree: Subtree, old_size: int, size: int) -> list[bytes]:
    """Return the proof that the tree of `size` begins with the tree of `old_size`, where 0 < old_size <= size."""
    proof = []
    start = 0
    end = size
    while end != old_size:
        middle = _split_point(start, end)
        if old_size <= middle:
            proof.append(range_hash(subtree, middle, end))
            end = middle
        else:
            proof.append(range_hash(subtree, start, middle))
            start = middle
    if start > 0:  # otherwise this is the old root, which the verifier has
        proof.append(range_hash(subtree, start, end))
    return proof[::-1]


# Checking proofs


def proves_inclusion(root: bytes, size: int, index: int, leaf: bytes, proof: Sequence[bytes]) -> bool:
    """Return whether the proof places the hash `leaf` at `index` in the tree with this root and size."""
    if not 0 <= index < size:
        return False
    if len(leaf) != HASH_BYTES:
        return False
    sides = _sibling_sides(index, last=size - 1)
    if len(sides) != len(proof):
        return False

    node = leaf
    for is_left, sibling in zip(sides, proof, strict=True):
        if is_left:  # noqa: SIM108
            node = node_hash(sibling, node)
        else:
            node = node_hash(node, sibling)
    return node == root


def proves_consistency(old_root: bytes, old_size: int, root: bytes, size: int, proof: Sequence[bytes]) -> bool:
    """Return whether the proof shows that the newer tree is the old one with leaves added, and none changed."""
    if not 0 < old_size <= size:
        return False
    if old_size == size:
        return not proof and old_root == root

    # The path starts from the old tree's last complete subtree. If that is all of it, the proof leaves it out.
    subtree_width = old_size & -old_size  # the lowest bit that is set
    path = list(proof)
    if subtree_width == old_size:
        path.insert(0, old_root)
    position = (old_size - 1) // subtree_width
    sides = _sibling_sides(position, last=(size - 1) // subtree_width)
    if len(path) != len(sides) + 1:
        return False

    # Both trees have the siblings on the left. Only the newer one has those on the right.
    old_node = path[0]
    new_node = path[0]
    for is_left, sibling in zip(sides, path[1:], strict=True):
        if is_left:
            old_node = node_hash(sibling, old_node)
            new_node = node_hash(sibling, new_node)
        else:
            new_node = node_hash(new_node, sibling)
    return old_node == old_root and new_node == root


def _split_point(start: int, end: int) -> int:
    """Return where a range's right subtree starts. The left takes the largest power of two that is less than all."""
    left_level = (end - start - 1).bit_length() - 1
    return start + (1 << left_level)


def _sibling_sides(position: int, last: int) -> list[bool]:
    """Return, for each sibling on the way from a node to the root, whether it stands on the left.

    `last` is the last position in the node's level. A left child in that position has no sibling.
    """
    sides = []
    while last:
        if position % 2:
            sides.append(True)
        elif position != last:
            sides.append(False)
        position //= 2
        last //= 2
    return sides
