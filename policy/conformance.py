"""Try a policy before it is put in force.

regopy loads unsafe variables and unknown functions without complaint, so compiling proves little. A policy must also
call only functions that exist, and give each of the answers on which the ledger's promises rest.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from sourcekeep.errors import BadSetting, PolicyUnavailable
from sourcekeep.policy.bundle import ENTRY_POINTS, Bundle, assemble, files_in_force
from sourcekeep.policy.decisions import (
    NO_TOPIC,
    DeletionKind,
    DeletionTarget,
    Policy,
    Principal,
    RetentionClass,
    RoleMapping,
    Topic,
    owner,
)
from sourcekeep.policy.engines import EmbeddedEngine, Engine

_NOW = 1_800_000_000
_OPA_CHECK_SECONDS = 60
_OPA_FOUND_ERRORS = 1  # its exit status
_WRONG_IN_REGOPY = {
    "min": "use lesser(a, b)",
    "max": "use greater(a, b)",
    "time.parse_rfc3339_ns": "compare integer seconds",
}
_KEYWORDS = {"not", "if", "in", "contains", "set"}  # a bracket may follow these, as if they were functions
_FUNCTION_DEFINITION = re.compile(r"^(?:default\s+)?(\w+)\(", re.MULTILINE)
_FUNCTION_CALL = re.compile(r"([A-Za-z_][\w.]*)\(")
_STRING_OR_COMMENT = re.compile(r'"(?:\\.|[^"\\])*"|`[^`]*`|#.*')


def problems(custom: Mapping[str, str], start_engine: Callable[[Bundle], Engine]) -> list[str]:
    """Return what is wrong with the policy that a user's files would make. It stops at the first kind of problem."""
    compiler_errors = _compiler_errors(files_in_force(custom))
    if compiler_errors:
        return compiler_errors
    try:
        engine = start_engine(assemble(custom))
        bad_calls = list(_bad_calls(custom, engine))
        if bad_calls:
            return bad_calls
        for rule in ENTRY_POINTS:
            engine.evaluate(rule, {})
        policy = Policy(engine)
        return [*_broken_access_promises(policy), *_broken_retention_promises(policy)]
    except (BadSetting, PolicyUnavailable) as error:
        return [error.message]


def _compiler_errors(files: Mapping[str, str]) -> list[str]:
    """Run OPA's own checks, which name the file and the line, if OPA is installed."""
    opa = shutil.which("opa")
    if opa is None:
        return []
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8")
        command = [opa, "check", *files]
        result = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=_OPA_CHECK_SECONDS)
    if result.returncode != _OPA_FOUND_ERRORS:  # It may have failed to start, as under a limit on memory.
        return []
    return [(result.stderr + result.stdout).strip()]


def _bad_calls(custom: Mapping[str, str], engine: Engine) -> Iterator[str]:
    """Name each call of a function that regopy lacks, or gets wrong.

    In regopy a call of an unknown function is merely undefined, so a `deny` rule that made it would never deny.
    An OPA server refuses such a policy by itself.
    """
    defined = _KEYWORDS.union(_FUNCTION_DEFINITION.findall(engine.bundle.text))
    for name, text in custom.items():
        code = _STRING_OR_COMMENT.sub("", text)
        for function in sorted(set(_FUNCTION_CALL.findall(code))):
            if function in _WRONG_IN_REGOPY:
                yield f"{name} calls {function}, which the embedded engine gets wrong: {_WRONG_IN_REGOPY[function]}"
            elif function not in defined and isinstance(engine, EmbeddedEngine) and not engine.has_built_in(function):
                yield f"{name} calls {function}, which is not defined"


def _broken_access_promises(policy: Policy) -> Iterator[str]:
    def may_read(principal: Principal, tenant: str) -> bool:
        return policy.access(principal, tenant, "events.read", "operations", Topic(subject="s")).allow

    if not policy.access(owner("a"), "a", "policy.apply", "operations", NO_TOPIC).allow:
        yield "the owner must be able to apply another policy"
    if may_read(Principal("p", tenant="a", roles=("privacy",)), tenant="b"):
        yield "a caller must not read another tenant's events"
    if may_read(Principal("p", tenant="a", roles=()), tenant="a"):
        yield "a caller with no role must be denied"
    if not policy.token_roles():
        yield "the roles that a token can carry must be listed"

    as_owner = RoleMapping(claim=("sub",), value="p", tenant="a", roles=("owner",))
    if "owner" in policy.oidc_roles({"sub": "p"}, [as_owner]).get("a", []):
        yield "nobody who signs in may get the role owner"


def _broken_retention_promises(policy: Policy) -> Iterator[str]:
    def may_delete(kind: DeletionKind, target: DeletionTarget) -> bool:
        [blockers] = policy.blockers(kind, [target], now=_NOW, jump=0, tolerance=1)
        return not blockers

    one_day = RetentionClass("probe", source=86400, memory=86400)
    policy.terms(one_day, _NOW)  # raises unless it gives any
    [deadlines] = policy.deadlines(one_day, [(_NOW, _NOW)])
    if deadlines.source <= _NOW:
        yield "a new event's deadline must lie ahead"

    under_hold = DeletionTarget(holds=("h",), minimum=0, deadline=0)
    if may_delete("erase", under_hold):
        yield "a hold must block erasure"
    if may_delete("expire", under_hold):
        yield "a hold must block expiry"
    if may_delete("expire", DeletionTarget(holds=(), minimum=0, deadline=_NOW + 1)):
        yield "nothing may expire before its deadline"
