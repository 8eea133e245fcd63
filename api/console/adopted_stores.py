"""Pages for an adopted store: how faithfully a rebuild gives it back, and restoring its copy."""

from fastapi import Response

from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.fields import Page, StoreName
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.operations import recall, sinks, stores
from sourcekeep.errors import UsageError
from sourcekeep.repair.recall import listing

routes = router()

_SUBJECTS_ON_A_PAGE = 25
_MAX_SINK_NAME_LENGTH = 64


@routes.get("/stores/{name}/fidelity")
def fidelity_page(visit: Visitor, name: StoreName, page: Page) -> Response:
    """Show the items that the last drill did not give back, by subject, with the worst subject first."""
    fidelity = recall.show_fidelity(visit, name)
    falling_short = [subject for subject in fidelity.subjects if subject.value < 1]
    store = None
    if visit.may("stores.read", store=name):
        store = stores.show_store(visit, name)
    return visit.page(
        "fidelity",
        name=name,
        store=store,
        fidelity=fidelity,
        total_short=len(falling_short),
        shown=listing.paginate(falling_short, page["after"], _SUBJECTS_ON_A_PAGE),
    )


@routes.get("/stores/{name}/copy")
def copy_page(visit: Visitor, name: StoreName) -> Response:
    """Show the last reading of an adopted store and its copy, and offer to restore that."""
    store = stores.show_store(visit, name)
    if not store.adopted:
        raise UsageError(f"{name} is not an adopted store, so it has no copy.", "repair it to bring it back")
    sink_names = []
    if visit.may("sinks.manage", store=name):
        sink_names = sinks.list_destinations(visit, name)
    return visit.page("copy", name=name, store=store, sinks=sink_names)


@routes.post("/stores/{name}/read")
def read_store(visit: Visitor, name: StoreName, replace_copy: bool = False) -> Response:
    """Read an adopted store now, and bring its copy up to date."""
    stores.read_store(visit, name, replace_copy=replace_copy)
    return redirect(f"/stores/{name}/copy")


@routes.post("/stores/{name}/restore")
def start_restore(visit: Visitor, name: StoreName) -> Response:
    """Start to write the copy, or one subject's part of it, to a sink."""
    subject_hash = sinks.hash_for_restore(visit, name, visit.form.get("subject"))
    sink = visit.field("sink", max_length=_MAX_SINK_NAME_LENGTH)
    job_operations.start_job(visit, visit.jobs, "publication.restore", name, sink=sink, subject_hash=subject_hash)
    return redirect(f"/stores/{name}")
