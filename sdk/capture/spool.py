"""Sealed entries on disk: a folder for each key, a file for each batch, a line for each entry.

An entry is appended to its process's `.open` file as it is captured, so it outlives that process however it ends.
Whoever sends first renames such files to `.batch`. A writer that finds its file renamed writes its entry to a new one.

Processes share a spool without locks. A line is removed only once the server has answered for it, and the server
ignores what it has already. So the worst that a race can do is send an entry twice.
"""

import math
import os
import secrets
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PublicKey

from sourcekeep.capture import envelopes
from sourcekeep.client.connection import Connection
from sourcekeep.errors import UsageError

BATCH_ENTRIES = 1000
BATCH_BYTES = 768 << 10  # under the 1 MiB that proxies commonly allow
_MEASURE_SECONDS = 10  # between measurements of the folder, which other processes fill and empty too
_NEWEST_BATCHES_SYNCED = 4  # They may have been claimed before they reached the disk.
_ABANDONED_SECONDS = 3600  # A `.partial` file of this age was left by a process that died.


@dataclass
class _OpenFile:
    path: Path
    descriptor: int
    entries: int = 0
    size: int = 0


class Spool:
    """The folder under `root` for entries that are sealed to one key. It is safe to share between threads."""

    def __init__(self, root: Path, key: X25519PublicKey, max_bytes: int):
        self.key = key
        self.folder = root / sha256(key.public_bytes_raw()).hexdigest()[:16]
        self._max_bytes = max_bytes
        self._size = 0
        self._measured_at = -math.inf
        self._last_file_number = 0
        self._open_file: _OpenFile | None = None
        self._write_lock = threading.Lock()

    def add(self, sealed: str) -> None:
        """Append an entry, or raise OSError. It now outlives the process, and after `sync` a loss of power too."""
        line = sealed.encode() + b"\n"
        with self._write_lock:
            if time.monotonic() - self._measured_at > _MEASURE_SECONDS:
                self._size = self._measure_and_tidy()
                self._measured_at = time.monotonic()
            if self._size + len(line) > self._max_bytes:
                raise OSError(0, "it has reached max_spool_bytes")
            while not self._append(line):
                self._close_file()
            self._size += len(line)

    def sync(self) -> None:
        """Wait until what was added is on the disk. Entries can be added meanwhile."""
        open_files = list(self.folder.glob("*.open"))
        newest_batches = self._list_batches()[-_NEWEST_BATCHES_SYNCED:]
        for path in [*open_files, *newest_batches, self.folder]:
            _sync(path)

    def close(self) -> None:
        """Close this process's open file. A later entry begins a new one."""
        with self._write_lock:
            self._close_file()

    def claim(self) -> list[Path]:
        """Turn every process's open file into a batch, and list all the batches, the oldest first."""
        with self._write_lock:  # Otherwise an entry that this process is writing could be sent, and counted, twice.
            for path in self.folder.glob("*.open"):
                with suppress(OSError):  # Another process has claimed it or, on Windows, is still writing to it.
                    path.rename(path.with_suffix(".batch"))
        return self._list_batches()

    def other_keys_have_entries(self) -> bool:
        """Return whether entries wait in any other folder under the same root."""
        root = self.folder.parent
        waiting = chain(root.glob("*/*.open"), root.glob("*/*.batch"))
        return any(path.parent != self.folder for path in waiting)

    def take_over(self, other: "Spool") -> None:
        """Move another spool's batches here. Their names keep them in the order of their capture."""
        for batch in other.claim():
            _make_folders(self.folder)
            with suppress(FileNotFoundError):  # Another process has delivered it, or taken it over.
                batch.rename(self.folder / batch.name)

    def read(self, batch: Path) -> list[str]:
        """Return a batch's sealed entries. There are none if another process has delivered it."""
        try:
            text = batch.read_text("ascii", errors="replace")
        except FileNotFoundError:
            return []
        # Its writer has not vouched for a last line that has no end.
        whole_lines, _, _ = text.rpartition("\n")
        return whole_lines.split()

    def rewrite(self, batch: Path, entries: list[str]) -> None:
        """Make a batch hold just these entries, in one step. With none, delete it."""
        if entries:
            _write_atomically(batch, entries)
        else:
            self.delete(batch)

    def delete(self, batch: Path) -> None:
        """Delete a batch, unless another process has done so."""
        with suppress(FileNotFoundError):
            size = batch.stat().st_size
            batch.unlink()
            self._size = max(0, self._size - size)

    def set_aside(self, entries: list[str]) -> None:
        """Write entries to a `.refused` file, which is not sent.

        It is named for its content, so that two processes that are refused the same entries keep one copy.
        """
        content_hash = sha256("".join(entries).encode()).hexdigest()[:20]
        _write_atomically(self.folder / f"{content_hash}.refused", entries)

    def _append(self, line: bytes) -> bool:
        """Write a line to the open file. Return False if it must go to a new file instead."""
        if self._open_file is None:
            self._open_file = self._create_file()
        file = self._open_file
        full = file.entries >= BATCH_ENTRIES or file.size + len(line) > BATCH_BYTES
        if file.entries and (full or not file.path.exists()):
            return False
        try:
            written = 0
            while written < len(line):
                written += os.write(file.descriptor, line[written:])
        except OSError:
            self._close_file()  # The half line must stay the last.
            raise
        file.entries += 1
        file.size += len(line)
        # If the file is gone, it was claimed meanwhile, and may have been read without this line.
        return file.path.exists()

    def _create_file(self) -> _OpenFile:
        _make_folders(self.folder)
        # Names keep their order even if the clock is set back.
        self._last_file_number = max(self._last_file_number + 1, time.time_ns())
        path = self.folder / f"{self._last_file_number:020}-{secrets.token_hex(6)}.open"
        flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_EXCL
        return _OpenFile(path, descriptor=os.open(path, flags, 0o600))

    def _close_file(self) -> None:
        if file := self._open_file:
            self._open_file = None
            os.close(file.descriptor)

    def _list_batches(self) -> list[Path]:
        return sorted(self.folder.glob("*.batch"))

    def _measure_and_tidy(self) -> int:
        """Return the folder's size in bytes, and delete abandoned `.partial` files on the way."""
        total = 0
        for path in self.folder.glob("*"):
            with suppress(FileNotFoundError):
                status = path.stat()
                total += status.st_size
                age = time.time() - status.st_mtime
                if path.suffix == ".partial" and age > _ABANDONED_SECONDS:
                    path.unlink()
        return total


def cached_key(root: Path, connection: Connection) -> X25519PublicKey | None:
    """Return the tenant's key, if a process with this token has cached it."""
    try:
        text = _key_file(root, connection).read_text("ascii", errors="replace")
        return envelopes.parse_key(text)
    except (OSError, UsageError):
        return None


def cache_key(root: Path, connection: Connection, key: X25519PublicKey) -> None:
    """Keep the tenant's key for later processes with this token, if the spool can be written."""
    with suppress(OSError):  # A spool that cannot be written is reported when it is needed.
        _write_atomically(_key_file(root, connection), [envelopes.key_text(key)])


def _key_file(root: Path, connection: Connection) -> Path:
    """A token belongs to one tenant of one ledger, and the server takes every key that the tenant has had."""
    token_hash = sha256(f"capture key {connection.token}".encode()).hexdigest()[:32]
    return root / "keys" / token_hash


def _write_atomically(path: Path, lines: list[str]) -> None:
    _make_folders(path.parent)
    descriptor, name = tempfile.mkstemp(".partial", dir=path.parent)  # Only its owner can read it.
    partial = Path(name)
    try:
        with os.fdopen(descriptor, "w", encoding="ascii", errors="replace") as file:
            file.write("\n".join(lines) + "\n")
            file.flush()
            os.fsync(descriptor)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
    _sync(path.parent)


def _make_folders(folder: Path) -> None:
    """Make a folder and the spool's root above it. mkdir would not give a parent the owner-only mode."""
    folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)


def _sync(path: Path) -> None:
    with suppress(OSError):  # It may have been delivered, and not every system can sync a folder.
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
