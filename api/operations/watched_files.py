"""List the files of a [watch.NAME] table, and tell which have changed, without opening any."""

import os
import struct
import time
from contextlib import suppress
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from sourcekeep.api.operations import ingesting
from sourcekeep.api.settings.watch_tables import WatchTable
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting, NotFound, UsageError
from sourcekeep.ledger.core import missing_keys
from sourcekeep.ledger.importers.files import files_in
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.registry import load_registry
from sourcekeep.ledger.importers.watching.changed_files import ChangedFile
from sourcekeep.ledger.keys.sealing import keyed_hash

_STAMP = struct.Struct(">QQqq")
_DATABASE_LOG = "-wal"  # SQLite keeps its latest changes in such a file, and its locks in the other.
_DATABASE_LOCKS = "-shm"


class Listing(NamedTuple):
    """What a watch's path holds now."""

    files: dict[bytes, ChangedFile]  # by keyed hash, in the order of an import
    problems: list[OSError]  # of the folders and files that could not be looked at


def checked_options(service: Service, name: str) -> Options:
    """Return a watch's options as importers take them. Raise BadSetting if it cannot be carried out as written."""
    watch = service.settings.watch[name]
    try:
        _require_apart_from_ledger(service, watch.path)
        if watch.format is not None:
            load_registry().require(watch.format)
        if watch.retention is not None and watch.retention not in service.settings.classes():
            raise UsageError(f"There is no retention class '{watch.retention}'.", "add it, or name another")
        return ingesting.checked_options(
            subject=watch.subject,
            subject_field=watch.subject_field,
            by_project=watch.by_project,
            format=watch.format,
            date_order=watch.date_order,
            encoding=watch.encoding,
            columns=watch.column,
            roles=watch.role,
            mapping=watch.map,
        )
    except UsageError as error:
        raise BadSetting(f"[watch.{name}] has a bad setting. {error.message}", error.next_step) from None


def _require_apart_from_ledger(service: Service, path: Path) -> None:
    """To open and close one of our own databases as a file would release this process's locks on it."""
    place = service.place
    mirror = service.ledger.config.journal_mirror
    watched = Path(os.path.realpath(path))
    for own in filter(None, [place.home, place.keys, mirror]):
        if own.resolve().is_relative_to(watched):
            raise UsageError("Its path holds Sourcekeep's own files.", "name a folder that has only histories")


def list_files(service: Service, watch: WatchTable) -> Listing:
    """Return the files that a watch covers. Raise NotFound if its path is not there."""
    listing = Listing({}, [])
    is_folder = os.path.isdir(watch.path)  # noqa: PTH112 (Path.is_dir raises if a folder above may not be searched)
    if not is_folder and not os.path.isfile(watch.path):  # noqa: PTH113
        raise NotFound("A watched folder is missing.", "sourcekeep doctor")
    paths = files_in(watch.path, listing.problems) if is_folder else [watch.path]

    key = _key_of(service, watch)
    prefix = os.path.join(watch.path, "")  # noqa: PTH118
    names = set(map(str, paths))
    for path in paths:
        name = str(path)
        if _is_excluded(name.removeprefix(prefix), watch) or _belongs_to_database(name, names):
            continue
        try:
            file = _describe(
                path, key, named=not is_folder, may_have_log=not is_folder or name + _DATABASE_LOG in names
            )
        except FileNotFoundError:
            continue
        except OSError as error:
            listing.problems.append(error)
            continue
        listing.files[keyed_hash(key, os.fsencode(name))] = file
    return listing


def _key_of(service: Service, watch: WatchTable) -> bytes:
    """Return the key that hashes a watch's paths. With other options, or after a loss of keys, all is read again."""
    ledger = service.ledger
    options = watch.model_dump_json(exclude={"path", "every", "exclude"}, exclude_defaults=True)
    return ledger.keys.digest("watched file", options, missing_keys.given_up_through(ledger.keystore))


def _is_excluded(relative_path: str, watch: WatchTable) -> bool:
    return any(fnmatchcase(relative_path, pattern) for pattern in watch.exclude)


def _belongs_to_database(name: str, names: set[str]) -> bool:
    return name.endswith((_DATABASE_LOG, _DATABASE_LOCKS)) and name.rpartition("-")[0] in names


def _describe(path: Path, key: bytes, *, named: bool, may_have_log: bool) -> ChangedFile:
    status = path.stat()
    stamp = _STAMP.pack(status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    if may_have_log:
        with suppress(FileNotFoundError):
            log = Path(f"{path}{_DATABASE_LOG}").stat()
            if log.st_size:  # Our own reading may leave an empty one.
                stamp += _STAMP.pack(0, log.st_size, log.st_mtime_ns, 0)
    still_seconds = abs(time.time() - status.st_mtime)
    return ChangedFile(path, named, keyed_hash(key, stamp), status.st_size, still_seconds)
