"""Programs and files that a user's machine may lack."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# The system's own choices begin at 32768. Below 11000 lie ports that browsers refuse.
_FIRST_PORT, _PORTS_A_WORKER, _WORKERS = 11_000, 1000, 20
_port_numbers = count(os.getpid())  # so that two runs on one machine begin apart


def need(program):
    if found := shutil.which(program):
        return found
    return missing(f"{program} is not installed")


def missing(reason):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the outside data file {name} is absent")
    return path


def free_port():
    """Return a port that stays free until a server takes it: neither the system nor another worker hands it out."""
    worker = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
    for _ in range(_PORTS_A_WORKER):
        port = _FIRST_PORT + worker % _WORKERS * _PORTS_A_WORKER + next(_port_numbers) % _PORTS_A_WORKER
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            return port
    raise AssertionError("no port is free")


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.05)
    return result


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Opa:
    def __init__(self, ca=None):
        self.port, self._options = free_port(), []
        self.url = f"http://127.0.0.1:{self.port}"
        if ca:
            self._options = ["--tls-cert-file", ca.cert_file, "--tls-private-key-file", ca.key_file]
            self.url = f"https://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = [need("opa"), "run", "--server", "--addr", f"127.0.0.1:{self.port}", "--skip-version-check"]
        command += self._options
        self.process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        wait_for(lambda: listening(self.port))

    def stop(self):
        self.process.kill()
        self.process.wait()
