"""Run a plug-in, or another format that reads bytes, and check what it yields as a native file's lines are checked.

The message of a plug-in's exception may quote the file, so only the exception's type is ever shown.
"""

import io
from collections.abc import Iterable, Iterator
from typing import IO, Any

import orjson

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.importers.format_types import StreamFormat
from sourcekeep.ledger.importers.json_cutting import MAX_VALUE_BYTES
from sourcekeep.ledger.importers.json_values import Value, parse_value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.plugins import PLUGIN_ERRORS
from sourcekeep.results import Skipped


def detects(format: StreamFormat, head: bytes, options: Options) -> bool:
    """Return whether the format claims a file. If its `detect` raises, warn and take that for a no."""
    try:
        return bool(format.detect(head))
    except PLUGIN_ERRORS as error:
        options.warn(f"In {format.label}, detect() raised {type(error).__name__}, which was taken for a no.")
        return False


def read_values(format: StreamFormat, stream: IO[bytes], name: str) -> Iterator[Value | Skipped]:
    """Yield the events that the format reads from a file, and a skip for each that is malformed."""
    watched = _WatchedStream(stream)
    try:
        for number, event in enumerate(format.read(io.BufferedReader(watched)), 1):
            if watched.error:
                break
            yield _to_value(event, where=f"{name}: event {number} from {format.label}")
    except PLUGIN_ERRORS as error:
        if not watched.error:
            yield Skipped(name, f"the rest was not read, because {format.label} raised {type(error).__name__}")
    if watched.error:
        raise watched.error


def to_records(format: StreamFormat, values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Make records of the format's events, by the rules of the native format."""
    for record in native.read(values, options):
        if isinstance(record, Record):
            record.format = format.name
        yield record


def _to_value(event: object, where: str) -> Value | Skipped:
    if not isinstance(event, dict):
        return Skipped(where, f"it must be a dict, and is of the type {type(event).__name__}")
    try:
        # The copy frees orjson's working buffer, which is many times the size of an event.
        line = bytes(memoryview(orjson.dumps(event)))
    except TypeError:
        return Skipped(where, "it cannot be written as JSON")
    if len(line) > MAX_VALUE_BYTES:
        return Skipped(where, f"it is over {MAX_VALUE_BYTES >> 20} MiB")
    return parse_value(line, where)


class _WatchedStream(io.RawIOBase):
    """Remembers why a read failed, so that a plug-in cannot hide a limit or a damaged archive by catching the error."""

    def __init__(self, stream: IO[bytes]):
        self._stream = stream
        self.error: Exception | None = None

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            data = self._stream.read(len(buffer))
        except Exception as error:
            self.error = error
            raise
        buffer[: len(data)] = data
        return len(data)
