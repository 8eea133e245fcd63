"""Pages for stores: the overview, one store, and its jobs."""

from fastapi import Response
from fastapi.responses import JSONResponse

from sourcekeep.api.console import charts
from sourcekeep.api.console.visits import Visitor, redirect, router
from sourcekeep.api.health import conditions
from sourcekeep.api.health.conditions import StoreCondition
from sourcekeep.api.http.guard import Id, StoreName
from sourcekeep.api.jobs import job_operations, job_rows
from sourcekeep.api.operations import rebuilding, stores, verdicts
from sourcekeep.repair.verdict.verdict import EXIT_STATUS

routes = router()


@routes.get("/")
def overview(visit: Visitor) -> Response:
    if visit.sections and not visit.may("verdict.read"):
        return redirect(visit.sections[0][0])
    found = conditions.observe(visit, reread=True)
    return visit.page("overview", found=found, stores=sorted(found.stores, key=_worst_first))


def _worst_first(store: StoreCondition) -> tuple[object, ...]:
    verdict = store.verdict
    return -EXIT_STATUS[verdict.status], not store.drill_overdue, verdict.valid_until or "never", verdict.store


@routes.get("/stores/{name}")
def store_page(visit: Visitor, name: StoreName) -> Response:
    # The jobs are read first. Otherwise one could end in between, and be shown beside the verdict from before it.
    jobs = job_operations.list_jobs(visit, visit.jobs, name)[:5] if visit.may("jobs", store=name) else []
    verdict = verdicts.recoverable(visit, name)
    ahead = verdicts.store_outlook(visit, name)
    return visit.page(
        "store",
        store=stores.show_store(visit, name),
        verdict=verdict,
        evidence=charts.evidence(ahead),
        drills=ahead.drills,
        measures=charts.drills(ahead.drills),
        rollback=rebuilding.preview_rollback(visit, name) if visit.may("repair", store=name) else None,
        jobs=jobs,
        unfinished=job_rows.OPEN,
    )


@routes.post("/stores/{name}/drill")
def start_store_drill(visit: Visitor, name: StoreName) -> Response:
    job_operations.start_job(visit, visit.jobs, "drill", name)
    return redirect(f"/stores/{name}")


@routes.post("/stores/{name}/repair")
def start_store_repair(visit: Visitor, name: StoreName) -> Response:
    ticked = {option: option in visit.form for option in ("full", "accept_loss", "drop_orphans")}
    shown = {"confirmation": visit.form.get("confirmation", "")}  # of the verdict beside the form
    job_operations.start_job(visit, visit.jobs, "repair", name, **ticked, **shown)
    return redirect(f"/stores/{name}")


@routes.post("/stores/{name}/rollback")
def roll_store_back(visit: Visitor, name: StoreName, to: int | None = None) -> Response:
    rebuilding.roll_back(visit, name, to)
    return redirect(f"/stores/{name}")


@routes.get("/jobs/{id}/progress")
def job_progress(visit: Visitor, id: Id) -> Response:
    job = job_operations.get_job(visit, visit.jobs, id)
    return JSONResponse({"open": job.state in job_rows.OPEN, "state": job.state, **(job.progress or {})})


@routes.post("/jobs/{id}/cancel")
def cancel_store_job(visit: Visitor, id: Id) -> Response:
    return redirect(f"/stores/{job_operations.cancel_job(visit, visit.jobs, id).store}")
