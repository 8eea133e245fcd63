"""Restore a pair of backups into a scratch folder, as a ledger that can reach nothing outside it.

A scratch ledger is SQLite and a key file, under the embedded policy engine. It has no sinks, no mirror and no key
backup, and reads no adopted store, whatever the backup's settings say. Those settings are never written to disk.

Its keys are wrapped afresh before they are written, under a passphrase that only this process knows. So what a killed
process leaves cannot be opened, even with the real root key. The next scratch folder's maker removes it.
"""

import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from filelock import FileLock

from sourcekeep.errors import BadInput, Conflict, IntegrityFailure, KeyMissing, SourcekeepError, StorageFailure
from sourcekeep.ledger.admin import key_restoring, ledger_ids, restoring, saved_settings
from sourcekeep.ledger.admin.restoring import RestoreReport
from sourcekeep.ledger.admin.saved_settings import Tables
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.base.times import Clock
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.custody import Custody
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.db import failures
from sourcekeep.ledger.deletion.key_backup_file import Contents
from sourcekeep.ledger.keys.key_sets import KeySetMissing
from sourcekeep.ledger.keys.keystore import WrappedKey, root_id, unwrap_all, wrap
from sourcekeep.ledger.keys.root_passphrases import RootPassphrases
from sourcekeep.ledger.keys.sealing import new_key
from sourcekeep.ledger.keys.wrapping import Wrapping

_PREFIX = "sourcekeep-rehearsal-"
_LOCK_FILE = "in-use"
_BACKUP_COPY = "backup.db"  # It is made once the lock is held, so a folder without it may be just starting.
_MAKE_ROOM = "set TMPDIR to a folder with room for three times the backup"


@dataclass(frozen=True)
class Restored:
    """A scratch ledger, open, and what its restore found."""

    ledger: Ledger
    report: RestoreReport
    key_backup_time: float  # that of the last write that the journal knows


class Scratch:
    """A folder with a copy of one backup of the data, which can be restored several times."""

    def __init__(self, folder: Path, backup: PathOrUrl, clock: Clock):
        self.settings: Tables = {}  # the backup's, once it has been restored
        self._folder = folder
        self._backup = backup
        self._clock = clock
        self._passphrases = RootPassphrases(secrets.token_bytes(32))

        self._copy = folder / _BACKUP_COPY  # A schedule may replace or delete the backup itself meanwhile.
        files.create_private(self._copy)
        with backup.open("rb") as source, self._copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        self.ledger_id = ledger_ids.in_file(self._copy)

    @contextmanager
    def restored(self, keys: Contents, caller: Caller) -> Iterator[Restored]:
        """Restore the keys and then the data, as on a new machine, and yield the ledger. It is deleted afterwards."""
        if self.ledger_id is None:
            raise BadInput(
                f"{self._backup} is not a readable backup of a ledger.", "give a file that 'sourcekeep backup' wrote"
            )
        if self.ledger_id != keys.ledger:
            raise Conflict(f"{self._backup} and the key backup are of two ledgers.", "give two that belong together")

        with tempfile.TemporaryDirectory(dir=self._folder) as name:
            config = Config(
                home=Path(name, "home"),
                keys=Path(name, "keys"),
                classes={},
                clock=self._clock,
                root_passphrases=self._passphrases,
            )
            with self._naming_the_backup():
                key_restoring.merge(config, _under_new_root(keys), accept_gaps=True)
                head = Custody(config, keys.ledger).journals[0].head()
                report = self._restore_data(config, caller)
            with closing(Ledger(config)) as ledger:
                yield Restored(ledger, report, key_backup_time=head.clock if head else 0.0)

    def _restore_data(self, config: Config, caller: Caller) -> RestoreReport:
        with closing(Ledger(config, self._copy)) as copy:
            saved = saved_settings.take_from_backup(copy, self._backup)  # so that the restore finds none to write
        if saved:
            self.settings = saved.tables
        report = restoring.restore(config, caller, self._copy, without_journal=True)
        if report.rotated_keys_lost:
            raise KeySetMissing(str(config.keys))
        return report

    @contextmanager
    def _naming_the_backup(self) -> Iterator[None]:
        """Let errors speak of the user's backups, and not of the scratch files."""
        try:
            yield
        except KeySetMissing:
            raise KeyMissing(
                f"The key backup lacks the keys of a rotation, which {self._backup} needs.",
                "sourcekeep keys backup FILE",
            ) from None
        except failures.Unsound:
            raise IntegrityFailure(f"{self._backup} is damaged.", "sourcekeep backup FILE") from None
        except failures.Unwritable as error:
            raise StorageFailure(f"The scratch folder could not be written: {error.cause}.", _MAKE_ROOM) from None
        except SourcekeepError as error:
            error.message = error.message.replace(str(self._copy), str(self._backup))
            raise


@contextmanager
def open_scratch(backup: PathOrUrl, clock: Clock) -> Iterator[Scratch]:
    """Copy a backup to a private folder in the system's temporary one, and delete that afterwards."""
    _remove_abandoned()
    with tempfile.TemporaryDirectory(prefix=_PREFIX) as name, FileLock(Path(name, _LOCK_FILE), mode=0o600):
        yield Scratch(Path(name), backup, clock)


def _remove_abandoned() -> None:
    """Remove the scratch folders of processes that were killed. The system has freed their locks."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):  # It is in use, or another user's.
            if folder.is_symlink() or not (folder / _BACKUP_COPY).exists():
                continue
            with FileLock(folder / _LOCK_FILE, mode=0o600, timeout=0):
                shutil.rmtree(folder)


def _under_new_root(keys: Contents) -> Contents:
    """Return the same keys under a new root key, which is to be held by a passphrase."""
    old_roots = {root_id(root): root for root in keys.roots}
    root = new_key()
    new_root_id = root_id(root)
    rewrapped = [
        WrappedKey(key_id, new_root_id, wrap(key_id, key, root))
        for key_id, key in unwrap_all(keys.keys, old_roots).items()
    ]
    return replace(keys, roots=[root], keys=rewrapped, wrapping=Wrapping("passphrase"))
