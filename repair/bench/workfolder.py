"""The folder of one benchmark: what it was begun with, and all that has been paid for since."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import orjson

from sourcekeep.errors import BadInput, Conflict, UsageError
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.locks import Busy, FileLocks

_CONDITIONS, _WORK, _LOCK = "bench.json", "work.jsonl", "bench.lock"
_AFRESH = "give --out a new folder"


class Work:
    """Values by key. Each is appended as it is made, so a kill loses no more than the calls in flight."""

    def __init__(self, stream: IO[bytes]):
        self._stream, whole = stream, 0
        self.done: dict[str, Any] = {}
        stream.seek(0)
        for number, line in enumerate(stream, 1):
            if line.endswith(b"\n"):  # otherwise a kill cut it short
                whole += len(line)
                try:
                    self.done |= orjson.loads(line)
                except (ValueError, TypeError):
                    step = f"remove that line and all after it, or {_AFRESH}"
                    raise BadInput(f"Line {number} of {stream.name} is damaged.", step) from None
        stream.truncate(whole)

    def keep(self, values: Mapping[str, Any]) -> None:
        line = orjson.dumps(values, option=orjson.OPT_APPEND_NEWLINE)
        self._stream.write(line)
        self._stream.flush()
        self.done |= orjson.loads(line)


@contextmanager
def opened(folder: Path, conditions: Mapping[str, Any]) -> Iterator[Work]:
    if folder.exists() and not (folder / _CONDITIONS).exists() and not _unused(folder):
        raise UsageError(f"{folder} is neither an empty folder nor a benchmark's.", _AFRESH)
    try:
        with FileLocks(folder).hold(_LOCK, 0):
            _settle(folder / _CONDITIONS, conditions)
            with (folder / _WORK).open("a+b") as stream:
                yield Work(stream)
    except Busy:
        raise Conflict(f"A benchmark is running in {folder} already.", "wait for it to end") from None


def _unused(folder: Path) -> bool:
    """A run that was killed as it began may have left its lock and a scratch file."""
    return folder.is_dir() and all(each.name.startswith((_LOCK, f".{_CONDITIONS}.")) for each in folder.iterdir())


def _settle(path: Path, conditions: Mapping[str, Any]) -> None:
    """Embedders join the conditions when a comparison first needs them."""
    try:
        earlier = dict(orjson.loads(path.read_bytes())) if path.exists() else {}
    except (ValueError, TypeError):
        raise BadInput(f"{path} is not a benchmark's, or is damaged.", _AFRESH) from None
    changes = [
        f"{name} was {earlier[name]}, and is now {value}"
        for name, value in conditions.items()
        if earlier.get(name, value) != value
    ]
    if changes:
        raise Conflict(
            f"{path.parent} holds another benchmark: {'; '.join(changes)}.", f"go back to what it was, or {_AFRESH}"
        )
    files.write_private(path, orjson.dumps({**earlier, **conditions}, option=orjson.OPT_INDENT_2))
