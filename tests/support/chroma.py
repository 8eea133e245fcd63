"""A real Chroma server, on loopback."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager
from pathlib import Path

from support.outside import free_port, listening, missing, wait_for


class Chroma:
    def __init__(self, folder):
        self._program = Path(sys.executable).with_name("chroma")
        if not self._program.exists():
            missing("chromadb is not installed")
        self._folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.start()

    def start(self):
        command = [self._program, "run", "--path", self._folder, "--host", "127.0.0.1", "--port", str(self.port)]
        environment = os.environ | {"ANONYMIZED_TELEMETRY": "False"}
        self._process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        try:
            wait_for(lambda: listening(self.port) or self._process.poll() is not None)
            assert self._process.poll() is None, "Chroma did not start"
        except BaseException:
            self.stop()
            raise

    def stop(self):
        self._process.kill()
        self._process.wait(timeout=30)

    def client(self):
        """Return Chroma's own client, for a `with` block."""
        import chromadb

        return closing(
            chromadb.HttpClient("127.0.0.1", self.port, settings=chromadb.Settings(anonymized_telemetry=False))
        )


@contextmanager
def running_chroma(folder):
    """Yield a server that keeps its data in `folder`."""
    server = Chroma(folder)
    try:
        yield server
    finally:
        server.stop()
