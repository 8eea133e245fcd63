"""What the stores that are one text file share."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from pathlib import Path

from sourcekeep.ledger.base import decoding, files
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.repair.connectors.locations import Failure, Mode
from sourcekeep.repair.connectors.protocol import Row


class TextFile(ABC):
    """It is read afresh for each use, and replaced whole."""

    empty = ""

    def __init__(self, path: Path, mode: Mode):
        self._path, self._mode = path.resolve(), mode  # replacing a link would leave the old text where it led
        if mode == "publish" and not path.exists():
            self._write(self.empty)
        if not path.exists():  # as on a disk that is not mounted, so it cannot count as empty
            raise Failure("is not there", None if mode == "read" else "mount it, or publish to it again")

    @abstractmethod
    def held(self) -> Iterator[Held]: ...

    @abstractmethod
    def _rewrite(self, without: Collection[str], rows: Sequence[Row]) -> None: ...

    def remove(self, ids: Collection[str]) -> None:
        self._rewrite(ids, ())

    def switch(self, rows: Sequence[Row], dimensions: int) -> None:
        self._rewrite({item.id for item in self.held() if item.marks}, rows)

    def vectors(self, ids: Collection[str]) -> dict[str, Sequence[float]]:
        return {}

    def _write(self, text: str) -> None:
        for leftover in self._path.parent.iterdir():  # of a write that was killed
            if re.fullmatch(rf"\.{re.escape(self._path.name)}\.\w{{8}}", leftover.name):
                leftover.unlink()
        mode = self._path.stat().st_mode if self._path.exists() else 0o600
        with files.replacing(self._path) as scratch:
            scratch.write_text(text, "utf-8", "backslashreplace")
            scratch.chmod(mode)


def read_text(path: Path) -> str:
    """Read a file of notes, in whatever encoding it was saved."""
    data = path.read_bytes()
    try:
        return data.decode(decoding.encoding_of(data))
    except UnicodeDecodeError as error:
        raise Failure(f"is not text, at byte {error.start:,}", "save it as UTF-8") from None


def line_id(*parts: str | None) -> str:
    return sha256(json.dumps(parts).encode()).hexdigest()[:32]
