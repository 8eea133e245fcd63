"""Reply with 202 Accepted, for work that is not over: a job, or a deletion whose receipt is incomplete."""

from typing import Any

from fastapi import Response

from sourcekeep import results
from sourcekeep.api.http.authentication import HttpCall
from sourcekeep.api.jobs import job_operations


def start_job(call: HttpCall, response: Response, operation: str, store: str, **arguments: object) -> results.Job:
    """Start a job, and return it as `located` does."""
    return located(response, job_operations.start_job(call, call.jobs, operation, store, **arguments))


def located(response: Response, job: results.Job) -> results.Job:
    """Return a job, and say in the reply's Location header where to poll it."""
    response.headers["Location"] = f"/v1/jobs/{job.id}"
    return job


def may_be_incomplete(model: type) -> dict[int | str, dict[str, Any]]:
    """Return the `responses` that document a route which calls flag_if_incomplete()."""
    return {202: {"model": model, "description": "The receipt is incomplete; `incomplete` says why."}}


def flag_if_incomplete(
    response: Response, deletion: results.Erasure | results.ListErasure | results.Released | results.Closure
) -> None:
    """Give the reply the status 202 if the deletion's receipt is incomplete."""
    if deletion.incomplete:
        response.status_code = 202
