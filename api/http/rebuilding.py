"""Routes for repairs, drills, their jobs, and verdicts."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from sourcekeep import results
from sourcekeep.api.http import accepted
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Confirmation, Id, Name, StoreName, WaitingId
from sourcekeep.api.http.guard import router
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.operations import spending, verdicts
from sourcekeep.repair.verdict.by_subject import Wanted
from sourcekeep.results import Status, SubjectVerdicts, Verdict

routes = router("repair")


class Repair(Body):
    """With `subject`, only that subject is rebuilt. With `activate` false, the new generation is left waiting."""

    subject: Name | None = None
    full: bool = False
    dry_run: bool = False
    accept_loss: bool = False
    drop_orphans: bool = False
    confirmation: Confirmation = None
    activate: bool = True


class Activation(Body):
    """With `waiting_id`, as a diff or the store gave it, the activation is refused if another generation waits now."""

    waiting_id: WaitingId | None = None


class Drill(Body):
    """With `sample`, only that many histories are rebuilt."""

    sample: int | None = Field(default=None, ge=1, le=10**9)


@dataclass(frozen=True)
class JobList:
    jobs: list[results.Job]


@routes.post("/stores/{name}/repairs", status_code=202)
def start_repair(call: Authenticated, name: StoreName, response: Response, body: Repair | None = None) -> results.Job:
    """Start a job that builds a new generation from source, and switches to it."""
    body = body or Repair()
    options = body.model_dump() | {"subject": call.hash_subject(body.subject)}
    return accepted.start_job(call, response, "repair", name, **options)


@routes.post("/stores/{name}/activations", status_code=202)
def start_activation(
    call: Authenticated, name: StoreName, response: Response, body: Activation | None = None
) -> results.Job:
    """Start a job that brings the waiting generation up to date, checks it again, and switches to it."""
    body = body or Activation()
    return accepted.located(response, job_operations.start_activation(call, call.jobs, name, body.waiting_id))


@routes.post("/stores/{name}/drills", status_code=202)
def start_drill(call: Authenticated, name: StoreName, response: Response, body: Drill | None = None) -> results.Job:
    """Start a job that rebuilds the store into scratch, grades it, and throws it away."""
    body = body or Drill()
    return accepted.start_job(call, response, "drill", name, sample=body.sample)


@routes.get("/jobs")
def list_jobs(call: Authenticated) -> JobList:
    """List the latest 200 jobs, newest first."""
    return JobList(job_operations.list_jobs(call, call.jobs))


@routes.get("/jobs/{id}")
def get_job(call: Authenticated, id: Id) -> results.Job:
    """Return a job's state, with its progress or its result."""
    return job_operations.get_job(call, call.jobs, id)


@routes.delete("/jobs/{id}")
def cancel_job(call: Authenticated, id: Id) -> results.Job:
    """Ask a job to stop, wait a moment for it, and return its state."""
    return job_operations.cancel_job(call, call.jobs, id)


@routes.get("/spending")
def show_spending(call: Authenticated, since: Name | None = None, all_tenants: bool = False) -> results.Spending:
    """Say what each store has spent on models since a time or a duration ago, or else in this month.

    With `all_tenants`, that covers each tenant whose verdicts the token may read.
    """
    return spending.show_spending(call, since, all_tenants=all_tenants)


@routes.get("/recoverability")
def recoverable_all(call: Authenticated, at: Name | None = None) -> results.StoreVerdicts:
    """Give the verdict on each of the tenant's stores, and the worst of them."""
    return verdicts.recoverable_all(call, at)


@routes.get("/stores/{name}/recoverability")
def recoverable(
    call: Authenticated,
    name: StoreName,
    subject: Name | None = None,
    generation: Annotated[int | None, Query(ge=1, le=2**31)] = None,
    at: Name | None = None,
) -> Verdict:
    """Say whether the store could be rebuilt from source, and if not, why."""
    return verdicts.recoverable(call, name, subject, generation, at)


@routes.get("/stores/{name}/recoverability/subjects")
def recoverable_by_subject(
    call: Authenticated,
    name: StoreName,
    status: Status | None = None,
    generation: Annotated[int | None, Query(ge=1, le=2**31)] = None,
    at: Name | None = None,
    cursor: Annotated[str | None, Query(pattern=r"^[0-9a-f]{16}$", description="Of the page before.")] = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1000,
) -> SubjectVerdicts:
    """Give the store's verdict, with each subject's. Only a token that may list histories is given their names."""
    return verdicts.recoverable_by_subject(call, name, Wanted(status, cursor, limit), generation, at)
