"""Read the small files and values that commands are given."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from sourcekeep.errors import BadInput, NotFound, UsageError

_LEDGER_ID = "[0-9a-f]{16}"


def existing(path: Path) -> Path:
    if not path.exists():
        raise NotFound(f"There is no file {path}.")
    if path.is_dir():
        raise BadInput(f"{path} is a folder.", "name the files in it")
    return path


def writable(path: Path) -> Path:
    """Checked before the work, whose result would otherwise have nowhere to go."""
    from sourcekeep.api.settings.wiring import Place

    if path.is_dir() or not os.access(path.parent, os.W_OK | os.X_OK) or not path.parent.is_dir():
        raise UsageError(f"{path} cannot be written.", "give a file in a folder that exists")
    resolved, home = path.resolve(), Place.from_environment().home.resolve()
    of_ledger = resolved.parent == home and resolved.name.startswith(("ledger.", "sourcekeep.toml"))
    of_keys = [name for name in ("root.key", "keys.db", "journal.db") if resolved.with_name(name).exists()]
    # Other programs have files of these names too. A ledger's folders of keys and of journals bear its id.
    if of_ledger or resolved.name in of_keys or (of_keys and re.fullmatch(_LEDGER_ID, resolved.parent.name)):
        raise UsageError(f"{path} belongs to the ledger or its keys.", "choose another file")
    if path.exists() and (not path.is_file() or path.absolute().parent == Path("/dev")):
        raise UsageError(f"{path} is not an ordinary file, so nothing can take its place.", "choose another file")
    return path


def text_of(path: Path) -> str:
    """Read a key, a receipt or a checkpoint, all of which are Unicode."""
    from sourcekeep.ledger.base.decoding import unicode_text

    try:
        return unicode_text(existing(path).read_bytes())
    except UnicodeDecodeError as error:
        raise BadInput(f"{path} is not Unicode text, at byte {error.start:,}.", "save it as UTF-8") from None


def records(path: Path, *required: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a JSON Lines file, with its place. Results follow their order, so a bad line is an error."""
    from sourcekeep.ledger.importers.fields import name_of
    from sourcekeep.ledger.importers.json_values import read_values
    from sourcekeep.results import Skipped

    with existing(path).open("rb") as stream:
        for value in read_values(stream, str(path)):
            if isinstance(value, Skipped):
                raise BadInput(f"{value.where}: {value.reason}.")
            record = (
                {key.strip().lower(): each for key, each in value.data.items()} if isinstance(value.data, dict) else {}
            )
            try:
                record["subject"] = name_of(record.get("subject"), "subject")
            except ValueError as error:
                raise BadInput(f"{value.where}: {error}.") from None
            for key in required:
                if isinstance(record.get(key), bool | list | dict | None) or not str(record[key]).strip():
                    raise BadInput(f"{value.where}: it needs '{key}'.")
            yield value.where, record | {key: str(record[key]) for key in required}


def write_json(path: Path, data: object, *, lines: bool = False) -> None:
    import orjson

    from sourcekeep.ledger.base.files import write_private

    if lines and isinstance(data, list):
        write_private(path, b"".join(orjson.dumps(each, option=orjson.OPT_APPEND_NEWLINE) for each in data))
    else:
        write_private(path, orjson.dumps(data, option=orjson.OPT_INDENT_2 | orjson.OPT_APPEND_NEWLINE))
