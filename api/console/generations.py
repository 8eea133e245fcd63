"""Pages for reviewing a generation: what it changes for readers, and activating the one that waits."""

from typing import Annotated

from fastapi import Query, Response

from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.fields import Page, StoreName
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.operations import recall, stores
from sourcekeep.errors import Conflict
from sourcekeep.repair.operations.differences import Comparison

routes = router()

_PAGE_SIZE = 100
_Number = Annotated[int | None, Query(ge=1, le=2**31)]


@routes.get("/stores/{name}/changes")
def changes_page(visit: Visitor, name: StoreName, page: Page, to: _Number = None) -> Response:
    """Show what a generation removes and adds. By default that is the waiting one, or else the active one."""
    # The store is read first, so that the page never offers a newer generation than the one that it shows.
    store = None
    if visit.may("stores.read", store=name):
        store = stores.show_store(visit, name)
    difference = recall.compare_generations(visit, name, Comparison(new=to, after=page["after"], limit=_PAGE_SIZE))
    return visit.page("changes", name=name, store=store, difference=difference)


@routes.post("/stores/{name}/activate")
def start_activation(visit: Visitor, name: StoreName, built: str = "") -> Response:
    """Start to activate the waiting generation, if that is still the one which the page showed as built then."""
    visit.authorize("repair", store=name)
    waiting = stores.show_store(visit, name).waiting
    if waiting is None or waiting.created != built:
        message = "The generation that the page showed is no longer waiting, so nothing was activated."
        raise Conflict(message, "open the store's page again")
    job_operations.start_job(visit, visit.jobs, "repair.activate", name)
    return redirect(f"/stores/{name}")
