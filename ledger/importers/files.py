"""Find the histories in what a user names: a file, an archive, a folder or a pipe."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import archives, formats, limits
from sourcekeep.ledger.importers.archives import Member, Unpacker
from sourcekeep.ledger.importers.options import Options

Source = Iterator[Record | Skip]  # one plain file: repeats within it are kept, and repeats of another are duplicates


def read_file(stream: IO[bytes], name: str, subject: str | None, format: str | None = None) -> Source:
    for source in Reader(Options(subject, format)).of_stream(stream, name):
        yield from source


class Reader:
    """Each source must be read to its end before the next is asked for."""

    def __init__(self, options: Options):
        self._options, self._unpacker, self._earlier_bytes = options, Unpacker(), 0
        self._stopped = False
        self.passed_over: list[str] = []

    @property
    def bytes_read(self) -> int:
        return self._earlier_bytes + self._unpacker.bytes_read

    def of_path(self, path: Path) -> Iterator[Source]:
        named, problems = not path.is_dir(), list[OSError]()
        for file in [path] if named else files_in(path, problems):
            try:
                stream = file.open("rb")
            except OSError as error:
                problems.append(error)
                continue
            with stream:
                yield from self.of_stream(stream, _printable(file), named)
        yield iter([Skip(_printable(error.filename), f"it cannot be opened ({error.strerror})") for error in problems])

    def of_stream(self, stream: IO[bytes], name: str, named: bool = True) -> Iterator[Source]:
        self._earlier_bytes, self._unpacker, self._stopped = self.bytes_read, Unpacker(), False
        try:
            for member in self._unpacker.members(stream, name, named):
                yield iter([member]) if isinstance(member, Skip) else self._records(member)
                if self._stopped:
                    return
        except limits.OverLimit as error:
            yield iter([_over_limit(name, error)])

    def _records(self, member: Member) -> Source:
        try:
            records = formats.read(member.stream, member.name, self._options, member.named)
            if (first := next(records, None)) is None:
                self._options.warn(f"{member.name} holds no events.")
                return
            yield first
            yield from _while_readable(records)
        except formats.NotHistory as error:
            if not member.named and error.bystander:
                self.passed_over.append(member.name)
            elif not member.named and error.derived:
                self._options.warn(f"{member.name} was passed over: {error}.")
            else:
                yield Skip(member.name, str(error))
        except limits.MostlyUnreadable as error:
            # The list of skips is full by now, so one more would not be seen.
            self._stopped = True
            self._options.warn(f"{member.name}: the rest was not read, because {error}.")
        except limits.OverLimit as error:
            self._stopped = True
            yield _over_limit(member.name, error)
        except archives.DAMAGE:
            yield archives.damaged(member.name)


def _while_readable(records: Source) -> Source:
    """Pass on a file's records and skips. Raises MostlyUnreadable once it gives nothing but skips."""
    in_a_row = 0
    for record in records:
        if isinstance(record, Skip) and not record.by_policy:
            in_a_row += 1
            limits.check_unreadable(in_a_row)
        else:
            in_a_row = 0
        yield record


def files_in(folder: Path, problems: list[OSError]) -> list[Path]:
    """In a stable order. Links to folders are not followed, and pipes and devices are left alone."""
    found = (Path(top, name) for top, _, names in os.walk(folder, onerror=problems.append) for name in names)
    wanted = (path for path in found if not archives.is_clutter(path.relative_to(folder).as_posix()))
    return sorted(filter(os.path.isfile, wanted), key=lambda path: (archives.in_order(str(path)), path))


def _printable(path: str | Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _over_limit(name: str, error: Exception) -> Skip:
    return Skip(name, f"the rest was not read, because {error}")
