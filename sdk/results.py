"""What operations return. The server, the client and the library all use these types.

Times are ISO 8601, in UTC. The client ignores fields that a newer server adds.
"""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from sourcekeep.amounts import dollars

Status = Literal["recoverable", "unproven", "unavailable"]
Cause = Literal["policy", "fault", "proof"]  # It was meant to go; something broke; nothing recent shows that it works.


# Histories


@dataclass(frozen=True)
class Skipped:
    """Records that were not recorded, and why."""

    where: str
    reason: str
    by_policy: bool = False  # otherwise they were unreadable, or in conflict with a stored event
    events: int = 1


@dataclass
class Appended:
    """What became of the events of an append."""

    histories: int
    events: int  # newly recorded
    duplicates: int
    skipped: list[Skipped]
    not_kept: int = 0  # skipped by policy
    unreadable: int = 0
    warnings: list[str] = field(default_factory=list)
    dry_run: bool = False
    new_tenant: str | None = None  # its name, if these events started it
    masked: int = 0  # credentials that the retention class had masked in the new events

    @property
    def seen(self) -> int:
        """How many records were read, whatever became of them."""
        return self.events + self.duplicates + self.not_kept + self.unreadable


@dataclass(frozen=True)
class PreviewedEvent:
    """An event as an import would record it."""

    subject: str
    history: str
    role: str
    text: str
    time: str | None  # None if it would take the time of the import
    name: str | None


@dataclass
class Ingested(Appended):
    """What became of the events in some files."""

    encodings: dict[str, str] = field(default_factory=dict)  # by file, for tables and notes
    formats: dict[str, int] = field(default_factory=dict)  # the events that were read, new or not, by format
    roles: dict[str, int] = field(default_factory=dict)  # the same events, by role
    preview: list[PreviewedEvent] = field(default_factory=list)  # in a dry run, the first new events


@dataclass(frozen=True)
class Event:
    """One record of a history, as it was said."""

    subject: str
    history: str
    id: str
    role: str
    text: str
    time: str
    name: str | None
    recorded: str
    corrects: str | None  # the id of the event that this one overrides
    corrected: bool
    original: Any = None  # the record that it was read from, if that was asked for
    branch: str | None = None  # None on the current thread, as of the newest import


@dataclass(frozen=True)
class History:
    """One conversation or run, with what is kept of it and until when."""

    subject: str | None  # None where no key that seals the names is left
    history: str | None
    retention: str
    events: int
    gone: dict[str, int]  # events, by the reason for their loss
    segments: int
    first_event: str
    last_event: str
    source_deadline: str | None  # the next to fall due; None for never
    memory_deadline: str | None
    minimum_until: str | None
    holds: list[str]
    shared: bool  # whether it is also about other subjects
    last_source_deadline: str | None  # when the last of its source goes, unless a hold keeps it; None for never
    last_memory_deadline: str | None


@dataclass(frozen=True)
class Person:
    """A subject, with those that are linked to it, and what is kept about them all."""

    subject: str
    linked: list[str]
    kept: bool  # whether anything is kept but the link
    histories: int  # their own
    others_histories: int  # other people's that are also about them
    events: int  # in all those histories, that may be read
    held_events: int  # that are kept only by a hold or for a deferred erasure
    last_event: str | None
    first_deadline: str | None  # when the first of it goes; None for never, or if nothing is kept
    last_deadline: str | None  # when the last of it goes, unless a hold keeps it
    holds: list[str]


# Memory


@dataclass(frozen=True)
class Source:
    """An event that an item came from."""

    subject: str
    history: str
    id: str


@dataclass(frozen=True)
class Fact:
    """One edge of a knowledge graph."""

    subject: str
    predicate: str
    object: str


@dataclass(frozen=True)
class Item:
    """A note, a fact or an indexed turn, as a reader gets it."""

    text: str
    origin: str
    orphan: bool  # whether it has outlived its source
    sources: list[Source]
    fact: Fact | None
    speaker: str
    time: str
    status: str
    valid_from: str | None = None
    valid_to: str | None = None
    metadata: dict[str, Any] | None = None  # what its pipeline, or the store that it was copied from, kept with it


@dataclass(frozen=True)
class Hit(Item):
    """An item that a search found. A higher score is a better match."""

    score: float = field(kw_only=True)


@dataclass(frozen=True)
class Context:
    """The best items for a query, within a budget of tokens."""

    context: str  # framed as data, ready for a prompt
    tokens: int  # an estimate that errs high
    items: int
    left_out: int
    sources: list[Source]
    generation: int | None = None
    reader: str | None = None  # the model to give it to; a cutover switches it together with the store
    warning: str | None = None  # why vectors that the store should have were not used


# Rebuilding


@dataclass(frozen=True)
class Limits:
    """The most that one job may spend."""

    max_tokens: int = 10_000_000
    max_usd: float | None = None  # None for no limit
    max_seconds: float = 3600

    def less(self, spent: "Spend") -> "Limits":
        """Return what is left of these limits after some spending. Nothing falls below zero."""
        max_usd = self.max_usd
        if max_usd is not None:
            max_usd = max(0.0, max_usd - (spent.usd or 0))
        return Limits(
            max_tokens=max(0, self.max_tokens - spent.tokens),
            max_usd=max_usd,
            max_seconds=max(0.0, self.max_seconds - spent.seconds),
        )

    def within(self, other: "Limits") -> "Limits":
        """Return the stricter of the two for each limit."""
        cost_limits = [usd for usd in (self.max_usd, other.max_usd) if usd is not None]
        return Limits(
            max_tokens=min(self.max_tokens, other.max_tokens),
            max_usd=min(cost_limits, default=None),
            max_seconds=min(self.max_seconds, other.max_seconds),
        )


@dataclass(frozen=True)
class Spend:
    """What some work has spent, or is expected to spend."""

    tokens: int = 0  # input and output together
    usd: float | None = 0.0  # None for a remote model with no declared price
    seconds: float = 0.0
    model_calls: int = 0
    output_tokens: int = 0

    def plus(self, other: "Spend", times: float = 1.0) -> "Spend":
        """Return this with a multiple of `other` added. If either cost is unknown, so is that of the sum."""
        usd = None
        if self.usd is not None and other.usd is not None:
            usd = round_usd(self.usd + other.usd * times)
        return Spend(
            tokens=self.tokens + round(other.tokens * times),
            usd=usd,
            seconds=round(self.seconds + other.seconds * times, 3),
            model_calls=self.model_calls + round(other.model_calls * times),
            output_tokens=self.output_tokens + round(other.output_tokens * times),
        )

    def minus(self, other: "Spend") -> "Spend":
        """Return the difference, which may be negative."""
        return self.plus(other, times=-1)

    def exceeds(self, limits: Limits) -> list[str]:
        """Return a phrase for each limit that this passes. An unknown cost passes any cost limit."""
        excesses = []
        if self.tokens > limits.max_tokens:
            excesses.append(f"{self.tokens:,} tokens, over the limit of {limits.max_tokens:,}")
        if limits.max_usd is not None and (self.usd is None or self.usd > limits.max_usd):
            excesses.append(f"{dollars(self.usd or 0)}, over the limit of {dollars(limits.max_usd)}")
        if self.seconds > limits.max_seconds:
            excesses.append(f"{self.seconds:,.1f} s, over the limit of {limits.max_seconds:g} s")
        return excesses


@dataclass(frozen=True)
class StoreSpending:
    """What one store has spent on models."""

    tenant: str
    store: str  # its id, if its name may be a person's
    tokens: int
    usd: float | None  # None if some of it went to a remote model with no declared price
    removed: bool = False


@dataclass(frozen=True)
class BudgetStanding:
    """How this month's budget stands. It is the whole ledger's. A cap that is not set is None."""

    tokens_per_month: int | None
    usd_per_month: float | None
    exhausted: bool
    resets: str
    # These are None for a caller who may not see every tenant that has spent.
    tokens_spent: int | None = None
    usd_spent: float | None = None


@dataclass(frozen=True)
class Spending:
    """What some stores have spent on models since a time. `tokens` and `usd` are their sums."""

    since: str
    tokens: int
    usd: float | None
    stores: list[StoreSpending]
    budget: BudgetStanding


def round_usd(usd: float) -> float:
    """Round away the error that sums of floats gather."""
    return round(usd, 9) + 0.0  # the sum turns -0.0 into 0.0


@dataclass(frozen=True)
class Reason:
    """Why a run stopped, or why a verdict is not `recoverable`."""

    code: str
    message: str
    next_step: str | None = None
    cause: Cause | None = None  # Each reason of a verdict has one.


@dataclass(frozen=True)
class LastDrill:
    """How a store's latest drill ended. A store's latest repair is told in the same way."""

    kind: str  # drill or repair
    passed: bool
    at: str
    spent: Spend
    sampled: bool
    reasons: list[Reason]


@dataclass(frozen=True)
class Live:
    """The state of a generation's items. It never decides a verdict."""

    generation: int | None
    items: int = 0
    missing: int = 0  # items
    corrupt: int | None = None  # items; known only to a drill
    stale: int = 0  # events that the items do not yet reflect
    orphans: int = 0


@dataclass(frozen=True)
class Adopted:
    """The items of an adopted store as they were last read, counted by their link to source."""

    format: str
    items: int = 0
    linked_by_id: int = 0
    linked_by_scope: int = 0  # only assumed to come from its subject's, or the store's, events
    source_deleted: int = 0
    no_source: int = 0
    read_at: str | None = None
    fault: str | None = None  # if it could not be read since, or was found empty; the counts are from before


@dataclass(frozen=True)
class Copy:
    """The sealed copy of an adopted store's items. It can be restored, but is never evidence."""

    items: int
    taken_at: str | None  # the time of the last reading that was good
    fault: str | None = None  # why a later reading did not replace it


@dataclass(frozen=True)
class MissedItem:
    """An item of an adopted store that a rebuild did not give back."""

    id: str
    text: str


@dataclass(frozen=True)
class SubjectFidelity:
    """How much of one subject's items in an adopted store a rebuild gave back."""

    subject: str | None  # None for the items that name none
    value: float  # the share
    of: int
    missing: list[MissedItem]  # as far as the store or its copy still has them


@dataclass(frozen=True)
class Fidelity:
    """The last drill's comparison with an adopted store's own items, with the worst subject first."""

    store: str
    compared_at: str | None
    subjects: list[SubjectFidelity]


@dataclass(frozen=True)
class Generation:
    """One build of a store."""

    number: int
    active: bool
    created: str
    writer: str
    recipe: str  # its fingerprint
    schema: dict[str, str] | None
    space: str | None
    has_items: bool
    accepted_losses: dict[str, int]
    rejected: bool  # whether a rollback left it
    answered_by: str | None  # the model that its server reported, or the revision of a local one


GenerationName = int | Literal["waiting"]  # A generation gets its number when it is activated.


@dataclass(frozen=True)
class WaitingGeneration:
    """A generation that is built and checked, and that no reader gets until it is activated."""

    id: str  # Give it to the activation, which is then refused if another generation has taken this one's place.
    created: str
    writer: str


@dataclass(frozen=True)
class Difference:
    """The items that only one of two generations gives its readers, or one page of them."""

    store: str
    from_generation: GenerationName | None  # None if there was none before
    to_generation: GenerationName
    added: list[Item]
    removed: list[Item]
    total_added: int  # on all pages
    total_removed: int
    unchanged: int
    next_cursor: str | None
    waiting_id: str | None = None  # of the waiting generation, if it is one of the two


@dataclass(frozen=True)
class Store:
    """A store as it was declared, with its generations and its latest runs."""

    id: str
    name: str
    kind: str
    writer: str
    one_subject: bool  # its scope is one subject, of whom only a keyed hash is kept
    options: dict[str, Any]  # those of `store add` that were given
    limits: Limits
    generation: int | None  # the active one
    generations: list[Generation]
    last_drill: LastDrill | None
    last_repair: LastDrill | None
    next_drill: str | None
    adopted: Adopted | None
    copy: Copy | None = field(default=None, kw_only=True)
    default_gates: dict[str, float] = field(default_factory=dict, kw_only=True)  # the thresholds of those in force
    waiting: WaitingGeneration | None = field(default=None, kw_only=True)


@dataclass(frozen=True)
class ProbesAdded:
    """What became of some probes. One that the store had already is neither added nor skipped."""

    added: int
    skipped: list[Skipped]
    tagged: int = 0  # probes that the store had already, and that got a new tag


@dataclass(frozen=True)
class Tag:
    """A kind of fact that some probes ask about. Reports give its id, since its name is sealed with the probes."""

    id: str
    name: str
    probes: int


@dataclass(frozen=True)
class Evidence:
    """How many source events a rebuild needs, and how many of them it can use."""

    required: int
    retained: int


@dataclass(frozen=True)
class Loss:
    """Source events that are gone for one reason."""

    reason: str
    events: int


@dataclass(frozen=True)
class Verdict:
    """The answer to whether a store can be rebuilt from source."""

    store: str
    generation: int | None
    status: Status
    reasons: list[Reason]
    evidence: Evidence
    accepted_losses: list[Loss]
    estimate: Spend | None
    limits: Limits
    last_drill: LastDrill | None
    checked_at: str | None  # when the source was last read in full, by a drill, a full repair or verify
    live: Live
    valid_until: str | None  # when retention next takes required evidence
    as_of: str
    next_step: str | None
    adopted: Adopted | None = None
    confirmation: str | None = None  # a repair that is given it accepts these losses and no others
    copy: Copy | None = None  # It has no bearing on the status.
    rolling: bool = False  # whether the store forgets what policy deletes
    behind_since: str | None = None  # The items have lacked an event since this time, or earlier.

    def __bool__(self) -> bool:
        """So that `if client.recoverable(store):` cannot say yes by accident."""
        return self.status == "recoverable"


@dataclass(frozen=True)
class SubjectVerdict:
    """Whether one subject's memory can be rebuilt from source."""

    subject: str | None  # None if they were erased, or if the caller may not list histories
    status: Status
    reasons: list[Reason]


@dataclass(frozen=True)
class SubjectVerdicts(Verdict):
    """A store's verdict, with one page of its subjects' verdicts."""

    subjects: list[SubjectVerdict] = field(default_factory=list)
    next_cursor: str | None = None


@dataclass(frozen=True)
class StoreVerdict:
    """One store's line in the answer for all of them."""

    tenant: str
    store: str
    status: Status
    reasons: list[Reason]


@dataclass(frozen=True)
class StoreVerdicts:
    """The verdicts on several stores. `status` is the worst of them, or None if there is no store.

    If policy hides a store from the caller, that one is not listed, and counts as `unproven` whatever its verdict is.
    """

    status: Status | None
    stores: list[StoreVerdict]
    hides_stores: bool = False  # whether there is such a store

    def __bool__(self) -> bool:
        """So that `if client.recoverable_all():` cannot say yes by accident."""
        return self.status == "recoverable"


@dataclass(frozen=True)
class VerdictChange:
    """How a deletion changes the verdict on one store."""

    store: str
    tenant: str
    before: Status
    after: Status
    reasons: list[str]  # the codes, afterwards


class Failure(TypedDict):
    """An error, as `--json` and a job's result give it."""

    code: str
    message: str
    next_step: str | None


@dataclass(frozen=True)
class Job:
    """A repair, a drill or other long work in the background."""

    id: str
    kind: str
    store: str
    state: str  # queued, running, succeeded, failed, cancelled or interrupted
    created: str
    progress: dict[str, float] | None
    result: dict[str, Any] | None  # the fields of the command's reply, or `error`
    operation: str = ""  # the kind, or one of its steps, such as `migration.cutover`
    migration: str | None = None  # the name of the one that it runs, cuts over or rolls back

    @property
    def done(self) -> bool:
        """Whether it has ended, however it ended."""
        return self.state not in ("queued", "running")


# Receipts. They stay plain JSON, since the signature covers every field.


class PolicyDecision(TypedDict):
    """The policy that allowed a deletion."""

    hash: str
    decision: str
    withheld_for: list[str]  # what blocked the part that was deferred


class HoldsChecked(TypedDict):
    """The holds that were in force, and those of them that blocked something."""

    checked: int
    blocking: list[str]


class StoreRemoval(TypedDict):
    """The items that a deletion took from one store."""

    store: str
    removed: int
    remaining: NotRequired[int]  # read back afterwards


class SinkAnswer(TypedDict):
    """What one sink answered to a deletion."""

    id: str
    sink: str
    kind: str
    status: str  # pending, purged or abandoned
    removed: NotRequired[int]
    remaining: NotRequired[int]


class AdoptedAnswer(TypedDict):
    """What the readings of one adopted store have shown since an erasure."""

    id: str
    store: str
    status: str  # pending; purged, once a reading has found nothing; or abandoned, if the store was removed before
    items: int | None  # that draw on the erased data, and are still there; None until it has been tried
    unread: NotRequired[bool]  # It could not be read, so `items` is all that it last held of these subjects.


class KeyCopyAnswer(TypedDict):
    """Whether one of our own copies of the keys has followed a deletion."""

    copy: str
    status: str  # pending or purged


class NotCovered(TypedDict):
    """The places that a deletion does not reach."""

    key_backups: str
    last_key_backup: str | None
    exports: str
    adopted_stores: str
    sinks: str
    abandoned_sinks: list[str]
    remote_models: list[str]


class DeletionStatement(TypedDict):
    """What a deletion committed to. Release 0.1.0 did not write `key_copies`, `adopted` or `similar_subjects`."""

    id: str
    kind: str  # erasure or sweep
    status: str  # complete, deferred or incomplete
    ledger: str
    tenant: str
    principal: str
    purpose: str
    requested: str
    policy: PolicyDecision
    holds: HoldsChecked
    events: int
    events_deferred: int
    items: int
    keys_destroyed: int
    stores: list[StoreRemoval]
    sinks: list[SinkAnswer]
    key_copies: NotRequired[list[KeyCopyAnswer]]
    adopted: NotRequired[list[AdoptedAnswer]]
    similar_subjects: NotRequired[int]
    links_left: NotRequired[int]  # linked subjects that its caller was not allowed to erase
    not_covered: NotCovered
    selector: NotRequired[str | None]  # of an erasure: subject, history, event or tenant
    completes: NotRequired[str]  # the id of the deferred erasure that this one finishes
    completed_by: NotRequired[list[str]]  # of a deferred erasure: the ids of the later ones that took what it left


class LogProof(TypedDict):
    """The proof that the log commits to a statement."""

    index: int
    salt: str
    hashes: list[str]
    checkpoint: str
    signer: NotRequired[str]  # after a rotation, a note in which the earlier keys name the key that signed


class SignedDeletion(DeletionStatement):
    """A deletion's statement, with what was read back afterwards, its place in the log, and the signature."""

    events_remaining: int
    keys_remaining: int
    action: str
    time: str
    proof: LogProof
    signature: str


class AsSigned:
    """Tells pydantic to pass an object on as it is. To drop or convert a field would break its signature."""

    def __get_pydantic_core_schema__(self, source: object, handler: Any) -> Any:
        return handler.generate_schema(dict[str, Any])


Receipt = Annotated[SignedDeletion, AsSigned()]


# Deletion


HOW_TO_PURGE = (
    "Delete them there or, to let Sourcekeep do so, name its place in a [sinks] table of sourcekeep.toml. "
    "Then run: sourcekeep sweep"
)
LINKS_LEFT = (
    "This person is linked to other subjects, which policy does not let this caller reach. "
    "Someone who may reach them all must do this again."
)


@dataclass(frozen=True)
class OtherHistory:
    """Another person's history that is also about the subject."""

    id: str
    subject: str | None  # None if the caller may not be told, or if the name is no longer held
    history: str | None
    events: int


@dataclass(frozen=True)
class AdoptedLeft:
    """An adopted store that holds items which draw on erased data."""

    store: str
    items: int


@dataclass(frozen=True)
class Erasure:
    """What an erasure did or, in a dry run, would do."""

    dry_run: bool
    events: int = 0
    items: int = 0
    deferred: int = 0  # events that are restricted, and will be erased once nothing blocks it
    holds: list[str] = field(default_factory=list)
    stores: list[VerdictChange] = field(default_factory=list)
    receipt: Receipt | None = None
    unpurged_sinks: list[str] = field(default_factory=list)
    waiting: bool = False  # whether anything is restricted, which may be memory without events
    others_histories: int = 0  # how many of its histories are other people's, and are only also about the subject
    others: list[OtherHistory] = field(default_factory=list)  # those of them of which anything was still kept
    linked: list[str] = field(default_factory=list)  # the same person's other subjects, which it erases too
    links_left: int = 0  # such subjects that it leaves, since the caller may not reach them
    similar_subjects: list[str] = field(default_factory=list)  # other spellings of the subject, which it leaves
    adopted: list[AdoptedLeft] = field(default_factory=list)  # which it does not reach, since they are no sinks
    incomplete: list[str] = field(default_factory=list)  # why the receipt is incomplete, if it is
    confirmation: str | None = None  # of a dry run; an erasure that is given it reaches no further


@dataclass(frozen=True)
class SubjectOutcome:
    """What became of one subject on a list or, in a dry run, would."""

    subject: str
    outcome: str  # erased, incomplete, deferred, blocked or unknown
    receipt: Receipt | None = None  # None in a dry run, and for one that is blocked
    events: int = 0
    deferred: int = 0  # events that are restricted, and will be erased once nothing blocks it
    holds: list[str] = field(default_factory=list)
    linked: list[str] = field(default_factory=list)  # the same person's other subjects, which are erased too
    similar_subjects: list[str] = field(default_factory=list)  # other spellings of the subject, which are left
    reason: str | None = None  # why it is blocked


@dataclass(frozen=True)
class ListErasure:
    """What the erasure of a list of subjects did or, in a dry run, would do."""

    dry_run: bool
    subjects: list[SubjectOutcome]  # in the list's order, each once
    events: int = 0
    items: int = 0
    stores: list[VerdictChange] = field(default_factory=list)
    others: list[OtherHistory] = field(default_factory=list)  # of people who are not on the list, and erased too
    unpurged_sinks: list[str] = field(default_factory=list)
    adopted: list[AdoptedLeft] = field(default_factory=list)  # which it does not reach, since they are no sinks
    incomplete: list[str] = field(default_factory=list)  # why any of the receipts is incomplete
    confirmation: str | None = None  # of a dry run; an erasure that is given it reaches no further


@dataclass(frozen=True)
class Tenant:
    """A tenant, and how much it has."""

    name: str
    stores: int
    tokens: int  # and people, unless they were revoked or have expired
    holds: int
    closed: str | None = None  # when
    receipt: str | None = None  # the id of its closure's


@dataclass(frozen=True)
class Closure:
    """What the closing of a tenant did or, in a dry run, would do."""

    tenant: str
    dry_run: bool
    was_closed: bool = False  # by an earlier call, whose erasure `events`, `items` and `receipt` then describe
    events: int = 0
    items: int = 0
    deferred: int = 0  # events that are restricted, and will be erased once nothing blocks it
    holds: list[str] = field(default_factory=list)  # those in force
    tokens: int = 0  # and people, revoked
    stores: list[str] = field(default_factory=list)  # all that it had
    sinks: list[str] = field(default_factory=list)  # all that it had
    stores_left: list[str] = field(default_factory=list)  # which a later sweep removes; empty in a dry run
    adopted: list[AdoptedLeft] = field(default_factory=list)  # which it does not reach, since they are no sinks
    unattributed: list[AdoptedLeft] = field(default_factory=list)  # adopted items that it leaves, as they name nobody
    incomplete: list[str] = field(default_factory=list)  # why its receipts are incomplete, if they are
    receipt: Receipt | None = None
    confirmation: str | None = None  # of a dry run; a closure that is given it reaches no further


@dataclass(frozen=True)
class Swept:
    """What a sweep destroyed or, in a dry run, would destroy."""

    dry_run: bool
    events: int = 0
    items: int = 0
    holds: list[str] = field(default_factory=list)  # those that keep something past its deadline
    receipt: Receipt | None = None  # None if nothing was due
    erasures: list[Receipt] = field(default_factory=list)  # of the deferred erasures that it finished
    unpurged_sinks: list[str] = field(default_factory=list)
    incomplete: list[str] = field(default_factory=list)  # why any deletion, this one or an earlier, is incomplete


@dataclass(frozen=True)
class ErasureRequest:
    """An agent's word that a person asked to be forgotten."""

    id: str
    subject: str | None  # None where nothing that is held bears the name
    history: str | None
    scope: str  # subject or history
    state: str  # open, erased, deferred (by a hold or a minimum), incomplete (in a sink) or declined
    events: int  # held now; 0 for whoever may only file requests
    principal: str
    created: str
    age_days: int  # whole days from then until now, or until it was decided
    due: str  # when it must have been decided
    overdue: bool  # whether it is still open after that
    closed: str | None
    receipt: str | None


@dataclass(frozen=True)
class Hold:
    """A legal hold on a subject, or on one of their histories."""

    id: str
    subject: str
    history: str | None
    reason: str
    created: str
    linked: list[str] = field(default_factory=list)  # of a new hold: the person's other subjects, which it covers too


@dataclass(frozen=True)
class Linked:
    """Subjects that are one person."""

    subjects: list[str]
    empty: list[str]  # those of them about which the ledger keeps nothing, which may be misspelt


@dataclass(frozen=True)
class Unlinked:
    """A subject that was taken out of a person."""

    subject: str
    others: list[str]  # those that it was linked to
    holds: list[str]  # those that now cover only the side that they were placed on


@dataclass(frozen=True)
class Released:
    """A hold that was released."""

    id: str
    erasures: list[Receipt]  # of the deferred erasures that this finished
    incomplete: list[str] = field(default_factory=list)  # why any of them is incomplete


# The report for a period. It stays plain JSON too, and holds no person's name or text.


class ReportedSpan(TypedDict):
    """A stretch of time in which a store had one status."""

    status: str  # a verdict's, or unknown
    reasons: list[str]  # their codes
    began: str
    ended: str


class ReportedStore(TypedDict):
    """For how long a store had each status."""

    store: str  # its id, if it is for one subject
    id: str
    added: str | None
    removed: str | None
    seconds: dict[str, int]  # by status, unknown included; they add up to the time for which it existed in the period
    spans: list[ReportedSpan]


class ReportedDrill(TypedDict):
    """How one drill ended."""

    store: str
    time: str  # when it ended or, if it has not, when it began
    result: str  # passed, failed, inconclusive (it was cancelled or interrupted) or unfinished
    reasons: list[str]  # their codes
    sampled: bool | None
    seconds: float | None
    verdict: str | None  # the store's, just afterwards
    index: int  # of its entry in the audit trail


class ReportedErasure(TypedDict):
    """One erasure, as it stood when the report was signed."""

    receipt: str
    selector: str | None  # subject, history, event or tenant
    requested: str  # when a request for it was filed or, without one, when it began
    began: str
    status: str  # complete, deferred or incomplete
    completed: str | None
    seconds: int | None  # from `requested` to `completed`
    events: int  # erased so far
    later_receipts: list[str]  # of the deletions that took what it had deferred


class ReportedRequest(TypedDict):
    """An erasure request that has not been carried out."""

    id: str
    filed: str
    declined: str | None  # None while it is open


class ReportedHold(TypedDict):
    """A legal hold, without its subject or its reason."""

    id: str
    scope: str  # subject or history
    placed: str
    released: str | None


class ReportedRestore(TypedDict):
    """A restore, or the rehearsal of one."""

    kind: str  # ledger, keys, rehearsal, or copy for an adopted store's
    time: str
    result: str  # complete, with_losses or failed; begun for a copy, whose end is not recorded
    store: str | None  # of a copy


class PeriodStatement(TypedDict):
    """What the ledger has on record of one tenant, from `since` through `until`."""

    ledger: str
    tenant: str
    since: str
    until: str
    stores: list[ReportedStore]
    drills: list[ReportedDrill]
    erasures: list[ReportedErasure]
    requests: list[ReportedRequest]
    holds: list[ReportedHold]
    restores: list[ReportedRestore]
    notes: list[str]  # what the figures rest on, and what may be missing
    principal: str
    purpose: str
    action: str
    time: str


class SignedPeriod(PeriodStatement):
    """A period's statement, with its place in the log and the signature."""

    proof: LogProof
    signature: str


PeriodReport = Annotated[SignedPeriod, AsSigned()]


# Tokens


@dataclass(frozen=True)
class TokenView:
    """What may be shown of a token, which is all but its secret, or of a person who has signed in."""

    id: str
    tenant: str
    roles: list[str]
    tied_to_subject: bool
    all_tenants: bool
    created: str
    expires: str | None
    revoked: str | None
    label: str | None  # A person's label is their name.
    person: bool
    state: Literal["active", "expired", "revoked"] = field(kw_only=True)


@dataclass(frozen=True)
class NewToken(TokenView):
    """A token that has just been created. This is the only time that its secret can be shown."""

    token: str = field(repr=False)


# Capture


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
