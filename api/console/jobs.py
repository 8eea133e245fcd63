"""Follow and cancel jobs, and choose those that a page lists."""

from fastapi import Response
from fastapi.responses import JSONResponse

from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.fields import Id
from sourcekeep.api.jobs import job_operations
from sourcekeep.results import Job

routes = router()

_NEWEST_SHOWN = 5


@routes.get("/jobs/{id}/progress")
def job_progress(visit: Visitor, id: Id) -> Response:
    """Tell console.js how far a job has got."""
    job = job_operations.get_job(visit, visit.jobs, id)
    progress = job.progress or {}
    return JSONResponse({"open": not job.done, "state": job.state, **progress})


@routes.post("/jobs/{id}/cancel")
def cancel_job(visit: Visitor, id: Id) -> Response:
    """Cancel a job, and go back to its migration or its store."""
    job = job_operations.cancel_job(visit, visit.jobs, id)
    if job.migration:
        return redirect(f"/migrations/{job.migration}")
    return redirect(f"/stores/{job.store}")


def worth_showing(newest_first: list[Job]) -> list[Job]:
    """Return the open jobs, and then the newest of the others.

    The last of each kind stays too, so that frequent refreshes do not hide how a long drill has ended.
    """
    ended = [job for job in newest_first if job.done]
    last_by_kind = {job.kind: job for job in reversed(ended)}
    shown = [job for job in newest_first if not job.done]
    for position, job in enumerate(ended):
        if position < _NEWEST_SHOWN or job is last_by_kind[job.kind]:
            shown.append(job)
    return shown
