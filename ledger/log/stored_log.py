"""The Merkle log as stored: one blob of leaves a transaction, and the nodes from level 8 up.

A leaf is a kind (E for an event, A for an act), a segment, a position and a salted commitment.
"""

import struct
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from sqlalchemy import Connection, func, select
from sqlmodel import col

from sourcekeep.ledger.db import database
from sourcekeep.ledger.db.tables import Leaves, Node, State, table
from sourcekeep.ledger.keys.sealing import Damaged
from sourcekeep.ledger.log import merkle

LEAF = struct.Struct(">cQH32s")
LOWEST_STORED = 8
_LEAVES_A_ROW = 1024  # so that reading one leaf never loads a whole import batch
_ADD_LEAVES, _ADD_NODES = table(Leaves).insert(), table(Node).insert()


event_leaf: Callable[[int, int, bytes], bytes] = partial(LEAF.pack, b"E")  # of a segment, position and commitment


def act_leaf(commitment: bytes) -> bytes:
    return LEAF.pack(b"A", 0, 0, commitment)


def split(blob: bytes, width: int) -> list[bytes]:
    return [blob[at : at + width] for at in range(0, len(blob), width)]


@dataclass(frozen=True)
class Log:
    db: Connection
    state: State

    @property
    def size(self) -> int:
        return self.state.log_size

    def append(self, leaves: Sequence[bytes]) -> None:
        if not leaves:
            return
        frontier = split(self.state.frontier, merkle.HASH_BYTES)
        frontier, nodes = merkle.extend(frontier, self.size, list(map(merkle.leaf_hash, leaves)), LOWEST_STORED)
        starts = range(0, len(leaves), _LEAVES_A_ROW)
        blobs = [{"start": self.size + at, "leaves": b"".join(leaves[at : at + _LEAVES_A_ROW])} for at in starts]
        self.db.execute(_ADD_LEAVES, blobs)
        if nodes:
            values = [{"level": level, "position": position, "hash": node} for level, position, node in nodes]
            self.db.execute(_ADD_NODES, values)
        self.state.frontier = b"".join(frontier)
        self.state.log_size += len(leaves)

    def root(self, size: int | None = None) -> bytes:
        if size is None or size == self.size:
            return merkle.frontier_root(split(self.state.frontier, merkle.HASH_BYTES))
        return merkle.range_hash(self.subtree, 0, size)

    def leaves(self, start: int, end: int) -> list[bytes]:
        earliest = select(func.max(Leaves.start)).where(col(Leaves.start) <= start).scalar_subquery()
        rows = database.rows(
            self.db, Leaves, col(Leaves.start) >= earliest, col(Leaves.start) < end, order=Leaves.start
        )
        found = split(b"".join(row.leaves for row in rows), LEAF.size)[start - rows[0].start :] if rows else []
        if len(found) < end - start:
            raise Damaged("The log")
        return found[: end - start]

    def blobs(self) -> Iterator[tuple[int, list[bytes]]]:
        for start, blob in database.stream(self.db, select(table(Leaves)).order_by(col(Leaves.start))):
            yield start, split(blob, LEAF.size) if isinstance(blob, bytes) else []

    def subtree(self, level: int, position: int) -> bytes:
        if level < LOWEST_STORED:
            hashes = list(map(merkle.leaf_hash, self.leaves(position << level, position + 1 << level)))
            return merkle.extend([], 0, hashes, LOWEST_STORED)[0][0]
        node = database.first(self.db, Node, Node.level == level, Node.position == position)
        if node is None:
            raise Damaged("The log")
        return node.hash
