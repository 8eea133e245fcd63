"""Steps 2 to 4 of every deletion: write the journal, destroy the keys and remove the rows.

Erasure, expiry, start-up and restores all end here. The steps follow from the marks that step 1 left on segments and
links' keys, and from nothing else. So they are safe to repeat, and never ask the policy again.
"""

from sqlalchemy import or_
from sqlmodel import col

from sourcekeep.ledger.base import batching
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import Deletion, EventRow, SegmentRow
from sourcekeep.ledger.deletion import condemned_rows, key_destruction, signing
from sourcekeep.ledger.histories import events, memory, segments, waiting_traces
from sourcekeep.ledger.histories.segment_state import Segment
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.keys.keystore import SHREDDED_MARK, KeyId
from sourcekeep.ledger.keys.sealing import SourceKey

_SEGMENTS_AT_ONCE = 5000


def finish_deletions(ledger: Ledger) -> None:
    """Carry out every deletion that the ledger has committed to, as far as that needs nothing outside it.

    It is the key store that notes how far it has followed the ledger. So if older keys are put back, they are
    shredded again.
    """
    with ledger.read() as tx:
        if ledger.keystore.mark(SHREDDED_MARK) == tx.state.shred_through:
            return

    with ledger.exclusive():
        with ledger.read() as tx:
            committed_through = tx.state.shred_through
            shredded_through = ledger.keystore.mark(SHREDDED_MARK)
            if shredded_through > committed_through:
                shredded_through = 0  # the ledger was restored, so the key store's note is about another past

            # 2. Write the journal, so that no restore can undo the deletion.
            ledger.update_journals()

            # 3. Destroy the keys.
            marked = _marked_since(tx, shredded_through)
            for batch in batching.batches(marked, _SEGMENTS_AT_ONCE):
                _keep_survivors(tx, batch)
                key_destruction.destroy_condemned_keys(ledger, batch)
            key_destruction.destroy_link_keys(tx, shredded_through)
        waiting_traces.renew_key(ledger)

        # 4. Remove the rows, which nothing can open any longer.
        with ledger.write() as tx:
            _remove_rows(tx, marked)
            is_recent = col(Deletion.version) > shredded_through
            nothing_to_purge = guarded.rows(tx, Deletion, is_recent, ~col(Deletion.awaiting))

        # A deletion with no sink and no copy of the keys to wait for skips step 5.
        signing.sign_receipts(ledger, [deletion for deletion in nothing_to_purge if not deletion.receipt])
        ledger.keystore.set_mark(SHREDDED_MARK, committed_through)


def _marked_since(tx: Transaction, version: int) -> list[Segment]:
    """Return the segments that have lost a key at any time, and that have changed since a version of the ledger."""
    was_revised = or_(col(SegmentRow.revision) > 0, col(SegmentRow.pool_floor) > 0)
    lost_a_key = or_(was_revised, ~col(SegmentRow.source_kept), ~col(SegmentRow.memory_kept))
    return segments.load(tx, col(SegmentRow.changed) > version, lost_a_key, ~col(SegmentRow.never_retained))


def _keep_survivors(tx: Transaction, marked: list[Segment]) -> None:
    """Before a source key goes for the sake of single events, store the keys of the segment's other events."""
    partly_erased = [segment for segment in marked if segment.source_kept and segment.revision]
    known_keys = tx.ledger.keystore.ids(segment.id for segment in partly_erased)
    for segment in partly_erased:
        if segment.source_key not in known_keys:
            _store_survivors_key(tx, segment)


def _store_survivors_key(tx: Transaction, segment: Segment) -> None:
    """Give the segment's new revision a source key that opens its label and its surviving events, and nothing else."""
    keystore = tx.ledger.keystore
    older_keys = keystore.get([KeyId(segment.id, "source", revision) for revision in range(segment.revision)])
    if not older_keys:
        Keyring.load(keystore)  # raises if it is the root key that is missing: a key backup can yet save them
        return
    latest_key = SourceKey(older_keys[max(older_keys)])

    sealed_values = []
    if events.open_label(segment, latest_key, None):
        sealed_values.append(segment.label)
    rows = events.sealed_rows(tx, [segment.id])
    for _, _, sealed, _ in events.unseal_rows(latest_key, segment, rows, segment.stored):
        sealed_values.append(sealed)
    keystore.put({segment.source_key: latest_key.only_for(sealed_values)})


def _remove_rows(tx: Transaction, marked: list[Segment]) -> None:
    for condition in condemned_rows.events_of(marked):
        queries.remove(tx.db, EventRow, condition)
    memory.remove(tx, [(header.generation, header.segment) for header in condemned_rows.memory_of(tx, marked)])
