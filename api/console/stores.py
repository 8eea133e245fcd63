"""Pages for stores: the overview, one store, and its jobs."""

from fastapi import Response

from sourcekeep.api.console import charts, tag_scores
from sourcekeep.api.console.jobs import worth_showing
from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.health import conditions
from sourcekeep.api.health.conditions import StoreCondition
from sourcekeep.api.http.fields import StoreName
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.operations import pipelines, rebuilding, stores, verdicts

routes = router()

_WORST_FIRST = ("unavailable", "unproven", "recoverable")


@routes.get("/")
def overview_page(visit: Visitor) -> Response:
    """Show every store's verdict, worst first. Whoever may read none goes to the first section of their menu."""
    if visit.sections and not visit.may("verdict.read"):
        return redirect(visit.sections[0].path)
    observed = conditions.observe(visit)
    return visit.page("overview", conditions=observed, stores=sorted(observed.stores, key=_urgency))


@routes.get("/stores/{name}")
def store_page(visit: Visitor, name: StoreName) -> Response:
    """Show a store's verdict, jobs, evidence, drills and generations."""
    # The jobs are read first. Otherwise one could end in between, and be shown beside the verdict from before it.
    jobs = []
    if visit.may("jobs", store=name):
        jobs = job_operations.list_jobs(visit, visit.jobs, name)
    verdict = verdicts.recoverable(visit, name)
    outlook = verdicts.store_outlook(visit, name)
    store = stores.show_store(visit, name)
    rollback = None
    if visit.may("repair", store=name):
        rollback = rebuilding.preview_rollback(visit, name)

    return visit.page(
        "store",
        store=store,
        verdict=verdict,
        pipeline=pipelines.show_pipeline(visit, name),
        outlook=outlook,
        evidence=charts.evidence_chart(outlook),
        drills=outlook.drills,
        drill_charts=charts.drill_charts(outlook.drills),
        tag_scores=tag_scores.of_last_drill(visit, name, outlook.drills),
        rollback=rollback,
        jobs=worth_showing(jobs),
    )


@routes.post("/stores/{name}/drill")
def start_drill(visit: Visitor, name: StoreName) -> Response:
    """Start a drill in the background."""
    job_operations.start_job(visit, visit.jobs, "drill", name)
    return redirect(f"/stores/{name}")


@routes.post("/stores/{name}/repair")
def start_repair(visit: Visitor, name: StoreName) -> Response:
    """Start a repair in the background. It accepts no loss but those of the verdict beside the form."""
    job_operations.start_job(
        visit,
        visit.jobs,
        "repair",
        name,
        full=visit.is_ticked("full"),
        accept_loss=visit.is_ticked("accept_loss"),
        drop_orphans=visit.is_ticked("drop_orphans"),
        activate=not visit.is_ticked("no_activate"),
        confirmation=visit.form.get("confirmation", ""),
    )
    return redirect(f"/stores/{name}")


@routes.post("/stores/{name}/rollback")
def roll_back(visit: Visitor, name: StoreName, to: int | None = None) -> Response:
    """Go back to the previous generation, if that is still the one that the page showed."""
    rebuilding.roll_back(visit, name, to)
    return redirect(f"/stores/{name}")


def _urgency(store: StoreCondition) -> tuple[int, bool, bool, str, str]:
    """Order stores by their status, then by a fault, then by an overdue drill, then by the next expiry."""
    verdict = store.verdict
    has_fault = any(reason.cause == "fault" for reason in verdict.reasons)
    next_expiry = verdict.valid_until or "never"  # which sorts after every date
    return _WORST_FIRST.index(verdict.status), not has_fault, not store.drill_overdue, next_expiry, verdict.store
