"""Reads and appends that wait together share one commit, and each fares as it would alone."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest.mock import patch

import pytest

from sourcekeep.errors import NotFound, StorageFailure
from sourcekeep.ledger.access import audited_reads
from sourcekeep.ledger.base import leases
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.importers import native
from sourcekeep.ledger.ingest.group_commit import Append, append_all
from sourcekeep.ledger.journal.journal import Journal
from sourcekeep.ledger.log import merkle
from sourcekeep.policy.decisions import owner
from support.keep import event
from support.outside import wait_for

OWNER = Caller(owner("default"), "default")


def version(ledger):
    with ledger.read() as tx:
        return tx.version


def read(ledger, reached=None):
    """Returns the version that the journal had when the content was read."""
    permit = gate.authorize(ledger, OWNER, "search")
    return audited_reads.read_content(ledger, permit, "ann", lambda tx: tx.journal.head().version, reached=reached)


def append(ledger):
    records = [native.to_record("event", event("ann", "h", None, "Hello."), None, None)]
    [outcome] = append_all(ledger, [Append(OWNER, records, version(ledger))])
    if isinstance(outcome, Exception):
        raise outcome
    return outcome.events


def together(ledger, *calls):
    """Returns the result, or the type of the error, of calls that all queue up, in order, behind another writer."""
    with ThreadPoolExecutor(len(calls)) as threads, ledger.exclusive():
        futures = []
        for call in calls:
            futures.append(threads.submit(call, ledger))
            wait_for(lambda: len(ledger._shared_commits._queue) == len(futures))
    return [type(future.exception()) if future.exception() else future.result() for future in futures]


def raising(error):
    def reached(tx):
        raise error

    return partial(read, reached=reached)


def searches(keep):
    return len(keep("audit", "--action", "search")["entries"])


@pytest.mark.parametrize("keep", ["sqlite", "postgresql"], indirect=True)
def test_reads_and_appends_share_one_commit_that_is_durable_before_any_content_is_read(keep, service):
    ledger = service.ledger
    shared = version(ledger) + 1
    assert together(ledger, read, append, raising(NotFound("No.")), read) == [shared, 1, NotFound, shared]
    assert version(ledger) == shared
    assert (searches(keep), keep.texts()) == (2, ["Hello."])
    assert keep("verify")["ok"]


def test_work_that_fails_neither_fails_nor_doubles_the_rest(keep, service):
    ledger = service.ledger
    shared = version(ledger) + 1
    failing = raising(RuntimeError())
    assert together(ledger, failing, append, read, failing, read) == [RuntimeError, 1, shared, RuntimeError, shared]
    assert (searches(keep), keep.texts()) == (2, ["Hello."])
    assert keep("verify")["ok"]


def test_if_the_journal_fails_nothing_is_read_or_written_twice(keep, service):
    with patch.object(Journal, "catch_up", side_effect=StorageFailure("The disk is full.")):
        assert together(service.ledger, read, append, read) == [StorageFailure] * 3
    assert (searches(keep), keep.texts()) == (2, ["Hello."])


def test_the_holder_of_the_lock_does_not_wait_for_a_commit_that_waits_for_it(keep, service):
    ledger = service.ledger
    with ThreadPoolExecutor(1) as thread, ledger.exclusive():
        waiting = thread.submit(read, ledger)
        wait_for(lambda: ledger._shared_commits._has_leader)
        own_version = read(ledger)
    assert waiting.result() == own_version + 1


def test_work_whose_wait_ran_out_is_never_done(keep, service):
    ledger = service.ledger
    no_time = leases.TimeLimit(seconds_left=lambda: 0, error=lambda: StorageFailure("Out of time."), reached=True)

    def append_in_a_hurry():
        with leases.limiting_waits(no_time):
            return append(ledger)

    with ThreadPoolExecutor(2) as threads, ledger.exclusive():
        threads.submit(read, ledger)
        wait_for(lambda: ledger._shared_commits._has_leader)
        with pytest.raises(StorageFailure, match="Out of time"):
            threads.submit(append_in_a_hurry).result()
    assert (searches(keep), keep.texts()) == (1, [])


def test_the_short_cut_to_an_earlier_root_agrees_with_the_long_way(keep, service):
    for first, end in ((0, 3), (3, 257), (257, 270)):
        keep.ingest([event("ann", "h", str(number), "Hi.") for number in range(first, end)])
    with service.ledger.read() as tx:
        sizes = [*range(6), *range(250, tx.log.size + 1)]
        assert list(map(tx.log.root, sizes)) == [merkle.range_hash(tx.log.subtree, 0, size) for size in sizes]
