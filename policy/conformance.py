"""Try a policy before it is put in force.

regopy loads unsafe variables and unknown functions without complaint, so compiling proves
little. Each probe pins an answer on which the ledger's promises rest.
"""

import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from sourcekeep.errors import BadSetting, PolicyUnavailable
from sourcekeep.policy.bundle import ENTRY_POINTS, Bundle, assemble, files_in_force
from sourcekeep.policy.decisions import NO_TOPIC, Policy, Principal, RetentionClass, Target, Topic, owner
from sourcekeep.policy.engines import Engine

_NOW = 1_800_000_000
_CLASS = RetentionClass("probe", source=86400, memory=86400)
_WRONG_IN_REGOPY = {
    "min": "use lesser(a, b)",
    "max": "use greater(a, b)",
    "time.parse_rfc3339_ns": "compare integer seconds",
}
_PROBES: dict[str, Callable[[Policy], object]] = {
    "the owner must be able to apply another policy": lambda policy: (
        policy.access(owner("a"), "a", "policy.apply", "operations", NO_TOPIC).allow
    ),
    "a caller must not read another tenant's events": lambda policy: (
        not policy.access(Principal("p", "a", ("privacy",)), "b", "events.read", "operations", Topic("s")).allow
    ),
    "a caller with no role must be denied": lambda policy: (
        not policy.access(Principal("p", "a", ()), "a", "events.read", "operations", Topic("s")).allow
    ),
    "the roles that a token can carry must be listed": lambda policy: policy.token_roles(),
    "terms must be given for a class": lambda policy: policy.terms(_CLASS, _NOW),
    "a new event's deadline must lie ahead": lambda policy: policy.deadlines(_CLASS, [(_NOW, _NOW)])[0].source > _NOW,
    "a hold must block erasure": lambda policy: policy.blockers("erase", [Target(("h",), 0, 0)], _NOW, 0, 1)[0],
    "a hold must block expiry": lambda policy: policy.blockers("expire", [Target(("h",), 0, 0)], _NOW, 0, 1)[0],
    "nothing may expire before its deadline": lambda policy: policy.blockers(
        "expire", [Target((), 0, _NOW + 1)], _NOW, 0, 1
    )[0],
}


def problems(custom: Mapping[str, str], start_engine: Callable[[Bundle], Engine]) -> list[str]:
    """What is wrong with the policy that these files would make."""
    if found := _compiler_errors(files_in_force(custom)):
        return found
    try:
        engine = start_engine(assemble(custom))
        if unknown := _unknown_functions(custom, engine.bundle):
            return unknown
        for rule in ENTRY_POINTS:
            engine.evaluate(rule, {})
        policy = Policy(engine)
        return [rule for rule, probe in _PROBES.items() if not probe(policy)]
    except (BadSetting, PolicyUnavailable) as error:
        return [error.message]


def _compiler_errors(files: Mapping[str, str]) -> list[str]:
    """OPA's own checks, which name the file and line, where OPA is installed."""
    opa = shutil.which("opa")
    if opa is None:
        return []
    with tempfile.TemporaryDirectory() as folder:
        for name, text in files.items():
            Path(folder, name).write_text(text, "utf-8")
        result = subprocess.run([opa, "check", *files], cwd=folder, capture_output=True, text=True, timeout=60)
    return [(result.stderr + result.stdout).strip()] if result.returncode else []


def _unknown_functions(custom: Mapping[str, str], bundle: Bundle) -> list[str]:
    """In regopy such a call is merely undefined, so a `deny` rule that made it would never deny."""
    from regopy import Interpreter

    rego = Interpreter()
    defined = {"not", "if", "in", "contains", "set", *re.findall(r"^(?:default\s+)?(\w+)\(", bundle.text, re.MULTILINE)}
    found = []
    for name, text in custom.items():
        for function in sorted(set(re.findall(r"([A-Za-z_][\w.]*)\(", _without_strings_and_comments(text)))):
            if function in _WRONG_IN_REGOPY:
                found.append(
                    f"{name} calls {function}, which the embedded engine gets wrong: {_WRONG_IN_REGOPY[function]}"
                )
            elif function not in defined and not rego.is_builtin(function):
                found.append(f"{name} calls {function}, which is not defined")
    return found


def _without_strings_and_comments(text: str) -> str:
    return re.sub(r'"(?:\\.|[^"\\])*"|`[^`]*`|#.*', "", text)
