"""Find what a user's file lacks of the built-in file that it replaces, as happens after an upgrade."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from sourcekeep.policy.bundle import ENTRY_POINTS, built_in_files, files_in_force
from sourcekeep.policy.decisions import ACTIONS


@dataclass(frozen=True)
class Omission:
    """Something that the policy in force says nothing about, and so denies."""

    message: str
    fix: str


def find_omissions(custom: Mapping[str, str]) -> Iterator[Omission]:
    """Yield each rule and each action that a replaced built-in file has, and that no file in force has."""
    in_force = files_in_force(custom)
    whole_policy = "\n".join(in_force.values())
    for name, built_in in built_in_files().items():
        if in_force[name] == built_in:
            continue
        yield from _missing_rules(name, built_in, whole_policy)
        yield from _missing_actions(name, built_in, whole_policy)


def _missing_rules(name: str, built_in: str, whole_policy: str) -> Iterator[Omission]:
    for rule in ENTRY_POINTS:
        if _defines(built_in, rule) and not _defines(whole_policy, rule):
            yield Omission(
                message=f"Your {name} lacks the rule '{rule}', so whatever asks it is denied.",
                fix=f"add this to your {name}, then run 'sourcekeep policy apply': {_definition(built_in, rule)}",
            )


def _missing_actions(name: str, built_in: str, whole_policy: str) -> Iterator[Omission]:
    for action in ACTIONS:
        quoted = f'"{action}"'
        if quoted in built_in and quoted not in whole_policy:
            yield Omission(
                message=f"Your {name} lacks the action '{action}', so nobody may do it.",
                fix=f"add {quoted} to a role's grants in your {name}, then run 'sourcekeep policy apply'",
            )


def _defines(text: str, rule: str) -> bool:
    return bool(re.search(rf"^(?:default +)?{rule}\b", text, re.MULTILINE))


def _definition(text: str, rule: str) -> str:
    """Return the paragraphs of a built-in file that define a rule, on one line."""
    paragraphs = [paragraph for paragraph in text.split("\n\n") if _defines(paragraph, rule)]
    lines = "\n".join(paragraphs).splitlines()
    return " ".join(line.strip() for line in lines if not line.startswith("#"))
