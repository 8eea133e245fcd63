"""The Merkle log as stored: one blob of leaves a transaction, and the nodes from level 8 up.

A leaf is a kind (E for an event, A for an act), a segment, a position and a salted commitment.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial

from sqlalchemy import Connection, bindparam, func, select
from sqlmodel import col

from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Leaves, Node, State, table
from sourcekeep.ledger.keys.sealing import Damaged
from sourcekeep.ledger.log import merkle

LEAF = struct.Struct(">cQH32s")
LOWEST_STORED = 8  # a node below this level is computed from its leaves when it is needed
_LEAVES_A_ROW = 1024  # so that reading one leaf never loads a whole import batch
_INSERT_LEAVES = table(Leaves).insert()
_INSERT_NODES = table(Node).insert()
_START = col(Leaves.start)
_FIRST_ROW_START = select(func.max(_START)).where(bindparam("first") >= _START).scalar_subquery()
_SELECT_LEAVES = select(table(Leaves)).where(_START >= _FIRST_ROW_START, bindparam("end") > _START).order_by(_START)

# Takes an event's segment, position and commitment, and returns its leaf. A partial saves a call for every event.
event_leaf: Callable[[int, int, bytes], bytes] = partial(LEAF.pack, b"E")


def act_leaf(commitment: bytes) -> bytes:
    """Return the leaf of a governance act, which has no segment and no position."""
    return LEAF.pack(b"A", 0, 0, commitment)


def split_blob(blob: bytes, width: int) -> list[bytes]:
    """Cut a blob into the values of `width` bytes that were joined to make it."""
    return [blob[start : start + width] for start in range(0, len(blob), width)]


@dataclass(frozen=True)
class Log:
    """The log as one transaction sees it. Its size and its frontier are kept in the ledger's state."""

    db: Connection
    state: State

    @property
    def size(self) -> int:
        """The number of leaves."""
        return self.state.log_size

    def append(self, leaves: Sequence[bytes]) -> None:
        """Add leaves at the end. This changes `state`, which the transaction must save before it commits."""
        if not leaves:
            return
        leaf_hashes = list(map(merkle.leaf_hash, leaves))
        extension = merkle.extend(self._frontier(), self.size, leaf_hashes, LOWEST_STORED)
        self._insert_leaves(leaves)
        if extension.nodes:
            self.db.execute(_INSERT_NODES, [node._asdict() for node in extension.nodes])
        self.state.frontier = b"".join(extension.frontier)
        self.state.log_size += len(leaves)

    def root(self, size: int | None = None) -> bytes:
        """Return the root that the log has now, or the one that it had at an earlier size."""
        if size is None or size == self.size:
            return merkle.frontier_root(self._frontier())
        # A reader asks this whenever a write has just overtaken the journal. The two trees then differ in few nodes.
        shared = merkle.frontier_nodes(self._frontier(), self.size)
        return merkle.range_hash(lambda *place: shared.get(place) or self.subtree(*place), 0, size)

    def leaves(self, start: int, end: int) -> list[bytes]:
        """Return the leaves from `start` up to `end`. Raise Damaged if too few are stored."""
        rows = self.db.execute(_SELECT_LEAVES, {"first": start, "end": end}).all()
        leaves = []
        if rows:
            blob = b"".join(row.leaves for row in rows)
            skipped = start - rows[0].start
            leaves = split_blob(blob[skipped * LEAF.size :], LEAF.size)
        count = end - start
        if len(leaves) < count:
            raise Damaged("The log")
        return leaves[:count]

    def blobs(self) -> Iterator[tuple[int, list[bytes]]]:
        """Yield, for each stored blob in order, the index of its first leaf and its leaves."""
        query = select(table(Leaves)).order_by(col(Leaves.start))
        for start, blob in queries.stream(self.db, query):
            if isinstance(blob, bytes):
                yield start, split_blob(blob, LEAF.size)
            else:  # SQLite lets a damaged column hold any type
                yield start, []

    def subtree(self, level: int, position: int) -> bytes:
        """Return the hash of one node of the tree. Raise Damaged if it or its leaves are missing."""
        if level < LOWEST_STORED:
            return self._compute_node(level, position)
        node = queries.first(self.db, Node, Node.level == level, Node.position == position)
        if node is None:
            raise Damaged("The log")
        return node.hash

    def cached_subtree(self) -> merkle.Subtree:
        """Return a function like `subtree` that reads and hashes nothing twice. The log must not grow meanwhile."""
        block_size = 1 << LOWEST_STORED

        @cache
        def block_from(start: int) -> list[bytes]:
            return self.leaves(start, min(start + block_size, self.size))

        @cache
        def subtree(level: int, position: int) -> bytes:
            if level >= LOWEST_STORED:
                return self.subtree(level, position)
            if level == 0:
                offset = position % block_size
                return merkle.leaf_hash(block_from(position - offset)[offset])
            return merkle.node_hash(subtree(level - 1, 2 * position), subtree(level - 1, 2 * position + 1))

        return subtree

    def _compute_node(self, level: int, position: int) -> bytes:
        width = 1 << level
        start = position * width
        leaf_hashes = list(map(merkle.leaf_hash, self.leaves(start, start + width)))
        subtree = merkle.extend([], 0, leaf_hashes, LOWEST_STORED)
        return merkle.frontier_root(subtree.frontier)

    def _frontier(self) -> list[bytes]:
        return split_blob(self.state.frontier, merkle.HASH_BYTES)

    def _insert_leaves(self, leaves: Sequence[bytes]) -> None:
        rows = []
        for offset in range(0, len(leaves), _LEAVES_A_ROW):
            blob = b"".join(leaves[offset : offset + _LEAVES_A_ROW])
            rows.append({"start": self.size + offset, "leaves": blob})
        self.db.execute(_INSERT_LEAVES, rows)
