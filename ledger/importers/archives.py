"""Open zip, tar and gzip, within limits. Nothing is unpacked to disk."""

import gzip
import io
import lzma
import re
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from sourcekeep.ledger.base.decoding import rejoin
from sourcekeep.ledger.importers.limits import OverLimit
from sourcekeep.results import Skipped

MAX_NESTING = 3
MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 64 << 30
MAX_RATIO = 800
RATIO_FREE_BYTES = 64 << 20
MAX_PIPED_ZIP_BYTES = 128 << 20  # a zip's index is at its end, so one that cannot seek is held in memory
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)
_ZIP_SIGNATURES = (b"PK\x03\x04", b"PK\x05\x06")
_ZIP_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)  # The library bounds one read of these, and of no other.
_ENCRYPTED_OR_PATCHED = 0x61  # among a zip entry's flags
_NUMBER = re.compile(r"([0-9]{1,18})")
_CLUTTER = re.compile(
    r"""(?:^|/)(?:
        \.git/ | __MACOSX/ | \._ | \.DS_Store$          # what Git and macOS leave behind
        | tool-results/                                 # Claude Code's tool output, which may be anything
        | paste-cache/                                  # its long pastes, which are read with their prompts
        | file[-_](?=[a-z]*[A-Z\d])[A-Za-z\d]{22,}      # ChatGPT's uploads, likewise
        | prod-mc-asset-server/                         # Grok's uploads, likewise
        | [^/]+\.trajectory\.jsonl(?:\.|$)              # OpenClaw's traces, which repeat its sessions
    )""",
    re.VERBOSE,
)


class ArchiveOverLimit(OverLimit):
    """An archive holds too many files, or unpacks to too many bytes."""

    def __init__(self, limit: str):
        super().__init__(f"the archive is over a limit ({limit}): unpack it, and import that")


@dataclass(frozen=True)
class Member:
    """A plain file: one from inside an archive, or one that was never packed."""

    name: str
    stream: IO[bytes]
    named: bool  # the user asked for this very file
    path: Path | None = None  # the file on this machine that it comes from, if it is in no zip or tar


def natural_order(name: str) -> list[str | int]:
    """Return a sort key in which numbers count as numbers, so that part 10 follows part 9.

    Claude Code's history.jsonl comes last, so that a prompt is recorded among the replies of its transcript.
    """
    key: list[str | int] = list(_NUMBER.split(name))
    key[1::2] = map(int, key[1::2])
    return [name.rpartition("/")[2] == "history.jsonl", *key]


def is_clutter(name: str) -> bool:
    """Return whether a path inside a folder or archive is one that is never opened."""
    return bool(_CLUTTER.search(name))


class _Metered(io.RawIOBase):
    """A stream that tells `count` the size of each read."""

    def __init__(self, stream: IO[bytes], count: Callable[[int], None], seekable: bool):
        self._stream = stream
        self._count = count
        self._seekable = seekable

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._seekable

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._stream.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        data = self._stream.read(len(buffer))
        buffer[: len(data)] = data
        self._count(len(data))
        return len(data)


class Unpacker:
    """Finds the plain files in one file. The limits count what really comes out, at every level together."""

    def __init__(self) -> None:
        self.bytes_read = 0
        self._bytes_unpacked = 0
        self._member_count = 0

    def members(self, stream: IO[bytes], name: str, named: bool) -> Iterator[Member | Skipped]:
        """Yield each plain file in a stream, or a skip for what cannot be unpacked. May raise OverLimit."""
        metered = _Metered(stream, self._count_read, stream.seekable())
        return self._open(io.BufferedReader(metered), name, named=named, depth=0)

    def _open(self, stream: IO[bytes], name: str, *, named: bool, depth: int) -> Iterator[Member | Skipped]:
        try:
            head = stream.read(512)
            is_zip = head.startswith(_ZIP_SIGNATURES)
            is_gzip = head.startswith(b"\x1f\x8b")
            is_tar = head[257:262] == b"ustar"
            if not (is_zip or is_gzip or is_tar):
                yield Member(name, rejoin(head, stream), named)
            elif depth >= MAX_NESTING:
                yield Skipped(name, f"it is an archive more than {MAX_NESTING} levels deep: unpack the outer ones")
            elif is_zip:
                if not stream.seekable():
                    stream = _read_into_memory(head, stream)
                yield from self._open_zip(stream, name, depth)
            elif is_gzip:
                inner = gzip.GzipFile(fileobj=rejoin(head, stream))
                unpacked = self._meter(inner, seekable=False)
                yield from self._open(unpacked, name, named=named, depth=depth + 1)
            else:
                yield from self._open_tar(rejoin(head, stream), name, depth)
        except DAMAGE:
            yield damaged(name)

    def _open_zip(self, stream: IO[bytes], name: str, depth: int) -> Iterator[Member | Skipped]:
        try:
            archive = zipfile.ZipFile(stream)
        except (ValueError, NotImplementedError, OSError):
            raise zipfile.BadZipFile from None
        if "[Content_Types].xml" in archive.namelist():
            yield Skipped(name, "it is an Office document: save a workbook as CSV")
            return
        self._count_members(len(archive.infolist()))

        files = [entry for entry in archive.infolist() if not entry.filename.endswith("/")]
        entries = [entry for entry in files if not is_clutter(entry.filename)]
        if depth:  # Inside another archive, each step backwards would unpack that one again.
            entries.sort(key=lambda entry: entry.header_offset)
        else:
            entries.sort(key=lambda entry: natural_order(entry.filename))

        # What the index admits is refused at once. What it hides is counted as it comes out.
        _check_size(
            unpacked=sum(entry.file_size for entry in entries),
            packed=sum(entry.compress_size for entry in entries),
        )
        for entry in entries:
            yield from self._open_zip_entry(archive, entry, f"{name}/{entry.filename}", depth)

    def _open_zip_entry(
        self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str, depth: int
    ) -> Iterator[Member | Skipped]:
        if entry.flag_bits & _ENCRYPTED_OR_PATCHED or entry.compress_type not in _ZIP_METHODS:
            yield Skipped(name, "it is encrypted, or packed by a method other than deflate: unpack the archive first")
            return
        try:
            inner = archive.open(entry)
        except (*DAMAGE, ValueError, OSError):
            yield damaged(name)
            return
        with inner:
            unpacked = self._meter(inner, seekable=True)
            yield from self._open(unpacked, name, named=False, depth=depth + 1)

    def _open_tar(self, stream: IO[bytes], name: str, depth: int) -> Iterator[Member | Skipped]:
        with tarfile.open(fileobj=stream, mode="r|", errors="replace") as archive:
            for entry in archive:
                self._count_members(1)
                if not entry.isfile() or is_clutter(entry.name):
                    continue
                unpacked = self._meter(archive.extractfile(entry), seekable=False)
                yield from self._open(unpacked, f"{name}/{entry.name}", named=False, depth=depth + 1)

    def _meter(self, stream: Any, *, seekable: bool) -> IO[bytes]:
        return io.BufferedReader(_Metered(stream, self._count_unpacked, seekable))

    def _count_read(self, size: int) -> None:
        self.bytes_read += size

    def _count_unpacked(self, size: int) -> None:
        self._bytes_unpacked += size
        _check_size(self._bytes_unpacked, self.bytes_read)

    def _count_members(self, number: int) -> None:
        self._member_count += number
        if self._member_count > MAX_MEMBERS:
            raise ArchiveOverLimit(f"it holds over {MAX_MEMBERS:,} files")


def _check_size(unpacked: int, packed: int) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        raise ArchiveOverLimit(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
    if unpacked > max(RATIO_FREE_BYTES, MAX_RATIO * packed):
        raise ArchiveOverLimit(f"it unpacks to over {MAX_RATIO} times its size")


def damaged(name: str) -> Skipped:
    """Return the skip for an archive that raised one of the errors in DAMAGE."""
    return Skipped(name, "the archive is damaged or cut short, so not all of it was read: copy or download it again")


def _read_into_memory(head: bytes, stream: IO[bytes]) -> IO[bytes]:
    copy = io.BytesIO()
    copy.write(head)
    while more := stream.read(1 << 20):
        copy.write(more)
        if copy.tell() > MAX_PIPED_ZIP_BYTES:
            raise OverLimit(f"a zip of over {MAX_PIPED_ZIP_BYTES >> 20} MiB can only be read as a file of its own")
    return copy
