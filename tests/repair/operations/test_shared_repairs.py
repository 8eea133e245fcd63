import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from sourcekeep.api.operations import rebuilding
from sourcekeep.api.operations.calls import call_as_owner
from sourcekeep.repair.engine import offers
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.models.accounts import Account
from sourcekeep.repair.operations.repair_requests import RepairRequest
from support.keep import event
from support.models import echo
from support.outside import wait_for

JOB = "jb_shared"
HISTORIES = [event(f"s{n % 8}", f"h{n}", "1", f"My parcel has the code PC-{n}77 on it.") for n in range(80)]


@pytest.fixture
def unbuilt(keep, server, service):
    keep.configure(server.settings(more="concurrency = 1"))
    keep.ingest(HISTORIES)
    keep("store", "add", "notes", "--kind", "notes", "--writer", "remote")
    service.follow_settings()
    return keep


def as_worker(service):
    return Watch(account=Account(service.ledger, JOB))


def lead(service):
    return rebuilding.repair(call_as_owner(service), "notes", RepairRequest(), as_worker(service))


def test_a_leader_and_a_helper_build_each_segment_once_and_prove_the_store(unbuilt, server, service):
    leader_is_waiting = threading.Event()
    helper_is_done = threading.Event()

    def hold_the_first_call(material):
        if not leader_is_waiting.is_set():
            leader_is_waiting.set()
            helper_is_done.wait(60)
        return echo(material)

    server.write = hold_the_first_call
    with ThreadPoolExecutor(1) as pool:
        leading = pool.submit(lead, service)
        wait_for(leader_is_waiting.is_set)
        assert offers.open_offers(service.ledger) == [JOB]
        rebuilding.assist_repair(call_as_owner(service), "notes", as_worker(service), lambda: True)
        assert len(server.seen) == 49  # the leader's one call, and all but its share of 32
        helper_is_done.set()
        report = leading.result()

    assert report.activated
    assert report.from_scratch
    assert report.items == report.segments_built == report.spent.model_calls == len(server.seen) == 80
    assert report.coverage.facts == 80
    assert unbuilt.verdict() == ("recoverable",)


def test_a_job_that_is_taken_up_again_counts_its_earlier_work_once(unbuilt, server, service):
    server.write = lambda material: (400, {}) if "PC-4077" in material else echo(material)
    stopped = lead(service)
    assert [reason.code for reason in stopped.reasons] == ["model_failed"]

    server.write = echo
    server.seen = []
    report = lead(service)
    assert len(server.seen) == 40
    assert report.from_scratch
    assert report.items == report.coverage.facts == 80
