"""Verify the log itself, and the events and acts to which it commits, in one pass."""

from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.ledger.access.audit import open_act
from sourcekeep.ledger.core import missing_keys
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.db.tables import Act, EventRow, Node, table
from sourcekeep.ledger.histories import events, segments
from sourcekeep.ledger.histories.segments import MAX_EVENTS, Segment
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS
from sourcekeep.ledger.keys.sealing import Damaged, SourceKey
from sourcekeep.ledger.log import merkle
from sourcekeep.ledger.log.stored_log import LOWEST_STORED, act_leaf, event_leaf
from sourcekeep.ledger.verify.findings import Findings

_MEND_SOURCE = f"{RESTORE_LEDGER}; or, to go on without them: sourcekeep repair STORE --accept-loss"
_MEND_GIVEN_UP = (
    "import the events again: sourcekeep ingest FILE; or, to go on without them: sourcekeep repair STORE --accept-loss"
)
_WINDOW = 2048


def check_tree(tx: Transaction, findings: Findings) -> None:
    """The leaves must give the stored nodes and the head."""
    frontier: list[bytes] = []
    size = 0
    stored = {(level, at): node for level, at, node in queries.stream(tx.db, select(table(Node)))}
    whole = True
    for start, leaves in tx.log.blobs():
        frontier, nodes = merkle.extend(frontier, size, list(map(merkle.leaf_hash, leaves)), LOWEST_STORED)
        whole &= start == size and [stored.pop((level, at), None) for level, at, _ in nodes] == [n for _, _, n in nodes]
        size += len(leaves)
    if size < tx.log.size:
        findings.add("log_cut", "Leaves are missing from the log.", RESTORE_LEDGER, tx.log.size - size)
    elif not whole or stored or size != tx.log.size or b"".join(frontier) != tx.state.frontier:
        findings.add("log_changed", "The log's leaves do not give its nodes and its head.", RESTORE_LEDGER)
    findings.checked["leaves"] = size


def check_acts(tx: Transaction, findings: Findings) -> None:
    for leaves, rows in _windows(tx, Act):
        for row in rows:
            findings.checked["acts"] += 1
            try:
                if leaves.pop(row.seq, None) != act_leaf(sha256(open_act(tx.ledger, *row)).digest()):
                    raise Damaged
            except Damaged:
                findings.add("act_changed", "An entry of the audit trail was changed, moved or added.", RESTORE_LEDGER)
        dropped = sum(leaf[:1] == b"A" for leaf in leaves.values())
        findings.add("act_dropped", "An entry of the audit trail is missing.", RESTORE_LEDGER, dropped)


def check_events(tx: Transaction, findings: Findings) -> dict[int, int]:
    """Gives the stored events that do not open, for each segment whose key does and that is or was damaged."""
    opened: dict[int, int] = defaultdict(int)
    for leaves, rows in _windows(tx, EventRow):
        homes = {row.segment for row in rows if type(row.segment) is int}
        found = {segment.id: segment for segment in segments.by_id(tx, homes)}
        keys = _source_keys(tx, list(found.values()))
        for seq, segment_id, position, sealed in rows:
            findings.checked["events"] += 1
            if (
                segment_id not in found
                or position not in range(MAX_EVENTS)
                or not found[segment_id].stored >> position & 1
            ):
                findings.add("event_added", "An event's row belongs to nothing that the ledger holds.", RESTORE_LEDGER)
            elif key := keys.get(segment_id):
                try:
                    plain = key.unseal(sealed, events.identity(seq, segment_id, position))
                except Damaged:
                    continue
                opened[segment_id] |= 1 << position
                if leaves.get(seq) != event_leaf(segment_id, position, key.commitment(sealed, plain)):
                    findings.add("commitment", "An event does not match its commitment in the log.", RESTORE_LEDGER)
    return _damage(tx, opened, findings)


def _damage(tx: Transaction, opened: dict[int, int], findings: Findings) -> dict[int, int]:
    damage, known = {}, events.damaged_segments(tx)
    given_up_through = missing_keys.given_up_through(tx.ledger.keystore)
    for page in segments.pages(tx):
        keys = _source_keys(tx, stored := [segment for segment in page.values() if segment.stored])
        for segment in stored:
            if segment.id not in keys:
                lacking = segment.stored.bit_count()
                if segment.id <= given_up_through:
                    findings.add("key_missing", "An event's key was lost, and given up.", _MEND_GIVEN_UP, lacking)
                else:
                    findings.add("key_missing", "An event's key is not in the key store.", RESTORE_KEYS, lacking)
                continue
            labelled = events.open_label(segment, keys[segment.id], None)
            damaged = segment.stored & ~opened.get(segment.id, 0) if labelled else segment.stored
            findings.add("corrupt", "An event was changed, moved or dropped.", _MEND_SOURCE, damaged.bit_count())
            if damaged or segment.id in known:
                damage[segment.id] = damaged
    return damage


def _source_keys(tx: Transaction, found: list[Segment]) -> dict[int, SourceKey]:
    keys = tx.ledger.keystore.get(segment.source_key for segment in found)
    return {key_id.segment: SourceKey(key) for key_id, key in keys.items()}


def _windows(tx: Transaction, model: type[Act] | type[EventRow]) -> Iterator[tuple[dict[int, bytes], list[Any]]]:
    """The log's leaves by index, a stretch at a time, with the model's rows for that stretch. No row is left out."""
    lowest, highest = tx.db.execute(select(func.min(model.seq), func.max(model.seq))).one()
    after: int = min(lowest or 0, 0) - 1
    leaves: dict[int, bytes] = {}

    def rows_through(last: int) -> list[Any]:
        return list(tx.db.execute(select(table(model)).where(col(model.seq) > after, col(model.seq) <= last)))

    for start, blob in tx.log.blobs():
        leaves.update(enumerate(blob, start))
        if len(leaves) >= _WINDOW:
            last = max(leaves)
            yield leaves, rows_through(last)
            leaves, after = {}, max(after, last)
    yield leaves, rows_through(highest or 0)
