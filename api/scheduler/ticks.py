"""Name each tick by what the ledger knows, so that all replicas agree on it, and it is started once."""

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from sqlalchemy import func, select
from sqlmodel import col

from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import JobRow, Tick

_SKEW_SECONDS = 300


class NextJob(NamedTuple):
    id: str
    schedule: str
    last: float  # when the schedule last ran


def next_job(tx: Transaction, schedule: str, last_run: float) -> NextJob:
    """A job that left no run counts as the last, so that it is not started in a loop; unless it was interrupted."""
    ours, past = JobRow.schedule == schedule, col(JobRow.created) <= tx.clock.own + _SKEW_SECONDS
    recent = queries.rows(tx.db, JobRow, ours, past, order=col(JobRow.created).desc(), limit=8)
    misdated = tx.db.execute(select(func.count()).where(col(JobRow.schedule) == schedule, ~past)).scalar_one()
    name = tx.ledger.keys.hash("tick", schedule, repr(last_run), misdated, *sorted(each.id for each in recent))
    started = recent[0].created if recent and recent[0].state != "interrupted" else 0
    return NextJob(f"jb_{name.hex()[:16]}", schedule, max(if_past(tx, last_run), started))


def if_past(tx: Transaction, time: float) -> float:
    """A time in the future was written under a wrong clock, and must not stop a schedule until then."""
    return time if time <= tx.clock.own + _SKEW_SECONDS else 0


def once(ledger: Ledger, name: str, every: int, task: Callable[[], None]) -> None:
    """Run the task unless a replica is running it, or has run it in this period."""
    with suppress(Busy), ledger.locks.hold(f"tick.{name}", 0):
        with ledger.unchecked() as tx:
            period = tx.clock.own // every * every
            last = queries.first(tx.db, Tick, Tick.task == name)
        # A period far ahead was written under a wrong clock, and must not stop the task until then.
        if last is None or not period <= last.period <= period + every + _SKEW_SECONDS:
            task()
            with ledger.unchecked(write=True) as tx:
                queries.save(tx.db, Tick(task=name, period=period))
