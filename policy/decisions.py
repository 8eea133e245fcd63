"""Typed questions to the policy. An answer that is undefined or of the wrong shape denies."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import islice
from typing import Any, Literal, TypeVar

from sourcekeep.errors import PolicyUnavailable
from sourcekeep.policy.engines import Engine

FOREVER = 253402300799
ACTIONS = (
    *("events.append", "events.read", "items.read", "search", "export", "histories.list", "histories.set"),
    *("stores.manage", "stores.read", "repair", "drill", "jobs", "verdict.read", "doctor"),
    *("erase", "sweep", "holds.manage", "holds.list", "receipts.read", "verify", "audit.read", "log.read"),
    *("erasure.request", "erasure.review", "items.import", "items.export", "sinks.manage", "migrate"),
    *("tokens.manage", "policy.read", "policy.apply", "keys.manage", "backup", "restore", "clock.trust"),
)
_BATCH = 250

Question = TypeVar("Question", bound=Hashable)
Answer = TypeVar("Answer")


@dataclass(frozen=True)
class Principal:
    id: str
    tenant: str
    roles: tuple[str, ...]
    subject: str | None = None  # the keyed hash of the one subject that a token is tied to
    all_tenants: bool = False
    is_owner: bool = False  # if so, the policy says which roles it has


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


NO_TOPIC = Topic()


@dataclass(frozen=True)
class RetentionClass:
    name: str
    source: int
    memory: int
    minimum: int = 0
    clock: str = "recorded"
    models: tuple[str, ...] | None = None
    remote_models: bool = True


@dataclass(frozen=True)
class Access:
    allow: bool
    reasons: tuple[str, ...]
    sees_held: bool


@dataclass(frozen=True)
class Terms:
    retain: bool
    clock: str
    span: int
    cutoff: int


@dataclass(frozen=True)
class Deadlines:
    source: int
    memory: int
    minimum: int


@dataclass(frozen=True)
class Target:
    """What policy must know about something that is to be deleted."""

    holds: tuple[str, ...]
    minimum: int
    deadline: int


class Policy:
    def __init__(self, engine: Engine):
        self._engine = engine
        self.hash, self.remote = engine.bundle.hash, engine.remote

    def access(self, principal: Principal, tenant: str, action: str, purpose: str, about: Topic) -> Access:
        """Decide whether a principal may do an action in a tenant."""
        request = {
            "principal": self._describe(principal),
            "tenant": tenant,
            "action": action,
            "purpose": purpose,
            "subject": about.subject,
            "history": about.history,
            "store": about.store,
            "class": about.retention,
        }
        answer = self._engine.evaluate("access", request)
        _check("access", answer, allow=bool, reasons=list, sees_held=bool)
        return Access(answer["allow"], tuple(map(str, answer["reasons"])), answer["sees_held"])

    def role_has_action(self, principal: Principal, action: str) -> bool:
        """Tell whether any of the principal's roles has the action. Only `access` can allow it."""
        request = {"principal": self._describe(principal), "action": action}
        return self._engine.evaluate("role_has_action", request) is True

    def token_roles(self) -> list[str]:
        """Return the roles that a token can carry."""
        roles = self._engine.evaluate("token_roles", {})
        if not isinstance(roles, list):
            raise _unusable("token_roles")
        return list(map(str, roles))

    @cached_property
    def _owner_roles(self) -> list[str]:
        roles = self._engine.evaluate("owner_roles", {})
        if not isinstance(roles, list):
            return ["owner"]  # enough to apply a policy that has the rule
        return list(map(str, roles))

    def _describe(self, principal: Principal) -> Mapping[str, object]:
        roles = self._owner_roles if principal.is_owner else principal.roles
        return {
            "id": principal.id,
            "tenant": principal.tenant,
            "roles": roles,
            "subject": principal.subject,
            "all_tenants": principal.all_tenants,
        }

    def terms(self, retention: RetentionClass, now: float) -> Terms:
        answer = self._engine.evaluate("terms", {"class": vars(retention), "now": int(now)})
        _check("terms", answer, retain=bool, clock=str, span=int, cutoff=int)
        return Terms(answer["retain"], answer["clock"], answer["span"], answer["cutoff"])

    def deadlines(self, retention: RetentionClass, spans: Sequence[tuple[int, int]]) -> list[Deadlines]:
        """The deadlines of segments, given the times of their oldest and newest events."""

        def document(batch: list[tuple[int, int]]) -> dict[str, Any]:
            return {"class": vars(retention), "segments": [{"oldest": old, "newest": new} for old, new in batch]}

        def read(answer: Any) -> Deadlines:
            _check("deadlines", answer, source=int, memory=int, minimum=int)
            if not 0 <= answer["minimum"] <= answer["source"] <= answer["memory"] <= FOREVER:
                raise _unusable("deadlines")
            return Deadlines(answer["source"], answer["memory"], answer["minimum"])

        return self._each("deadlines", spans, document, read)

    def blockers(
        self, kind: Literal["erase", "expire"], targets: Sequence[Target], now: float, jump: float, tolerance: int
    ) -> list[tuple[str, ...]]:
        """What stands in the way of deleting each target. An empty tuple allows."""

        def document(batch: list[Target]) -> dict[str, Any]:
            clock = {"jump": int(jump), "tolerance": tolerance}
            return {"kind": kind, "now": int(now), "clock": clock, "targets": [asdict(target) for target in batch]}

        def read(answer: Any) -> tuple[str, ...]:
            if not isinstance(answer, list):
                raise _unusable("deletion")
            return tuple(map(str, answer))

        return self._each("deletion", targets, document, read)

    def model_may_see(self, model: str, remote: bool, retention: RetentionClass) -> bool:
        document = {"model": {"name": model, "remote": remote}, "class": asdict(retention)}
        return self._engine.evaluate("model_use", document) is True

    def sink_may_hold(self, sink: str, owner: str, classes: Sequence[str], tenant: str, retention: str) -> bool:
        described = {"name": sink, "tenant": owner, "classes": list(classes)}
        return self._engine.evaluate("sink_use", {"sink": described, "tenant": tenant, "class": retention}) is True

    def _each(
        self,
        rule: str,
        questions: Sequence[Question],
        document: Callable[[list[Question]], Mapping[str, Any]],
        read: Callable[[Any], Answer],
    ) -> list[Answer]:
        """Ask each distinct question once, in batches."""
        answers: dict[Question, Answer] = {}
        distinct = iter(dict.fromkeys(questions))
        while batch := list(islice(distinct, _BATCH)):
            reply = self._engine.evaluate(rule, document(batch))
            if not isinstance(reply, list) or len(reply) != len(batch):
                raise _unusable(rule)
            answers.update(zip(batch, map(read, reply), strict=True))
        return [answers[question] for question in questions]


def _check(rule: str, answer: Any, **shape: type) -> None:
    if not isinstance(answer, dict) or any(type(answer.get(name)) is not kind for name, kind in shape.items()):
        raise _unusable(rule)


def _unusable(rule: str) -> PolicyUnavailable:
    return PolicyUnavailable(
        f"The policy's rule '{rule}' gave no usable answer, which denies.", "sourcekeep policy check"
    )
