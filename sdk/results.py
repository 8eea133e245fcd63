"""What the client's methods return. Fields that a newer server adds are ignored. Times are ISO 8601, in UTC."""

from dataclasses import dataclass
from typing import Any, TypedDict


@dataclass(frozen=True)
class Skipped:
    where: str
    reason: str
    events: int


@dataclass(frozen=True)
class Appended:
    histories: int
    events: int  # newly recorded
    duplicates: int
    skipped: list[Skipped]


@dataclass(frozen=True)
class Event:
    subject: str
    history: str
    id: str
    role: str
    text: str
    time: str
    name: str | None
    recorded: str
    corrects: str | None
    corrected: bool
    original: Any = None


@dataclass(frozen=True)
class Source:
    subject: str
    history: str
    id: str


@dataclass(frozen=True)
class Fact:
    subject: str
    predicate: str
    object: str


@dataclass(frozen=True)
class Item:
    text: str
    origin: str
    orphan: bool
    sources: list[Source]
    fact: Fact | None
    speaker: str
    time: str
    status: str


@dataclass(frozen=True)
class Hit(Item):
    score: float


@dataclass(frozen=True)
class Context:
    context: str  # framed as data, ready for a prompt
    tokens: int
    items: int
    left_out: int
    sources: list[Source]
    generation: int | None
    reader: str | None  # the model to give it to; a cutover switches it together with the store


@dataclass(frozen=True)
class Reason:
    code: str
    message: str
    next_step: str | None = None


@dataclass(frozen=True)
class Evidence:
    required: int
    retained: int


@dataclass(frozen=True)
class Loss:
    reason: str
    events: int


@dataclass(frozen=True)
class Spend:
    tokens: int
    usd: float | None
    seconds: float
    model_calls: int


@dataclass(frozen=True)
class Limits:
    max_tokens: int
    max_usd: float | None
    max_seconds: float


@dataclass(frozen=True)
class LastDrill:
    passed: bool
    at: str
    spent: Spend
    reasons: list[Reason]


@dataclass(frozen=True)
class Live:
    items: int
    missing: int
    corrupt: int | None
    stale: int
    orphans: int


@dataclass(frozen=True)
class Verdict:
    store: str
    generation: int | None
    status: str  # recoverable, unproven or unavailable
    reasons: list[Reason]
    evidence: Evidence
    accepted_losses: list[Loss]
    estimate: Spend | None
    limits: Limits
    last_drill: LastDrill | None
    checked_at: str | None
    live: Live
    valid_until: str | None
    next_step: str | None
    confirmation: str | None = None  # a repair that is given it accepts these losses and no others

    def __bool__(self) -> bool:
        """So that `if client.recoverable(store):` cannot say yes by accident."""
        return self.status == "recoverable"


@dataclass(frozen=True)
class Job:
    id: str
    kind: str
    store: str
    state: str  # queued, running, succeeded, failed, cancelled or interrupted
    created: str
    progress: dict[str, float] | None
    result: dict[str, Any] | None  # the fields of the command's reply, or `error`

    @property
    def done(self) -> bool:
        return self.state not in ("queued", "running")


@dataclass(frozen=True)
class VerdictChange:
    store: str
    before: str
    after: str
    reasons: list[str]


@dataclass(frozen=True)
class Erasure:
    dry_run: bool
    events: int
    items: int
    deferred: int
    holds: list[str]
    stores: list[VerdictChange]
    receipt: dict[str, Any] | None  # whole, since its signature covers every field
    unpurged_sinks: list[str]
    similar_subjects: list[str]  # other spellings of the subject, which were not erased
    incomplete: list[str]  # why the receipt is incomplete; it is complete only if this is empty
    confirmation: str | None  # of a dry run; an erasure that is given it reaches no further


@dataclass(frozen=True)
class ErasureRequest:
    id: str
    subject: str | None  # None where nothing that is held bears the name
    history: str | None
    scope: str  # subject or history
    state: str  # open, erased, deferred, incomplete or declined
    events: int
    principal: str
    created: str
    closed: str | None
    receipt: str | None


@dataclass(frozen=True)
class Hold:
    id: str
    subject: str
    history: str | None
    reason: str
    created: str


@dataclass(frozen=True)
class Released:
    id: str
    erasures: list[dict[str, Any]]  # receipts of the deferred erasures that this finished


@dataclass(frozen=True)
class CaptureStats:
    """Entries, which are events and erasure requests, since this process began to capture."""

    captured: int = 0
    buffered: int = 0  # only in memory, now
    delivered: int = 0  # those from the spool of another process too
    skipped: int = 0  # delivered, and not kept by policy or because of an erasure
    refused: int = 0  # by the server, and set aside in the spool
    dropped: int = 0  # lost: they were not valid, or there was no room
    last_error: str | None = None  # what holds delivery up now


class Failure(TypedDict):
    """An error, as `--json` and a job's result give it."""

    code: str
    message: str
    next_step: str | None
