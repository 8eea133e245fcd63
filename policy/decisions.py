"""Typed questions to the policy. An answer that is undefined or of the wrong shape denies."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from itertools import islice
from typing import Any, Literal, TypeVar

from sourcekeep.errors import Denied, PolicyUnavailable
from sourcekeep.policy.engines import Engine

FOREVER = 253402300799
TOKEN_ROLES = ("agent", "operator", "privacy", "auditor", "admin")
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


def owner(tenant: str, name: str = "owner") -> Principal:
    return Principal(name, tenant, ("owner", *TOKEN_ROLES), all_tenants=True)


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

    def require(self, action: str) -> None:
        if not self.allow:
            raise Denied(
                f"Policy denies {action}: {'; '.join(self.reasons)}.", f"sourcekeep policy explain --action {action}"
            )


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

    def access(self, principal: Principal, tenant: str, action: str, purpose: str, subject: str | None) -> Access:
        request = {"tenant": tenant, "action": action, "purpose": purpose, "subject": subject}
        answer = self._engine.evaluate("access", {"principal": vars(principal), **request})
        _check("access", answer, allow=bool, reasons=list, sees_held=bool)
        return Access(answer["allow"], tuple(map(str, answer["reasons"])), answer["sees_held"])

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
