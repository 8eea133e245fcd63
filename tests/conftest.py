import gc
import os
import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from unittest.mock import patch

import httpx2 as httpx
import pytest
from fastapi.testclient import TestClient
from hypothesis import HealthCheck, settings

from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.api.server.server import create_app
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.base.times import Clock
from sourcekeep.repair.verdict import running_totals
from support import compiled
from support.aws import _moto, aws, bucket, quick_passphrases  # noqa: F401
from support.console import Console
from support.keep import KEYWORD_SEARCH, PEOPLE, SOURCEKEEP, Keep
from support.models import ScriptedServer
from support.outside import Opa, wait_for
from support.pgbouncer import PgBouncer
from support.postgres import Postgres
from support.serving import served  # noqa: F401
from support.vault import Vault

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
if "PYTEST_XDIST_WORKER" in os.environ:  # torch's threads spin, which is very slow on cores that others use
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# Some tests have a home of their own, in which the rules that find credentials would be compiled again.
os.environ.setdefault("KF_RULE_CACHE_DIR", str(Path.home() / ".cache/sourcekeep-tests"))
gc.set_threshold(50_000)  # as the program does


def pytest_generate_tests(metafunc):
    marker = metafunc.definition.get_closest_marker
    both = marker("both_backends")
    if both and not marker("sqlite_only") and "keep" in metafunc.fixturenames:
        scaled_out = "postgresql" if both.kwargs.get("vault", True) else "postgresql without vault"
        metafunc.parametrize("keep", ["sqlite", scaled_out], indirect=True)


def pytest_collection_modifyitems(items):
    items[:] = [item for item in items if not _is_left_to_sqlite(item)]
    # The longest tests go first, so that no worker is left to finish one alone.
    items.sort(key=lambda item: item.path.parent.name != "system")


def _is_left_to_sqlite(item):
    """Whether this is the run on PostgreSQL of one case of a test, and that case is marked `sqlite_only`."""
    case = getattr(item, "callspec", None)
    if not case or not str(case.params.get("keep")).startswith("postgresql"):
        return False
    return any(mark.name == "sqlite_only" for mark in case.marks)


@pytest.fixture(scope="session", autouse=True)
def _compiled_once():
    with compiled.kept():
        yield


@pytest.fixture
def keep(request, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCEKEEP_PASSPHRASE", "only for tests")
    if getattr(request, "param", None) == "postgresql":
        return Keep.new(tmp_path / "keep", request.getfixturevalue("postgres"), request.getfixturevalue("vault"))
    if getattr(request, "param", None) == "postgresql without vault":
        return Keep.new(tmp_path / "keep", request.getfixturevalue("postgres"))
    if getattr(request, "param", None) == "pgbouncer":
        return Keep.new(tmp_path / "keep", request.getfixturevalue("pgbouncer"), request.getfixturevalue("vault"))
    return Keep.new(tmp_path / "keep")


def _build(keep):
    keep.ingest(PEOPLE)
    keep.build("notes")
    return keep


@pytest.fixture(scope="session")
def _built_once(_compiled_once, tmp_path_factory):
    with patch.dict(os.environ, SOURCEKEEP_PASSPHRASE="only for tests"):
        return _build(Keep.new(tmp_path_factory.mktemp("built") / "keep"))


@pytest.fixture
def built(keep, _built_once, request):
    """Five events of two people, and notes. They are copied, wherever building them would give the same."""
    variables = {name for name in os.environ if name.startswith("SOURCEKEEP_")}
    builds_otherwise = variables != {"SOURCEKEEP_PASSPHRASE"} or "as_if_large" in request.fixturenames
    # Copies have one id, so they would find each other's things on a server that tests share.
    needs_own_id = not {"vault", "temporal"}.isdisjoint(request.fixturenames)
    if builds_otherwise or needs_own_id or not keep.is_new(like=_built_once):
        return _build(keep)
    keep.become_copy_of(_built_once)
    return keep


@pytest.fixture
def as_if_large(monkeypatch):
    """Keep running totals and repair only what changed, as in a large store."""
    monkeypatch.setattr(running_totals, "FEW_SEGMENTS", 0)


@pytest.fixture
def refresh(keep, service, client):
    """Lets an hour pass, and runs the refreshes that the server would then start."""
    scheduler = Scheduler(service, client.jobs)

    def run(store="notes"):
        keep.advance(3600)
        scheduler.start_due()
        wait_for(lambda: not client.jobs.busy("default", store, "repair"))
        return keep("store", "show", store)["generation"]

    return run


@pytest.fixture
def server():
    scripted = ScriptedServer()
    yield scripted
    scripted.released.set()
    scripted.shutdown()
    scripted.server_close()


@pytest.fixture
def opa():
    running = Opa()
    yield running
    running.stop()


@pytest.fixture(scope="session")
def postgres():
    running = Postgres()
    yield running
    running.remove()


@pytest.fixture
def pgbouncer(postgres):
    running = PgBouncer(postgres)
    yield running
    running.remove()


@pytest.fixture(scope="session")
def vault():
    running = Vault()
    with patch.dict(os.environ, VAULT_TOKEN=running.token):
        yield running
    running.remove()


@pytest.fixture
def service(keep):
    with closing(Service(keep.place)) as opened:
        yield opened


@pytest.fixture
def client(keep, service):
    """Gives an HTTP client with a new token of these roles."""
    jobs = Jobs(service)
    app = create_app(service, jobs)

    def connect(*roles, options=()):
        made = keep("token", "create", *(f"--role={role}" for role in roles), *options)
        http = TestClient(app, headers={"Authorization": f"Bearer {made['token']}"})
        http.token_id = made["id"]
        return http

    connect.app, connect.jobs = app, jobs
    yield connect
    jobs.stop()


@pytest.fixture
def console(keep, client):
    """Signs in with a new token of these roles."""

    def sign_in(*roles, options=(), purpose="operations"):
        token = keep("token", "create", *(f"--role={role}" for role in roles), *options)["token"]
        return Console(client.app, token, purpose)

    return sign_in


@pytest.fixture
def real(tmp_path, monkeypatch):
    """A ledger on the real clock, for tests that start the program itself."""
    monkeypatch.setenv("SOURCEKEEP_PASSPHRASE", "only for tests")
    keep = Keep(tmp_path / "real")
    keep.clock = Clock()
    keep("init")
    keep.configure(KEYWORD_SEARCH)
    environment = {
        **os.environ,
        "SOURCEKEEP_HOME": str(keep.home),
        "SOURCEKEEP_KEYS": str(keep.keys),
    }

    def start(*arguments, **variables):
        return subprocess.Popen(
            [SOURCEKEEP, *map(str, arguments)],
            env=environment | {name: str(value) for name, value in variables.items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    @contextmanager
    def serving(*roles, **variables):
        token = keep("token", "create", *(f"--role={role}" for role in roles))["token"]
        keep.server = process = start("serve", "--port", "0", **variables)
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(
                base_url=url, headers={"Authorization": f"Bearer {token}"}, trust_env=False, timeout=60
            ) as http:
                yield http
        finally:
            process.terminate()
            keep.server_log = process.communicate(timeout=60)[1]
        assert process.returncode == 0, keep.server_log

    keep.start, keep.serving = start, serving
    return keep
