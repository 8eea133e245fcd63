"""Operations on a ledger's files and keys. Only the owner has their actions.

A restore or a move runs where the ledger may not open. Each asks the policy that it finds in the backup or the files.
"""

from sourcekeep.api.operations.calls import Permitted, asks_as_it_goes, operation
from sourcekeep.api.settings.wiring import Place
from sourcekeep.ledger.admin import (
    backup_series,
    backups,
    key_backups,
    key_restoring,
    key_rotation,
    moving,
    restoring,
    root_wrapping,
)
from sourcekeep.ledger.admin.backups import BackupReport
from sourcekeep.ledger.admin.key_backups import KeyBackupReport
from sourcekeep.ledger.admin.key_restoring import KeyRestoreReport, LostKeys
from sourcekeep.ledger.admin.key_rotation import Rotation
from sourcekeep.ledger.admin.moving import Moved
from sourcekeep.ledger.admin.restoring import RestoreReport
from sourcekeep.ledger.admin.root_wrapping import Rewrapped
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.keys.wrapping import Wrapping


@operation("backup")
def back_up(call: Permitted, file: PathOrUrl) -> BackupReport:
    """Copy the ledger and its settings to a file, while it is in use. The copy holds no keys."""
    return backups.back_up(call.ledger, call.permit, file)


@operation("backup")
def add_backup(call: Permitted, folder: PathOrUrl, keep: int) -> BackupReport:
    """Add a backup to the series in a folder, and delete all but the newest `keep`."""
    return backup_series.add_backup(call.ledger, call.permit, folder, keep)


@asks_as_it_goes("restore")
def restore(
    place: Place,
    caller: Caller,
    file: PathOrUrl,
    *,
    without_journal: bool = False,
    dry_run: bool = False,
    confirmation: str | None = None,
) -> RestoreReport:
    """Put a backup in place, and replay every later erasure, hold and revocation."""
    return restoring.restore(
        place.config(), caller, file, without_journal=without_journal, dry_run=dry_run, confirmation=confirmation
    )


@asks_as_it_goes("restore")
def move(place: Place, caller: Caller) -> Moved:
    """Move the ledger to the PostgreSQL, and its keys to the Vault, that the settings now name."""
    return moving.move(place.config(), caller)


@operation("keys.manage")
def rotate_keys(call: Permitted, *, pinned: bool = False) -> Rotation:
    """Renew the root, record and signing keys, or finish a rotation that was interrupted."""
    return key_rotation.rotate(call.ledger, call.permit, pinned=pinned)


@operation("keys.manage")
def wrap_root_key(call: Permitted, wrapping: Wrapping) -> Rewrapped:
    """Put every key under a new root key, which is wrapped by a passphrase, by AWS KMS, or by nothing."""
    return root_wrapping.change(call.ledger, call.permit, wrapping)


@operation("keys.manage")
def back_up_keys(call: Permitted, file: PathOrUrl, passphrase: bytes) -> KeyBackupReport:
    """Write the keys and the journal to a file, under a passphrase."""
    return key_backups.back_up(call.ledger, call.permit, file, passphrase)


@asks_as_it_goes("keys.manage")
def restore_keys(
    place: Place,
    caller: Caller,
    file: PathOrUrl,
    passphrase: bytes,
    *,
    without_journal: bool = False,
    wrapping: Wrapping | None = None,
) -> KeyRestoreReport:
    """Merge a key backup in, and replay every later erasure."""
    return key_restoring.restore(
        place.config(), caller, file, passphrase, without_journal=without_journal, wrapping=wrapping
    )


@operation("keys.manage")
def accept_lost_keys(call: Permitted, *, dry_run: bool) -> LostKeys:
    """Go on with keys that are older than the ledger, when the newer ones are lost for good."""
    return key_restoring.accept_loss(call.ledger, call.permit, dry_run=dry_run)
