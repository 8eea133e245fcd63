"""Ask the policy what it would allow, in order to choose what to offer someone."""

from collections.abc import Iterator
from itertools import product

from sourcekeep.api.operations.calls import Call, Permitted, operation
from sourcekeep.errors import Denied
from sourcekeep.ledger.core import gate
from sourcekeep.policy.decisions import ACTIONS, NO_TOPIC, Topic
from sourcekeep.repair.stores import stores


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
        return gate.allows(self._policy, self._call.caller, action, Topic(subject=self._someone()))

    def require_usable_purpose(self) -> None:
        """Record a denial and raise it, unless policy lets the caller do at least something for their purpose."""
        caller = self._call.caller
        denials = []
        for action, about in self._possible_requests():
            access = self._policy.access(caller.principal, caller.tenant, action, caller.purpose, about)
            if access.allow:
                return
            denials.append(access.reasons)

        reasons = min(denials, key=len)  # of the request that came closest
        gate.record_denial(self._call.ledger, caller, "sign_in", {"reasons": reasons})
        raise Denied(
            f"Policy lets you do nothing for the purpose '{caller.purpose}': {'; '.join(reasons)}.",
            "sign in with another purpose",
        )

    def _possible_requests(self) -> Iterator[tuple[str, Topic]]:
        """Yield each action on a subject, and then on all that a policy may confine a role to: a store or a class."""
        call = self._call
        someone = self._someone()
        for action in ACTIONS:
            yield action, Topic(subject=someone)

        with call.ledger.read() as tx:
            store_names = stores.list_names(tx, call.tenant)
        topics = [NO_TOPIC]
        topics += [Topic(subject=someone, store=name) for name in store_names]
        topics += [Topic(subject=someone, retention=name) for name in call.ledger.config.classes]
        own_actions = [action for action in ACTIONS if self._policy.role_has_action(call.caller.principal, action)]
        yield from product(own_actions, topics)

    def _someone(self) -> str | None:
        caller = self._call.caller
        return caller.principal.subject or self._call.ledger.hash_subject(caller, "anyone")


@operation("tokens.manage")
def token_roles(call: Permitted) -> list[str]:
    """Return the roles that the policy in force lets a token have."""
    return list(gate.policy_in_force(call.ledger).token_roles())
