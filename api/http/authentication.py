"""Turn a request's token into the call that its route passes to an operation."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Query, Request
from fastapi.concurrency import run_in_threadpool

from sourcekeep.api.http.batching import Batcher
from sourcekeep.api.http.fields import Slug
from sourcekeep.api.http.rates import RateLimiter
from sourcekeep.api.jobs.jobs import Jobs
from sourcekeep.api.operations.calls import Call
from sourcekeep.api.settings.wiring import Service
from sourcekeep.ledger.access import people, tokens
from sourcekeep.ledger.access.tokens import Bearer
from sourcekeep.ledger.core.callers import Caller

DEFAULT_PURPOSE = "operations"
_Purpose = Annotated[Slug, Query(description="Checked by policy, and recorded.")]
_Tenant = Annotated[
    Slug | None,
    Query(description="Default: the token's own. It is for a token of all tenants, or a person with roles in several."),
]
_token_checks: Batcher[str, Bearer] = Batcher(tokens.authenticate_all, max_delay=0.01)


@dataclass(frozen=True)
class HttpCall(Call):
    """A call that came over HTTP, with a valid token."""

    jobs: Jobs
    received: int  # the ledger's version when it came


def bearer_token(request: Request) -> str:
    """Return the token in a request's Authorization header, or an empty one, which no check accepts."""
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    if scheme.lower() != "bearer":
        return ""
    return token.strip()


async def authenticate(request: Request, token: str, tenant: str | None = None) -> Bearer:
    """Return whose token this is, ours or the identity provider's, and count the request against their rate.

    `tenant` chooses among those in which a person has roles.
    """
    service: Service = request.app.state.service
    service.follow_settings()
    provider = None
    if token.count(".") == 2:  # A JSON Web Token has three parts, and ours have no dot.
        provider = request.app.state.provider.current()

    if provider:
        identity = await provider.identify(token)
        bearer = await run_in_threadpool(people.admit, service.ledger, identity, provider.mappings, tenant)
    else:
        bearer = await _token_checks.submit(service.ledger, token)
    count_request(request, bearer)
    return bearer


def count_request(request: Request, bearer: Bearer) -> None:
    """Count a request against its bearer's rate, or raise RateLimited.

    The bearer is left in `request.state`, for the later steps and the log.
    """
    service: Service = request.app.state.service
    rate_limiter: RateLimiter = request.app.state.rate_limiter
    request.state.bearer = bearer
    rate_limiter.admit(bearer.principal.id, service.settings.limits.requests_per_second)


async def _http_call(request: Request, purpose: _Purpose = DEFAULT_PURPOSE, tenant: _Tenant = None) -> HttpCall:
    bearer: Bearer = request.state.bearer
    state = request.app.state
    caller = Caller(bearer.principal, tenant or bearer.principal.tenant, purpose)
    return HttpCall(service=state.service, caller=caller, jobs=state.jobs, received=bearer.version)


# The first parameter of every guarded route. It gives each of them the query parameters `purpose` and `tenant`.
Authenticated = Annotated[HttpCall, Depends(_http_call)]
