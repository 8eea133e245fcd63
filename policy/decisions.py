"""Typed questions to the policy. An answer that is undefined or of the wrong shape denies."""

import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self, TypeVar

from sourcekeep.errors import PolicyUnavailable
from sourcekeep.names import SLUG
from sourcekeep.policy.engines import Engine

FOREVER = 253402300799  # the last second of the year 9999, which stands for "no deadline"
# What can be asked for. Only Rego says who may.
ACTIONS = (
    *("events.append", "events.read", "items.read", "search", "export", "histories.list", "histories.set"),
    *("stores.manage", "stores.read", "repair", "drill", "jobs", "verdict.read", "doctor"),
    *("erase", "sweep", "holds.manage", "holds.list", "receipts.read", "verify", "audit.read", "log.read"),
    *("erasure.request", "erasure.review", "items.import", "items.export", "sinks.manage", "migrate"),
    *("tokens.manage", "policy.read", "policy.apply", "keys.manage", "backup", "restore", "clock.trust"),
)
_QUESTIONS_AT_ONCE = 250

DeletionKind = Literal["erase", "expire"]
Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Principal:
    """Who is asking: a token, a person whom the identity provider vouches for, or the owner."""

    id: str
    tenant: str
    roles: tuple[str, ...]
    subject: str | None = None  # the keyed hash of the one subject that a token is tied to
    all_tenants: bool = False  # whether policy lets it reach into other tenants
    is_owner: bool = False  # if so, the policy says which roles it has

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Self:
        """Return a principal whose fields were stored as JSON."""
        return replace(cls(**fields), roles=tuple(fields["roles"]))


def owner(tenant: str, name: str = "owner") -> Principal:
    """Return the principal of whoever has the ledger's files and keys."""
    return Principal(name, tenant, roles=(), all_tenants=True, is_owner=True)


@dataclass(frozen=True)
class Topic:
    """What a request concerns. A field is None where the request names none, or several."""

    subject: str | None = None  # a keyed hash
    history: str | None = None  # a keyed hash of its name
    store: str | None = None
    retention: str | None = None

    def as_input(self) -> dict[str, str | None]:
        """Return the fields under the names by which Rego knows them."""
        return {"subject": self.subject, "history": self.history, "store": self.store, "class": self.retention}


NO_TOPIC = Topic()


@dataclass(frozen=True)
class RetentionClass:
    """A retention class as the settings declare it. Its periods are in seconds."""

    name: str
    source: int  # 0 if events are counted but never stored
    memory: int
    minimum: int = 0  # nothing may be erased sooner
    clock: str = "recorded"  # or "event": the time from which the periods count
    models: tuple[str, ...] | None = None  # the only ones that may see it; None for any
    remote_models: bool = True
    mask_secrets: bool = False  # whether credentials are masked before its events are recorded


@dataclass(frozen=True)
class SinkTerms:
    """What the settings say that a sink is for."""

    name: str
    tenant: str
    classes: tuple[str, ...]


@dataclass(frozen=True)
class RoleMapping:
    """What the settings say that people get if one of their claims has a value."""

    claim: tuple[str, ...]  # the path to it
    value: str
    tenant: str
    roles: tuple[str, ...]


@dataclass(frozen=True)
class DeletionTarget:
    """What policy must know about something that is to be deleted."""

    holds: tuple[str, ...]  # the ids of those that cover it
    minimum: int  # when its minimum retention ends
    deadline: int  # an erasure has none, and gives 0


@dataclass(frozen=True)
class Access:
    """Policy's answer to a request."""

    allow: bool
    reasons: tuple[str, ...]  # why not
    sees_held: bool  # whether it may read data that only a legal hold keeps


@dataclass(frozen=True)
class Terms:
    """How new events of one retention class are taken in."""

    retain: bool  # whether they are stored at all
    clock: str
    span: int  # the most seconds that one segment may cover
    cutoff: int  # an event at or before this time is already past its deadline


@dataclass(frozen=True)
class Deadlines:
    """When a segment's two keys expire, and when its minimum retention ends."""

    source: int
    memory: int
    minimum: int


class Policy:
    """One policy, with a method for each of its rules. Any of them raises PolicyUnavailable if the engine fails."""

    def __init__(self, engine: Engine):
        self._engine = engine
        self.hash = engine.bundle.hash
        self.remote = engine.remote

    def access(self, principal: Principal, tenant: str, action: str, purpose: str, about: Topic) -> Access:
        """Decide whether a principal may do an action in a tenant."""
        request = {
            "principal": self._describe(principal),
            "tenant": tenant,
            "action": action,
            "purpose": purpose,
            **about.as_input(),
        }
        answer = self._engine.evaluate("access", request)
        _require_fields("access", answer, allow=bool, reasons=list, sees_held=bool)
        reasons = tuple(map(str, answer["reasons"]))
        return Access(allow=answer["allow"], reasons=reasons, sees_held=answer["sees_held"])

    def role_has_action(self, principal: Principal, action: str) -> bool:
        """Tell whether any of the principal's roles has the action. Only `access` can allow it."""
        request = {"principal": self._describe(principal), "action": action}
        return self._engine.evaluate("role_has_action", request) is True

    def token_roles(self) -> list[str]:
        """Return the roles that a token can carry."""
        return _names("token_roles", self._engine.evaluate("token_roles", {}))

    def oidc_roles(self, claims: Mapping[str, Any], mappings: Sequence[RoleMapping]) -> dict[str, list[str]]:
        """Return the roles of a person with these claims, by tenant. It is empty if they have none anywhere."""
        request = {
            "claims": claims,
            "mappings": [asdict(mapping) for mapping in mappings],
            "token_roles": self.token_roles(),
        }
        grants = self._engine.evaluate("oidc_roles", request)
        if not isinstance(grants, list):
            raise _unusable("oidc_roles")
        roles_by_tenant: dict[str, set[str]] = {}
        for grant in grants:
            _require_fields("oidc_roles", grant, tenant=str, role=str)
            if not re.fullmatch(SLUG, grant["tenant"]):
                raise _unusable("oidc_roles")
            roles_by_tenant.setdefault(grant["tenant"], set()).add(grant["role"])
        return {tenant: sorted(roles) for tenant, roles in roles_by_tenant.items()}

    def terms(self, retention: RetentionClass, now: float) -> Terms:
        """Return the terms on which events of a class are taken in now."""
        answer = self._engine.evaluate("terms", {"class": vars(retention), "now": int(now)})
        _require_fields("terms", answer, retain=bool, clock=str, span=int, cutoff=int)
        return Terms(retain=answer["retain"], clock=answer["clock"], span=answer["span"], cutoff=answer["cutoff"])

    def deadlines(self, retention: RetentionClass, spans: Sequence[tuple[int, int]]) -> list[Deadlines]:
        """Return the deadlines of segments, given the times of each one's oldest and newest event."""

        def make_input(batch: list[tuple[int, int]]) -> dict[str, object]:
            segments = [{"oldest": oldest, "newest": newest} for oldest, newest in batch]
            return {"class": vars(retention), "segments": segments}

        return self._evaluate_in_batches("deadlines", spans, make_input, _parse_deadlines)

    def blockers(
        self, kind: DeletionKind, targets: Sequence[DeletionTarget], *, now: float, jump: float, tolerance: int
    ) -> list[list[str]]:
        """Return what stands in the way of deleting each target, such as "hold". An empty list allows.

        `jump` is how many seconds of `now` are in doubt. A jump up to `tolerance` is disregarded.
        """

        def make_input(batch: list[DeletionTarget]) -> dict[str, object]:
            return {
                "kind": kind,
                "now": int(now),
                "clock": {"jump": int(jump), "tolerance": tolerance},
                "targets": [asdict(target) for target in batch],
            }

        return self._evaluate_in_batches("deletion", targets, make_input, lambda answer: _names("deletion", answer))

    def model_may_see(self, model: str, remote: bool, retention: RetentionClass) -> bool:
        """Tell whether a model may be shown events of a retention class."""
        request = {"model": {"name": model, "remote": remote}, "class": asdict(retention)}
        return self._engine.evaluate("model_use", request) is True

    def sink_may_hold(self, sink: SinkTerms, tenant: str, class_name: str) -> bool:
        """Tell whether a sink may hold a tenant's items of a retention class."""
        request = {"sink": asdict(sink), "tenant": tenant, "class": class_name}
        return self._engine.evaluate("sink_use", request) is True

    def _describe(self, principal: Principal) -> Mapping[str, object]:
        return {
            "id": principal.id,
            "tenant": principal.tenant,
            "roles": self._owner_roles if principal.is_owner else principal.roles,
            "subject": principal.subject,
            "all_tenants": principal.all_tenants,
        }

    @cached_property
    def _owner_roles(self) -> list[str]:
        roles = self._engine.evaluate("owner_roles", {})
        if not isinstance(roles, list):
            return ["owner"]  # enough to apply a policy that has the rule
        return list(map(str, roles))

    def _evaluate_in_batches(
        self,
        rule: str,
        questions: Sequence[Question],
        make_input: Callable[[list[Question]], Mapping[str, object]],
        parse: Callable[[Any], Answer],
    ) -> list[Answer]:
        """Return an answer for each question, from a rule that answers a list. Equal questions are asked once."""
        distinct = list(dict.fromkeys(questions))
        answers: dict[Question, Answer] = {}
        for start in range(0, len(distinct), _QUESTIONS_AT_ONCE):
            batch = distinct[start : start + _QUESTIONS_AT_ONCE]
            reply = self._engine.evaluate(rule, make_input(batch))
            if not isinstance(reply, list) or len(reply) != len(batch):
                raise _unusable(rule)
            answers.update(zip(batch, map(parse, reply), strict=True))
        return [answers[question] for question in questions]


def _parse_deadlines(answer: Any) -> Deadlines:
    _require_fields("deadlines", answer, source=int, memory=int, minimum=int)
    deadlines = Deadlines(source=answer["source"], memory=answer["memory"], minimum=answer["minimum"])
    if not 0 <= deadlines.minimum <= deadlines.source <= deadlines.memory <= FOREVER:
        raise _unusable("deadlines")
    return deadlines


def _names(rule: str, answer: Any) -> list[str]:
    """Return an answer that must be a list of names."""
    if not isinstance(answer, list):
        raise _unusable(rule)
    return list(map(str, answer))


def _require_fields(rule: str, answer: Any, **field_types: type) -> None:
    """Raise unless the answer is an object with fields of exactly these types. A bool does not pass for an int."""
    if not isinstance(answer, dict):
        raise _unusable(rule)
    for name, field_type in field_types.items():
        if type(answer.get(name)) is not field_type:
            raise _unusable(rule)


def _unusable(rule: str) -> PolicyUnavailable:
    message = f"The policy's rule '{rule}' gave no usable answer, which denies."
    return PolicyUnavailable(message, "sourcekeep policy check")
