"""Replace the root key, and renew the keys for governance records and for signing.

1. Add a root key, and a key set under it. Put the rotation in the log, with the new public key.
2. Wrap every key under the new root key, and destroy the old one.
3. Rewrite the key backup that the settings name, so that it has the new keys before anything depends on them.
4. Put the new key set in force.

Running it again after an interruption takes up the root key and the key set that were already made.
"""

from dataclasses import dataclass

from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion import key_copies
from sourcekeep.ledger.keys.key_sets import KeySet

ROTATION_LOCK = "rotation"  # It is held by whoever may retire a root key, and is taken before the ledger's lock.


@dataclass(frozen=True)
class Rotation:
    """What a rotation has done."""

    rewrapped: int  # keys that the old root key wrapped
    resumed: bool  # whether it finished an earlier rotation
    verifier_key: str  # the new one
    pinned_keys: bool  # whether the keys of capture and of exports are new too
    key_backup: str | None  # the file that has the new keys, if the settings name one and it could be rewritten


def rotate(ledger: Ledger, permit: Permit, *, pinned: bool = False) -> Rotation:
    """Rotate the keys while readers and writers go on. An interrupted rotation is finished, not begun again.

    `pinned` renews the keys of capture and of exports too.
    """
    with ledger.locks.hold(ROTATION_LOCK):
        with ledger.write() as tx:  # 1. No key may be stored under the old root after this.
            resumed = is_unfinished(tx)
            if not resumed:
                ledger.keystore.start_rotation()
            key_set = _waiting_key_set(tx)
            if key_set is None or (pinned and not key_set.pinned):
                key_set = ledger.key_sets.add(tx.now, pinned=pinned)
            pinned_keys = key_set.pinned is not None
            verifier_key = str(ledger.signer(key_set).verifier)
            tx.record(permit, "keys.rotate", resumed=resumed, verifier_key=verifier_key, pinned_keys=pinned_keys)

        rewrapped = ledger.keystore.finish_rotation()  # 2

        key_backup = None
        if key_copies.rewrite_backup(ledger):  # 3
            key_backup = str(ledger.config.key_backup)

        with ledger.write() as tx:  # 4
            tx.state.key_revision = max(tx.state.key_revision, key_set.revision)  # A restore may have come between.
    return Rotation(
        rewrapped=rewrapped, resumed=resumed, verifier_key=verifier_key, pinned_keys=pinned_keys, key_backup=key_backup
    )


def is_unfinished(tx: Transaction) -> bool:
    """Return whether a rotation was begun, and has not ended."""
    return tx.ledger.keystore.rotating() or _waiting_key_set(tx) is not None


def _waiting_key_set(tx: Transaction) -> KeySet | None:
    """Return the key set that a rotation has made and not yet put in force, if there is one."""
    newest = max(tx.ledger.key_sets.stored_revisions())
    if newest > tx.state.key_revision:
        return tx.ledger.key_sets.get(newest)
    return None
