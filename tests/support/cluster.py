"""The scaled-out topology as real processes on loopback: `make cluster`, the cluster tests and a benchmark run it."""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx2 as httpx
import pytest

from support.keep import KEYWORD_SEARCH
from support.outside import Opa, free_port, need, wait_for
from support.postgres import Postgres
from support.temporal import Temporal
from support.vault import Vault

SOURCEKEEP = str(Path(sys.executable).with_name("sourcekeep"))
_SETTINGS = """\
[database]
url = "{database}"
[vault]
url = "{vault}"
[policy]
opa_url = "{opa}"
[temporal]
address = "{temporal}"
"""


class Node:
    """A replica or a worker. Its home is its own, and holds only the settings."""

    def __init__(self, cluster, name, *arguments):
        self._arguments, self._environment = arguments, cluster.environment(name)
        self.log_file, self.process = cluster.folder / f"{name}.log", None

    def start(self):
        with self.log_file.open("a") as log:
            self.process = subprocess.Popen(
                [SOURCEKEEP, *self._arguments], env=self._environment, stdout=subprocess.PIPE, stderr=log, text=True
            )
        return self

    def started(self):
        """Waits for its first line, and gives the last word of it."""
        with self.process.stdout as out:
            line = out.readline()
        assert line, self.log_file.read_text()
        return line.split()[-1]

    def kill(self):
        self.process.kill()
        self.process.wait()

    def stop(self):
        self.process.terminate()
        try:
            return self.process.wait(30)
        finally:
            self.kill()

    def log(self, **fields):
        lines = map(json.loads, self.log_file.read_text().split("\n")[:-1])
        return [line for line in lines if fields.items() <= line.items()]


class Cluster:
    def __init__(self, stack, settings):
        for program in ("pg_ctl", "vault", "opa", "temporal"):
            need(program)
        self._stack, self.replicas, self.workers = stack, [], []
        self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="sourcekeep-cluster-")))
        self.postgres = self._owned(Postgres(), Postgres.remove)
        self.vault = self._owned(Vault(), Vault.remove)
        self.opa = self._owned(Opa(), Opa.stop)
        self.temporal = self._owned(Temporal(self.folder), Temporal.stop)
        places = {"vault": self.vault.url, "opa": self.opa.url, "temporal": self.temporal.address}
        self._settings = _SETTINGS.format(database=self.postgres.url, **places) + f"{KEYWORD_SEARCH}\n{settings}"
        self("init")

    def __call__(self, *arguments):
        """Run a command, as the owner."""
        command = [SOURCEKEEP, *map(str, arguments), "--json"]
        done = subprocess.run(command, env=self.environment(), capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return json.loads(done.stdout)

    def variables(self, name="owner"):
        home = self.folder / name
        if not home.exists():
            home.mkdir()
            (home / "sourcekeep.toml").write_text(self._settings)
        return {"SOURCEKEEP_HOME": str(home), "SOURCEKEEP_KEYS": f"{home}-keys", "VAULT_TOKEN": self.vault.token}

    def environment(self, name="owner"):
        return os.environ | self.variables(name)

    def add(self, replicas=0, workers=0):
        ports = [str(free_port()) for _ in range(replicas)]
        serving = [self._node(self.replicas, "api", "serve", "--port", port) for port in ports]
        working = [self._node(self.workers, "worker", "worker") for _ in range(workers)]
        for node in serving:
            node.url = node.started()
        for node in working:
            node.started()

    def connect(self, *roles, tenant="default"):
        """A client for each replica, with one new token."""
        token = self("token", "create", *(f"--role={role}" for role in roles), "--tenant", tenant)["token"]
        options = {"headers": {"Authorization": f"Bearer {token}"}, "trust_env": False, "timeout": 60}
        return [self._stack.enter_context(httpx.Client(base_url=each.url, **options)) for each in self.replicas]

    def _node(self, group, name, *arguments):
        group.append(node := self._owned(Node(self, f"{name}-{len(group) + 1}", *arguments).start(), Node.stop))
        return node

    def _owned(self, part, stop):
        self._stack.callback(stop, part)
        return part


@contextmanager
def running(replicas=2, workers=2, settings=""):
    with ExitStack() as stack:
        cluster = Cluster(stack, settings)
        cluster.add(replicas, workers)
        yield cluster


def ended(http, job, seconds=60):
    return wait_for(lambda: (now := http.get(f"/v1/jobs/{job['id']}").json()).get("result") and now, seconds)


def _interrupt(number, frame):
    for each in _STOPPING:  # a second one must not cut the stopping short
        signal.signal(each, signal.SIG_IGN)
    raise KeyboardInterrupt


def _show(cluster):
    token = cluster("token", "create", "--role=agent", "--role=operator", "--role=privacy", "--role=auditor")["token"]
    variables = cluster.variables() | {"SOURCEKEEP_URL": cluster.replicas[0].url, "SOURCEKEEP_TOKEN": token}
    path = cluster.folder / "env"
    path.write_text("".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items()))
    print(f"API replicas: {' '.join(each.url for each in cluster.replicas)}")
    print(f"Workers: {len(cluster.workers)}. Logs: {cluster.folder}/*.log")
    print(f"In another shell: . {path}")
    print("Ctrl-C stops everything, and deletes its data.", flush=True)


def main():
    parser = argparse.ArgumentParser(prog="make cluster ARGS=")
    parser.add_argument("--workers", type=int, default=2, choices=range(1, 17), metavar="N")
    parser.add_argument("--settings", type=argparse.FileType(), metavar="FILE", help="more tables, such as models")
    options = parser.parse_args()
    for number in _STOPPING:
        signal.signal(number, _interrupt)
    settings = options.settings.read() if options.settings else ""
    try:
        with suppress(KeyboardInterrupt), running(workers=options.workers, settings=settings) as cluster:
            _show(cluster)
            while True:
                time.sleep(60)
    except (pytest.skip.Exception, pytest.fail.Exception) as missing:
        sys.exit(f"{missing}. The cluster needs postgresql, pgvector, opa, vault and temporalio-cli (conda-forge).")


_STOPPING = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)

if __name__ == "__main__":
    main()
