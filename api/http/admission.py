"""Check a caller's role before their body is read, so that one who may not use a route cannot make it do any work.

Nothing here grants anything: the route's operation asks the policy again, about what the body names.
"""

import re
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

from fastapi import Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.exceptions import RequestValidationError

from sourcekeep.api.http import bodies
from sourcekeep.api.http.authentication import DEFAULT_PURPOSE
from sourcekeep.errors import BadInput, Denied, TooLarge, UsageError
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.names import SLUG
from sourcekeep.policy.decisions import Principal, Topic

Handler = Callable[[Request], Coroutine[Any, Any, Response]]
_ANY_SUBJECT = "0" * 32  # stands for the keyed hash of a subject whom the body may name
_MOST_REMEMBERED = 10_000


@dataclass(frozen=True)
class Admission:
    """What a caller must be allowed to do before a route reads their body, and how large that body may be."""

    action: str
    bulk: bool = False  # whether the body may be as large as limits.max_request_bytes
    raw: bool = False  # whether the route decodes the body itself


# Every route that takes a body, by the name of its function. Policy decides who may do each action.
BY_ROUTE = {
    "append_events": Admission("events.append", bulk=True),
    "take_batch": Admission("events.append", bulk=True),
    "export_traces": Admission("events.append", bulk=True, raw=True),
    "set_retention": Admission("histories.set"),
    "add_store": Admission("stores.manage"),
    "change_store": Admission("stores.manage"),
    "adopt_store": Admission("stores.manage"),
    "add_probes": Admission("stores.manage", bulk=True),
    "search_store": Admission("search", bulk=True),
    "recall": Admission("search"),
    "start_repair": Admission("repair"),
    "start_activation": Admission("repair"),
    "start_drill": Admission("drill"),
    "publish_store": Admission("sinks.manage"),
    "read_store": Admission("stores.manage"),
    "restore_copy": Admission("sinks.manage"),
    "import_store": Admission("items.import", bulk=True),
    "plan_migration": Admission("migrate", bulk=True),
    "roll_back_migration": Admission("migrate"),
    "file_request": Admission("erasure.request"),
    "carry_out_request": Admission("erasure.review"),
    "erase": Admission("erase"),
    "erase_subjects": Admission("erase", bulk=True),
    "close_tenant": Admission("erase"),
    "sweep": Admission("sweep"),
    "link_subjects": Admission("holds.manage"),
    "add_hold": Admission("holds.manage"),
    "verify_ledger": Admission("verify"),
    "create_token": Admission("tokens.manage"),
}


class _RoleCheck(NamedTuple):
    """All that the check of a role depends on, apart from the policy."""

    principal: Principal  # with its roles, since a person's can change
    tenant: str
    purpose: str
    action: str


class PassedRoles:
    """The checks of a role that passed when they were last made."""

    def __init__(self) -> None:
        self._passed: set[_RoleCheck] = set()

    def __contains__(self, check: _RoleCheck) -> bool:
        return check in self._passed

    def add(self, check: _RoleCheck) -> None:
        """Remember a check. When too many have added up, all the others are forgotten."""
        if len(self._passed) >= _MOST_REMEMBERED:
            self._passed.clear()
        self._passed.add(check)

    def discard(self, check: _RoleCheck) -> None:
        """Forget a check, so that it is made again."""
        self._passed.discard(check)


async def admit(request: bodies.ParsedRequest, admission: Admission, run_route: Handler) -> Response:
    """Check the role, read the body and run the route. A caller without the role is denied, whatever the body holds.

    A check that passed stands for later small bodies, until the caller is denied. That saves an everyday append a
    second question to the policy, since the route asks its own each time.
    """
    check = _role_check(request, admission.action)
    passed_roles: PassedRoles = request.app.state.passed_roles
    skip_check = check in passed_roles and not bodies.may_be_large(request)
    if not skip_check:
        await _make_check(request, check)
    try:
        await request.read_and_parse(bulk=admission.bulk, raw=admission.raw)
        return await run_route(request)
    except Denied:
        passed_roles.discard(check)
        raise
    except (RequestValidationError, BadInput, TooLarge, UsageError):
        if skip_check:  # The body was refused before the route could ask, and the policy may have changed.
            await _make_check(request, check)
        raise


def _role_check(request: Request, action: str) -> _RoleCheck:
    principal = request.state.bearer.principal
    tenant = request.query_params.get("tenant", principal.tenant)
    purpose = request.query_params.get("purpose", DEFAULT_PURPOSE)
    # FastAPI has not validated them yet, and a denial would put them in the audit trail.
    if not (re.fullmatch(SLUG, tenant) and re.fullmatch(SLUG, purpose)):
        raise UsageError("A tenant or a purpose has up to 64 letters, digits, dots, dashes and underscores.")
    return _RoleCheck(principal=principal, tenant=tenant, purpose=purpose, action=action)


async def _make_check(request: Request, check: _RoleCheck) -> None:
    """Ask the policy, and remember the answer only if it allows."""
    state = request.app.state
    caller = Caller(check.principal, check.tenant, check.purpose)
    state.passed_roles.discard(check)
    await run_in_threadpool(_require_role, state.service.ledger, caller, check.action)
    state.passed_roles.add(check)


def _require_role(ledger: Ledger, caller: Caller, action: str) -> None:
    """Record and raise a denial if none of the caller's roles has the action."""
    policy = gate.policy_in_force(ledger)
    if policy.role_has_action(caller.principal, action):
        return
    # A user's access.rego may grant in a way of its own, so the whole rule has the last word.
    if gate.allows(policy, caller, action):
        return
    about = Topic(subject=caller.principal.subject or _ANY_SUBJECT)
    gate.authorize(ledger, caller, action, about, policy=policy)
