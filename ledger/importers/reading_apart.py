"""Read files in a second process, while this one records what was read before. It gives what files.Reader gives."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from sourcekeep.ledger.base import leases, second_process
from sourcekeep.ledger.base.second_process import Channel
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.files import Reader, Source
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

# The second process makes one parcel ahead, and then waits. So one should hold about a batch of the import.
_PARCEL_RECORDS = 10_000
_PARCEL_BYTES = 4 << 20

_as_tuple = attrgetter(*(record_field.name for record_field in fields(Record)))  # A record takes far longer to pickle.


@dataclass
class _Parcel:
    """The next records of a source, and all else that the reader has said meanwhile."""

    records: list[tuple[Any, ...] | Skipped] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    encodings: dict[str, str] = field(default_factory=dict)  # by the file's name
    passed_over: list[str] = field(default_factory=list)
    bytes_read: int = 0
    ends_source: bool = False
    ends_all: bool = False


class ReaderApart:
    """Stands for the Reader in a second process. Each source must be read to its end before the next is asked for."""

    def __init__(self, channel: Channel, options: Options):
        self._channel = channel
        self._options = options
        self._has_ended = False
        self.bytes_read = 0
        self.passed_over: list[str] = []

    def of_path(self, path: Path) -> Iterator[Source]:
        """Do as Reader.of_path does. It can be called once."""
        # The functions through which importers report back cannot be sent. The other side puts in its own.
        self._channel.send((path, replace(self._options, warn=_ignore, report_encoding=_ignore)))
        return self._sources()

    def _sources(self) -> Iterator[Source]:
        while not self._has_ended:
            yield self._next_source()

    def _next_source(self) -> Source:
        while True:
            parcel: _Parcel = self._channel.receive()
            self._take_note(parcel)
            for record in parcel.records:
                yield Record(*record) if isinstance(record, tuple) else record
            if parcel.ends_source:
                return

    def _take_note(self, parcel: _Parcel) -> None:
        for warning in parcel.warnings:
            self._options.warn(warning)
        for name, encoding in parcel.encodings.items():
            self._options.report_encoding(name, encoding)
        self.passed_over += parcel.passed_over
        self.bytes_read = parcel.bytes_read
        self._has_ended = parcel.ends_all


@contextmanager
def reader(options: Options) -> Iterator[ReaderApart]:
    """Yield a reader whose process runs until the block ends."""
    with second_process.running(_read, patience=leases.LONGEST_WAIT_SECONDS) as channel:
        yield ReaderApart(channel, options)


def _ignore(*report: str) -> None:
    pass


# In the second process


def _read(channel: Channel) -> None:
    path, options = channel.receive()
    _Sender(channel, options).send_all(path)


class _Sender:
    """Packs all that a Reader gives into parcels."""

    def __init__(self, channel: Channel, options: Options):
        self._channel = channel
        self._parcel = _Parcel()
        self._reader = Reader(replace(options, warn=self._warn, report_encoding=self._report_encoding))

    def send_all(self, path: Path) -> None:
        for source in self._reader.of_path(path):
            self._pack(source)
            self._send(ends_source=True)
        self._send(ends_source=True, ends_all=True)

    def _pack(self, source: Source) -> None:
        size = 0
        for record in source:
            records = self._parcel.records
            if isinstance(record, Skipped):
                records.append(record)
            else:
                records.append(_as_tuple(record))
                size += len(record.original)
            if len(records) >= _PARCEL_RECORDS or size >= _PARCEL_BYTES:
                self._send()
                size = 0

    def _send(self, *, ends_source: bool = False, ends_all: bool = False) -> None:
        parcel = self._parcel
        parcel.passed_over = self._reader.passed_over
        parcel.bytes_read = self._reader.bytes_read
        parcel.ends_source = ends_source
        parcel.ends_all = ends_all
        self._channel.send(parcel)
        self._parcel = _Parcel()
        self._reader.passed_over = []

    def _warn(self, text: str) -> None:
        self._parcel.warnings.append(text)

    def _report_encoding(self, name: str, encoding: str) -> None:
        self._parcel.encodings[name] = encoding
