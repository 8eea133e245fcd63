"""Record what has changed in one file, and say where to go on from next time."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import IO, NamedTuple

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.files import Reader, Source, printable
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.registry import TABLE_FORMATS
from sourcekeep.ledger.importers.watching import log_ends, resuming
from sourcekeep.ledger.importers.watching.log_rules import RULES
from sourcekeep.ledger.ingest.bookmarks import Bookmark, Position
from sourcekeep.ledger.ingest.ingest import Ingest

_REST_SECONDS = 60
_TABLE_SUFFIXES = (".csv", ".tsv", ".txt")


class ChangedFile(NamedTuple):
    """A file as it was just before it was opened."""

    path: Path
    named: bool  # The user asked for this very file, and not for its folder.
    stamp: bytes
    size: int
    still_seconds: float  # since it was last written

    @property
    def is_at_rest(self) -> bool:
        """Whether it has been still for so long that nothing in it need wait for more."""
        return self.still_seconds >= _REST_SECONDS


class ChangeReader:
    """Reads changed files into one import. `progress` is called after each batch of events."""

    def __init__(self, job: Ingest, options: Options, digest: Callable[[bytes], bytes], progress: Callable[[], None]):
        self._job = job
        self._options = replace(
            options, will_read_again=self._wait_if_growing, with_former_reading=job.needs_former_reading
        )
        self._digest = digest
        self._progress = progress
        # These are about the file that is being read.
        self._may_grow = False
        self._waits = False
        self._format = ""
        self._last = b""

    def read(self, file: ChangedFile, earlier: Bookmark | None) -> Bookmark:
        """Record what is new in a file, and return its next bookmark. Raises OSError if it cannot be opened."""
        self._may_grow = not file.is_at_rest
        with file.path.open("rb") as stream:
            if log_ends.is_log(stream, file.path.name):
                return self._read_log(file, stream, earlier)
            self._waits = False
            is_readable = self._read_whole(file, self._without_unfinished_row(file, stream))
        return Bookmark(file.stamp, is_unreadable=not is_readable, waits=self._waits)

    def _read_log(self, file: ChangedFile, stream: IO[bytes], earlier: Bookmark | None) -> Bookmark:
        end = log_ends.end_of_log(stream, file.size)
        start = _start_of_new_lines(file, earlier)
        # This comes first, in case the log is rewritten meanwhile.
        old_digest, digest = map(self._digest, log_ends.hashes_up_to(stream, start.end if start else 0, end))
        if start and start.digest != old_digest:  # What was read has changed since.
            start = None
        if earlier and start and self._read_new_lines(file, stream, start, end):
            is_readable = not earlier.is_unreadable
        else:
            self._waits = False
            is_readable = self._read_whole(file, log_ends.up_to(stream, end))

        if self._waits:  # The lines that wait must be read again, and until then the log may seem to lack its words.
            return Bookmark(file.stamp, bool(earlier and earlier.is_unreadable), waits=True, position=start)
        position = Position(self._format, end, file.size, digest, self._last) if self._format in RULES else None
        return Bookmark(file.stamp, is_unreadable=not is_readable, position=position)

    def _read_new_lines(self, file: ChangedFile, stream: IO[bytes], start: Position, end: int) -> bool:
        """Record a log's new lines, and return False if they cannot be understood without all the others."""
        self._waits = False
        self._format = start.format
        self._last = start.last
        if end == start.end:
            return True
        log = resuming.Log(
            stream,
            printable(file.path),
            RULES[start.format],
            old_end=start.end,
            new_end=end,
            was_last=lambda record: self._digest(_describe(record)) == start.last,
        )
        resumed = resuming.read_new_lines(log, self._options)
        if resumed is None:
            return False
        self._last = self._digest(_describe(resumed.last))
        events_before = self._job.report.events
        is_readable = self._record(iter(resumed.records))
        if log.rules.ends_opening is None:
            return is_readable
        # A session's record may clash with an id, or pass for another file's turn, only for want of the lines above.
        return self._job.report.events - events_before == len(resumed.records)

    def _read_whole(self, file: ChangedFile, stream: IO[bytes]) -> bool:
        """Record a file as an import would, and return whether all of it was readable."""
        self._format = ""
        sources = Reader(self._options).of_stream(stream, printable(file.path), file.named, file.path)
        outcomes = [self._record(self._noting_last(source)) for source in sources]
        return all(outcomes)

    def _record(self, source: Source) -> bool:
        unreadable_before = self._job.report.unreadable
        self._job.add(source, self._progress)
        return self._job.report.unreadable == unreadable_before

    def _noting_last(self, source: Source) -> Source:
        description = b""
        for record in source:
            if isinstance(record, Record):
                description = _describe(record)  # The ledger may change the record.
                self._format = record.format if record.id and not record.generated else ""
            yield record
        self._last = self._digest(description)

    def _without_unfinished_row(self, file: ChangedFile, stream: IO[bytes]) -> IO[bytes]:
        """Return the file's stream. Nothing shows that a table's row is whole but a line break, or the time."""
        is_table = self._options.format in TABLE_FORMATS or file.path.suffix.lower() in _TABLE_SUFFIXES
        if is_table:
            end = log_ends.start_of_last_line(stream, file.size)
            last_row = log_ends.read_between(stream, end, min(file.size, end + 2))
            if last_row.strip(b"\0") and self._wait_if_growing():
                is_utf16 = end > 0 and log_ends.read_between(stream, 0, 2) == b"\xff\xfe"
                return log_ends.up_to(stream, end + is_utf16)  # There a zero follows the line break.
            return log_ends.up_to(stream, file.size)
        stream.seek(0)
        return stream

    def _wait_if_growing(self) -> bool:
        """Return whether the end of the file may be left for later, and if so see that there is a later."""
        self._waits = self._may_grow
        return self._waits


def _start_of_new_lines(file: ChangedFile, earlier: Bookmark | None) -> Position | None:
    """Return where the last reading stopped, if the log is of a kind that can be resumed, and has grown since."""
    position = earlier.position if earlier else None
    if position is None or position.format not in RULES or file.size <= position.size:
        return None
    return position


def _describe(record: Record) -> bytes:
    """Return all that an importer may have worked out for a record from lines far above it. Its text is left out."""
    lineage = (record.origin.shared_id, record.origin.histories) if record.origin else None
    return ascii((record.subject, record.history, record.id, record.best_time, record.branch, lineage)).encode()
