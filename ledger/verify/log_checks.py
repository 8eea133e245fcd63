"""Verify the log itself, and the acts and events to which it commits."""

from collections import defaultdict
from collections.abc import Iterator
from hashlib import sha256
from typing import Any, NamedTuple

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.ledger.core import missing_keys
from sourcekeep.ledger.core.ledger import Transaction
from sourcekeep.ledger.core.sealed_acts import open_act
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.failures import RESTORE_LEDGER
from sourcekeep.ledger.db.tables import Act, EventRow, Node, table
from sourcekeep.ledger.histories import damage_records, events, segments
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.histories.segments import MAX_EVENTS
from sourcekeep.ledger.keys.key_sets import KeySetGivenUp, KeySetMissing
from sourcekeep.ledger.keys.keystore import RESTORE_KEYS
from sourcekeep.ledger.keys.sealing import Damaged, SourceKey
from sourcekeep.ledger.log import merkle
from sourcekeep.ledger.log.stored_log import LOWEST_STORED, act_leaf, event_leaf
from sourcekeep.ledger.verify.findings import Findings

_OR_ACCEPT_LOSS = "or, to go on without them: sourcekeep repair STORE --accept-loss"
_MEND_CORRUPT = f"{RESTORE_LEDGER}; {_OR_ACCEPT_LOSS}"
_MEND_GIVEN_UP = f"import the events again: sourcekeep ingest FILE; {_OR_ACCEPT_LOSS}"
_ACT_LEAF_PREFIX = b"A"
_WINDOW_LEAVES = 2048


class _Window(NamedTuple):
    """A stretch of the log, with the rows of one table that claim a place in it."""

    leaves: dict[int, bytes]  # by index
    rows: list[Any]


def check_tree(tx: Transaction, findings: Findings) -> None:
    """Check that the leaves give the stored nodes and the head."""
    stored_nodes = {}
    for level, index, node in queries.stream(tx.db, select(table(Node))):
        stored_nodes[level, index] = node

    frontier: list[bytes] = []
    size = 0
    is_changed = False
    for start, leaves in tx.log.blobs():
        if start != size:
            is_changed = True
        hashes = list(map(merkle.leaf_hash, leaves))
        frontier, nodes = merkle.extend(frontier, size, hashes, LOWEST_STORED)
        for level, index, node in nodes:
            if stored_nodes.pop((level, index), None) != node:
                is_changed = True
        size += len(leaves)

    gives_head = size == tx.log.size and b"".join(frontier) == tx.state.frontier
    if size < tx.log.size:
        findings.add("log_cut", "Leaves are missing from the log.", RESTORE_LEDGER, tx.log.size - size)
    elif is_changed or stored_nodes or not gives_head:
        findings.add("log_changed", "The log's leaves do not give its nodes and its head.", RESTORE_LEDGER)
    findings.checked["leaves"] = size


def tree_is_sound(tx: Transaction) -> bool:
    """Return whether check_tree() finds nothing."""
    findings = Findings()
    check_tree(tx, findings)
    return findings.report().ok


def check_acts(tx: Transaction, findings: Findings) -> None:
    """Check that the audit trail has just the acts to which the log commits."""
    for leaves, rows in _windows(tx, Act):
        for row in rows:
            findings.checked["acts"] += 1
            if not _act_matches(tx, findings, row, leaves.pop(row.seq, None)):
                findings.add("act_changed", "An entry of the audit trail was changed, moved or added.", RESTORE_LEDGER)
        dropped = [leaf for leaf in leaves.values() if leaf.startswith(_ACT_LEAF_PREFIX)]
        findings.add("act_dropped", "An entry of the audit trail is missing.", RESTORE_LEDGER, len(dropped))


def _act_matches(tx: Transaction, findings: Findings, row: Any, leaf: bytes | None) -> bool:
    try:
        salted = open_act(tx.ledger, *row)
    except KeySetGivenUp:  # The restore that gave the key up is on record, and nothing can mend the act.
        findings.checked["acts_without_keys"] += 1
        return leaf is not None and leaf.startswith(_ACT_LEAF_PREFIX)
    except (Damaged, KeySetMissing):
        return False
    return leaf == act_leaf(sha256(salted).digest())


def check_events(tx: Transaction, findings: Findings) -> dict[int, int]:
    """Open every event, and compare it with its commitment in the log.

    Return, by segment, the stored events that do not open. That lists each segment that is or was damaged, unless its
    key is missing.
    """
    opened: dict[int, int] = defaultdict(int)  # by segment
    for window in _windows(tx, EventRow):
        _open_rows(tx, findings, window, opened)
    return _find_damage(tx, findings, opened)


def _open_rows(tx: Transaction, findings: Findings, window: _Window, opened: dict[int, int]) -> None:
    """Check a window's events, and add those that open to `opened`."""
    segment_ids = {row.segment for row in window.rows if type(row.segment) is int}
    loaded = segments.by_id(tx, segment_ids)
    stored = {segment.id: segment.stored for segment in loaded}
    keys = _source_keys(tx, loaded)
    for seq, segment_id, position, sealed in window.rows:
        findings.checked["events"] += 1
        is_expected = position in range(MAX_EVENTS) and segment_id in stored and stored[segment_id] >> position & 1
        if not is_expected:
            findings.add("event_added", "An event's row belongs to nothing that the ledger holds.", RESTORE_LEDGER)
            continue

        # A missing key, and an event that does not open, are reported with their segment.
        key = keys.get(segment_id)
        if key is None:
            continue
        try:
            plain = key.unseal(sealed, events.identity(seq, segment_id, position))
        except Damaged:
            continue
        opened[segment_id] |= 1 << position

        leaf = event_leaf(segment_id, position, key.commitment(sealed, plain))
        if window.leaves.get(seq) != leaf:
            findings.add("commitment", "An event does not match its commitment in the log.", RESTORE_LEDGER)


def _find_damage(tx: Transaction, findings: Findings, opened: dict[int, int]) -> dict[int, int]:
    """Compare the events that each segment should have with those that opened."""
    damage = {}
    damaged_before = damage_records.damaged_segments(tx)
    given_up_through = missing_keys.given_up_through(tx.ledger.keystore)
    for page in segments.pages(tx):
        with_events = [segment for segment in page.values() if segment.stored]
        keys = _source_keys(tx, with_events)
        for segment in with_events:
            if segment.id not in keys:
                _report_missing_key(findings, segment, given_up=segment.id <= given_up_through)
                continue
            damaged = segment.stored
            if events.open_label(segment, keys[segment.id], None):  # Without it, none of its events can be read.
                damaged &= ~opened.get(segment.id, 0)
            findings.add("corrupt", "An event was changed, moved or dropped.", _MEND_CORRUPT, damaged.bit_count())
            if damaged or segment.id in damaged_before:
                damage[segment.id] = damaged
    return damage


def _report_missing_key(findings: Findings, segment: Segment, *, given_up: bool) -> None:
    count = segment.stored.bit_count()
    if given_up:
        findings.add("key_missing", "An event's key was lost, and given up.", _MEND_GIVEN_UP, count)
    else:
        findings.add("key_missing", "An event's key is not in the key store.", RESTORE_KEYS, count)


def _source_keys(tx: Transaction, wanted: list[Segment]) -> dict[int, SourceKey]:
    keys = tx.ledger.keystore.get(segment.source_key for segment in wanted)
    return {key_id.segment: SourceKey(key) for key_id, key in keys.items()}


def _windows(tx: Transaction, model: type[Act] | type[EventRow]) -> Iterator[_Window]:
    """Go through the log and a table together. No row is left out, even one whose number lies outside the log."""
    lowest, highest = tx.db.execute(select(func.min(model.seq), func.max(model.seq))).one()
    done_through = min(lowest or 0, 0) - 1
    leaves: dict[int, bytes] = {}
    for start, blob in tx.log.blobs():
        leaves.update(enumerate(blob, start))
        if len(leaves) >= _WINDOW_LEAVES:
            last = max(leaves)
            yield _Window(leaves, _rows_between(tx, model, done_through, last))
            leaves = {}
            done_through = max(done_through, last)
    yield _Window(leaves, _rows_between(tx, model, done_through, highest or 0))


def _rows_between(tx: Transaction, model: type[Act] | type[EventRow], after: int, through: int) -> list[Any]:
    seq = col(model.seq)
    query = select(table(model)).where(seq > after, seq <= through)
    return list(tx.db.execute(query))
