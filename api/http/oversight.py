"""Routes for verification, proofs, the audit trail, policy, health and tokens."""

from dataclasses import dataclass, replace
from typing import Annotated

from fastapi import Query, Response
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field

from sourcekeep.api.health import doctor, metrics
from sourcekeep.api.http.guard import Body, Call, Count, Id, Name, Page, Slug, router
from sourcekeep.api.operations import policies
from sourcekeep.ledger.access import audit, proofs, tokens
from sourcekeep.ledger.base.times import moment
from sourcekeep.ledger.verify import verify
from sourcekeep.ledger.verify.findings import Verification

routes = router("oversight")
scraped = router("oversight", prefix="")


class Verify(Body):
    checkpoint: str | None = Field(
        None, max_length=10_000, description="An earlier checkpoint that the log must extend."
    )


class NewToken(Body):
    roles: list[Slug] = Field(min_length=1, max_length=5)
    tenant: Slug | None = None
    subject: Name | None = None
    expires: Name = "90d"


@dataclass(frozen=True)
class TokenList:
    tokens: list[tokens.TokenView]


@dataclass(frozen=True)
class Rego:
    files: dict[str, str]


@routes.post("/verifications")
def verify_ledger(call: Call, body: Verify | None = None) -> Verification:
    """The whole ledger is checked, but nothing is said of other tenants beyond that they have findings."""
    return verify.verify(call.ledger, call.caller, body.checkpoint if body else None, only_tenant=call.caller.tenant)


@routes.get("/checkpoint")
def checkpoint(call: Call) -> proofs.SignedCheckpoint:
    return proofs.checkpoint(call.ledger, call.caller)


@routes.get("/proofs/inclusion")
def inclusion(call: Call, index: Count, size: Count | None = None) -> proofs.InclusionProof:
    return proofs.inclusion(call.ledger, call.caller, index, size)


@routes.get("/proofs/consistency")
def consistency(call: Call, old_size: Count, size: Count | None = None) -> proofs.ConsistencyProof:
    return proofs.consistency(call.ledger, call.caller, old_size, size)


@routes.get("/audit")
def audit_trail(
    call: Call,
    page: Page,
    action: Slug | None = None,
    principal: Slug | None = None,
    subject: Name | None = None,
    since: Name | None = None,
    until: Name | None = None,
) -> audit.AuditPage:
    clock = call.ledger.config.clock
    wanted = audit.AuditFilter(action, principal, subject, moment(since, clock, -1), moment(until, clock, -1))
    return audit.trail(call.ledger, call.caller, wanted, **page)


@routes.get("/policy")
def show_policy(call: Call) -> Rego:
    return Rego(policies.rego_in_force(call.service, call.caller))


@routes.get("/policy/check")
def check_policy(call: Call) -> policies.PolicyCheck:
    return policies.check_policy(call.service, call.caller)


@routes.get("/policy/explain")
def explain_policy(
    call: Call,
    role: Annotated[list[Slug] | None, Query(max_length=6)] = None,
    action: Slug | None = None,
    subject: Name | None = None,
    for_purpose: Slug = "operations",
) -> policies.Explanation:
    return policies.explain(call.service, call.caller, role, action, for_purpose, subject)


@routes.get("/doctor")
def diagnose(call: Call) -> doctor.Diagnosis:
    call.ledger.authorize(call.caller, "doctor")
    return doctor.diagnose(call.service, call.caller)


@scraped.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
def prometheus_metrics(call: Call) -> Response:
    return Response(metrics.exposition(call.service, call.caller), media_type=CONTENT_TYPE_LATEST)


@routes.post("/tokens", status_code=201)
def create_token(call: Call, body: NewToken) -> tokens.NewToken:
    caller = replace(call.caller, tenant=body.tenant or call.caller.tenant)
    return tokens.create(call.ledger, caller, body.roles, body.subject, body.expires)


@routes.get("/tokens")
def list_tokens(call: Call) -> TokenList:
    return TokenList(tokens.list_tokens(call.ledger, call.caller))


@routes.delete("/tokens/{id}")
def revoke_token(call: Call, id: Id) -> tokens.TokenView:
    return tokens.revoke(call.ledger, call.caller, id)
