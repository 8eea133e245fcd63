"""Pages for stores: the overview, one store, and its jobs."""

from fastapi import Response
from fastapi.responses import JSONResponse

from sourcekeep.api.console import charts
from sourcekeep.api.console.visits import Visitor, redirect, router
from sourcekeep.api.health import conditions
from sourcekeep.api.health.conditions import StoreCondition
from sourcekeep.api.http.guard import Id, StoreName
from sourcekeep.api.jobs import job_rows
from sourcekeep.api.jobs.job_orders import Order
from sourcekeep.repair.operations import outlook, registry, rollbacks
from sourcekeep.repair.verdict import recoverability
from sourcekeep.repair.verdict.verdict import EXIT_STATUS

routes = router()


@routes.get("/")
def overview(visit: Visitor) -> Response:
    if visit.sections and not visit.may("verdict.read"):
        return redirect(visit.sections[0][0])
    visit.ledger.authorize(visit.caller, "verdict.read")
    found = conditions.observe(visit.service, visit.caller, reread=True)
    return visit.page("overview", found=found, stores=sorted(found.stores, key=_worst_first))


def _worst_first(store: StoreCondition) -> tuple[object, ...]:
    verdict = store.verdict
    return -EXIT_STATUS[verdict.status], not store.drill_overdue, verdict.valid_until or "never", verdict.store


@routes.get("/stores/{name}")
def store_page(visit: Visitor, name: StoreName) -> Response:
    # The jobs are read first. Otherwise one could end in between, and be shown beside the verdict from before it.
    jobs = visit.jobs.recent(visit.caller, name)[:5] if visit.may("jobs") else []
    verdict = recoverability.recoverable(visit.runtime, visit.caller, name)
    ahead = outlook.outlook(visit.runtime, visit.caller, name)
    return visit.page(
        "store",
        store=registry.show(visit.runtime, visit.caller, name),
        verdict=verdict,
        evidence=charts.evidence(ahead),
        drills=ahead.drills,
        measures=charts.drills(ahead.drills),
        rollback=rollbacks.preview(visit.runtime, visit.caller, name) if visit.may("repair") else None,
        jobs=jobs,
        unfinished=job_rows.OPEN,
    )


@routes.post("/stores/{name}/drill")
def start_store_drill(visit: Visitor, name: StoreName) -> Response:
    visit.jobs.start(Order(visit.caller, "drill", name))
    return redirect(f"/stores/{name}")


@routes.post("/stores/{name}/repair")
def start_store_repair(visit: Visitor, name: StoreName) -> Response:
    ticked = {option: option in visit.form for option in ("full", "accept_loss", "drop_orphans")}
    shown = {"confirmation": visit.form.get("confirmation", "")}  # of the verdict beside the form
    visit.jobs.start(Order(visit.caller, "repair", name, ticked | shown))
    return redirect(f"/stores/{name}")


@routes.post("/stores/{name}/rollback")
def roll_store_back(visit: Visitor, name: StoreName, to: int | None = None) -> Response:
    rollbacks.roll_back(visit.runtime, visit.caller, name, to)
    return redirect(f"/stores/{name}")


@routes.get("/jobs/{id}/progress")
def job_progress(visit: Visitor, id: Id) -> Response:
    job = visit.jobs.get(visit.caller, id)
    return JSONResponse({"open": job.state in job_rows.OPEN, "state": job.state, **(job.progress or {})})


@routes.post("/jobs/{id}/cancel")
def cancel_store_job(visit: Visitor, id: Id) -> Response:
    return redirect(f"/stores/{visit.jobs.cancel(visit.caller, id).store}")
