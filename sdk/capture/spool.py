"""Sealed entries on disk: a folder for each key, a file for each batch, a line for each entry.

An entry is appended to its process's `.open` file as it is captured, so it outlives that process however it ends.
Whoever sends first renames such files to `.batch`. A writer that finds its file renamed writes its entry to a new one.

Processes share a spool without locks. A line is removed only once the server has answered for it, and the server
ignores what it has already. So the worst that a race can do is send an entry twice.
"""

import os
import secrets
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from sourcekeep.capture import envelopes
from sourcekeep.client.connection import Connection
from sourcekeep.errors import UsageError

BATCH_ENTRIES = 1000
BATCH_BYTES = 768 << 10  # under the 1 MiB that proxies commonly allow
_MEASURE_SECONDS = 10
_SYNCED = 4  # the newest batches may have been claimed before they reached the disk
_ABANDONED_SECONDS = 3600


@dataclass
class _OpenFile:
    path: Path
    descriptor: int
    entries: int = 0
    size: int = 0


class Spool:
    def __init__(self, top: Path, key: X25519PublicKey, max_bytes: int):
        self.key, self.folder = key, top / sha256(key.public_bytes_raw()).hexdigest()[:16]
        self._max_bytes, self._size, self._measured, self._latest = max_bytes, 0, float("-inf"), 0
        self._open: _OpenFile | None = None
        self._writing = threading.Lock()

    def add(self, sealed: str) -> None:
        """On return the system has the entry. sync() then makes it outlast a loss of power too."""
        line = sealed.encode() + b"\n"
        with self._writing:
            if time.monotonic() - self._measured > _MEASURE_SECONDS:
                self._size, self._measured = self._measure(), time.monotonic()
            if self._size + len(line) > self._max_bytes:
                raise OSError(0, "it has reached max_spool_bytes")
            while not self._append(line):
                self._close_file()
            self._size += len(line)

    def sync(self) -> None:
        """Wait for the disk. Entries are added meanwhile."""
        for path in [*self.folder.glob("*.open"), *self.batches()[-_SYNCED:], self.folder]:
            _sync(path)

    def close(self) -> None:
        with self._writing:
            self._close_file()

    def claim(self) -> list[Path]:
        """End every process's open file, and list all the batches, the oldest first."""
        for path in self.folder.glob("*.open"):
            with suppress(OSError):  # another process has claimed it or, on Windows, is still writing to it
                path.rename(path.with_suffix(".batch"))
        return self.batches()

    def _append(self, line: bytes) -> bool:
        """False if the line must go to a new file."""
        file = self._open = self._open or self._new_file()
        full = file.entries >= BATCH_ENTRIES or file.size + len(line) > BATCH_BYTES
        if file.entries and (full or not file.path.exists()):
            return False
        try:
            written = 0
            while written < len(line):
                written += os.write(file.descriptor, line[written:])
        except OSError:
            self._close_file()  # so that the half line stays the last
            raise
        file.entries, file.size = file.entries + 1, file.size + len(line)
        return file.path.exists()  # if not, it was claimed meanwhile, and may have been read without this line

    def _new_file(self) -> _OpenFile:
        _make_folders(self.folder)
        self._latest = max(self._latest + 1, time.time_ns())  # names keep their order if the clock is set back
        path = self.folder / f"{self._latest:020}-{secrets.token_hex(6)}.open"
        return _OpenFile(path, os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_EXCL, 0o600))

    def _close_file(self) -> None:
        if file := self._open:
            self._open = None
            os.close(file.descriptor)

    def batches(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("*.batch"))

    def read(self, batch: Path) -> list[str]:
        try:
            # Its writer has not vouched for a last line that has no end.
            return batch.read_text("ascii", "replace").rpartition("\n")[0].split()
        except FileNotFoundError:  # another process has delivered it
            return []

    def keep_only(self, batch: Path, sealed: list[str]) -> None:
        if sealed:
            _write(batch, sealed)
        else:
            with suppress(FileNotFoundError):
                size = batch.stat().st_size
                batch.unlink()
                self._size = max(0, self._size - size)

    def set_aside(self, sealed: list[str]) -> None:
        """Named for their content, so that two processes that are refused the same entries keep one copy."""
        _write(self.folder / f"{sha256(''.join(sealed).encode()).hexdigest()[:20]}.refused", sealed)

    def _measure(self) -> int:
        total = 0
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                total += status.st_size
                if path.suffix == ".partial" and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                    path.unlink()
        return total


def cached_key(top: Path, connection: Connection) -> X25519PublicKey | None:
    try:
        return envelopes.parse_key(_key_file(top, connection).read_text("ascii", "replace"))
    except (OSError, UsageError):
        return None


def cache_key(top: Path, connection: Connection, key: X25519PublicKey) -> None:
    with suppress(OSError):  # a spool that cannot be written is reported when it is needed
        _write(_key_file(top, connection), [envelopes.key_text(key)])


def _key_file(top: Path, connection: Connection) -> Path:
    """A token belongs to one tenant of one ledger, so its key never changes."""
    return top / "keys" / sha256(f"capture key {connection.token}".encode()).hexdigest()[:32]


def _write(path: Path, lines: list[str]) -> None:
    _make_folders(path.parent)
    descriptor, scratch = tempfile.mkstemp(".partial", dir=path.parent)  # owner-only
    try:
        with os.fdopen(descriptor, "w", encoding="ascii", errors="replace") as file:
            file.write("\n".join(lines) + "\n")
            file.flush()
            os.fsync(descriptor)
        Path(scratch).replace(path)
    finally:
        Path(scratch).unlink(missing_ok=True)
    _sync(path.parent)


def _make_folders(folder: Path) -> None:
    for each in (folder.parent, folder):
        each.mkdir(mode=0o700, parents=True, exist_ok=True)


def _sync(path: Path) -> None:
    with suppress(OSError):  # it may have been delivered, and not every system can sync a folder
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
