"""Replicas start each tick once, and a step that keeps failing is logged once."""

import pytest

from sourcekeep.api.jobs import job_operations
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.api.scheduler.failure_log import FailureLog
from sourcekeep.api.scheduler.scheduler import Scheduler
from sourcekeep.errors import Conflict, StorageFailure
from sourcekeep.repair.upkeep import ticks
from support.keep import DAY
from support.outside import wait_for


def test_two_replicas_start_a_tick_once_even_if_one_is_slow(built, service, monkeypatch):
    built("store", "set", "notes", "--drill-every", "1d")
    built.advance(DAY)
    slow, quick, asked = Jobs(service), Jobs(service), []
    monkeypatch.setattr(slow, "start", lambda *arguments: asked.append(arguments))
    Scheduler(service, slow).start_due()
    Scheduler(service, quick).start_due()
    wait_for(lambda: not quick.busy("default", "notes", "drill"))
    Jobs(service).start(*asked[0])
    Scheduler(service, quick).start_due()
    assert [job.state for job in job_operations.list_jobs(call_as_owner(service), quick)] == ["succeeded"]


def test_a_periodic_task_runs_once_a_period_and_again_if_it_failed_or_the_clock_was_wrong(keep, service):
    ran = []

    def tick(task=lambda: ran.append(1)):
        ticks.run_once_a_period(service.ledger, "task", 60, task)
        return len(ran)

    with pytest.raises(ZeroDivisionError):
        tick(lambda: 1 / 0)
    assert [tick(), tick()] == [1, 1]
    keep.advance(60)
    assert tick(tick) == 1  # another replica, meanwhile
    keep.clock.error = DAY
    assert tick() == 1
    keep("sweep", "--trust-clock")
    assert tick() == 2
    keep.clock.error = 0
    keep("sweep", "--trust-clock")
    assert [tick(), tick()] == [3, 3]


def test_a_failure_is_logged_again_only_once_it_has_changed_or_passed(caplog):
    failure_log = FailureLog()
    for error in [Conflict("1"), Conflict("2"), StorageFailure("3"), None, StorageFailure("4")]:
        with failure_log.catching("The step"):
            if error:
                raise error
    assert [record.args[1] for record in caplog.records] == ["1", "3", "4"]
