"""The base of the connectors whose place is one text file."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from pathlib import Path

from sourcekeep.ledger.base import decoding, files
from sourcekeep.plugins import Mode, OutsideItem, PlaceError, Row


class TextFile(ABC):
    """A place that is read afresh for each use, and is replaced whole. A subclass supplies the file's syntax."""

    initial_text = ""  # what publishing puts in a file that does not exist yet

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
        self._write(self.initial_text)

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
        """Replace the file atomically. It keeps its permissions, and a new file is private to its owner."""
        self._delete_scratch_files()
        permissions = 0o600
        if self._path.exists():
            permissions = self._path.stat().st_mode
        with files.replacing(self._path) as scratch:
            scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
            scratch.chmod(permissions)

    def _delete_scratch_files(self) -> None:
        """Delete what killed writes left beside the file, since it may hold text that is now to be erased."""
        scratch_name = re.compile(rf"\.{re.escape(self._path.name)}\.\w{{8}}")
        for sibling in self._path.parent.iterdir():
            if scratch_name.fullmatch(sibling.name):
                sibling.unlink()


def content_id(*parts: str | None) -> str:
    """Return an id for an item that has none of its own, by hashing the texts that tell it from the others."""
    return sha256(json.dumps(parts).encode()).hexdigest()[:32]
