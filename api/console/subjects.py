"""Pages for subjects: finding them, what is held about them, their links, their legal holds, and their exports."""

from collections.abc import Sequence
from dataclasses import astuple, fields

from fastapi import Response

from sourcekeep.api.console import spreadsheets
from sourcekeep.api.console.responses import download, download_json, redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import SUBJECTS, Visitor
from sourcekeep.api.http.fields import Id
from sourcekeep.api.operations import erasure_requests, exports, holds, receipts, subjects
from sourcekeep.api.presenters import pages, subject_text
from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.histories import links
from sourcekeep.ledger.importers.fields import MAX_NAME_LENGTH
from sourcekeep.repair.operations.exports import SubjectExport
from sourcekeep.results import Event

routes = router()

_PEOPLE_SHOWN = 50
_HISTORIES_SHOWN = 500
_INCLUDE = "include:"  # begins the name of the checkbox for one history of another person's


@routes.get("/subjects")
def subjects_page(visit: Visitor, view: str | None = None) -> Response:
    """Offer to find a person, above those of the erasure requests, holds and people that may be listed.

    `view` has a search and a place in its results. It is sealed, since a browser remembers addresses.
    """
    if not visit.may_enter(SUBJECTS):
        visit.authorize("histories.list")  # This records the denial, and raises it with the policy's reasons.

    search = None
    cursor = None
    if view:
        viewed = visit.follow("subjects", view)
        search = viewed["search"]
        cursor = viewed["cursor"]

    listing = None
    if visit.may("histories.list"):
        listing = subjects.list_subjects(visit, search, cursor=cursor, limit=_PEOPLE_SHOWN)
    open_requests = []
    if visit.may("erasure.review") and not view:
        open_requests = erasure_requests.list_requests(visit).requests
    holds_in_force = []
    if visit.may("holds.list") and not view:
        holds_in_force = holds.list_holds(visit)
    return visit.page("subjects", search=search, listing=listing, requests=open_requests, holds=holds_in_force)


@routes.post("/subjects/search")
def search_subjects(visit: Visitor) -> Response:
    """Go to the list of the people who have what was typed in any of their names."""
    search = visit.field("subject", max_length=MAX_NAME_LENGTH)
    view = visit.reference("subjects", search=search, cursor=None)
    return redirect(f"/subjects?view={view}")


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

    details = subjects.describe_person(visit, subject, limit=_HISTORIES_SHOWN)
    holds_in_force = None
    if visit.may("holds.list", subject):
        holds_in_force = holds.list_holds(visit, subject)
    deletions = []
    if visit.may("receipts.read", subject):
        deletions = receipts.receipts_about(visit, subject)
    return visit.page(
        "subject",
        subject=subject,
        details=details,
        holds=holds_in_force,
        receipts=deletions,
        unnamed=links.UNNAMED,
        empty_links=visit.follow("subject", reference).get("empty", []),
    )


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


@routes.post("/subjects/{reference}/links")
def link_subject(visit: Visitor, reference: str) -> Response:
    """Link the subject that was typed to this one."""
    subject = visit.subject_of(reference)
    linked = subjects.link_subjects(visit, [subject, visit.field("subject", max_length=MAX_NAME_LENGTH)])
    return redirect(visit.subject_url(subject, empty=linked.empty))


@routes.post("/subjects/{reference}/links/remove")
def unlink_subject(visit: Visitor, reference: str) -> Response:
    """Take one of the linked subjects out of this person."""
    subject = visit.subject_of(reference)
    other = visit.subject_of(visit.field("other"))
    subjects.unlink_subject(visit, other, despite_holds=visit.is_ticked("despite_holds"))
    return redirect(visit.subject_url(subject))


@routes.post("/subjects/{reference}/export")
def download_export(visit: Visitor, reference: str) -> Response:
    """Give all that is held about a person as JSON or as a page, or their events as CSV."""
    subject = visit.subject_of(reference)
    chosen = [name.removeprefix(_INCLUDE) for name in visit.form if name.startswith(_INCLUDE)]
    export = exports.export_subject(visit, subject, include_others=visit.is_ticked("include_others"), include=chosen)

    format = visit.form.get("format")
    if format == "html":
        return download(pages.subject_export(export).encode(), "subject.html", "text/html")
    if format == "csv":
        return download(_events_as_csv(export), "events.csv", "text/csv")
    return download_json(export, "subject.json")


def _events_as_csv(export: SubjectExport) -> bytes:
    """Return a row for each event, and then one for each reason that events are left out."""
    if export.unreadable:
        message = f"{export.unreadable:,} events or items do not open. The JSON and HTML exports give the rest."
        raise IntegrityFailure(message, "sourcekeep verify")

    header = [field.name for field in fields(Event)]
    rows: list[Sequence[object]] = [astuple(event) for event in export.events]
    for omission in export.lacks:
        if omission.events or omission.reason == "linked":
            cells = {"role": "NOT INCLUDED", "text": subject_text.omitted(omission)}
            rows.append([cells.get(column) for column in header])
    return spreadsheets.as_csv(header, rows)
