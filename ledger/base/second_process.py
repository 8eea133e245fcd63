"""Run a function in a second Python process, to use another core.

The process is a fresh interpreter, so it has none of this one's locks, connections or keys. Values go to and fro over
a private socket, and never through a file. It must store nothing, since it may be ended at any moment: as soon as this
process is done with it, or has itself been killed.
"""

import gc
import os
import pickle
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from sourcekeep.errors import SourcekeepError

_LENGTH_BYTES = 8
_SECONDS_BETWEEN_LOOKS = 0.2
_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # more than a batch of records has


class ProcessLost(SourcekeepError):
    """The second process was killed, or does not answer."""

    def __init__(self) -> None:
        super().__init__(
            "A second process that shared the work was killed, or has stopped responding.",
            "run it again, which is safe; if that fails too, check that memory is not short",
        )


class Channel:
    """One end of the socket between the two processes. Both methods raise ProcessLost if the other has gone."""

    def __init__(self, end: socket.socket):
        self._socket = end
        self._incoming = end.makefile("rb")

    def send(self, value: object) -> None:
        """Send a value, and wait if the other process is far behind. An exception that is sent is raised there."""
        message = pickle.dumps(value)
        self._write(len(message).to_bytes(_LENGTH_BYTES))
        self._write(message)

    def receive(self) -> Any:
        """Return the next value."""
        length = int.from_bytes(self._read(_LENGTH_BYTES))
        value = pickle.loads(self._read(length))
        if isinstance(value, Exception):
            raise value
        return value

    def _write(self, data: bytes) -> None:
        """Do as sendall() does, whose one time limit for all the data would run out while the user pauses us."""
        unsent = memoryview(data)
        try:
            while unsent:
                unsent = unsent[self._socket.send(unsent) :]
        except OSError:
            raise ProcessLost from None

    def _read(self, size: int) -> bytes:
        with suppress(OSError):
            data = self._incoming.read(size)
            if len(data) == size:
                return data
        raise ProcessLost

    def close(self) -> None:
        """Close this end."""
        self._incoming.close()
        self._socket.close()


def has_second_core() -> bool:
    """Return whether this process may use more than one core."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0)) > 1
    return (os.cpu_count() or 1) > 1


@contextmanager
def running(function: Callable[[Channel], None], *, patience: float) -> Iterator[Channel]:
    """Run a module's function in a second process until the block ends. Each side has a channel to the other.

    This side waits for `patience` seconds at a time, and then takes that process for lost.
    """
    ours, theirs = socket.socketpair()
    ours.settimeout(patience)
    with closing(Channel(ours)) as channel:
        with theirs:
            process = _start(theirs)
        with process:
            try:
                channel.send(function)
                yield channel
            finally:
                process.kill()


def _start(end: socket.socket) -> subprocess.Popen[bytes]:
    end.set_inheritable(True)
    # With -P, nothing is imported from the current folder.
    command = [sys.executable, "-P", "-m", __name__, str(end.fileno()), str(os.getpid())]
    return subprocess.Popen(
        command,
        close_fds=False,  # A path such as /dev/fd/3 must mean the same there. Our own files are not inherited.
        process_group=0,  # Ctrl-C is for this process to deal with.
    )


def _serve(descriptor: int, parent_id: int) -> None:
    """Be the second process."""
    threading.Thread(target=_exit_after, args=[parent_id], daemon=True).start()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    channel = Channel(socket.socket(fileno=descriptor))
    try:
        function = channel.receive()
        function(channel)
    except Exception as error:  # It is not printed, since it might quote content.
        with suppress(Exception):
            channel.send(error)


def _exit_after(parent_id: int) -> None:
    """End this process once its parent has gone, even if it is too busy to notice that the socket has closed."""
    while os.getppid() == parent_id:
        time.sleep(_SECONDS_BETWEEN_LOOKS)
    os._exit(1)


if __name__ == "__main__":
    _serve(descriptor=int(sys.argv[1]), parent_id=int(sys.argv[2]))
