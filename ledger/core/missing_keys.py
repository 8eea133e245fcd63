"""Notice a key store that is older than the ledger, as when an earlier copy of the keys folder is put back.

A key is durable before its rows, so a key store that has never heard of the newest segment is an older one. Writing
to it would leave two folders that each lack some keys. So nothing is written until the newer one is back, or until the
owner has said that it is lost.
"""

import time

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import KeyMissing
from sourcekeep.ledger.core.snapshot import Snapshot
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.keys.keystore import KeyStore

LOST_MARK = "lost_through"  # the newest segment whose keys the owner has given up
_ALL_SEGMENTS = 2**62  # the mark's value from a restore of the keys until the ledger has been seen
_PAUSE_SECONDS = (0.02, 0.1, 0)  # after each look, since a replica of Vault can be a moment behind

_SEGMENT_ID = col(SegmentRow.id)
_SELECT_NEWEST = select(_SEGMENT_ID).where(~col(SegmentRow.never_retained)).order_by(_SEGMENT_ID.desc()).limit(1)


class KeysBehind(KeyMissing):
    """The key store has never heard of the ledger's newest segment."""

    def __init__(self, place: str):
        super().__init__(
            f"The keys in {place} are older than the ledger, and lack its newest ones. Nothing is written with them.",
            "put the newest keys back; or merge their backup in: sourcekeep keys restore FILE; "
            "or, if they are lost for good: sourcekeep keys accept-loss",
        )


def require_newest(tx: Snapshot) -> None:
    """Raise KeysBehind unless the key store knows the newest segment, or the owner has given that segment's keys up."""
    keystore = tx.ledger.keystore
    newest = _newest_segment_id(tx)
    if not newest:
        return
    for pause in _PAUSE_SECONDS:
        if keystore.ids([newest]) or given_up_through(keystore) >= newest:
            return
        time.sleep(pause)
    raise KeysBehind(keystore.place)


def expect_loss(keystore: KeyStore) -> None:
    """Let the ledger go on with these keys, whatever they lack. Call settle_loss as soon as the ledger can be read."""
    keystore.set_mark(LOST_MARK, _ALL_SEGMENTS)


def settle_loss(tx: Snapshot, *, dry_run: bool = False) -> None:
    """Limit an expected loss to the segments that exist now. If none was expected, the keys must be the newest."""
    keystore = tx.ledger.keystore
    require_newest(tx)
    if given_up_through(keystore) == _ALL_SEGMENTS and not dry_run:
        keystore.set_mark(LOST_MARK, _newest_segment_id(tx))


def given_up_through(keystore: KeyStore) -> int:
    """Return the id of the newest segment whose keys, if the key store lacks them, the owner has given up."""
    return keystore.mark(LOST_MARK)


def _newest_segment_id(tx: Snapshot) -> int:
    """Return the id of the newest segment that was given keys, or 0 if there is none."""
    return tx.db.execute(_SELECT_NEWEST).scalar() or 0
