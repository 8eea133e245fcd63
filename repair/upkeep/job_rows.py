"""Read and write the jobs table, through which replicas and workers know of each other's jobs.

A job is `queued`, then `running`, and then ends in one of four states. The table is not guarded, so that a job can be
followed and ended while the keys are missing. job_requests.py authenticates the part that a worker acts on.
"""

from collections.abc import Collection
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypedDict, Unpack

from sqlalchemy import select, update
from sqlmodel import col

from sourcekeep.errors import Conflict
from sourcekeep.ledger.base.locks import Busy
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db import queries
from sourcekeep.ledger.db.json_columns import JobRequest
from sourcekeep.ledger.db.tables import JobAccount, JobRow, Offer, StoreRow
from sourcekeep.results import Failure

FinalState = Literal["succeeded", "failed", "cancelled", "interrupted"]
OPEN = ("queued", "running")
_KEPT_SECONDS = 7 * 86400
_MOST_LISTED = 200
_EXPLANATIONS = {
    "cancelled": "It was cancelled.",
    "interrupted": "The process that ran it stopped, or lost the database, before it could record how the job ended.",
}
_NEXT_STEPS = {"interrupted": "start it again"}


@dataclass(frozen=True, kw_only=True)
class StoredJob:
    """A job as its row was when it was read."""

    id: str
    tenant: str
    store: str  # its name, which a later store may be given too
    store_id: str
    kind: str
    state: str
    created: float
    request: JobRequest
    digest: bytes  # the keyed hash of the request
    schedule: str  # the one that started it, or empty
    attempts: int
    cancel: bool  # whether someone has asked it to stop
    progress: dict[str, float]
    result: dict[str, Any]  # An open job has one only if its work has already taken effect.

    @property
    def is_open(self) -> bool:
        """Whether it has yet to end."""
        return self.state in OPEN

    @property
    def request_id(self) -> str | None:
        """The id of the HTTP request that started it, if one did."""
        return self.request.get("request_id")


class Changes(TypedDict, total=False):
    """What may change while a job is open."""

    state: Literal["running"]
    attempts: int
    cancel: bool
    progress: dict[str, float]


class Ending(NamedTuple):
    """How a job ended. One that was cancelled or interrupted may have no result."""

    state: FinalState
    result: dict[str, Any] | None = None


def add(ledger: Ledger, job: StoredJob) -> StoredJob:
    """Store a job and return it. If its id is taken, return the earlier job instead.

    Raise Conflict if the store has an open job of the same kind.
    """
    with ledger.exclusive(), ledger.unchecked(write=True) as tx:
        earlier = _first(tx, JobRow.id == job.id)
        if earlier:
            return earlier
        if open_of_kind(tx, job.tenant, job.store, job.kind):
            raise Conflict(f"A {job.kind} of {job.store} is running already.", "wait for it to end, or cancel it")
        _delete_old(tx)
        queries.save(tx.db, JobRow(**vars(job)))
    return job


def find(tx: Transaction, tenant: str, job_id: str) -> StoredJob | None:
    """Return the tenant's job with this id, whatever its state."""
    return _first(tx, JobRow.tenant == tenant, JobRow.id == job_id)


def find_open(ledger: Ledger, job_id: str) -> StoredJob | None:
    """Return the job with this id, or None if it has ended or never was."""
    with ledger.unchecked() as tx:
        return _first(tx, JobRow.id == job_id, col(JobRow.state).in_(OPEN))


def all_open(tx: Transaction) -> list[StoredJob]:
    """Return the open jobs of every tenant, oldest first."""
    return _open_where(tx)


def open_of_kind(tx: Transaction, tenant: str, store: str, kind: str) -> list[StoredJob]:
    """Return a store's open jobs of one kind, oldest first."""
    return _open_where(tx, _is_of_store(tenant, store), JobRow.kind == kind)


def recent(tx: Transaction, tenant: str, store: str | None = None) -> list[StoredJob]:
    """Return the latest jobs of a tenant, or of one of its stores, newest first. No open job is left out."""
    in_scope = _is_of_store(tenant, store) if store else JobRow.tenant == tenant
    newest_first = col(JobRow.created).desc()
    rows = queries.rows(tx.db, JobRow, in_scope, order=newest_first, limit=_MOST_LISTED)
    listed = {row.id for row in rows}
    older_and_open = [job for job in reversed(_open_where(tx, in_scope)) if job.id not in listed]
    return [*map(_from_row, rows), *older_and_open]


def change(ledger: Ledger, job_id: str, **changes: Unpack[Changes]) -> bool:
    """Change a job if it is still open, and return whether it was."""
    statement = update(JobRow).where(col(JobRow.id) == job_id, col(JobRow.state).in_(OPEN))
    with ledger.unchecked(write=True) as tx:
        updated = tx.db.execute(statement.values(**changes))
        return bool(updated.rowcount)


def note_success(tx: Transaction, job_id: str, result: dict[str, Any]) -> None:
    """Store a job's result in the transaction in which its work takes effect.

    However the job ends from then on, it has succeeded.
    """
    statement = update(JobRow).where(col(JobRow.id) == job_id)
    tx.db.execute(statement.values(result=result))


def end(ledger: Ledger, job_id: str, ending: Ending, *, only_from: Collection[str] = ()) -> FinalState:
    """Record how a job ended, and return its state, which is `succeeded` if that was noted.

    With `only_from`, a job that is in none of those states is left as it is.
    """
    where: list[Any] = [JobRow.id == job_id]
    if only_from:
        where.append(col(JobRow.state).in_(only_from))
    with ledger.exclusive(), ledger.unchecked(write=True) as tx:
        job = _first(tx, *where)
        if job is None:
            return ending.state
        if ending.state != "succeeded" and _has_taken_effect(job):
            ending = Ending("succeeded", job.result)
        result = ending.result or _stock_result(ending.state)
        statement = update(JobRow).where(col(JobRow.id) == job_id)
        tx.db.execute(statement.values(state=ending.state, result=result, progress={}))
        queries.remove(tx.db, Offer, Offer.job == job_id)
        queries.remove(tx.db, JobAccount, JobAccount.job == job_id)
    return ending.state


def end_if_abandoned(ledger: Ledger, job: StoredJob, state: FinalState) -> None:
    """End a job that is marked as running, unless someone really is running it."""
    with suppress(Busy), running_lock(ledger, job, wait=0):
        end(ledger, job.id, Ending(state), only_from=["running"])


def running_lock(ledger: Ledger, job: StoredJob, wait: float) -> AbstractContextManager[None]:
    """Take the lock that is held from before a job is marked as running until it has ended. Raise Busy after `wait`."""
    digest = ledger.keys.digest("job lock", job.store_id, job.kind)
    name = digest.hex()[:24]
    return ledger.locks.hold(f"job.{name}", wait)


def _has_taken_effect(job: StoredJob) -> bool:
    return bool(job.result) and (job.is_open or job.state == "succeeded")


def _stock_result(state: FinalState) -> dict[str, Any]:
    """Return the result of a job that was stopped before it could report anything."""
    failure = Failure(code=state, message=_EXPLANATIONS[state], next_step=_NEXT_STEPS.get(state))
    return {"error": failure}


def _delete_old(tx: Transaction) -> None:
    is_old = col(JobRow.created) < tx.now - _KEPT_SECONDS
    has_ended = col(JobRow.state).not_in(OPEN)
    queries.remove(tx.db, JobRow, is_old, has_ended)


def _is_of_store(tenant: str, name: str) -> Any:
    """Return the condition that a job is of the store that has this name now."""
    store_id = select(col(StoreRow.id)).where(col(StoreRow.tenant) == tenant, col(StoreRow.name) == name)
    return col(JobRow.store_id).in_(store_id)


def _open_where(tx: Transaction, *where: Any) -> list[StoredJob]:
    is_open = col(JobRow.state).in_(OPEN)
    rows = queries.rows(tx.db, JobRow, is_open, *where, order=JobRow.created)
    return [_from_row(row) for row in rows]


def _first(tx: Transaction, *where: Any) -> StoredJob | None:
    row = queries.first(tx.db, JobRow, *where)
    if row is None:
        return None
    return _from_row(row)


def _from_row(row: JobRow) -> StoredJob:
    return StoredJob(
        id=row.id,
        tenant=row.tenant,
        store=row.store,
        store_id=row.store_id,
        kind=row.kind,
        state=row.state,
        created=row.created,
        request=row.request,
        digest=row.digest,
        schedule=row.schedule,
        attempts=row.attempts,
        cancel=row.cancel,
        progress=row.progress,
        result=row.result,
    )
