"""Pages for migrations, the audit trail and tokens."""

from dataclasses import astuple, fields

from fastapi import Response

from sourcekeep.api.console import spreadsheets
from sourcekeep.api.console.visits import Visit, Visitor, download, redirect, router
from sourcekeep.api.http.guard import Id, Page, StoreName
from sourcekeep.api.http.migrations import RunNumber
from sourcekeep.errors import IntegrityFailure, KeyMissing
from sourcekeep.ledger.access import audit, proofs, tokens
from sourcekeep.ledger.access.audit import AuditEntry, AuditFilter
from sourcekeep.ledger.base.times import moment
from sourcekeep.ledger.keys.keyring import Keyring
from sourcekeep.ledger.verify import verify
from sourcekeep.repair.migration import summaries

routes = router()
_SHOWN = 50


@routes.get("/migrations")
def migrations_page(visit: Visitor) -> Response:
    return visit.page("migrations", migrations=summaries.list_migrations(visit.ledger, visit.caller))


@routes.get("/migrations/{name}")
def one_migration_page(visit: Visitor, name: StoreName, run: RunNumber = None) -> Response:
    migration = summaries.show(visit.ledger, visit.caller, name)
    report = summaries.signed_report(visit.ledger, visit.caller, name, run) if migration.runs else None
    return visit.page("migration", migration=migration, report=report, number=run or len(migration.runs))


@routes.get("/audit")
def audit_page(visit: Visitor, page: Page, filter: str = "") -> Response:
    ledger, caller, given = visit.ledger, visit.caller, _given(visit, filter)
    try:
        trail = audit.trail(ledger, caller, _wanted(visit, given), after=page["after"], limit=_SHOWN, newest_first=True)
        last = audit.last_verification(ledger, caller)
        Keyring.load(ledger.keystore)  # a verification that fails for want of the keys cannot be recorded
    except (IntegrityFailure, KeyMissing) as error:
        return visit.page("verification", error.http_status, found=verify.failure(error))
    checkpoint = proofs.checkpoint(ledger, caller) if visit.may("log.read") else None
    return visit.page("audit", trail=trail, last=last, checkpoint=checkpoint, given=given, filter=filter)


@routes.post("/audit")
def filter_audit(visit: Visitor) -> Response:
    given = {
        each.name: value for each in fields(AuditFilter) if (value := visit.form.get(each.name, "").strip()[:1000])
    }
    return redirect(f"/audit?filter={visit.reference('filter', **given)}" if given else "/audit")


@routes.get("/audit/export")
def download_audit(visit: Visitor, filter: str = "") -> Response:
    entries = audit.trail(visit.ledger, visit.caller, _wanted(visit, _given(visit, filter))).entries
    header = [each.name for each in fields(AuditEntry)]
    return download(spreadsheets.as_csv(header, map(astuple, entries)), "audit.csv", "text/csv")


def _given(visit: Visit, reference: str) -> dict[str, str]:
    return dict(visit.follow("filter", reference)) if reference else {}


def _wanted(visit: Visit, given: dict[str, str]) -> AuditFilter:
    since, until = (moment(given.get(name), visit.ledger.config.clock, -1) for name in ("since", "until"))
    return AuditFilter(given.get("action"), given.get("principal"), given.get("subject"), since, until)


@routes.post("/audit/verify")
def verify_now(visit: Visitor) -> Response:
    return visit.page("verification", found=verify.verify(visit.ledger, visit.caller, only_tenant=visit.caller.tenant))


@routes.get("/tokens")
def tokens_page(visit: Visitor) -> Response:
    return visit.page("tokens", tokens=tokens.list_tokens(visit.ledger, visit.caller))


@routes.post("/tokens/{id}/revoke")
def revoke_listed_token(visit: Visitor, id: Id) -> Response:
    tokens.revoke(visit.ledger, visit.caller, id)
    return redirect("/tokens")
