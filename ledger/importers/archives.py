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
from typing import IO, Any

from sourcekeep.ledger.base.decoding import rejoin
from sourcekeep.ledger.histories.events import Skip
from sourcekeep.ledger.importers.limits import OverLimit

MAX_NESTING = 3
MAX_MEMBERS = 100_000
MAX_UNPACKED_BYTES = 64 << 30
MAX_RATIO = 800
RATIO_FREE_BYTES = 64 << 20
MAX_PIPED_ZIP_BYTES = 128 << 20  # a zip's index is at its end, so one that cannot seek is held in memory
DAMAGE = (zipfile.BadZipFile, tarfile.TarError, gzip.BadGzipFile, zlib.error, lzma.LZMAError, EOFError)
_ZIP = (b"PK\x03\x04", b"PK\x05\x06")


class ArchiveOverLimit(OverLimit):
    def __init__(self, limit: str):
        super().__init__(f"the archive is over a limit ({limit}): unpack it, and import that")


@dataclass(frozen=True)
class Member:
    name: str
    stream: IO[bytes]
    named: bool  # the user asked for this very file


def in_order(name: str) -> list[str | int]:
    """Numbers count as numbers, so that part 10 follows part 9."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"([0-9]{1,18})", name))]


def is_clutter(name: str) -> bool:
    """What Git and macOS leave behind, and ChatGPT's uploads and Claude Code's tool output, which may be anything."""
    return bool(
        re.search(
            r"(?:^|/)(?:\.git/|__MACOSX/|tool-results/|\._|\.DS_Store$|file[-_](?=[a-z]*[A-Z\d])[A-Za-z\d]{22,})", name
        )
    )


class _Metered(io.RawIOBase):
    def __init__(self, stream: IO[bytes], count: Callable[[int], None], seekable: bool):
        self._stream, self._count, self._seekable = stream, count, seekable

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
    """The plain files in one file. The limits count what really comes out, at every level together."""

    def __init__(self) -> None:
        self.bytes_read = self._unpacked = self._members = 0

    def members(self, stream: IO[bytes], name: str, named: bool) -> Iterator[Member | Skip]:
        return self._open(io.BufferedReader(_Metered(stream, self._count_read, stream.seekable())), name, named, 0)

    def _open(self, stream: IO[bytes], name: str, named: bool, depth: int) -> Iterator[Member | Skip]:
        try:
            head = stream.read(512)
            is_zip, is_gzip, is_tar = head.startswith(_ZIP), head.startswith(b"\x1f\x8b"), head[257:262] == b"ustar"
            if not (is_zip or is_gzip or is_tar):
                yield Member(name, rejoin(head, stream), named)
            elif depth >= MAX_NESTING:
                yield Skip(name, f"it is an archive more than {MAX_NESTING} levels deep: unpack the outer ones")
            elif is_zip:
                yield from self._zip(stream if stream.seekable() else _held(head, stream), name, depth)
            elif is_gzip:
                unpacked = self._metered(gzip.GzipFile(fileobj=rejoin(head, stream)), seekable=False)
                yield from self._open(unpacked, name, named, depth + 1)
            else:
                yield from self._tar(rejoin(head, stream), name, depth)
        except DAMAGE:
            yield damaged(name)

    def _zip(self, stream: IO[bytes], name: str, depth: int) -> Iterator[Member | Skip]:
        try:
            archive = zipfile.ZipFile(stream)
        except (ValueError, NotImplementedError, OSError):
            raise zipfile.BadZipFile from None
        if "[Content_Types].xml" in archive.namelist():
            yield Skip(name, "it is an Office document: save a workbook as CSV")
            return
        self._count_members(len(archive.infolist()))
        # Inside another archive, each step backwards would unpack that one again.
        entries = sorted(
            archive.infolist(), key=lambda each: [each.header_offset] if depth else in_order(each.filename)
        )
        entries = [entry for entry in entries if not entry.filename.endswith("/") and not is_clutter(entry.filename)]
        # What the index admits is refused at once. What it hides is counted as it comes out.
        _check_size(sum(entry.file_size for entry in entries), sum(entry.compress_size for entry in entries))
        for entry in entries:
            yield from self._zipped(archive, entry, f"{name}/{entry.filename}", depth)

    def _zipped(
        self, archive: zipfile.ZipFile, entry: zipfile.ZipInfo, name: str, depth: int
    ) -> Iterator[Member | Skip]:
        # The library bounds what one read of these two can give, and not of the other methods.
        if entry.flag_bits & 0x61 or entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            yield Skip(name, "it is encrypted, or packed by a method other than deflate: unpack the archive first")
            return
        try:
            inner = archive.open(entry)
        except (*DAMAGE, ValueError, OSError):
            yield damaged(name)
            return
        with inner:
            yield from self._open(self._metered(inner, seekable=True), name, False, depth + 1)

    def _tar(self, stream: IO[bytes], name: str, depth: int) -> Iterator[Member | Skip]:
        with tarfile.open(fileobj=stream, mode="r|", errors="replace") as archive:
            for entry in archive:
                self._count_members(1)
                if entry.isfile() and not is_clutter(entry.name) and (inner := archive.extractfile(entry)):
                    yield from self._open(
                        self._metered(inner, seekable=False), f"{name}/{entry.name}", False, depth + 1
                    )

    def _metered(self, stream: Any, seekable: bool) -> IO[bytes]:
        return io.BufferedReader(_Metered(stream, self._count_unpacked, seekable))

    def _count_read(self, size: int) -> None:
        self.bytes_read += size

    def _count_unpacked(self, size: int) -> None:
        self._unpacked += size
        _check_size(self._unpacked, self.bytes_read)

    def _count_members(self, number: int) -> None:
        self._members += number
        if self._members > MAX_MEMBERS:
            raise ArchiveOverLimit(f"it holds over {MAX_MEMBERS:,} files")


def _check_size(unpacked: int, packed: int) -> None:
    if unpacked > MAX_UNPACKED_BYTES:
        raise ArchiveOverLimit(f"it unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB")
    if unpacked > max(RATIO_FREE_BYTES, MAX_RATIO * packed):
        raise ArchiveOverLimit(f"it unpacks to over {MAX_RATIO} times its size")


def damaged(name: str) -> Skip:
    return Skip(name, "the archive is damaged or cut short, so not all of it was read: copy or download it again")


def _held(head: bytes, stream: IO[bytes]) -> IO[bytes]:
    held = io.BytesIO()
    held.write(head)
    while more := stream.read(1 << 20):
        held.write(more)
        if held.tell() > MAX_PIPED_ZIP_BYTES:
            raise OverLimit(f"a zip of over {MAX_PIPED_ZIP_BYTES >> 20} MiB can only be read as a file of its own")
    return held
