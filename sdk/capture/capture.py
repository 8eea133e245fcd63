"""Capture: record events from inside an agent, without making it fail, or wait for a server or a disk."""

import atexit
import multiprocessing.util
import os
import threading
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, Self

import platformdirs

from sourcekeep.capture import envelopes
from sourcekeep.capture.outbox import Outbox, Plan
from sourcekeep.client.connection import Connection, to_json
from sourcekeep.errors import SourcekeepError
from sourcekeep.results import CaptureStats

_CLOSE_SECONDS = 5.0
_NAMES = (str, int, uuid.UUID)
_now = time.time  # `time` is also a field of an event
_starting = threading.RLock()
_running: dict["Capture", Outbox] = {}
_shared: dict[Connection, "Capture"] = {}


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
        key = key or os.environ.get("SOURCEKEEP_CAPTURE_KEY")
        self._plan = Plan(
            Connection.of(url, token),
            Path(folder).expanduser().absolute(),
            envelopes.parse_key(key) if key else None,
            max_buffer_bytes,
            max_spool_bytes,
        )
        self._retention, self._erase_at_once = retention, erase_at_once
        self._started: tuple[int, Outbox] | None = None
        self._outbox()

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
        """Gives the event's id once it is in the spool, and otherwise None. `extra` is kept in its original record.

        A correction that names no history goes to the one, among the subject's, that holds the event it corrects.
        """
        try:
            event_id = _name(id) or uuid.uuid4().hex
            others = [also_about] if isinstance(also_about, str) else list(also_about or ())
            event = {
                **(extra or {}),
                **{"subject": _name(subject), "history": _name(history), "id": event_id, "role": role, "name": name},
                **{"text": text, "corrects": _name(corrects), "also_about": list(map(_name, others)) or None},
                "time": time.timestamp() if isinstance(time, datetime) else _now() if time is None else time,
            }
            if not isinstance(text, str) or not event["subject"]:
                raise SourcekeepError("an event needs text, as a string, and a subject")
            entry = {"event": {k: v for k, v in event.items() if v is not None}, "retention": self._retention}
            return event_id if self._put(entry, subject, urgent=corrects is not None) else None
        except Exception as error:
            self._failed(error, subject)
            return None

    def request_erasure(self, subject: str, *, history: str | None = None) -> bool:
        """File an erasure request, once, after the events captured before it. Gives whether it is in the spool."""
        return self._instruct("erasure_request", subject, history, at_once=self._erase_at_once)

    def flush(self, timeout: float = 30) -> bool:
        """Wait until the server has answered for all that was captured or spooled. False if some of it still waits."""
        return self._outbox().flush(timeout)

    def close(self, timeout: float = _CLOSE_SECONDS) -> bool:
        """Try once more to deliver, and leave the rest in the spool. This also happens when the process exits."""
        delivered = self._outbox().close(timeout)
        _running.pop(self, None)
        return delivered

    @property
    def stats(self) -> CaptureStats:
        return self._outbox().stats()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    def _deleted(self, subject: str, history: str | None, family: str | None = None) -> None:
        """For adapters: the user deleted a history, or a family of them. It leaves every view, and awaits erasure."""
        self._instruct("erasure_request", subject, history, at_once=self._erase_at_once, deleted=True, family=family)

    def _amend(self, subject: str, history: str | None, **change: Any) -> None:
        """For adapters: the agent changed something whose events the server must find."""
        self._instruct("amendment", subject, history, **change)

    def _instruct(self, kind: str, subject: str, history: str | None, **fields: Any) -> bool:
        try:
            if not _name(subject) or (history is not None and not _name(history)):
                raise SourcekeepError("a deletion or a change names an empty subject or history")
            named = {"subject": _name(subject), "history": _name(history), "id": uuid.uuid4().hex}
            return self._put({kind: named | fields}, subject, urgent=True)
        except Exception as error:
            self._failed(error, subject)
            return False

    def _put(self, entry: dict[str, Any], subject: str, *, urgent: bool) -> bool:
        return self._outbox().put(to_json({**entry, "captured": _now()}), _name(subject), urgent=urgent)

    def _failed(self, error: Exception, subject: object = None) -> None:
        """An unknown error's message may quote content."""
        reason = error.message.rstrip(".") if isinstance(error, SourcekeepError) else type(error).__name__
        with suppress(Exception):  # in a forked child, starting the outbox may be what failed
            self._outbox().drop(reason, _name(subject) if isinstance(subject, _NAMES) else None)

    def _outbox(self) -> Outbox:
        """A forked child starts its own: threads do not survive a fork, and the parent delivers what it captured."""
        with _starting:
            if self._started is None or self._started[0] != os.getpid():
                self._started = os.getpid(), Outbox(self._plan)
                _running[self] = self._started[1]
                if multiprocessing.parent_process():  # such a child ends without running atexit
                    multiprocessing.util.Finalize(None, _close_all, exitpriority=0)
            return self._started[1]


def shared() -> Capture:
    """The capture that adapters use when they are given none."""
    with _starting:
        connection = Connection.of(None, None)
        if connection not in _shared:
            _shared[connection] = Capture()
        return _shared[connection]


def _name(value: object) -> str | None:
    """Ids are often numbers or UUIDs."""
    if value is not None and not isinstance(value, _NAMES):
        raise SourcekeepError("a subject, a history or an id must be text, a whole number or a UUID")
    return None if value is None else str(value).strip() or None


@atexit.register
def _close_all() -> None:
    deadline = time.monotonic() + _CLOSE_SECONDS
    for capture in list(_running):
        capture.close(max(0.0, deadline - time.monotonic()))


def _after_fork() -> None:
    global _starting
    _starting = threading.RLock()
    _running.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
