"""Ask the policy what it would allow, in order to choose what to offer someone."""

from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.ledger.core import gate
from sourcekeep.policy.decisions import Topic


class Permissions:
    """What one caller may do. An answer permits nothing, and a no is not recorded: each operation asks for itself."""

    def __init__(self, call: Call):
        self._call = call
        self._policy = gate.policy_in_force(call.ledger)

    def allow(self, action: str, *, subject: str | None = None, store: str | None = None) -> bool:
        """Tell whether the caller may take an action on this subject and this store, or on all if none is named."""
        call = self._call
        about = gate.topic(call.ledger, call.tenant, subject=subject, store=store)
        return gate.allows(self._policy, call.caller, action, about)

    def allow_for_someone(self, action: str) -> bool:
        """Tell whether the caller may take an action on a single subject: their own, if their token is tied to one."""
        caller = self._call.caller
        someone = caller.principal.subject or self._call.ledger.hash_subject(caller, "anyone")
        return gate.allows(self._policy, caller, action, Topic(subject=someone))


@operation("tokens.manage")
def token_roles(call: Permitted) -> list[str]:
    """Return the roles that the policy in force lets a token have."""
    return list(gate.policy_in_force(call.ledger).token_roles())
