"""The base of the connectors whose place is one text file."""

import json
import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import suppress
from hashlib import sha256
from io import FileIO
from pathlib import Path

from sourcekeep.ledger.base import decoding, files, leases
from sourcekeep.plugins import Mode, OutsideItem, PlaceError, Row

_ATTEMPTS = 3


class _SavedMeanwhile(Exception):
    """Somebody else has written the file since it was read."""


class TextFile(ABC):
    """A place that is read afresh for each use, and is replaced whole. A subclass supplies the file's syntax."""

    def __init__(self, path: Path, mode: Mode):
        self._path = path.resolve()  # replacing a link would leave the old text where it led
        self._mode = mode
        if path.exists():
            return
        # A missing file may be on a disk that is not mounted, so it cannot count as empty.
        if mode == "read":
            raise PlaceError("is not there")
        if mode == "purge":
            raise PlaceError("is not there", "mount it, or publish to it again")
        self._write("")

    @abstractmethod
    def held(self) -> Iterator[OutsideItem]:
        """Yield every item in the file, each with an id from `content_id`."""

    @abstractmethod
    def remove(self, ids: Collection[str]) -> None:
        """Write the file again without these items."""

    @abstractmethod
    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        """Write the file again with these rows as its published items."""

    def put(self, rows: Sequence[Row], dimensions: int) -> None:
        """Refuse, since an item of a text file has no id but its content."""
        raise PlaceError("is a text file, which keeps no ids")

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        """Return no vectors, since a text file has none."""
        return {}

    def _read_text(self) -> str:
        """Return the file's text, in whatever encoding it was saved."""
        data = self._path.read_bytes()
        try:
            return data.decode(decoding.encoding_of(data))
        except UnicodeDecodeError as error:
            raise PlaceError(f"is not text, at byte {error.start:,}", "save it as UTF-8") from None

    def _write(self, text: str) -> None:
        """Make the file hold this text, as UTF-8."""
        self._replace(text.encode("utf-8", "backslashreplace"), expected=None)

    def _update(self, change: Callable[[bytes], bytes]) -> None:
        """Make the file hold what `change` makes of its bytes. If somebody saves it meanwhile, start from theirs."""
        for _ in range(_ATTEMPTS):
            before = self._path.read_bytes()
            after = change(before)
            with suppress(_SavedMeanwhile):
                if after != before:
                    self._replace(after, expected=before)
                return
        raise PlaceError("keeps changing while it is written", "try again")

    def _replace(self, data: bytes, expected: bytes | None) -> None:
        """Replace the file atomically. It keeps its owner and permissions, and a new file is private to its owner."""
        self._delete_scratch_files()
        if self._must_be_written_in_place():
            self._check_unchanged(expected)
            _overwrite(self._path, data)
            return
        with files.replacing(self._path) as scratch:
            scratch.write_bytes(data)
            if self._path.exists():
                status = self._path.stat()
                os.chown(scratch, status.st_uid, status.st_gid)
                shutil.copystat(self._path, scratch)
                os.utime(scratch)
            self._check_unchanged(expected)

    def _must_be_written_in_place(self) -> bool:
        """Tell whether a new file could not take this one's place: as its other names too, or with its owner."""
        if not self._path.exists():
            return False
        status = self._path.stat()
        is_own = status.st_uid == os.geteuid() and status.st_gid in (os.getegid(), *os.getgroups())
        can_keep_owner = is_own or os.geteuid() == 0
        return status.st_nlink > 1 or not can_keep_owner or not os.access(self._path.parent, os.W_OK)

    def _check_unchanged(self, expected: bytes | None) -> None:
        if expected is not None and self._path.read_bytes() != expected:
            raise _SavedMeanwhile

    def _delete_scratch_files(self) -> None:
        """Delete what killed writes left beside the file, since it may hold text that is now to be erased."""
        scratch_name = re.compile(rf"\.{re.escape(self._path.name)}\.\w{{8}}")
        for sibling in self._path.parent.iterdir():
            if scratch_name.fullmatch(sibling.name):
                sibling.unlink()


def _overwrite(path: Path, data: bytes) -> None:
    """Write over a file, durably. It first grows to its new size, so that a full disk leaves its text as it was."""
    leases.require_held()
    with path.open("r+b", buffering=0) as unbuffered:
        old_size = unbuffered.seek(0, os.SEEK_END)
        try:
            _write_all(unbuffered, data[old_size:])
        except OSError:
            unbuffered.truncate(old_size)
            raise
        unbuffered.seek(0)
        _write_all(unbuffered, data[:old_size])
        unbuffered.truncate(len(data))
        os.fsync(unbuffered.fileno())


def _write_all(unbuffered: FileIO, data: bytes) -> None:
    while data:
        data = data[unbuffered.write(data) :]


def content_id(*parts: str | None) -> str:
    """Return an id for an item that has none of its own, by hashing the texts that tell it from the others."""
    return sha256(json.dumps(parts).encode()).hexdigest()[:32]
