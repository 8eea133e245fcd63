"""Check, explain and show the policy."""

from dataclasses import dataclass

from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import NotFound, UsageError
from sourcekeep.ledger.base.times import format_duration
from sourcekeep.ledger.core.ledger import Caller
from sourcekeep.ledger.deletion import retention
from sourcekeep.policy import bundle, conformance
from sourcekeep.policy.decisions import ACTIONS, TOKEN_ROLES, Principal


@dataclass(frozen=True)
class PolicyCheck:
    ok: bool
    problems: list[str]
    engine: str
    in_force: str
    pending: bool  # whether the policy folder differs from what is in force


@dataclass(frozen=True)
class Decision:
    action: str
    roles: list[str]
    allow: bool
    reasons: list[str]


@dataclass(frozen=True)
class Explanation:
    policy: str
    decisions: list[Decision]
    classes: dict[str, dict[str, str]]


def check_policy(service: Service, caller: Caller) -> PolicyCheck:
    service.ledger.authorize(caller, "policy.read")
    files = custom_files(service)
    problems = conformance.problems(files, service.ledger.config.start_engine)
    with service.ledger.read() as tx:
        engine = "opa" if service.settings.policy.opa_url else "embedded"
        return PolicyCheck(
            not problems, problems, engine, service.ledger.policy(tx).hash, files != retention.applied_files(tx)
        )


def explain(
    service: Service, caller: Caller, roles: list[str] | None, action: str | None, purpose: str, subject: str | None
) -> Explanation:
    """What the policy in force would say to a token of this tenant. Without roles or an action, to each in turn."""
    ledger = service.ledger
    ledger.authorize(caller, "policy.read")
    if action not in (None, *ACTIONS):
        raise UsageError(f"There is no such action. The actions are: {', '.join(ACTIONS)}.")
    with ledger.read() as tx:
        policy, hashed = ledger.policy(tx), ledger.hashed(caller, subject if subject or action else "anyone")
    decisions = []
    for name in [action] if action else ACTIONS:
        for held in [roles] if roles else [[role] for role in TOKEN_ROLES]:
            access = policy.access(
                Principal("example", caller.tenant, tuple(held)), caller.tenant, name, purpose, hashed
            )
            decisions.append(Decision(name, held, access.allow, list(access.reasons)))
    classes = {
        name: {
            **{term: format_duration(getattr(each, term)) for term in ("source", "memory", "minimum")},
            "clock": each.clock,
        }
        for name, each in ledger.config.classes.items()
    }
    return Explanation(policy.hash, decisions, classes)


def rego_in_force(service: Service, caller: Caller, name: str | None = None) -> dict[str, str]:
    service.ledger.authorize(caller, "policy.read")
    with service.ledger.read() as tx:
        files = dict(sorted((bundle.built_in_files() | retention.applied_files(tx)).items()))
    if name not in (None, *files):
        raise NotFound(f"The policy has no such file. Its files are: {', '.join(files)}.")
    return {name: files[name]} if name else files


def custom_files(service: Service) -> dict[str, str]:
    folder = service.settings.policy.folder
    return bundle.read_folder(service.place.path(folder)) if folder else {}
