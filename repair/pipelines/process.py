"""Start a pipeline in its own interpreter, and exchange messages with it. repair/guest/runner.py is the other side.

Its standard error is thrown away, since it may hold a person's words.
"""

import os
import signal
import socket
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import orjson

from sourcekeep.errors import Stopped
from sourcekeep.repair.pipelines.specs import GUEST_FOLDER, PipelineSpec

Message = dict[str, Any]  # JSON, which the user's code may have written

_POLL_SECONDS = 0.05
_READ_BYTES = 1 << 16
_LONGEST_MESSAGE_BYTES = 16 << 20
_LONGEST_CAUSE = 300


class PipelineFailed(Stopped):
    """A pipeline did not do its work. `problem` follows its name, and quotes nothing that it was shown or made."""

    def __init__(self, spec: PipelineSpec, problem: str, next_step: str | None = None):
        advice = next_step or "mend it; to see its own errors, call it yourself on made-up data"
        super().__init__("pipeline_failed", f"The pipeline '{spec.name}' {problem}.", advice)


class Channel:
    """A socket that carries lines of JSON. While it waits it calls `go_on`, which raises to end the wait."""

    def __init__(self, spec: PipelineSpec, connection: socket.socket, go_on: Callable[[], None]):
        self.bytes_received = 0
        self._spec = spec
        self._connection = connection
        self._go_on = go_on
        self._buffer = bytearray()
        connection.settimeout(_POLL_SECONDS)

    def send(self, message: Message) -> None:
        """Send a message. If the other side has ended, the next `receive` says so."""
        unsent = memoryview(orjson.dumps(message, default=str) + b"\n")
        while unsent:
            self._go_on()
            try:
                unsent = unsent[self._connection.send(unsent) :]
            except TimeoutError:
                continue
            except ConnectionError:
                return

    def receive(self) -> Message:
        """Return the next message. Raise PipelineFailed if the other side ends first."""
        while (end := self._buffer.find(b"\n")) < 0:
            if len(self._buffer) > _LONGEST_MESSAGE_BYTES:
                raise PipelineFailed(self._spec, "yielded an item of over 16 MiB")
            self._go_on()
            self._buffer += self._read()

        line = self._buffer[:end]
        del self._buffer[: end + 1]
        self.bytes_received += end
        try:
            message: Message = orjson.loads(line)
        except orjson.JSONDecodeError:
            raise PipelineFailed(self._spec, "yielded an item that is not valid Unicode or JSON") from None
        return message

    def _read(self) -> bytes:
        try:
            data = self._connection.recv(_READ_BYTES)
        except TimeoutError:
            return b""
        except ConnectionError:
            data = b""

        if not data:
            raise PipelineFailed(self._spec, "crashed, or ended its own process")
        return data


class Runner:
    """The process that has imported a pipeline, and that forks once for each subject."""

    def __init__(self, spec: PipelineSpec, url: str, key: str):
        self._spec = spec
        self._forking = threading.Lock()
        self._control, theirs = socket.socketpair()

        with theirs:
            try:
                self._process = subprocess.Popen(
                    [spec.python, "-B", GUEST_FOLDER / "runner.py", str(theirs.fileno())],
                    cwd=spec.folder,
                    env=spec.environment() | {"OPENAI_BASE_URL": url, "OPENAI_API_KEY": key},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=[theirs.fileno()],
                    start_new_session=True,
                )
            except OSError as error:
                self._control.close()
                raise PipelineFailed(spec, f"could not be started ({error.strerror})", spec.advice) from None

    def load(self, go_on: Callable[[], None]) -> None:
        """Have it import the pipeline, and wait until it has."""
        spec = self._spec
        channel = Channel(spec, self._control, go_on)
        settings = spec.model_dump(include={"entry", "check", "folder", "config"})
        channel.send({**settings, "built_in": spec.built_in})

        answer = channel.receive()
        if "unloadable" in answer:  # It has been shown nothing yet, so its own words are safe.
            first_line, _, _ = answer["unloadable"].partition("\n")
            cause = first_line[:_LONGEST_CAUSE].rstrip(".")
            raise PipelineFailed(spec, f"could not be loaded ({cause})", spec.advice)
        self._control.settimeout(spec.timeout_seconds)

    def fork(self) -> socket.socket:
        """Return the socket of a new process for one subject. Closing it ends that process."""
        ours, theirs = socket.socketpair()
        with theirs, self._forking, suppress(OSError):  # If the runner has died, reading from `ours` says so.
            socket.send_fds(self._control, [b"."], [theirs.fileno()])
        return ours

    def close(self) -> None:
        """End it, with every process that it or the pipeline has started."""
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        self._control.close()
