"""Check, explain and show the policy."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

from sourcekeep.api.operations.calls import Names, Permitted, operation
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.base.times import format_duration
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.deletion import applied_policy
from sourcekeep.policy import bundle, conformance
from sourcekeep.policy.decisions import ACTIONS, Principal, RetentionClass


@dataclass(frozen=True)
class PolicyCheck:
    ok: bool
    problems: list[str]
    engine: str
    in_force: str  # the hash of the policy in force
    pending: bool  # whether the policy folder differs from what is in force


@dataclass(frozen=True)
class Decision:
    action: str
    roles: list[str]
    allow: bool
    reasons: list[str]


@dataclass(frozen=True)
class Explanation:
    policy: str  # its hash
    decisions: list[Decision]
    classes: dict[str, dict[str, str]]
    about: dict[str, str | None]  # the `subject`, `history`, `store` and `class` that the policy was shown


@operation("policy.read")
def check_policy(call: Permitted) -> PolicyCheck:
    """Compile and try the policy that `policy apply` would put in force."""
    ledger = call.ledger
    files = custom_files(call.service)
    problems = conformance.problems(files, ledger.config.start_engine)
    with ledger.read() as tx:
        return PolicyCheck(
            ok=not problems,
            problems=problems,
            engine="opa" if call.service.settings.policy.opa_url else "embedded",
            in_force=ledger.policy(tx).hash,
            pending=files != applied_policy.applied_files(tx),
        )


@operation("policy.read")
def explain(call: Permitted, roles: list[str] | None, action: str | None, purpose: str, names: Names) -> Explanation:
    """Return what the policy in force would say to a token of this tenant that asked about these names.

    Without roles it takes each role in turn, and without an action each action.
    """
    if action not in (None, *ACTIONS):
        raise UsageError(f"There is no such action. The actions are: {', '.join(ACTIONS)}.")
    if not action and not names.get("subject"):
        names = {**names, "subject": "anyone"}  # or the table would show no action for an agent
    about = gate.topic(call.ledger, call.tenant, **names)
    policy = gate.policy_in_force(call.ledger)

    actions: Sequence[str] = ACTIONS
    if action:
        actions = [action]
    role_sets = [roles] if roles else [[role] for role in policy.token_roles()]

    decisions = []
    for asked_action, role_set in product(actions, role_sets):
        principal = Principal(id="example", tenant=call.tenant, roles=tuple(role_set))
        access = policy.access(principal, call.tenant, asked_action, purpose, about)
        decisions.append(
            Decision(action=asked_action, roles=role_set, allow=access.allow, reasons=list(access.reasons))
        )

    return Explanation(
        policy=policy.hash,
        decisions=decisions,
        classes={name: _describe_class(retention) for name, retention in call.ledger.config.classes.items()},
        about=about.as_input(),
    )


@operation("policy.read")
def rego_in_force(call: Permitted, name: str | None = None) -> dict[str, str]:
    """Return the text of the policy's files by name, or of the one that is named."""
    with call.ledger.read() as tx:
        files = bundle.files_in_force(applied_policy.applied_files(tx))
    if name is None:
        return files
    if name not in files:
        raise NotFound(f"The policy has no such file. Its files are: {', '.join(files)}.")
    return {name: files[name]}


def custom_files(service: Service) -> dict[str, str]:
    """Read the user's Rego files from the folder that the settings name. They need not be in force yet."""
    folder = service.settings.policy.folder
    if not folder:
        return {}
    return bundle.read_folder(service.place.path(folder))


def _describe_class(retention: RetentionClass) -> dict[str, str]:
    return {
        "source": format_duration(retention.source),
        "memory": format_duration(retention.memory),
        "minimum": format_duration(retention.minimum),
        "clock": retention.clock,
    }
