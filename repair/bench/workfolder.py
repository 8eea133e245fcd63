"""The folder of one benchmark: what it was begun with, and all that has been paid for since."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import orjson

from sourcekeep.errors import BadInput, Conflict, UsageError
from sourcekeep.ledger.base import files
from sourcekeep.ledger.base.locks import Busy, FileLocks

_CONDITIONS_FILE = "bench.json"
_WORK_FILE = "work.jsonl"
_LOCK_FILE = "bench.lock"
_START_AFRESH = "give --out a new folder"


class Work:
    """The results that a benchmark has so far, by key, in `done`.

    Each is appended to a file as it is made, so a kill loses no more than the calls in flight.
    """

    def __init__(self, stream: IO[bytes]):
        self._stream = stream
        self.done: dict[str, Any] = {}
        self._load()

    def keep(self, values: Mapping[str, Any]) -> None:
        """Save the values in one line, so that a kill leaves all of them or none."""
        line = orjson.dumps(values, option=orjson.OPT_APPEND_NEWLINE)
        self._stream.write(line)
        self._stream.flush()
        # Reading the line back gives this run the same types that a later run will load.
        self.done |= orjson.loads(line)

    def _load(self) -> None:
        """Read what earlier runs saved, and remove a last line that a kill cut short."""
        self._stream.seek(0)
        complete_bytes = 0
        for number, line in enumerate(self._stream, 1):
            if not line.endswith(b"\n"):
                break
            complete_bytes += len(line)
            try:
                self.done |= orjson.loads(line)
            except (ValueError, TypeError):
                next_step = f"remove that line and all after it, or {_START_AFRESH}"
                raise BadInput(f"Line {number} of {self._stream.name} is damaged.", next_step) from None
        self._stream.truncate(complete_bytes)


@contextmanager
def open_work(folder: Path, conditions: Mapping[str, Any]) -> Iterator[Work]:
    """Lock a benchmark's folder and yield the work in it.

    The folder must be new, empty, or that of a benchmark that was begun with the same conditions.
    """
    conditions_path = folder / _CONDITIONS_FILE
    if folder.exists() and not conditions_path.exists() and not _is_unused(folder):
        raise UsageError(f"{folder} is neither an empty folder nor a benchmark's.", _START_AFRESH)
    try:
        with FileLocks(folder).hold(_LOCK_FILE, 0):
            _record_conditions(conditions_path, conditions)
            with (folder / _WORK_FILE).open("a+b") as stream:
                yield Work(stream)
    except Busy:
        raise Conflict(f"A benchmark is running in {folder} already.", "wait for it to end") from None


def _is_unused(folder: Path) -> bool:
    """Return whether the folder is empty, but for the lock and scratch file of a run that was killed as it began."""
    if not folder.is_dir():
        return False
    leftovers = (_LOCK_FILE, f".{_CONDITIONS_FILE}.")
    return all(path.name.startswith(leftovers) for path in folder.iterdir())


def _record_conditions(path: Path, conditions: Mapping[str, Any]) -> None:
    """Save the conditions, unless one differs from what an earlier run saved.

    New ones may be added: embedders join the conditions when a comparison first needs them.
    """
    earlier = _read_conditions(path)
    changes = []
    for name, value in conditions.items():
        if name in earlier and earlier[name] != value:
            changes.append(f"{name} was {earlier[name]}, and is now {value}")
    if changes:
        message = f"{path.parent} holds another benchmark: {'; '.join(changes)}."
        raise Conflict(message, f"go back to what it was, or {_START_AFRESH}")
    merged = {**earlier, **conditions}
    files.write_private(path, orjson.dumps(merged, option=orjson.OPT_INDENT_2))


def _read_conditions(path: Path) -> dict[str, Any]:
    if not path.exists():
        return {}
    try:
        return dict(orjson.loads(path.read_bytes()))
    except (ValueError, TypeError):
        raise BadInput(f"{path} is not a benchmark's, or is damaged.", _START_AFRESH) from None
