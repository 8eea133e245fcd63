"""One job's way through a real Temporal server. tests/system/test_cluster.py has the faults."""

import asyncio
from contextlib import closing

import pytest

from sourcekeep.api.jobs import job_operations
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.jobs.temporal import Temporal as TaskQueue
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.schema import TemporalTable
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import BadSetting, Unreachable
from support.gateways import start_relay
from support.keep import PEOPLE
from support.outside import listening, wait_for
from support.private_ca import PrivateCa
from support.temporal import Temporal

TLS_HANDSHAKE = b"\x16\x03"
HTTP_2_PREFACE = b"PRI * HTTP/2.0"


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    running = Temporal(tmp_path_factory.mktemp("temporal"))
    yield running
    running.stop()


@pytest.fixture
def temporal(started):
    if not listening(started.port):  # A test has stopped it.
        started.start()
    return started


def ask_through_relay(temporal, sent, ca=None, **settings):
    async def ask():
        with closing(await start_relay(temporal.port, sent, ca)) as relay:
            table = TemporalTable(address=f"127.0.0.1:{relay.sockets[0].getsockname()[1]}", **settings)
            return await TaskQueue(table, "ledger").has_workers()

    return asyncio.run(ask())


def test_an_api_key_is_sent_only_over_tls(temporal, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", "made up")
    sent, ca = bytearray(), PrivateCa(tmp_path)
    with pytest.raises(BadSetting, match="in clear"):
        ask_through_relay(temporal, sent, api_key_env="KEY", tls=False)
    with pytest.raises(Unreachable):  # The authority is not a public one.
        ask_through_relay(temporal, sent, ca, api_key_env="KEY")
    assert not sent
    with pytest.raises(Unreachable):  # The server speaks no TLS.
        ask_through_relay(temporal, sent, api_key_env="KEY")
    assert sent.startswith(TLS_HANDSHAKE) and HTTP_2_PREFACE not in sent
    assert ask_through_relay(temporal, sent, ca, api_key_env="KEY", ca_file=ca.ca_file) is False


def test_a_worker_runs_the_job_that_was_queued_before_it_started(real, temporal):
    real.configure(f'[temporal]\naddress = "{temporal.address}"')
    real.ingest(PEOPLE)
    real("store", "add", "notes", "--kind", "notes")
    with closing(Service(real.place)) as service:
        call = call_as_owner(service)
        jobs = Jobs(service)
        job = job_operations.start_job(call, jobs, "repair", "notes")
        jobs.attend()  # Its workflow exists already.
        worker = real.start("worker")
        try:
            wait_for(lambda: job_operations.get_job(call, jobs, job.id).done)
            assert job_operations.get_job(call, jobs, job.id).state == "succeeded"
            jobs.temporal.check()
        finally:
            worker.terminate()
            worker.communicate(timeout=60)
        temporal.stop()
        with pytest.raises(Unreachable):
            jobs.temporal.check()
        jobs.stop()
