"""The log of a server or worker: one JSON object a line, with the id of the request or job that it belongs to."""

import logging
import os
import queue
import sys
import threading
import time
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

import orjson

from sourcekeep.api.settings.schema import LogTable

log = logging.getLogger("sourcekeep")

# What is added to every line that the current task or thread logs.
FIELDS: ContextVar[Mapping[str, str | None]] = ContextVar("fields")

_MAX_WAITING_LINES = 50_000
_SECONDS_BETWEEN_WRITES = 0.02
_SECONDS_TO_FINISH = 2
_STANDARD_ERROR = 2  # its file descriptor
_END = b""  # No line is empty, so this tells the writer to stop.


@contextmanager
def context(**fields: str | None) -> Iterator[None]:
    """Add these fields, in place of any others, to every line that is logged meanwhile. Empty ones are left out."""
    token = FIELDS.set({name: value for name, value in fields.items() if value})
    try:
        yield
    finally:
        FIELDS.reset(token)


def request_id() -> str | None:
    """Return the id of the request that is being served, if there is one."""
    return FIELDS.get({}).get("request_id")


@contextmanager
def logging_to_stderr(settings: LogTable) -> Iterator[None]:
    """Send the whole process's log, and its warnings, to standard error."""
    handler = _BackgroundHandler(as_json=_wants_json(settings))
    root = logging.getLogger()
    root.addHandler(handler)
    logging.captureWarnings(True)
    log.setLevel(settings.level.upper())  # Other libraries stay at warnings, since their lesser lines name URLs.
    try:
        yield
    finally:
        root.removeHandler(handler)
        handler.finish()


def _wants_json(settings: LogTable) -> bool:
    if settings.format:
        return settings.format == "json"
    return not sys.stderr.isatty()


class _BackgroundHandler(logging.Handler):
    """Writes from a thread of its own, so that a slow reader of the log costs lines, and never stalls a request."""

    def __init__(self, *, as_json: bool):
        super().__init__()
        self._as_json = as_json
        self._dropped = 0  # since the last line that was kept
        self._waiting: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write_until_end, daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._waiting.qsize() >= _MAX_WAITING_LINES:
            self._dropped += 1
            return
        fields = _fields_of(record)
        if self._dropped:
            fields["lines_dropped"] = self._dropped
            self._dropped = 0
        self._waiting.put(self._line(record, fields))

    def finish(self) -> None:
        """Write the lines that are waiting, unless the reader is too slow to take them."""
        self._waiting.put(_END)
        self._writer.join(_SECONDS_TO_FINISH)

    def _line(self, record: logging.LogRecord, fields: dict[str, Any]) -> bytes:
        created = datetime.fromtimestamp(record.created, UTC)
        timestamp = created.isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level = record.levelname.lower()
        message = record.getMessage().encode(errors="replace").decode()  # A lone surrogate could not be written.
        if self._as_json:
            line = {"time": timestamp, "level": level, "logger": record.name, "message": message, **fields}
            return orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE)
        pairs = [f"{name}={value}" for name, value in fields.items()]
        return " ".join([timestamp, level, message, *pairs]).encode() + b"\n"

    def _write_until_end(self) -> None:
        while True:
            lines = [self._waiting.get()]
            for _ in range(self._waiting.qsize()):
                lines.append(self._waiting.get())
            with suppress(OSError):
                _write_fully(b"".join(lines))
            if _END in lines:
                return
            time.sleep(_SECONDS_BETWEEN_WRITES)


def _fields_of(record: logging.LogRecord) -> dict[str, Any]:
    fields = {**FIELDS.get({}), **getattr(record, "fields", {})}
    if record.exc_info:
        error_type, _, stack = record.exc_info  # The error's own message may quote content.
        if error_type:
            fields["error"] = error_type.__name__
            fields["stack"] = "".join(traceback.format_tb(stack))
    return fields


def _write_fully(data: bytes) -> None:
    while data:
        written = os.write(_STANDARD_ERROR, data)
        data = data[written:]
