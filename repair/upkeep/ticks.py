"""Start each tick of a schedule once, however many replicas see it fall due.

A tick that starts a job is named by what the ledger knows, so all replicas give that job the same id. A periodic task
has no job, so it runs under a lock, and the period that it ran in is recorded.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import JobRow, Tick

_SKEW_SECONDS = 300  # how far the clocks of two replicas may differ
_JOBS_IN_AN_ID = 8


class NextJob(NamedTuple):
    """The job that a schedule's next tick would start."""

    id: str
    schedule: str
    last_ran: float  # when the schedule last ran, or 0


def next_job(tx: Transaction, schedule: str, last_run: float) -> NextJob:
    """Name a schedule's next job. `last_run` is when the latest run on record finished.

    A job that left no run counts as one, so that it is not started in a loop, unless it was interrupted.
    """
    on_schedule = col(JobRow.schedule) == schedule
    in_the_past = col(JobRow.created) <= tx.clock.own + _SKEW_SECONDS
    newest_first = col(JobRow.created).desc()
    recent = queries.rows(tx.db, JobRow, on_schedule, in_the_past, order=newest_first, limit=_JOBS_IN_AN_ID)
    count_misdated = select(func.count()).where(on_schedule, ~in_the_past)
    misdated = tx.db.execute(count_misdated).scalar_one()

    recent_ids = sorted(job.id for job in recent)
    digest = tx.ledger.keys.digest("tick", schedule, repr(last_run), misdated, *recent_ids)
    job_id = f"jb_{digest.hex()[:16]}"

    last_ran = zero_if_future(tx, last_run)
    if recent and recent[0].state != "interrupted":
        last_ran = max(last_ran, recent[0].created)
    return NextJob(job_id, schedule, last_ran)


def zero_if_future(tx: Transaction, time: float) -> float:
    """Return the time, or 0 if it is yet to come. It was then written under a wrong clock, and must stop nothing."""
    if time > tx.clock.own + _SKEW_SECONDS:
        return 0
    return time


def run_once_a_period(ledger: Ledger, name: str, seconds: int, task: Callable[[], None]) -> None:
    """Run the task unless a replica is running it, or has run it in this period."""
    with suppress(Busy), ledger.locks.hold(f"tick.{name}", 0):
        with ledger.unchecked() as tx:
            period = tx.clock.own // seconds * seconds
            last_tick = queries.first(tx.db, Tick, Tick.task == name)
        # A period beyond this was written under a wrong clock, and must not stop the task until then.
        latest_credible = period + seconds + _SKEW_SECONDS
        if last_tick and period <= last_tick.period <= latest_credible:
            return
        task()
        with ledger.unchecked(write=True) as tx:
            queries.save(tx.db, Tick(task=name, period=period))
