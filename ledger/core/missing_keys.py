"""Notice a key store that is older than the ledger, as when an earlier copy of the keys folder is put back.

A key is durable before its rows, so a key store that has never heard of the newest segment is an older one. Writing
to it would leave two folders that each lack some keys. So nothing is written until the newer one is back, or until the
owner has said that it is lost.
"""

import time
from typing import TYPE_CHECKING

from sqlalchemy import select
from sqlmodel import col

from sourcekeep.errors import KeyMissing
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.keys.keystore import KeyStore

if TYPE_CHECKING:
    from sourcekeep.ledger.core.ledger import Transaction

LOST_MARK = "lost_through"  # the newest segment whose keys the owner has given up
_NOT_YET_KNOWN = 2**62  # its value from a restore of the keys until the ledger has been seen
_PAUSES = (0.02, 0.1, 0)  # seconds between looks, since a replica of Vault can be a moment behind
_NEWEST = select(col(SegmentRow.id)).where(~col(SegmentRow.never_retained)).order_by(col(SegmentRow.id).desc()).limit(1)


class KeysBehind(KeyMissing):
    def __init__(self, place: str):
        super().__init__(
            f"The keys in {place} are older than the ledger, and lack its newest ones. Nothing is written with them.",
            "put the newest keys back; or merge their backup in: sourcekeep keys restore FILE; "
            "or, if they are lost for good: sourcekeep keys accept-loss",
        )


def require_newest(tx: "Transaction") -> None:
    keystore, newest = tx.ledger.keystore, _newest_segment(tx)
    for pause in _PAUSES:
        if not newest or keystore.ids([newest]) or given_up_through(keystore) >= newest:
            return
        time.sleep(pause)
    raise KeysBehind(keystore.place)


def expect_loss(keystore: KeyStore) -> None:
    """Let the ledger go on with these keys, whatever they lack. settle() must follow, once it can be read."""
    keystore.set_mark(LOST_MARK, _NOT_YET_KNOWN)


def settle(tx: "Transaction", *, dry_run: bool = False) -> None:
    """Limit an expected loss to the segments that exist now. If none was expected, the keys must be the newest."""
    keystore = tx.ledger.keystore
    require_newest(tx)
    if keystore.mark(LOST_MARK) == _NOT_YET_KNOWN and not dry_run:
        keystore.set_mark(LOST_MARK, _newest_segment(tx))


def given_up_through(keystore: KeyStore) -> int:
    """The newest segment whose keys, if the key store lacks them, the owner has given up."""
    return keystore.mark(LOST_MARK)


def _newest_segment(tx: "Transaction") -> int:
    return tx.db.execute(_NEWEST).scalar() or 0
