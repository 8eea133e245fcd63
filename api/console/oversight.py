"""Pages for migrations, the audit trail and tokens."""

from dataclasses import astuple, fields
from typing import Any

from fastapi import Response

from sourcekeep.api.console import spreadsheets
from sourcekeep.api.console.visits import Visit, Visitor, download, redirect, router
from sourcekeep.api.http.guard import Id, Page, StoreName
from sourcekeep.api.http.migrations import RunNumber
from sourcekeep.api.operations import migrations, oversight, tokens
from sourcekeep.errors import IntegrityFailure, KeyMissing
from sourcekeep.ledger.access.audit import AuditEntry, AuditFilter
from sourcekeep.ledger.verify import verify

routes = router()
_SHOWN = 50


@routes.get("/migrations")
def migrations_page(visit: Visitor) -> Response:
    return visit.page("migrations", migrations=migrations.list_migrations(visit))


@routes.get("/migrations/{name}")
def one_migration_page(visit: Visitor, name: StoreName, run: RunNumber = None) -> Response:
    migration = migrations.show_migration(visit, name)
    report = migrations.migration_report(visit, name, run) if migration.runs else None
    return visit.page("migration", migration=migration, report=report, number=run or len(migration.runs))


@routes.get("/audit")
def audit_page(visit: Visitor, page: Page, filter: str = "") -> Response:
    given = _given(visit, filter)
    try:
        trail = oversight.audit_trail(visit, **given, after=page["after"], limit=_SHOWN, newest_first=True)
        last = oversight.last_verification(visit)
    except (IntegrityFailure, KeyMissing) as error:
        return visit.page("verification", error.http_status, found=verify.failure(error))
    checkpoint = oversight.checkpoint(visit) if visit.may("log.read") else None
    return visit.page("audit", trail=trail, last=last, checkpoint=checkpoint, given=given, filter=filter)


@routes.post("/audit")
def filter_audit(visit: Visitor) -> Response:
    given = {
        each.name: value for each in fields(AuditFilter) if (value := visit.form.get(each.name, "").strip()[:1000])
    }
    return redirect(f"/audit?filter={visit.reference('filter', **given)}" if given else "/audit")


@routes.get("/audit/export")
def download_audit(visit: Visitor, filter: str = "") -> Response:
    entries = oversight.audit_trail(visit, **_given(visit, filter)).entries
    header = [each.name for each in fields(AuditEntry)]
    return download(spreadsheets.as_csv(header, map(astuple, entries)), "audit.csv", "text/csv")


def _given(visit: Visit, reference: str) -> dict[str, Any]:
    return dict(visit.follow("filter", reference)) if reference else {}


@routes.post("/audit/verify")
def verify_now(visit: Visitor) -> Response:
    return visit.page("verification", found=oversight.verify_ledger(visit))


@routes.get("/tokens")
def tokens_page(visit: Visitor) -> Response:
    return visit.page("tokens", tokens=tokens.list_tokens(visit))


@routes.post("/tokens/{id}/revoke")
def revoke_listed_token(visit: Visitor, id: Id) -> Response:
    tokens.revoke_token(visit, id)
    return redirect("/tokens")
