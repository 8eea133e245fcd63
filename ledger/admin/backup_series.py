"""Keep a series of backups in one folder, which may be in S3: add one, and delete the oldest.

A backup's name has its ledger's id and its time. Nothing that is named otherwise, or is not that ledger's, is deleted.
"""

import re
from datetime import UTC, datetime
from pathlib import Path

from sourcekeep.errors import BadSetting, SourcekeepError, StorageFailure
from sourcekeep.ledger.admin import backups
from sourcekeep.ledger.admin.backups import BackupReport
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.storage import PathOrUrl
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.ledger import Ledger

_TIME_FORMAT = "%Y%m%dT%H%M%SZ"  # Names sort as their times do.


class OldOnesRemain(StorageFailure):
    """The new backup is whole, so to try again at once would only add to those that cannot be deleted."""


def add_backup(ledger: Ledger, permit: Permit, folder: PathOrUrl, keep: int) -> BackupReport:
    """Write a backup and, once it is whole, delete all but the newest `keep`. One process may do this at a time."""
    require_apart_from_keys(ledger.config, folder)
    with ledger.unchecked() as tx:
        time = datetime.fromtimestamp(tx.clock.own, UTC).strftime(_TIME_FORMAT)
    name = f"sourcekeep-{ledger.id}-{time}.backup"

    if isinstance(folder, Path):
        for leftover in folder.glob(f".sourcekeep-{ledger.id}-*.backup.*"):  # of a backup that was killed
            leftover.unlink()
    report = backups.back_up(ledger, permit, folder / name)

    try:
        earlier = _earlier_backups(ledger, folder, name)
        for file in earlier[keep - 1 :]:
            file.unlink()
    except (SourcekeepError, OSError) as error:
        raise OldOnesRemain(f"It was written, but the older ones could not be deleted. {error}") from error
    return report


def require_apart_from_keys(config: Config, folder: PathOrUrl) -> None:
    """Raise BadSetting if whoever copies the folder would get the keys with the data."""
    key_places: list[PathOrUrl] = [config.keys]
    if config.key_backup:
        key_places.append(config.key_backup)
    for place in key_places:
        if storage.is_within(place, folder):
            message = f"backup.folder also holds {place}, so a copy of it would undo erasures."
            raise BadSetting(message, "give the backups of the data a folder of their own")


def _earlier_backups(ledger: Ledger, folder: PathOrUrl, newest_name: str) -> list[PathOrUrl]:
    """Return the series before this name, the newest first. One that a wrong clock dated later takes no place in it."""
    own_name = re.compile(rf"sourcekeep-{ledger.id}-\d{{8}}T\d{{6}}Z\.backup")
    named_so = [file for file in storage.list_folder(folder) if own_name.fullmatch(file.name)]
    earlier = [file for file in named_so if file.name < newest_name and backups.is_backup_of(ledger, file)]
    return sorted(earlier, key=lambda file: file.name, reverse=True)
