"""Recover from the loss of keys: merge a backup of them in, or go on without them."""

from contextlib import closing
from dataclasses import dataclass, replace

from sourcekeep.errors import Conflict, OutOfStep
from sourcekeep.ledger.admin import ledger_ids, root_wrapping, upgrading
from sourcekeep.ledger.admin.journal_gaps import PARTIAL_JOURNAL_MARK, no_journal
from sourcekeep.ledger.admin.key_rotation import ROTATION_LOCK
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core import gate, missing_keys
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.deletion import key_backup_file, shredding
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keyring import FORMAT, FORMAT_MARK, Keyring
from sourcekeep.ledger.keys.wrapping import Wrapping


@dataclass(frozen=True)
class KeyRestoreReport:
    """What a restore of the keys has done, and what is left to do."""

    keys: int  # added, before deletions were replayed
    without_journal: bool
    next_step: str | None
    set_aside: list[str]  # damaged copies of the keys; no receipt is complete until they are deleted
    root_key: str  # how it is held now, in words
    events_without_keys: int = 0  # since the backup is older than the ledger


@dataclass(frozen=True)
class LostKeys:
    """How many events are, or would be, given up with their keys."""

    dry_run: bool
    events: int


def restore(
    config: Config,
    caller: Caller,
    path: PathOrUrl,
    passphrase: bytes,
    *,
    without_journal: bool = False,
    wrapping: Wrapping | None = None,
) -> KeyRestoreReport:
    """Merge a backup of the keys in. No key or journal entry is removed, other than by replaying deletions.

    Unless a wrapped root key is in place, it is held as it was at the backup, or else as `wrapping` says.
    """
    # 1. Open the backup, and see whether its ledger is here.
    backup = key_backup_file.read(path, passphrase)
    if wrapping:
        root_wrapping.require_key_file(config, wrapping)
        backup = replace(backup, wrapping=wrapping)
    ledger_id = ledger_ids.in_use(config)
    if ledger_id is None:  # There is no policy to ask. The restore of the database does the remaining steps.
        report = merge(config, backup, accept_gaps=True)
        return replace(report, next_step="sourcekeep restore BACKUP --yes")
    if ledger_id != backup.ledger:
        raise Conflict(f"{path} holds the keys of another ledger.", "check SOURCEKEEP_HOME")

    # 2. Ask the policy, which cannot be authenticated without the keys, and merge.
    with closing(Ledger(config)) as ledger:
        policy = gate.policy_in_force(ledger, authenticated=False)
        permit = gate.authorize_unrecorded(policy, caller, "keys.manage")
        with ledger.locks.hold(ROTATION_LOCK):
            report = merge(config, backup, accept_gaps=without_journal)

    with closing(Ledger(config)) as ledger:
        # 3. Destroy again the keys that were deleted after the backup was made.
        try:
            upgrading.finish(ledger)
            shredding.finish_deletions(ledger)
        except OutOfStep as error:
            return replace(report, next_step=error.next_step)

        # 4. Give up the keys that are still missing, and put the restore in the audit trail.
        with ledger.write() as tx:
            missing_keys.settle_loss(tx)
            keyless = count_events_without_keys(tx)
            tx.record(
                permit,
                "keys.restore",
                keys=report.keys,
                without_journal=report.without_journal,
                events_without_keys=keyless,
            )
        ledger.keystore.set_mark(PARTIAL_JOURNAL_MARK, 0)
    return replace(report, events_without_keys=keyless)


def accept_loss(ledger: Ledger, permit: Permit, *, dry_run: bool) -> LostKeys:
    """Go on with a key store that is older than the ledger. Verdicts report what it lacks as `key_missing`."""
    with ledger.exclusive():
        with ledger.read() as tx:
            keyless = count_events_without_keys(tx)
        if not dry_run:
            missing_keys.expect_loss(ledger.keystore)
            with ledger.write() as tx:
                missing_keys.settle_loss(tx)
                tx.record(permit, "keys.accept_loss", events_without_keys=keyless)
    return LostKeys(dry_run=dry_run, events=keyless)


def merge(config: Config, backup: key_backup_file.Contents, *, accept_gaps: bool) -> KeyRestoreReport:
    """Add the backup's keys to the key store, and its entries to the journal."""
    shelves = config.shelves(backup.ledger)
    own_shelf = shelves[0]
    surviving = [shelf for shelf in shelves if shelf.exists() and list(shelf.entries("head"))]
    if not surviving and not accept_gaps:
        raise no_journal()

    if not config.vault:
        files.private_folder(config.keys)
    keystore = config.keystore(backup.ledger)
    if isinstance(keystore, KeyFile):
        added = keystore.merge(backup.roots, backup.keys, backup.wrapping)
    else:
        added = keystore.merge(backup.roots, backup.keys)
    mirror_survives = any(shelf is not own_shelf for shelf in surviving)
    if not surviving:
        keystore.set_mark(PARTIAL_JOURNAL_MARK, 1)
    elif mirror_survives:  # It vouches for what an earlier restore of the keys could not.
        keystore.set_mark(PARTIAL_JOURNAL_MARK, 0)
    Keyring.load(keystore)  # Raises unless the ledger's own keys now open.
    keystore.set_mark(FORMAT_MARK, FORMAT)
    missing_keys.expect_loss(keystore)

    if not own_shelf.exists():
        own_shelf.create()
    own_shelf.merge(backup.journal)
    keystore.finish_rotation()

    set_aside = []
    if isinstance(keystore, KeyFile):
        set_aside = [str(copy) for copy in keystore.set_aside()]
    return KeyRestoreReport(
        keys=added,
        without_journal=not surviving,
        next_step=None,
        set_aside=set_aside,
        root_key=root_wrapping.describe(keystore),
    )


def count_events_without_keys(tx: Transaction) -> int:
    """Count the stored events of the segments that the key store has never heard of."""
    count = 0
    for page in segments.pages(tx):
        with_keys = {key_id.segment for key_id in tx.ledger.keystore.ids(page)}
        for segment in page.values():
            if segment.id not in with_keys:
                count += segment.stored.bit_count()
    return count
