"""What a caller must be allowed to do before a route reads their body, and how large that body may be."""

from dataclasses import dataclass
from typing import NamedTuple

from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.policy.decisions import Topic

_ANY_SUBJECT = "0" * 32  # stands for the keyed hash of a subject whom the body may name
_MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class Admission:
    action: str
    bulk: bool = False  # whether the body may be as large as limits.max_request_bytes


# Every route that takes a body, by the name of its function. Policy decides who may do each action.
ADMISSIONS = {
    "append_events": Admission("events.append", bulk=True),
    "take_batch": Admission("events.append", bulk=True),
    "set_retention": Admission("histories.set"),
    "add_store": Admission("stores.manage"),
    "change_store": Admission("stores.manage"),
    "adopt_store": Admission("stores.manage"),
    "add_probes": Admission("stores.manage", bulk=True),
    "search_store": Admission("search", bulk=True),
    "recall": Admission("search"),
    "start_repair": Admission("repair"),
    "start_drill": Admission("drill"),
    "publish_store": Admission("sinks.manage"),
    "import_store": Admission("items.import", bulk=True),
    "plan_migration": Admission("migrate", bulk=True),
    "roll_back_migration": Admission("migrate"),
    "file_request": Admission("erasure.request"),
    "carry_out_request": Admission("erasure.review"),
    "erase": Admission("erase"),
    "sweep": Admission("sweep"),
    "add_hold": Admission("holds.manage"),
    "verify_ledger": Admission("verify"),
    "create_token": Admission("tokens.manage"),
}


class RoleQuestion(NamedTuple):
    """All that `require_role` asks the policy about."""

    principal: str
    tenant: str
    purpose: str
    action: str


class PassedRoles:
    """The checks of a role that passed when they were last made. Like the check itself, this grants nothing."""

    def __init__(self) -> None:
        self._passed: set[RoleQuestion] = set()

    def __contains__(self, question: RoleQuestion) -> bool:
        return question in self._passed

    def add(self, question: RoleQuestion) -> None:
        if len(self._passed) >= _MOST_REMEMBERED:
            self._passed.clear()
        self._passed.add(question)

    def discard(self, question: RoleQuestion) -> None:
        self._passed.discard(question)


def require_role(ledger: Ledger, caller: Caller, action: str) -> None:
    """Record and raise a denial if none of the caller's roles has the action.

    This grants nothing: the route's operation asks again, about what the body names.
    """
    policy = gate.policy_in_force(ledger)
    if policy.role_has_action(caller.principal, action):
        return
    # A user's access.rego may grant in a way of its own, so the whole rule has the last word.
    if not gate.allows(policy, caller, action):
        tied = caller.principal.subject
        gate.authorize(ledger, caller, action, Topic(subject=tied or _ANY_SUBJECT), policy=policy)
