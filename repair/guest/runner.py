"""Import a pipeline once, and then call it for each subject in a forked process of that subject's own.

So nothing that the pipeline keeps in memory can pass from one subject to another. The argument is the descriptor of a
socket. On it come the settings, and then one more socket for each subject. Messages are lines of JSON.

No message quotes the pipeline's own errors once it has been shown a subject, since they may hold that person's words.
"""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import queue
import random
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NoReturn

Function = Callable[..., Any]
_STANDARD_OUTPUT = 1


def main() -> None:
    """Load the pipeline, and serve subjects until Sourcekeep closes the socket or dies."""
    control = socket.socket(fileno=int(sys.argv[1]))
    settings = json.loads(control.makefile("rb").readline())

    sys.path[0:1] = [settings["folder"]] if settings["folder"] else []  # in place of this file's own folder
    try:
        rebuild = _load_entry(settings)
        check = _load_function(settings["check"]) if settings["check"] else None
    except BaseException as error:
        _send(control, {"unloadable": f"{type(error).__name__}: {error}"})
        return

    sys.stdout.flush()  # What libraries print as they are imported is no subject's.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The system then reaps the forked processes.
    _send(control, {"ready": True})

    while True:
        _, descriptors, _, _ = socket.recv_fds(control, 1, 1)
        if not descriptors:
            os.killpg(0, signal.SIGKILL)  # This process leads a group of its own.
        if os.fork() == 0:
            control.close()
            _Replay(socket.socket(fileno=descriptors[0]), settings["folder"]).run(rebuild, check)
        os.close(descriptors[0])


def _load_entry(settings: dict[str, Any]) -> Function:
    if not settings["built_in"]:
        return _load_function(settings["entry"])

    spec = importlib.util.spec_from_file_location("sourcekeep_pipeline", settings["built_in"])
    assert spec is not None
    assert spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    sys.modules[spec.name] = module
    spec.loader.exec_module(module)

    rebuild: Function = module.load(_read_config(settings["config"]))
    return rebuild


def _read_config(path: str | None) -> dict[str, Any]:
    """Return the mapping in a YAML or JSON file, or an empty one if there is no file."""
    if path is None:
        return {}
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError):
        raise ValueError(f"its config {path} cannot be read") from None

    try:
        config = json.loads(text)
    except ValueError:
        config = _parse_yaml(text, path)
    if not isinstance(config, dict):
        raise ValueError(f"its config {path} must be a mapping, in YAML or JSON")
    return config


def _parse_yaml(text: str, path: str) -> Any:
    try:
        import yaml
    except ImportError:
        raise ValueError(f"its config {path} is not JSON, and its interpreter lacks PyYAML") from None

    try:
        return yaml.safe_load(text)
    except yaml.YAMLError:  # Its message quotes the file, which may hold a key.
        raise ValueError(f"its config {path} is neither YAML nor JSON") from None


def _load_function(entry: str) -> Function:
    module_name, _, name = entry.partition(":")
    function: Function = getattr(importlib.import_module(module_name), name)
    return function


def _send(channel: socket.socket, message: dict[str, Any]) -> None:
    channel.sendall(json.dumps(message, allow_nan=False).encode() + b"\n")


class _Replay:
    """The replay of one subject, in the process that was forked for it."""

    def __init__(self, channel: socket.socket, folder: str | None):
        self._channel = channel
        self._folder = folder
        self._sending = threading.Lock()
        self._received: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def run(self, rebuild: Function, check: Function | None) -> NoReturn:
        """Call the pipeline, send what it yields, say how it ended, and end the process."""
        try:
            signal.signal(signal.SIGCHLD, signal.SIG_DFL)
            random.seed()
            threading.Thread(target=self._receive, daemon=True).start()
            finish_output = self._watch_output()

            start = self._received.get()
            os.environ["OPENAI_API_KEY"] = start["key"]
            ending = self._call(rebuild, check, start["subject"])

            finish_output()
            self._send(ending)
        finally:
            os._exit(0)

    def _call(self, rebuild: Function, check: Function | None, subject: str) -> dict[str, Any]:
        items = []
        try:
            for item in rebuild(subject, self._batches()):
                try:
                    as_sent = json.loads(json.dumps(item, allow_nan=False))  # The pipeline may yet change its own.
                except (TypeError, ValueError):
                    return {"not_json": True}
                self._send({"item": as_sent})
                items.append(as_sent)
        except BaseException as error:
            return {"raised": self._locate(error)}

        try:
            if check:
                check(subject, items)
        except BaseException as error:
            return {"check_raised": self._locate(error)}
        return {"done": True}

    def _batches(self) -> Iterator[Any]:
        while True:
            self._send({"next": True})
            batch = self._received.get()["batch"]
            if batch is None:
                return
            yield batch

    def _receive(self) -> NoReturn:
        """Queue each message. When Sourcekeep closes the socket, end the process, whatever the pipeline is doing."""
        try:
            for line in self._channel.makefile("rb"):
                self._received.put(json.loads(line))
        finally:
            os._exit(0)

    def _watch_output(self) -> Callable[[], None]:
        """Report anything that is written to standard output. Return a function that waits for the last of it."""
        reading, writing = os.pipe()
        null = os.dup(_STANDARD_OUTPUT)
        os.dup2(writing, _STANDARD_OUTPUT)
        os.close(writing)

        def watch() -> None:
            if os.read(reading, 1):
                self._send({"printed": True})

        watcher = threading.Thread(target=watch, daemon=True)
        watcher.start()

        def finish() -> None:
            sys.stdout.flush()
            os.dup2(null, _STANDARD_OUTPUT)
            watcher.join(timeout=1)  # A process that the pipeline started may still hold the pipe.

        return finish

    def _locate(self, error: BaseException) -> str:
        """Name an error by its type and its line, in the user's own folder if it passed through there."""
        frames = traceback.extract_tb(error.__traceback__)
        own_frames = [
            frame
            for frame in frames
            if self._folder and frame.filename.startswith(self._folder) and "site-packages" not in frame.filename
        ]
        frame = (own_frames or frames)[-1]
        return f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"

    def _send(self, message: dict[str, Any]) -> None:
        with self._sending:
            _send(self._channel, message)


if __name__ == "__main__":
    main()
