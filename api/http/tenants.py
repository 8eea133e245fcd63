"""Routes that list tenants and close one."""

from dataclasses import dataclass, replace

from fastapi import Response

from sourcekeep import results
from sourcekeep.api.http.accepted import flag_if_incomplete, may_be_incomplete
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Confirmation, Slug
from sourcekeep.api.http.guard import router
from sourcekeep.api.operations import tenants

routes = router("tenants")


class Close(Body):
    """The tenant to close. It must be named, so that no request closes one by default."""

    tenant: Slug
    dry_run: bool = False
    confirmation: Confirmation = None


@dataclass(frozen=True)
class TenantList:
    tenants: list[results.Tenant]


@routes.get("/tenants")
def list_tenants(call: Authenticated) -> TenantList:
    """List the tenants whose tokens the caller may manage."""
    return TenantList(tenants.list_tenants(call))


@routes.post("/tenant-closures", responses=may_be_incomplete(results.Closure))
def close_tenant(call: Authenticated, body: Close, response: Response) -> results.Closure:
    """Close the caller's own tenant for good, which revokes the caller's token too."""
    in_tenant = replace(call, caller=replace(call.caller, tenant=body.tenant))
    closure = tenants.close_tenant(in_tenant, dry_run=body.dry_run, confirmation=body.confirmation)
    flag_if_incomplete(response, closure)
    return closure
