"""Carry out deletions that the ledger has committed to. Erasure, expiry, start-up and restores all end here.

Step 1, in deletions.py, is one transaction that marks segments. The rest follows from those marks alone,
so it is safe to repeat and never asks the policy again:

2. write the journal;
3. destroy the keys;
4. remove the rows;
5. purge the sinks and our copies of the keys, if there are any (purging.py, which then takes the last step);
6. read back what is left, and sign the receipt.
"""

from collections import Counter
from typing import Any

from sqlalchemy import func, or_, select
from sqlmodel import col

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.access import proofs
from sourcekeep.ledger.base import batching
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Deletion, EventRow, Memory, SegmentRow, table
from sourcekeep.ledger.histories import events, memory, segments
from sourcekeep.ledger.histories.segments import Segment
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.keys.keystore import SHREDDED_MARK, KeyId
from sourcekeep.ledger.keys.sealing import SourceKey


def finish_deletions(ledger: Ledger) -> None:
    """The key store's mark says how far it has followed the ledger, so older keys put back are shredded again."""
    with ledger.read() as tx:
        if ledger.keystore.mark(SHREDDED_MARK) == tx.state.shred_through:
            return
    with ledger.exclusive():
        with ledger.read() as tx:
            mark, through = ledger.keystore.mark(SHREDDED_MARK), tx.state.shred_through
            since = mark if mark <= through else 0
            ledger.update_journals()  # 2
            marked = _marked(tx, since)
            for batch in batching.batches(marked, 5000):
                _keep_survivors(tx, batch)  # 3
                ledger.keystore.destroy(_keys_to_destroy(ledger, batch))
        with ledger.write() as tx:
            for segment in marked:
                _remove_rows(tx, segment)  # 4
            recent = guarded.rows(tx, Deletion, col(Deletion.version) > since, ~col(Deletion.awaiting))
        for deletion in recent:
            if not deletion.receipt:
                sign_receipt(ledger, deletion)  # 6
        ledger.keystore.set_mark(SHREDDED_MARK, through)


def condemned_keys(ledger: Ledger, found: list[Segment]) -> list[KeyId]:
    """The keys that exist although the segments' marks say that they must not."""
    by_id = {segment.id: segment for segment in found}
    return [key for key, exists in ledger.keystore.ids(by_id).items() if exists and _condemned(by_id[key.segment], key)]


def _keys_to_destroy(ledger: Ledger, found: list[Segment]) -> list[KeyId]:
    """Also those that the key store does not list, since its answer may be older than the key."""
    by_id = {segment.id: segment for segment in found}
    possible = [
        KeyId(segment.id, kind, revision)
        for segment in found
        for kind in ("source", "memory")
        for revision in range(segment.revision + 1)
    ]
    keys = dict.fromkeys(possible, True) | ledger.keystore.ids(by_id)
    return [key for key, may_exist in keys.items() if may_exist and _condemned(by_id[key.segment], key)]


def _condemned(segment: Segment, key: KeyId) -> bool:
    kept = segment.source_kept if key.kind == "source" else segment.memory_kept
    return key.revision < segment.revision or not kept


def _marked(tx: Transaction, since: int) -> list[Segment]:
    touched = or_(col(SegmentRow.revision) > 0, ~col(SegmentRow.source_kept), ~col(SegmentRow.memory_kept))
    return segments.load(tx, col(SegmentRow.changed) > since, touched, ~col(SegmentRow.never_retained))


def _keep_survivors(tx: Transaction, found: list[Segment]) -> None:
    """Before a source key goes for the sake of single events, store the keys of the others."""
    keystore = tx.ledger.keystore
    thinned = [segment for segment in found if segment.source_kept and segment.revision]
    known = keystore.ids(segment.id for segment in thinned)
    for segment in thinned:
        older = [KeyId(segment.id, "source", revision) for revision in range(segment.revision)]
        if segment.source_key in known:
            continue
        if not (keys := keystore.get(older)):
            Keyring.load(keystore)  # raises if it is the root key that is missing: a key backup can yet save them
        else:
            key = SourceKey(keys[max(keys)])
            rows = events.unseal_rows(key, segment, events.sealed_rows(tx, [segment.id]), segment.stored)
            label = [segment.label] if events.open_label(segment, key, None) else []
            keystore.put({segment.source_key: key.only_for([*label, *(sealed for _, _, sealed, _ in rows)])})


def _dead_events(segment: Segment) -> list[Any]:
    erased = [col(EventRow.position).in_(list(segments.positions(segment.erased)))] if segment.source_kept else []
    return [EventRow.segment == segment.id, *erased]


def _remove_rows(tx: Transaction, segment: Segment) -> None:
    queries.remove(tx.db, EventRow, *_dead_events(segment))
    dead = [header.generation for header in memory.of_segments(tx, [segment.id]) if not header.has_key(segment)]
    if dead:
        queries.remove(tx.db, Memory, Memory.segment == segment.id, col(Memory.generation).in_(dead))


def sign_receipt(ledger: Ledger, deletion: Deletion) -> None:
    """Until every sink and every copy of the keys has been purged, the receipt says that it is incomplete."""
    with ledger.read() as tx:
        found = {segment.id: segment for segment in segments.by_id(tx, deletion.segments["ids"])}
        count = select(func.count()).select_from(table(EventRow))
        events_left = sum(tx.db.execute(count.where(*_dead_events(segment))).scalar_one() for segment in found.values())
        items_left: Counter[str] = Counter()
        for header in memory.of_segments(tx, found):
            items_left[header.store] += 0 if header.has_key(found[header.segment]) else header.items
        keys_left = len(condemned_keys(ledger, list(found.values())))
        completed = iso_second(tx.clock.own)
    if events_left or keys_left or items_left.total():
        raise IntegrityFailure(
            f"The deletion {deletion.id} left data behind, so it has no receipt.", "sourcekeep verify"
        )
    stores = [
        {**store, "remaining": items_left[store_id]}
        for store_id, store in zip(deletion.segments["stores"], deletion.statement["stores"], strict=True)
    ]
    read_back = {"stores": stores, "events_remaining": events_left, "keys_remaining": keys_left}
    statement = deletion.statement
    answers = {entry["status"] for entry in (*statement["sinks"], *statement.get("key_copies", ()))}
    status = "incomplete" if answers - {"purged"} or statement.get("similar_subjects") else statement["status"]
    deletion.awaiting = "pending" in answers
    deletion.receipt = proofs.attest(  # type: ignore[assignment]
        ledger, {**deletion.statement, **read_back, "status": status, "action": "receipt", "time": completed}
    )
    with ledger.write() as tx:
        guarded.save(tx, deletion)
