"""Who is asking, and the proof that policy has allowed them."""

from dataclasses import dataclass

from sourcekeep.errors import SourcekeepError
from sourcekeep.policy.decisions import Principal


@dataclass(frozen=True)
class Caller:
    """Someone who asks to act in a tenant, for a purpose. Nothing has been allowed yet."""

    principal: Principal
    tenant: str
    purpose: str = "operations"


@dataclass(frozen=True, kw_only=True)
class Permit(Caller):
    """A caller whom policy has allowed an action. Only gate.py makes one.

    Whatever reads or changes a ledger for someone takes a Permit, so the type checker refuses a path that has not
    asked the policy.
    """

    action: str
    sees_held: bool  # whether it may read data that only a legal hold keeps
    # Why the policy that allowed it could not be authenticated. Such a permit is good only for reporting that fault.
    fault: SourcekeepError | None = None
