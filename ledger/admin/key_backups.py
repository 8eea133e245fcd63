"""Rotate the root key, back up and restore the keys, and go on without keys that are lost."""

from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

import orjson
from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.errors import Conflict, OutOfStep, UsageError
from sourcekeep.ledger.admin import backups, upgrading
from sourcekeep.ledger.base import files
from sourcekeep.ledger.core import gate, missing_keys
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import SegmentRow
from sourcekeep.ledger.deletion import key_backup_file, key_copies, shredding
from sourcekeep.ledger.histories import segments
from sourcekeep.ledger.keys.key_file import KeyFile
from sourcekeep.ledger.keys.keyring import FORMAT, FORMAT_MARK, Keyring

_SHORTEST_PASSPHRASE = 8
_ROTATION = "rotation"  # the lock of whoever may retire a root key; it is taken before the ledger's


@dataclass(frozen=True)
class Rotation:
    rewrapped: int
    resumed: bool


@dataclass(frozen=True)
class KeyBackupReport:
    file: str
    keys: int


@dataclass(frozen=True)
class KeyRestoreReport:
    keys: int  # added, before deletions were replayed
    without_journal: bool
    next_step: str | None
    set_aside: list[str]  # damaged copies of the keys; no receipt is complete until they are deleted
    events_without_keys: int = 0  # since the backup is older than the ledger


@dataclass(frozen=True)
class LostKeys:
    dry_run: bool
    events: int


def rotate(ledger: Ledger, permit: Permit) -> Rotation:
    """Readers and writers go on meanwhile. A rotation that was interrupted is finished, not begun again."""
    with ledger.locks.hold(_ROTATION):
        resumed = ledger.keystore.rotating()
        with ledger.write() as tx:
            tx.record(permit, "keys.rotate", resumed=resumed)
        if not resumed:
            with ledger.exclusive():  # so that no key is stored under the old root after it
                ledger.keystore.start_rotation()
        return Rotation(ledger.keystore.finish_rotation(), resumed)


def back_up(ledger: Ledger, permit: Permit, path: Path, passphrase: bytes) -> KeyBackupReport:
    if len(passphrase) < _SHORTEST_PASSPHRASE:
        raise UsageError(f"The passphrase must have at least {_SHORTEST_PASSPHRASE} characters.")
    ours = orjson.dumps({"ledger": ledger.id})[:-1]
    backups.check_target(ledger.config, path, key_backup_file.MAGIC + ours, key_backup_file.MAGIC_1 + ours)
    with ledger.write() as tx:
        tx.record(permit, "keys.backup")
    written = key_backup_file.write(ledger, path, passphrase)
    if ledger.config.key_backup and path.resolve() == ledger.config.key_backup.resolve():
        key_copies.answer(ledger, key_copies.BACKUP, written.version)
    return KeyBackupReport(str(path), written.keys)


def segments_not_backed_up(tx: Transaction) -> int:
    keystore = tx.ledger.keystore
    newer = col(SegmentRow.id) > keystore.mark(key_backup_file.NEWEST_SEGMENT_MARK)
    return tx.db.execute(select(func.count()).where(col(SegmentRow.source_kept), newer)).scalar_one()


def restore(
    config: Config, caller: Caller, path: Path, passphrase: bytes, *, without_journal: bool = False
) -> KeyRestoreReport:
    """Merge a backup in. No key or journal entry is removed, other than by replaying deletions."""
    backup = key_backup_file.read(path, passphrase)
    ledger_id = backup.ledger
    present = backups.live_id(config)
    if present not in (None, ledger_id):
        raise Conflict(f"{path} holds the keys of another ledger.", "check SOURCEKEEP_HOME")
    with ExitStack() as held:
        if present:
            ledger = held.enter_context(closing(Ledger(config)))
            permit = gate.authorize_unrecorded(gate.policy_in_force(ledger, authenticated=False), caller, "keys.manage")
            held.enter_context(ledger.locks.hold(_ROTATION))
        shelves = config.shelves(ledger_id)
        surviving = [shelf for shelf in shelves if shelf.exists() and list(shelf.entries("head"))]
        unvouched = not surviving
        if unvouched and present and not without_journal:
            raise backups.no_journal()
        if not config.vault:
            files.private_folder(config.keys)
        keystore = config.keystore(ledger_id)
        added = keystore.merge(backup.roots, backup.keys)
        if unvouched:
            keystore.set_mark(backups.PARTIAL_JOURNAL_MARK, 1)
        elif surviving[-1] is not shelves[0]:  # the mirror vouches for what an earlier restore of the keys could not
            keystore.set_mark(backups.PARTIAL_JOURNAL_MARK, 0)
        Keyring.load(keystore)
        keystore.set_mark(FORMAT_MARK, FORMAT)
        missing_keys.expect_loss(keystore)
        if not shelves[0].exists():
            shelves[0].create()
        shelves[0].merge(backup.journal)
        keystore.finish_rotation()
    aside = list(map(str, keystore.set_aside())) if isinstance(keystore, KeyFile) else []
    if present is None:
        return KeyRestoreReport(added, unvouched, "sourcekeep restore BACKUP --yes", aside)
    with closing(Ledger(config)) as ledger:
        try:
            upgrading.finish(ledger)
            shredding.finish_deletions(ledger)
        except OutOfStep as error:
            return KeyRestoreReport(added, unvouched, error.next_step, aside)
        with ledger.write() as tx:
            missing_keys.settle(tx)
            keyless = _events_without_keys(tx)
            tx.record(permit, "keys.restore", keys=added, without_journal=unvouched, events_without_keys=keyless)
        keystore.set_mark(backups.PARTIAL_JOURNAL_MARK, 0)
    return KeyRestoreReport(added, unvouched, None, aside, keyless)


def accept_loss(ledger: Ledger, permit: Permit, *, dry_run: bool) -> LostKeys:
    """Go on with a key store that is older than the ledger. Verdicts report what it lacks as `key_missing`."""
    with ledger.exclusive():
        with ledger.read() as tx:
            keyless = _events_without_keys(tx)
        if not dry_run:
            missing_keys.expect_loss(ledger.keystore)
            with ledger.write() as tx:
                missing_keys.settle(tx)
                tx.record(permit, "keys.accept_loss", events_without_keys=keyless)
    return LostKeys(dry_run, keyless)


def _events_without_keys(tx: Transaction) -> int:
    count = 0
    for page in segments.pages(tx):
        with_keys = {key_id.segment for key_id in tx.ledger.keystore.ids(page)}
        count += sum(segment.stored.bit_count() for each, segment in page.items() if each not in with_keys)
    return count
