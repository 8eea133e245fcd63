"""Declare operations, so that none can run without policy having been asked.

    @operation("holds.manage")
    def add_hold(call: Permitted, subject: str, reason: str) -> Hold: ...

A front passes a Call. The decorator asks the policy, and only then runs the function, with a Permitted call. Policy is
told the arguments that are named `subject`, `history`, `store` and `retention`.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import wraps
from typing import Any, Concatenate, ParamSpec, TypedDict, TypeVar, Unpack, cast

from sourcekeep.api.operations import advice
from sourcekeep.api.settings.wiring import Service
from sourcekeep.errors import IntegrityFailure, KeyMissing
from sourcekeep.ledger.core import gate
from sourcekeep.ledger.core.callers import Caller, Permit
from sourcekeep.ledger.core.ledger import Ledger
from sourcekeep.ledger.histories.selection import clean_name
from sourcekeep.policy.decisions import Topic, owner
from sourcekeep.repair.stores.runtime import Runtime

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")
Function = TypeVar("Function", bound=Callable[..., Any])

# Every operation that has been imported, with its action.
OPERATIONS: dict[Callable[..., Any], str] = {}


class Names(TypedDict, total=False):
    """What a request concerns, as its caller named it."""

    subject: str | None
    history: str | None
    store: str | None
    retention: str | None


@dataclass(frozen=True)
class Call:
    """Someone's request to an open ledger."""

    service: Service
    caller: Caller

    @property
    def ledger(self) -> Ledger:
        return self.service.ledger

    @property
    def runtime(self) -> Runtime:
        return self.service.runtime

    @property
    def tenant(self) -> str:
        return self.caller.tenant

    def authorize(self, action: str, *, each_class: bool = False, **names: Unpack[Names]) -> Permit:
        """Return a permit for the action, or record the denial and raise it."""
        about = gate.topic(self.ledger, self.tenant, **names)
        if each_class:
            return gate.authorize_each_class(self.ledger, self.caller, action, about)
        return gate.authorize(self.ledger, self.caller, action, about)

    def in_tenant(self, tenant: str) -> "Call":
        """Return a call by the same caller in another tenant, about which policy has yet to be asked."""
        principal = self.caller.principal
        if principal.is_owner:
            principal = replace(principal, tenant=tenant)
        return Call(self.service, Caller(principal, tenant, self.caller.purpose))

    def hash_subject(self, subject: str | None) -> str | None:
        """Return a subject as a keyed hash, for a request that may be stored with a job. None stays None."""
        return self.ledger.hash_subject(self.caller, clean_name(subject, "subject"))

    def may_use_store(self, action: str, store: str | None) -> bool:
        """Tell whether a list may show this store to the caller. A no is not recorded."""
        policy = gate.policy_in_force(self.ledger, authenticated=False)
        return gate.allows(policy, self.caller, action, Topic(store=store))


@dataclass(frozen=True)
class Permitted(Call):
    """A call that policy has allowed."""

    permit: Permit


def call_as_owner(service: Service, tenant: str = "default", purpose: str = "operations", name: str = "owner") -> Call:
    """Return a call by whoever has the ledger's files and keys. `name` is how the audit trail shows them."""
    return Call(service, Caller(owner(tenant, name), tenant, purpose))


def operation(
    action: str, *, each_class: bool = False, reports_faults: bool = False
) -> Callable[[Callable[Concatenate[Permitted, Arguments], Result]], Callable[Concatenate[Call, Arguments], Result]]:
    """Make a function an operation, which runs only if policy allows the action.

    `each_class` is for one that reaches people's histories. Policy is then asked about each of their retention classes.
    `reports_faults` is for one that must answer when the keys are lost or the ledger is damaged. It finds the error in
    `call.permit.fault`.
    """

    def declare(
        function: Callable[Concatenate[Permitted, Arguments], Result],
    ) -> Callable[Concatenate[Call, Arguments], Result]:
        signature = inspect.signature(function)

        @wraps(function)
        def run(call: Call, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
            bound = signature.bind(call, *args, **kwargs)
            names = _clean_names(bound.arguments)
            try:
                permit = call.authorize(action, each_class=each_class, **names)
            except (KeyMissing, IntegrityFailure) as fault:
                if not reports_faults:
                    raise
                policy = gate.policy_in_force(call.ledger, authenticated=False)
                about = Topic(store=names["store"])
                permit = gate.authorize_unrecorded(policy, call.caller, action, about, fault=fault)
            bound.arguments["call"] = Permitted(call.service, call.caller, permit)
            return function(*bound.args, **bound.kwargs)

        return _register(run, action)

    return declare


def asks_as_it_goes(action: str) -> Callable[[Function], Function]:
    """Declare an operation that cannot be judged by its arguments, such as an import, whose file names the subjects.

    It must ask the gate before each part of its work. It is tested under a policy that denies all, like any other.
    """

    def declare(function: Function) -> Function:
        return _register(function, action)

    return declare


def _register(function: Function, action: str) -> Function:
    """List an operation, and return it as fronts call it: with the caller's tenant named in its advice."""

    @wraps(function)
    def advising(*args: Any, **kwargs: Any) -> Any:
        if not args or not isinstance(args[0], Call):  # It acts on a whole ledger, which need not be open.
            return function(*args, **kwargs)
        tenant = args[0].tenant
        with advice.errors_for_tenant(tenant):
            return advice.for_tenant(function(*args, **kwargs), tenant)

    OPERATIONS[advising] = action
    return cast(Function, advising)


def _clean_names(arguments: dict[str, Any]) -> Names:
    """Trim the names among an operation's arguments in place, so that it acts on just what policy was asked about."""
    for kind in ("subject", "history"):
        if kind in arguments:
            arguments[kind] = clean_name(arguments[kind], kind)
    return Names(
        subject=arguments.get("subject"),
        history=arguments.get("history"),
        store=arguments.get("store"),
        retention=arguments.get("retention"),
    )
