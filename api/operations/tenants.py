"""Operations that list tenants and close one."""

from dataclasses import replace

from sourcekeep import results
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.ledger.core import gate, tenants
from sourcekeep.repair.operations import tenant_closing, tenant_descriptions
from sourcekeep.repair.stores import stores


@operation("tokens.manage")
def list_tenants(call: Permitted) -> list[results.Tenant]:
    """Return the tenants whose tokens the caller may manage, in the order of their names. Closed ones are included."""
    policy = gate.policy_in_force(call.ledger)

    listed = []
    with call.ledger.read() as tx:
        for name in tenants.list_names(tx):
            if gate.allows(policy, replace(call.caller, tenant=name), "tokens.manage"):
                listed.append(tenant_descriptions.describe(tx, name))
    return listed


@operation("erase", each_class=True)
def close_tenant(call: Permitted, *, dry_run: bool = False, confirmation: str | None = None) -> results.Closure:
    """Close the call's tenant for good. The caller must be allowed to take each of its steps by hand."""
    for action in ("tokens.manage", "sinks.manage", "stores.manage"):
        call.authorize(action)

    with call.ledger.read() as tx:
        store_names = stores.list_names(tx, call.tenant)
    for name in store_names:
        call.authorize("stores.manage", store=name)

    return tenant_closing.close(call.runtime, call.permit, dry_run=dry_run, confirmation=confirmation)
