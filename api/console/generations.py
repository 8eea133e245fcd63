"""Pages for reviewing a generation: what it changes for readers, and activating the one that waits."""

from typing import Annotated

from fastapi import Query, Response

from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.fields import Page, StoreName, WaitingId
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.operations import recall, stores
from sourcekeep.repair.operations.differences import Comparison

routes = router()

_PAGE_SIZE = 100
_Number = Annotated[int | None, Query(ge=1, le=2**31)]


@routes.get("/stores/{name}/changes")
def changes_page(
    visit: Visitor, name: StoreName, page: Page, to: _Number = None, waiting_id: WaitingId | None = None
) -> Response:
    """Show what a generation removes and adds. By default that is the waiting one, or else the active one."""
    store = None
    if visit.may("stores.read", store=name):
        store = stores.show_store(visit, name)
    asked = Comparison(new=to, after=page["after"], limit=_PAGE_SIZE, waiting_id=waiting_id)
    return visit.page("changes", name=name, store=store, difference=recall.compare_generations(visit, name, asked))


@routes.post("/stores/{name}/activate")
def start_activation(visit: Visitor, name: StoreName, waiting_id: str = "") -> Response:
    """Start to activate the waiting generation that the page showed, and no other."""
    job_operations.start_activation(visit, visit.jobs, name, waiting_id)
    return redirect(f"/stores/{name}")
