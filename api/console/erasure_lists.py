"""Pages for erasing a list of subjects: the upload, one preview, and each subject's outcome."""

from fastapi import Request, Response

from sourcekeep.api.console import spreadsheets, uploads
from sourcekeep.api.console.responses import download
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visit, Visitor
from sourcekeep.api.operations import erasure_lists
from sourcekeep.api.presenters import erasure_list_text
from sourcekeep.errors import PreviewChanged
from sourcekeep.ledger.importers.subject_lists import read_subjects

routes = router()


@routes.get("/erasure-lists")
def upload_page(visit: Visitor) -> Response:
    """Offer to upload a list."""
    visit.authorize("erase")
    return visit.page("erasure_list_upload", most=erasure_lists.MAX_SUBJECTS)


@routes.post("/erasure-lists/preview")
def preview_list(visit: Visitor, request: Request) -> Response:
    """Show what erasing the uploaded list would do, and change nothing."""
    visit.authorize("erase")
    subjects = read_subjects(uploads.uploaded_file(request))
    return _preview_page(visit, subjects, defer=visit.is_ticked("defer"))


@routes.post("/erasure-lists")
def confirm_list(visit: Visitor) -> Response:
    """Erase the list that was previewed, and show the outcomes. If it would now reach further, preview it again."""
    previewed = visit.follow("previewed list", visit.field("confirmation"))
    subjects = previewed["subjects"]
    defer = previewed["defer"]
    try:
        report = erasure_lists.erase_subjects(
            visit, subjects, defer=defer, exact=visit.is_ticked("exact"), confirmation=previewed["confirmation"]
        )
    except PreviewChanged:
        return _preview_page(visit, subjects, defer=defer, changed=True)

    # The ledger no longer knows these names, so only this page can say whose each receipt is.
    rows = [(each.subject, each.outcome, each.receipt["id"] if each.receipt else None) for each in report.subjects]
    outcomes = visit.reference("outcomes", rows=rows)
    return visit.page("erasure_list", report=report, note=erasure_list_text.note, outcomes=outcomes)


@routes.post("/erasure-lists/outcomes")
def download_outcomes(visit: Visitor) -> Response:
    """Give each subject's outcome and the id of their receipt, as CSV."""
    rows = visit.follow("outcomes", visit.field("outcomes"))["rows"]
    return download(spreadsheets.as_csv(["subject", "outcome", "receipt"], rows), "outcomes.csv", "text/csv")


def _preview_page(visit: Visit, subjects: list[str], *, defer: bool, changed: bool = False) -> Response:
    preview = erasure_lists.erase_subjects(visit, subjects, defer=defer, dry_run=True)
    # Nothing else makes the reference that confirm_list() takes.
    previewed = visit.reference("previewed list", subjects=subjects, defer=defer, confirmation=preview.confirmation)
    return visit.page(
        "erasure_list",
        status=409 if changed else 200,
        report=preview,
        note=erasure_list_text.note,
        changed=changed,
        confirmation=previewed,
    )
