"""Find the histories in what a user names: a file, an archive, a folder or a pipe."""

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import archives, detection, limits
from sourcekeep.ledger.importers.archives import Member, Unpacker
from sourcekeep.ledger.importers.json_reading import Misread
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.registry import load_registry
from sourcekeep.results import Skipped

# The records of one plain file. Repeats within it are kept, and repeats of another file's are duplicates.
Source = Iterator[Record | Skipped]


def read_file(stream: IO[bytes], name: str, subject: str | None, format: str | None = None) -> Source:
    """Yield all the records of a file or archive as one source, with no other options."""
    reader = Reader(Options(subject=subject, format=format))
    for source in reader.of_stream(stream, name):
        yield from source


class Reader:
    """Turns paths and streams into sources. Each source must be read to its end before the next is asked for."""

    def __init__(self, options: Options):
        """Warn of each plug-in that did not load. Raises UsageError if the options name an unknown format."""
        self._options = options
        self._registry = load_registry()
        self._unpacker = Unpacker()
        self._earlier_bytes = 0
        self._over_limit = False
        self.passed_over: list[str] = []  # the files in folders and archives that are surely no transcripts

        if options.format is not None:
            self._registry.require(options.format)
        for failure in self._registry.failures:
            options.warn(str(failure))

    @property
    def bytes_read(self) -> int:
        """Return how many bytes have been read so far, counted before they are unpacked."""
        return self._earlier_bytes + self._unpacker.bytes_read

    def of_path(self, path: Path) -> Iterator[Source]:
        """Yield a source for each plain file at or under `path`, and a last one that names what cannot be opened."""
        errors: list[OSError] = []
        named = not path.is_dir()
        files = [path] if named else files_in(path, errors)
        for file in files:
            try:
                stream = file.open("rb")
            except OSError as error:
                errors.append(error)
                continue
            with stream:
                yield from self.of_stream(stream, printable(file), named, file)
        yield map(_unopened, errors)

    def of_stream(self, stream: IO[bytes], name: str, named: bool = True, path: Path | None = None) -> Iterator[Source]:
        """Yield a source for each plain file in a stream. `named` says that the user asked for this very file."""
        self._earlier_bytes = self.bytes_read
        self._unpacker = Unpacker()
        self._over_limit = False
        try:
            for member in self._unpacker.members(stream, name, named):
                if isinstance(member, Skipped):
                    yield iter([member])
                elif member.name == name:
                    yield self._read_member(replace(member, path=path))
                else:
                    yield self._read_member(member)
                if self._over_limit:
                    return
        except limits.OverLimit as error:
            yield iter([_rest_unread(name, error)])

    def _read_member(self, member: Member) -> Source:
        try:
            records = detection.read(member, self._options, self._registry)
            first = next(records, None)
            if first is None:
                self._options.warn(f"{member.name} holds no events.")
                return
            yield first
            yield from _while_readable(records)
        except detection.NotHistory as error:
            if error.bystander:
                self.passed_over.append(member.name)
            elif error.derived and not member.named:
                self._options.warn(f"{member.name} was passed over: {error}.")
            else:
                yield Skipped(member.name, str(error))
        except Misread as error:
            yield Skipped(member.name, str(error))
        except limits.MostlyUnreadable as error:
            self._over_limit = True
            # The list of skips is full by now, so one more would not be seen.
            self._options.warn(f"{member.name}: the rest was not read, because {error}.")
        except limits.OverLimit as error:
            self._over_limit = True
            yield _rest_unread(member.name, error)
        except archives.DAMAGE:
            yield archives.damaged(member.name)


def _while_readable(records: Source) -> Source:
    """Pass on a file's records and skips. Raises MostlyUnreadable once it gives nothing but skips."""
    in_a_row = 0
    for record in records:
        if isinstance(record, Skipped) and not record.by_policy:
            in_a_row += 1
            limits.check_unreadable(in_a_row)
        else:
            in_a_row = 0
        yield record


def files_in(folder: Path, problems: list[OSError]) -> list[Path]:
    """Return the files under a folder in a stable order, and add to `problems` what cannot be listed.

    Links to folders are not followed, and pipes and devices are left alone.
    """
    files = []
    for parent, _, names in os.walk(folder, onerror=problems.append):
        for name in names:
            path = Path(parent, name)
            if archives.is_clutter(path.relative_to(folder).as_posix()):
                continue
            if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises if the folder may not be searched)
                files.append(path)
    return sorted(files, key=lambda path: (archives.natural_order(str(path)), path))


def printable(path: str | Path) -> str:
    """Return a path as messages show it, even if it is not Unicode."""
    return os.fsencode(path).decode(errors="replace")


def _unopened(error: OSError) -> Skipped:
    return Skipped(printable(error.filename), f"it cannot be opened ({error.strerror})")


def _rest_unread(name: str, error: limits.OverLimit) -> Skipped:
    return Skipped(name, f"the rest was not read, because {error}")
