"""Name the tenant in the commands that we suggest, since without it they would act in the default one.

Whoever words a suggestion leaves the tenant out. It is added on the way to the user: by api/operations/advice.py to
results and errors, and by api/cli/terminal.py to text. Only a suggestion about another tenant than the caller's needs
`name_tenant` where it is made.
"""

import re
from functools import partial

from sourcekeep.names import SLUG

# To name a tenant would make these seem to leave the others alone, and some of them refuse one.
_FOR_NO_ONE_TENANT = re.compile(
    r"sourcekeep (?:apply|backup|bench|checkpoint|demo|init|keys|mcp|move|policy (?:apply|check|show)|proof|rehearse"
    r"|restore|serve|tenant|verify|worker)(?: |$)"
)
_NEEDS_NO_TENANT = re.compile(r" \[?--(?:tenant|all-tenants|help)\b")

_QUOTED_WORD = r"""'[^'\n]*'(?:"'"'[^'\n]*')*"""  # as shlex.quote makes it
# A final comma, period or colon belongs to the sentence, unless an option follows it.
_PLAIN_WORD = r"""(?![|<>#])[^\s'"`;()]+(?:(?<![.,:])|(?= --))"""
_COMMAND = rf"sourcekeep [a-z][a-z-]*(?: (?:{_QUOTED_WORD}|{_PLAIN_WORD}))*"
_AFTER_A_LEAD_IN = r"(?<=[:;] )|(?<=['`])|(?<=[Rr]un )"

_IN_A_STEP = re.compile(rf"(?:^|{_AFTER_A_LEAD_IN}){_COMMAND}", re.MULTILINE)
_IN_PROSE = re.compile(rf"(?:{_AFTER_A_LEAD_IN}){_COMMAND}")  # Prose may begin with a store that is named sourcekeep.


def name_tenant(step: str, tenant: str) -> str:
    """Return a next step with `--tenant` after each of its commands that needs it."""
    return _IN_A_STEP.sub(partial(_with_tenant, tenant), step)


def name_tenant_in_prose(text: str, tenant: str) -> str:
    """Do as `name_tenant` does, for sentences such as "It is empty. Next: sourcekeep repair notes"."""
    return _IN_PROSE.sub(partial(_with_tenant, tenant), text)


def acts_in_one_tenant(command: str) -> bool:
    """Tell whether a command line, such as "sourcekeep repair notes", acts in the tenant that it is given."""
    return not _FOR_NO_ONE_TENANT.match(command)


def _with_tenant(tenant: str, match: re.Match[str]) -> str:
    command = match[0]
    if tenant == "default" or not re.fullmatch(SLUG, tenant):
        return command
    if _NEEDS_NO_TENANT.search(command) or not acts_in_one_tenant(command):
        return command
    return f"{command} --tenant {tenant}"
