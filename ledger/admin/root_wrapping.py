"""Change how the root key is held: wrap it by a passphrase or by AWS KMS, change either, or keep it in plain again.

1. See that the new way works, before anything depends on it.
2. Add a new root key. The one write that stores it also changes how the file is wrapped.
3. Wrap every key under the new root key, and destroy the old one. So no copy of the old file opens the keys any longer.
4. Rewrite the key backup that the settings name.

The ledger opens at every point: in the old way before step 2, and in the new way after it. It is safe to repeat.
"""

from dataclasses import dataclass

from sourcekeep.errors import Conflict, UsageError
from sourcekeep.ledger.admin.key_rotation import ROTATION_LOCK
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.deletion import key_backup_file, key_copies
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keystore import KeyStore
from sourcekeep.ledger.keys.wrapping import PLAIN, Wrapping

_NO_KEY_SET = -1  # As the last backup's key set, it makes `doctor` ask for a new backup.


@dataclass(frozen=True)
class Rewrapped:
    """How the root key is held after a change."""

    wrapping: str  # as it is spelled, with a KMS key's ARN
    root_key: str  # the same, in words
    rewrapped: int  # keys that the old root key wrapped
    key_backup: str | None  # the file that has the new root key, if the settings name one and it could be rewritten


def change(ledger: Ledger, permit: Permit, wrapping: Wrapping) -> Rewrapped:
    """Put every key under a new root key that is held in this way. Readers and writers go on meanwhile."""
    key_file = ledger.keystore
    if not isinstance(key_file, KeyFile):
        raise _in_vault()
    key_file.root_file.try_out(wrapping)  # 1

    with ledger.locks.hold(ROTATION_LOCK):
        with ledger.locks.hold(key_backup_file.LOCK), ledger.exclusive():  # 2
            with ledger.write() as tx:
                tx.record(permit, "keys.wrap", wrapping=str(wrapping))
            key_file.set_mark(key_backup_file.KEY_REVISION_MARK, _NO_KEY_SET)
            key_file.start_rotation(wrapping)

        rewrapped = key_file.finish_rotation()  # 3

        key_backup = None
        if key_copies.rewrite_backup(ledger):  # 4
            key_backup = str(ledger.config.key_backup)

    now_held = key_file.root_file.wrapping()
    return Rewrapped(wrapping=str(now_held), root_key=now_held.describe(), rewrapped=rewrapped, key_backup=key_backup)


def describe(keystore: KeyStore) -> str:
    """Return the words that follow "The root key is"."""
    if isinstance(keystore, KeyFile):
        return keystore.root_file.wrapping().describe()
    return "in Vault"


def require_key_file(config: Config, wrapping: Wrapping) -> None:
    """Raise UsageError if a wrapping is asked for, and the root key is to be in Vault."""
    if config.vault and wrapping != PLAIN:
        raise _in_vault()


def require_held_by(ledger: Ledger, wrapping: Wrapping) -> None:
    """Raise Conflict if `init` was asked for a wrapping, and has found a ledger whose root key lacks that kind."""
    present = ledger.root_wrapping()
    if present and wrapping.kind not in (present.kind, PLAIN.kind):
        message = f"There is a ledger already, and its root key is {present.describe()}."
        raise Conflict(message, f"sourcekeep keys wrap {wrapping}")


def _in_vault() -> UsageError:
    return UsageError("The root key never leaves Vault, so it has no file to wrap.", "use Vault's own seal for that")
