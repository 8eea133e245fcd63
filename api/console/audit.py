"""Pages for the audit trail, the signed report for a period, and verifying the ledger."""

from typing import Any

from fastapi import Response

from sourcekeep.api.console import spreadsheets
from sourcekeep.api.console.responses import download, download_json, redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visit, Visitor
from sourcekeep.api.http.fields import Page
from sourcekeep.api.operations import oversight
from sourcekeep.api.presenters import report_page
from sourcekeep.errors import IntegrityFailure, KeyMissing
from sourcekeep.ledger.access.audit import AuditEntry
from sourcekeep.ledger.verify import verify

routes = router()

_PAGE_SIZE = 50
_CRITERIA = ("action", "principal", "subject", "since", "until")
_MAX_CRITERION_LENGTH = 1000


@routes.get("/audit")
def audit_page(visit: Visitor, page: Page, filter: str = "") -> Response:
    """Show the entries that match, newest first, under the last verification. If they do not open, say why."""
    criteria = _criteria(visit, filter)
    try:
        trail = oversight.audit_trail(visit, **criteria, after=page["after"], limit=_PAGE_SIZE, newest_first=True)
        last_verification = oversight.last_verification(visit)
    except (IntegrityFailure, KeyMissing) as error:
        return visit.page("verification", error.http_status, report=verify.failure(error))

    checkpoint = None
    if visit.may("log.read"):
        checkpoint = oversight.checkpoint(visit)
    return visit.page(
        "audit",
        trail=trail,
        last_verification=last_verification,
        checkpoint=checkpoint,
        criteria=criteria,
        filter=filter,
    )


@routes.post("/audit")
def filter_audit(visit: Visitor) -> Response:
    """Go to the trail, or to its export, with the form's criteria. They may name a subject, so they are sealed."""
    criteria = {}
    for name in _CRITERIA:
        value = visit.form.get(name, "").strip()
        if value:
            criteria[name] = value[:_MAX_CRITERION_LENGTH]
    path = "/audit/export" if "export" in visit.form else "/audit"
    if not criteria:
        return redirect(path)
    return redirect(f"{path}?filter={visit.reference('filter', **criteria)}")


@routes.get("/audit/export")
def download_audit(visit: Visitor, filter: str = "") -> Response:
    """Give every entry that matches, as CSV."""
    trail = oversight.audit_trail(visit, **_criteria(visit, filter))
    content = spreadsheets.records_as_csv(AuditEntry, trail.entries)
    return download(content, "audit.csv", "text/csv")


@routes.post("/audit/report")
def download_report(visit: Visitor) -> Response:
    """Sign the report for the form's period, and give it as a page or as JSON."""
    since = visit.form.get("since", "").strip()
    until = visit.form.get("until", "").strip() or None
    report = oversight.period_report(visit, since, until)
    name = f"report-{report['since'][:10]}-to-{report['until'][:10]}"
    if visit.form.get("format") == "json":
        return download_json(report, f"{name}.json")
    return download(report_page.render(report).encode(), f"{name}.html", "text/html")


@routes.post("/audit/verify")
def verify_ledger(visit: Visitor) -> Response:
    """Verify the ledger now, and show the findings."""
    return visit.page("verification", report=oversight.verify_ledger(visit))


def _criteria(visit: Visit, reference: str) -> dict[str, Any]:
    if not reference:
        return {}
    return visit.follow("filter", reference)
