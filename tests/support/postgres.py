"""A real PostgreSQL with pgvector, on loopback."""

import os
import shutil
import signal
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg

from support.outside import free_port, missing, need


class Postgres:
    def __init__(self, durable=False):
        self._options = "" if durable else "-c fsync=off -c full_page_writes=off"
        self._bin, self.port = Path(need("pg_ctl")).resolve().parent, free_port()
        self._folder = Path(tempfile.mkdtemp(prefix="sourcekeep-postgres-"))
        self.url = f"postgresql://test@127.0.0.1:{self.port}/postgres"
        self._user = "nobody" if os.geteuid() == 0 else None  # it refuses to run as root
        if self._user:
            shutil.chown(self._folder, self._user)
        self._run("initdb", "--no-sync", "--username=test", "--auth=trust", "--encoding=UTF8", "--no-locale")
        self.start()
        if not self.sql("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
            self.remove()
            missing("pgvector is not installed")

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k '' {self._options} -c autovacuum=off -c jit=off"
        self._run("pg_ctl", "start", "--wait", "-o", options, "--log", self._folder / "log")

    def stop(self):
        self._run("pg_ctl", "stop", "--mode=fast")

    @contextmanager
    def frozen(self):
        """Pause this server's main process and all of its sessions."""
        main = int((self._folder / "data" / "postmaster.pid").read_text().split()[0])
        paused = [main]
        try:
            with psycopg.connect(self.url) as db:
                os.kill(main, signal.SIGSTOP)  # first, so that it starts no more
                others = db.execute("SELECT pid FROM pg_stat_activity WHERE pid != pg_backend_pid()")
                paused += [pid for (pid,) in others]
            _signal_all(paused, signal.SIGSTOP)
            yield
        finally:
            _signal_all(paused, signal.SIGCONT)

    def remove(self):
        self.stop()
        shutil.rmtree(self._folder)

    def new_database(self):
        self.sql(f"CREATE DATABASE {(name := f'd{uuid.uuid4().hex}')}")
        return self.url.removesuffix("postgres") + name

    def sql(self, statement, *values, url=None):
        with psycopg.connect(url or self.url, autocommit=True) as db:
            cursor = db.execute(statement, values or None)
            return cursor.fetchall() if cursor.description else None

    def _run(self, program, *arguments):
        command = [self._bin / program, "-D", self._folder / "data", *arguments]
        subprocess.run(command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL, timeout=120)


def _signal_all(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
