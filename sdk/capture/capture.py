"""Capture: record events from inside an agent, without making it fail, or wait for a server or a disk."""

import os
import threading
import uuid
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from time import time as _now  # `time` is also a field of an event
from typing import Any, Self

import platformdirs

from sourcekeep.capture import envelopes
from sourcekeep.capture.outbox import OutboxSettings
from sourcekeep.capture.recorder import CLOSE_SECONDS, Recorder, as_name
from sourcekeep.client.connection import Connection
from sourcekeep.errors import SourcekeepError
from sourcekeep.results import CaptureStats

_shared: dict[Connection, "Capture"] = {}
_shared_lock = threading.Lock()


class Capture:
    """Sends events in the background. Each gets its id and time here, so that sending it again adds nothing.

    The first four arguments default to SOURCEKEEP_URL, SOURCEKEEP_TOKEN, SOURCEKEEP_SPOOL and SOURCEKEEP_CAPTURE_KEY.
    Only the constructor raises. Later failures go to the logger `sourcekeep`, and are counted in `stats`.
    """

    def __init__(
        self,
        url: str | None = None,
        token: str | None = None,
        *,
        spool: str | os.PathLike[str] | None = None,
        key: str | None = None,
        retention: str | None = None,
        erase_at_once: bool = False,
        max_buffer_bytes: int = 64 << 20,
        max_spool_bytes: int = 1 << 30,
    ):
        folder = spool or os.environ.get("SOURCEKEEP_SPOOL") or platformdirs.user_state_path("sourcekeep-spool")
        key_text = key or os.environ.get("SOURCEKEEP_CAPTURE_KEY")
        connection = Connection.resolve(url, token)
        public_key = None
        if key_text:
            public_key = envelopes.parse_key(key_text)
        settings = OutboxSettings(
            connection=connection,
            folder=Path(folder).expanduser().absolute(),
            key=public_key,
            max_buffer_bytes=max_buffer_bytes,
            max_spool_bytes=max_spool_bytes,
        )
        self._retention = retention
        self._recorder = Recorder(settings, erase_at_once=erase_at_once)

    def record(
        self,
        text: str,
        *,
        subject: str,
        history: str | None = None,
        role: str = "user",
        name: str | None = None,
        id: str | None = None,
        time: datetime | str | float | None = None,
        corrects: str | None = None,
        also_about: Iterable[str] = (),
        extra: Mapping[str, Any] | None = None,
    ) -> str | None:
        """Record an event. Return its id once it is in the spool, and otherwise None.

        `extra` is kept in the event's original record. A correction that names no history goes to the one, among the
        subject's, that holds the event it corrects.
        """
        try:
            event_id = as_name(id) or uuid.uuid4().hex
            subject_name = as_name(subject)
            if not isinstance(text, str) or not subject_name:
                raise SourcekeepError("an event needs text, as a string, and a subject")
            if isinstance(also_about, str):
                also_about = [also_about]
            other_subjects = list(map(as_name, also_about or ()))
            if time is None:
                time = _now()
            elif isinstance(time, datetime):
                time = time.timestamp()

            fields = {
                **(extra or {}),
                "subject": subject_name,
                "history": as_name(history),
                "id": event_id,
                "role": role,
                "name": name,
                "text": text,
                "corrects": as_name(corrects),
                "also_about": other_subjects or None,
                "time": time,
            }
            event = {field: value for field, value in fields.items() if value is not None}
            entry: dict[str, object] = {"event": event, "retention": self._retention}
            if self._recorder.submit(entry, subject_name, urgent=corrects is not None):
                return event_id
        except Exception as error:
            self._recorder.report_loss(error, subject)
        return None

    def request_erasure(self, subject: str, *, history: str | None = None) -> bool:
        """File an erasure request, once, after the events captured before it. Return whether it is in the spool."""
        return self._recorder.request_erasure(subject, history)

    def flush(self, timeout: float = 30) -> bool:
        """Wait until the server has answered for all that was captured or spooled. Return False if some still waits."""
        return self._recorder.worker().flush(timeout)

    def close(self, timeout: float = CLOSE_SECONDS) -> bool:
        """Try once more to deliver, and leave the rest in the spool. Return whether everything was delivered.

        This also happens when the process exits.
        """
        return self._recorder.close(timeout)

    @property
    def stats(self) -> CaptureStats:
        """What has become of this process's entries so far, and the last error in delivering them."""
        return self._recorder.worker().stats()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()


def recorder_of(capture: Capture) -> Recorder:
    """Return the recorder behind a capture, through which adapters report deletions, edits and their own failures."""
    return capture._recorder


def shared() -> Capture:
    """Return the capture that adapters use when they are given none. There is one for each server and token."""
    connection = Connection.resolve(None, None)
    with _shared_lock:
        if connection not in _shared:
            _shared[connection] = Capture()
        return _shared[connection]


def _after_fork() -> None:
    """Replace the lock, which a thread of the parent may have held."""
    global _shared_lock
    _shared_lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
