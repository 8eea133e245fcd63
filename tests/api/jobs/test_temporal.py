"""One job's way through a real Temporal server. tests/system/test_cluster.py has the faults."""

from contextlib import closing

import pytest

from sourcekeep.api.jobs import job_operations
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import Unreachable
from support.keep import PEOPLE
from support.outside import wait_for
from support.temporal import Temporal


@pytest.fixture
def temporal(tmp_path):
    running = Temporal(tmp_path)
    yield running
    running.stop()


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
