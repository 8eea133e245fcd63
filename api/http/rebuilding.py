"""Routes for repairs, drills, their jobs, and verdicts."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query, Response
from pydantic import Field

from sourcekeep import results
from sourcekeep.api.http.guard import Authenticated, Body, Confirmation, Id, Name, StoreName, router
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.operations import verdicts
from sourcekeep.results import Verdict

routes = router("repair")


class Repair(Body):
    full: bool = False
    dry_run: bool = False
    accept_loss: bool = False
    drop_orphans: bool = False
    confirmation: Confirmation = None


class Drill(Body):
    sample: int | None = Field(default=None, ge=1, le=10**9)


@dataclass(frozen=True)
class JobList:
    jobs: list[results.Job]


@routes.post("/stores/{name}/repairs", status_code=202)
def start_repair(call: Authenticated, name: StoreName, response: Response, body: Repair | None = None) -> results.Job:
    return start_job(call, response, "repair", name, **(body or Repair()).model_dump())


@routes.post("/stores/{name}/drills", status_code=202)
def start_drill(call: Authenticated, name: StoreName, response: Response, body: Drill | None = None) -> results.Job:
    return start_job(call, response, "drill", name, sample=body.sample if body else None)


def start_job(call: Authenticated, response: Response, operation: str, store: str, **arguments: object) -> results.Job:
    job = job_operations.start_job(call, call.jobs, operation, store, **arguments)
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


@routes.get("/jobs")
def list_jobs(call: Authenticated) -> JobList:
    """The latest 200."""
    return JobList(job_operations.list_jobs(call, call.jobs))


@routes.get("/jobs/{id}")
def get_job(call: Authenticated, id: Id) -> results.Job:
    return job_operations.get_job(call, call.jobs, id)


@routes.delete("/jobs/{id}")
def cancel_job(call: Authenticated, id: Id) -> results.Job:
    return job_operations.cancel_job(call, call.jobs, id)


@routes.get("/stores/{name}/recoverability")
def recoverable(
    call: Authenticated,
    name: StoreName,
    subject: Name | None = None,
    generation: Annotated[int | None, Query(ge=1, le=2**31)] = None,
    at: Name | None = None,
) -> Verdict:
    return verdicts.recoverable(call, name, subject, generation, at)
