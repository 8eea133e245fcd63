"""A real PgBouncer before the tests' PostgreSQL. It gives each transaction another session if it has one."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from support.outside import free_port, listening, need, wait_for

SETTINGS = """
[databases]
* = host=127.0.0.1 port={server_port} user=test
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
server_round_robin = 1
application_name_add_host = 1
"""


class PgBouncer:
    """Stands in for the Postgres that it is given. `more` is added to its settings."""

    def __init__(self, postgres, more=""):
        self._program, self._postgres, self.port = need("pgbouncer"), postgres, free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="pgbouncer-"))
        self._folder.chmod(0o755)
        (self._folder / "ini").write_text(SETTINGS.format(server_port=postgres.port, port=self.port) + more)
        self.sql = postgres.sql
        self.start()

    def start(self):
        user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        self._process = subprocess.Popen([self._program, "--quiet", self._folder / "ini"], user=user)
        wait_for(lambda: listening(self.port))

    def stop(self):
        self._process.kill()
        self._process.wait()

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        return self._postgres.new_database().replace(f":{self._postgres.port}/", f":{self.port}/")
