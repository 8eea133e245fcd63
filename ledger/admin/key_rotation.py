"""Replace the root key, under which all other keys are wrapped."""

from dataclasses import dataclass

from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger

ROTATION_LOCK = "rotation"  # It is held by whoever may retire a root key, and is taken before the ledger's lock.


@dataclass(frozen=True)
class Rotation:
    """How many keys were wrapped anew, and whether that finished an earlier rotation."""

    rewrapped: int
    resumed: bool


def rotate(ledger: Ledger, permit: Permit) -> Rotation:
    """Rotate the root key while readers and writers go on. An interrupted rotation is finished, not begun again."""
    with ledger.locks.hold(ROTATION_LOCK):
        resumed = ledger.keystore.rotating()
        with ledger.write() as tx:
            tx.record(permit, "keys.rotate", resumed=resumed)
        if not resumed:
            with ledger.exclusive():  # No key may be stored under the old root after this.
                ledger.keystore.start_rotation()
        rewrapped = ledger.keystore.finish_rotation()
    return Rotation(rewrapped=rewrapped, resumed=resumed)
