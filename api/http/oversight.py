"""Routes for verification, proofs, the audit trail, policy, health and tokens."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Query, Request, Response
from fastapi.responses import HTMLResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field

from sourcekeep import results
from sourcekeep.api.health import doctor, metrics
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Count, Id, Name, Page, Slug
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import oversight, policies, tokens
from sourcekeep.api.operations.calls import Names
from sourcekeep.api.presenters import report_page
from sourcekeep.ledger.access import audit, proofs
from sourcekeep.ledger.verify.findings import Verification
from sourcekeep.results import TokenView

routes = router("oversight")
unversioned_routes = router("oversight", prefix="")  # Prometheus expects /metrics.


class Verify(Body):
    checkpoint: str | None = Field(
        default=None, max_length=50_000, description="An earlier checkpoint that the log must extend."
    )


class NewToken(Body):
    """What a token may do, and for how long. One with a `subject` works for that subject alone."""

    roles: list[Slug] = Field(min_length=1, max_length=32)
    tenant: Slug | None = None
    subject: Name | None = None
    expires: Name = "90d"
    label: Name | None = Field(default=None, description="Who or what it is for. Lists and the audit trail show it.")


@dataclass(frozen=True)
class TokenList:
    tokens: list[TokenView]


@dataclass(frozen=True)
class Rego:
    """The text of each Rego file, by its name."""

    files: dict[str, str]


@routes.post("/verifications")
def verify_ledger(call: Authenticated, body: Verify | None = None) -> Verification:
    """Check the whole ledger. Nothing is said of other tenants beyond that they have findings."""
    body = body or Verify()
    return oversight.verify_ledger(call, body.checkpoint)


@routes.get("/checkpoint")
def checkpoint(call: Authenticated) -> proofs.SignedCheckpoint:
    """Return the log's signed checkpoint, and the key that verifies it."""
    return oversight.checkpoint(call)


@routes.get("/proofs/inclusion")
def inclusion(call: Authenticated, index: Count, size: Count | None = None) -> proofs.InclusionProof:
    """Prove that a leaf is in the log as it was at `size`, or as it is now."""
    return oversight.prove_inclusion(call, index, size)


@routes.get("/proofs/consistency")
def consistency(call: Authenticated, old_size: Count, size: Count | None = None) -> proofs.ConsistencyProof:
    """Prove that the log at `size`, or as it is now, extends the log at `old_size`."""
    return oversight.prove_consistency(call, old_size, size)


@routes.get("/audit")
def audit_trail(
    call: Authenticated,
    page: Page,
    action: Slug | None = None,
    principal: Slug | None = None,
    subject: Name | None = None,
    since: Name | None = None,
    until: Name | None = None,
) -> audit.AuditPage:
    """List the recorded acts that match.

    `since` and `until` are times, or durations ago. A date as `until` takes in that whole day.
    """
    return oversight.audit_trail(
        call, action=action, principal=principal, subject=subject, since=since, until=until, **page
    )


@routes.get("/audit/report")
def period_report(call: Authenticated, since: Name, until: Name | None = None) -> results.PeriodReport:
    """Sign a report for a period: how long each store was recoverable, drills, erasures, holds and restores.

    `since` and `until` are as for the audit trail. The report holds no person's name or text.
    """
    return oversight.period_report(call, since, until)


@routes.get("/audit/report.html", response_class=HTMLResponse)
def period_page(call: Authenticated, since: Name, until: Name | None = None) -> str:
    """Sign the report for a period, and return it as a page that loads nothing and carries the signed JSON."""
    return report_page.render(oversight.period_report(call, since, until))


@routes.get("/policy")
def show_policy(call: Authenticated) -> Rego:
    """Return the Rego that is in force."""
    return Rego(policies.rego_in_force(call))


@routes.get("/policy/check")
def check_policy(call: Authenticated) -> policies.PolicyCheck:
    """Say whether the policy folder could be applied, and whether it differs from the policy in force."""
    return policies.check_policy(call)


@routes.get("/policy/explain")
def explain_policy(
    call: Authenticated,
    role: Annotated[list[Slug] | None, Query(max_length=32)] = None,
    action: Slug | None = None,
    subject: Name | None = None,
    for_purpose: Slug = "operations",
    history: Name | None = None,
    store: Slug | None = None,
    retention: Name | None = None,
) -> policies.Explanation:
    """Say what the policy would decide, without doing anything."""
    names = Names(subject=subject, history=history, store=store, retention=retention)
    return policies.explain(call, role, action, for_purpose, names)


@routes.get("/doctor")
def diagnose(call: Authenticated) -> doctor.Diagnosis:
    """Check the installation, and name the fix for each fault."""
    return doctor.diagnose(call)


@unversioned_routes.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def prometheus_metrics(call: Authenticated, request: Request) -> Response:
    """Return the metrics in Prometheus's text format: of each tenant that the token may see, unless one is named."""
    all_tenants = "tenant" not in request.query_params
    return Response(metrics.exposition(call, all_tenants=all_tenants), media_type=CONTENT_TYPE_LATEST)


@routes.post("/tokens", status_code=201)
def create_token(call: Authenticated, body: NewToken) -> results.NewToken:
    """Make a token. Its secret is shown in this reply, and never again."""
    caller = replace(call.caller, tenant=body.tenant or call.caller.tenant)
    in_tenant = replace(call, caller=caller)
    return tokens.create_token(in_tenant, body.roles, tied_to=body.subject, expires=body.expires, label=body.label)


@routes.get("/tokens")
def list_tokens(call: Authenticated) -> TokenList:
    """List the tenant's tokens and the people who have signed in to it, oldest first and without secrets."""
    return TokenList(tokens.list_tokens(call))


@routes.delete("/tokens/{id}")
def revoke_token(call: Authenticated, id: Id) -> TokenView:
    """Revoke a token, at once and for good; or all that the identity provider has issued to a person so far."""
    return tokens.revoke_token(call, id)
