"""The jobs table, through which replicas and workers know of each other's jobs."""

from contextlib import AbstractContextManager, suppress
from typing import Any

from sqlalchemy import update
from sqlmodel import col

from sourcekeep.errors import Conflict
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.tables import JobAccount, JobRow, Offer

OPEN = ("queued", "running")
_KEPT_SECONDS = 7 * 86400
_ENDINGS = {
    "cancelled": "It was cancelled.",
    "interrupted": "The process that ran it stopped, or lost the database, before it could record how the job ended.",
}


def add(ledger: Ledger, job: JobRow) -> JobRow:
    """If there is a job with its id already, gives that one."""
    with ledger.exclusive(), ledger.unchecked(write=True) as tx:
        if earlier := find(tx, job.id):
            return earlier
        if open_jobs(tx, *alike(job.tenant, job.store, job.kind)):
            raise Conflict(f"A {job.kind} of {job.store} is running already.", "wait for it to end, or cancel it")
        queries.remove(tx.db, JobRow, col(JobRow.created) < tx.now - _KEPT_SECONDS, col(JobRow.state).not_in(OPEN))
        queries.save(tx.db, job)
    return job


def find(tx: Transaction, job_id: str) -> JobRow | None:
    return queries.first(tx.db, JobRow, JobRow.id == job_id)


def alike(tenant: str, store: str, kind: str) -> tuple[Any, ...]:
    return JobRow.tenant == tenant, JobRow.store == store, JobRow.kind == kind


def open_jobs(tx: Transaction, *where: Any) -> list[JobRow]:
    return queries.rows(tx.db, JobRow, col(JobRow.state).in_(OPEN), *where, order=JobRow.created)


def change(ledger: Ledger, job_id: str, **values: Any) -> bool:
    """Whether it was still open."""
    with ledger.unchecked(write=True) as tx:
        where = col(JobRow.id) == job_id, col(JobRow.state).in_(OPEN)
        return bool(tx.db.execute(update(JobRow).where(*where).values(values)).rowcount)


def note_success(tx: Transaction, job_id: str, result: dict[str, Any]) -> None:
    """In the transaction in which its work takes effect. However the job ends from then on, it has succeeded."""
    tx.db.execute(update(JobRow).where(col(JobRow.id) == job_id).values(result=result))


def end(ledger: Ledger, job_id: str, state: str, result: dict[str, Any] | None = None, *where: Any) -> str:
    """Gives the state, which is `succeeded` if that was noted."""
    with ledger.exclusive(), ledger.unchecked(write=True) as tx:
        if job := queries.first(tx.db, JobRow, JobRow.id == job_id, *where):
            if state != "succeeded" and job.result and job.state in (*OPEN, "succeeded"):
                state, result = "succeeded", job.result
            result = result or {"error": {"code": state, "message": _ENDINGS[state], "next_step": None}}
            tx.db.execute(
                update(JobRow).where(col(JobRow.id) == job_id).values(state=state, result=result, progress={})
            )
            queries.remove(tx.db, Offer, Offer.job == job_id)
            queries.remove(tx.db, JobAccount, JobAccount.job == job_id)
    return state


def running(ledger: Ledger, job: JobRow, wait: float) -> AbstractContextManager[None]:
    """Held by whoever runs the job, from before it is marked as running until it has ended."""
    name = ledger.keys.hash("job lock", job.tenant, job.store, job.kind).hex()[:24]
    return ledger.locks.hold(f"job.{name}", wait)


def end_if_abandoned(ledger: Ledger, job: JobRow, state: str) -> None:
    with suppress(Busy), running(ledger, job, 0):
        end(ledger, job.id, state, None, JobRow.state == "running")
