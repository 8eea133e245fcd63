"""Write the files that commands are asked for, and never over the ledger or its keys."""

import os
import re
from pathlib import Path

from sourcekeep.errors import UsageError
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.base.storage import PathOrUrl

_LEDGER_FILE_PREFIXES = ("ledger.", "sourcekeep.toml")
_KEY_FILES = ("root.key", "keys.db", "journal.db")
_LEDGER_ID = "[0-9a-f]{16}"


def writable(path: Path) -> Path:
    """Return the path, or raise if it may not be written. Call it before the work, whose result needs a place."""
    folder = path.parent
    if path.is_dir() or not os.access(folder, os.W_OK | os.X_OK) or not folder.is_dir():
        raise UsageError(f"{path} cannot be written.", "give a file in a folder that exists")

    resolved = path.resolve()
    if _belongs_to_ledger(resolved) or _belongs_to_keys(resolved):
        raise UsageError(f"{path} belongs to the ledger or its keys.", "choose another file")

    is_device = path.absolute().parent == Path("/dev")
    if path.exists() and (is_device or not path.is_file()):
        raise UsageError(f"{path} is not an ordinary file, so nothing can take its place.", "choose another file")
    return path


def writable_here_or_in_s3(name: str) -> PathOrUrl:
    """Do as `writable` does, for a name that may be an s3:// URL."""
    file = storage.parse(name)
    if isinstance(file, Path):
        return writable(file)
    storage.require_object_name(file)
    return file


def write_json(path: PathOrUrl, data: object, *, lines: bool = False) -> None:
    """Write indented JSON to a file that only its owner can read. With `lines`, write a list as JSON Lines."""
    import orjson

    if lines and isinstance(data, list):
        content = b"".join(orjson.dumps(value, option=orjson.OPT_APPEND_NEWLINE) for value in data)
    else:
        content = orjson.dumps(data, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE)
    storage.write_private(path, content)


def _belongs_to_ledger(resolved: Path) -> bool:
    from sourcekeep.api.settings.wiring import Place

    home = Place.from_environment().home.resolve()
    return resolved.parent == home and resolved.name.startswith(_LEDGER_FILE_PREFIXES)


def _belongs_to_keys(resolved: Path) -> bool:
    key_files_beside = [name for name in _KEY_FILES if resolved.with_name(name).exists()]
    if resolved.name in key_files_beside:
        return True
    # Other programs have files of these names too. A ledger's folders of keys and of journals bear its id.
    in_folder_of_a_ledger = re.fullmatch(_LEDGER_ID, resolved.parent.name)
    return bool(key_files_beside and in_folder_of_a_ledger)
