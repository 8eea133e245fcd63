"""Pages for the verdict on each subject of a store."""

from fastapi import Response

from sourcekeep.api.console.responses import redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.fields import StoreName
from sourcekeep.api.operations import verdicts
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.repair.verdict.by_subject import Wanted
from sourcekeep.results import Status

routes = router()

_PAGE_SIZE = 50


@routes.get("/stores/{name}/subjects")
def subject_verdicts_page(
    visit: Visitor, name: StoreName, status: Status | None = None, cursor: str | None = None
) -> Response:
    """List one page of the subjects' verdicts. Only whoever may list histories is shown their names."""
    verdict = verdicts.recoverable_by_subject(visit, name, Wanted(status, cursor, _PAGE_SIZE))
    return visit.page("subject_verdicts", name=name, verdict=verdict, wanted_status=status)


@routes.post("/stores/{name}/subjects")
def look_up_subject_verdict(visit: Visitor, name: StoreName) -> Response:
    """Go to the verdict on the subject that was typed."""
    subject = visit.field("subject", max_length=MAX_NAME_LENGTH)
    reference = visit.reference("subject", subject=subject)
    return redirect(f"/stores/{name}/subjects/{reference}")


@routes.get("/stores/{name}/subjects/{reference}")
def subject_verdict_page(visit: Visitor, name: StoreName, reference: str) -> Response:
    """Show whether one subject's memory in a store can be rebuilt."""
    subject = visit.subject_of(reference)
    verdict = verdicts.recoverable(visit, name, subject)
    return visit.page("subject_verdict", name=name, verdict=verdict, subject=subject)
