"""Pages for subjects: what is held about them, their legal holds, and their exports."""

from fastapi import Response

from sourcekeep.api.console import spreadsheets
from sourcekeep.api.console.responses import download, download_json, redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import SUBJECTS, Visitor
from sourcekeep.api.http.fields import Id
from sourcekeep.api.operations import erasure_requests, exports, histories, holds, receipts
from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.results import Event

routes = router()

_HISTORIES_SHOWN = 500


@routes.get("/subjects")
def subjects_page(visit: Visitor) -> Response:
    """Offer to look a subject up, above those of the subjects, erasure requests and holds that may be listed."""
    if not visit.may_enter(SUBJECTS):
        visit.authorize("histories.list")  # This records the denial, and raises it with the policy's reasons.

    listing = None
    if visit.may("histories.list"):
        listing = histories.list_histories(visit, limit=_HISTORIES_SHOWN)
    open_requests = []
    if visit.may("erasure.review"):
        open_requests = erasure_requests.list_requests(visit).requests
    holds_in_force = []
    if visit.may("holds.list"):
        holds_in_force = holds.list_holds(visit)
    return visit.page("subjects", listing=listing, requests=open_requests, holds=holds_in_force)


@routes.post("/subjects")
def look_up_subject(visit: Visitor) -> Response:
    """Go to the page of the subject that was typed."""
    subject = visit.field("subject", max_length=MAX_NAME_LENGTH)
    return redirect(visit.subject_url(subject))


@routes.get("/subjects/{reference}")
def subject_page(visit: Visitor, reference: str) -> Response:
    """Show a subject's histories, holds and deletions. Whoever may read only their memory is sent there."""
    subject = visit.subject_of(reference)
    if visit.may("items.read", subject) and not visit.may("histories.list", subject):
        return redirect(visit.subject_url(subject, "/memory"))

    listing = histories.histories_about(visit, subject, limit=_HISTORIES_SHOWN)
    holds_in_force = None
    if visit.may("holds.list", subject):
        holds_in_force = holds.list_holds(visit, subject)
    deletions = []
    if visit.may("receipts.read", subject):
        deletions = receipts.receipts_about(visit, subject)
    return visit.page("subject", subject=subject, listing=listing, holds=holds_in_force, receipts=deletions)


@routes.post("/subjects/{reference}/holds")
def add_hold(visit: Visitor, reference: str) -> Response:
    """Place a hold on a subject, or on the history that was chosen."""
    subject = visit.subject_of(reference)
    history = None
    history_reference = visit.form.get("history")
    if history_reference:
        history = visit.follow("history", history_reference)["history"]
    holds.add_hold(visit, subject, history, visit.field("reason"), exact=visit.is_ticked("exact"))
    return redirect(visit.subject_url(subject))


@routes.post("/subjects/{reference}/holds/{id}/release")
def release_hold(visit: Visitor, reference: str, id: Id) -> Response:
    """Release a hold. If that finishes deferred erasures, show the receipt of the last."""
    subject = visit.subject_of(reference)
    released = holds.release_hold(visit, id)
    if released.erasures:
        last_receipt = released.erasures[-1]
        return redirect(f"/receipts/{last_receipt['id']}")
    return redirect(visit.subject_url(subject))


@routes.post("/subjects/{reference}/export")
def download_export(visit: Visitor, reference: str) -> Response:
    """Give all that is held about a subject as JSON, or their events as CSV."""
    subject = visit.subject_of(reference)
    export = exports.export_subject(visit, subject, include_others=visit.is_ticked("include_others"))
    if visit.form.get("format") != "csv":
        return download_json(export, "subject.json")
    if export.unreadable:
        message = f"{export.unreadable:,} events or items do not open, and a CSV cannot say so. The JSON export does."
        raise IntegrityFailure(message, "sourcekeep verify")
    content = spreadsheets.records_as_csv(Event, export.events)
    return download(content, "events.csv", "text/csv")
