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

from sourcekeep.api.settings.settings import LogTable

log = logging.getLogger("sourcekeep")
FIELDS: ContextVar[Mapping[str, str | None]] = ContextVar("fields")
_BACKLOG = 50_000  # lines
_BATCH_SECONDS = 0.02


@contextmanager
def context(**fields: str | None) -> Iterator[None]:
    token = FIELDS.set({name: value for name, value in fields.items() if value})
    try:
        yield
    finally:
        FIELDS.reset(token)


def request_id() -> str | None:
    return FIELDS.get({}).get("request_id")


@contextmanager
def logging_to_stderr(settings: LogTable) -> Iterator[None]:
    handler = _Handler(as_json=settings.format == "json" or not (settings.format or sys.stderr.isatty()))
    logging.getLogger().addHandler(handler)
    logging.captureWarnings(True)
    log.setLevel(settings.level.upper())  # other libraries stay at warnings: their lesser lines name URLs
    try:
        yield
    finally:
        logging.getLogger().removeHandler(handler)
        handler.finish()


class _Handler(logging.Handler):
    """Writes from a thread of its own, so that a slow reader of the log costs lines, and never stalls a request."""

    def __init__(self, *, as_json: bool):
        super().__init__()
        self._as_json, self._dropped = as_json, 0
        self._lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._writer = threading.Thread(target=self._write, daemon=True)
        self._writer.start()

    def emit(self, record: logging.LogRecord) -> None:
        if self._lines.qsize() >= _BACKLOG:
            self._dropped += 1
            return
        fields = {**FIELDS.get({}), **getattr(record, "fields", {})}
        if record.exc_info and record.exc_info[0]:
            fields |= {"error": record.exc_info[0].__name__, "stack": "".join(traceback.format_tb(record.exc_info[2]))}
        if self._dropped:
            fields["lines_dropped"], self._dropped = self._dropped, 0
        self._lines.put(self._line(record, fields))

    def finish(self) -> None:
        self._lines.put(b"")
        self._writer.join(2)

    def _line(self, record: logging.LogRecord, fields: dict[str, Any]) -> bytes:
        when = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        level, message = record.levelname.lower(), record.getMessage().encode(errors="replace").decode()
        if self._as_json:
            line = {"time": when, "level": level, "logger": record.name, "message": message, **fields}
            return orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE)
        return " ".join([when, level, message, *(f"{name}={value}" for name, value in fields.items())]).encode() + b"\n"

    def _write(self) -> None:
        while True:
            lines = [self._lines.get(), *(self._lines.get() for _ in range(self._lines.qsize()))]
            data = b"".join(lines)
            with suppress(OSError):
                while data:
                    data = data[os.write(2, data) :]
            if not all(lines):
                return
            time.sleep(_BATCH_SECONDS)
