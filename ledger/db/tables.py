"""Every table of the ledger's database. A change here needs a migration in migrations/versions/.

Subjects and histories appear only as keyed hashes. Whatever a verdict, a hold, a deadline or a deletion rests on is in
a guarded table, which is read and written through core/guarded.py. A guarded row's keyed hash covers its columns in
the order in which they are declared here, so that order must not change.
"""

from typing import Any

from sqlalchemy import JSON, BigInteger, Column, Double, Index, Integer, Table, UniqueConstraint, text
from sqlalchemy.orm import registry
from sqlmodel import Field, SQLModel

from sourcekeep.ledger.db.json_columns import AlertState, DeletionScope, JobRequest, StoredStatement
from sourcekeep.results import Receipt


def _bigint(**options: Any) -> Any:
    return Field(sa_type=BigInteger, **options)


def _bigint_key() -> Any:
    # SQLite stores rows in the order of a key only if it is declared INTEGER.
    column_type = BigInteger().with_variant(Integer, "sqlite")
    return Field(sa_column=Column(column_type, primary_key=True, autoincrement=False))


def _time(**options: Any) -> Any:
    """Declare a column of seconds since the Unix epoch."""
    return Field(sa_type=Double, **options)


def _json(**options: Any) -> Any:
    return Field(sa_type=JSON, **options)


class BaseRow(SQLModel, registry=registry()):
    """The base of all our tables, which `BaseRow.metadata` lists.

    It has a registry of its own, because SQLModel's global one belongs to the program that imports us.
    """


class Guarded(BaseRow):
    """The base of the tables whose rows are authenticated and journalled."""

    changed: int = _bigint(default=0, index=True)  # the version of the transaction that last wrote the row
    mac: bytes = b""  # a keyed hash of all the other columns


class State(BaseRow, table=True):
    """The one row that every write transaction updates."""

    __tablename__ = "state"
    ledger: str = Field(primary_key=True)
    version: int = _bigint()
    origin: str
    log_size: int = _bigint()
    frontier: bytes  # the hashes of the log's complete subtrees, largest first
    shred_through: int = _bigint()  # the version of the last transaction that called for keys to be destroyed
    clock: float = _time()  # the latest time that was trusted
    clock_version: int = _bigint()  # the version of the last transaction that trusted the system clock
    boots: dict[str, Any] = _json()  # by id, the machines' boots that have written lately; see timekeeping.Boot
    verified: float = _time()
    format: int  # 1 until upgrading.py has finished what the Alembic migration began
    key_revision: int = _bigint()  # of the key set in force; see keys/key_sets.py
    upgraded_through: int = _bigint(default=0)  # the id of the last segment from format 1, or 0 if there is none


class Removal(Guarded, table=True):
    """A record that a guarded row was removed on purpose."""

    __tablename__ = "removals"
    id: str = Field(primary_key=True)  # the table's name, a slash, and the row's key


class Tenant(Guarded, table=True):
    """One tenant, with the counters that show whether its data has changed."""

    __tablename__ = "tenants"
    name: str = Field(primary_key=True)
    epoch: int = _bigint(default=0)  # an erasure raises it, and every commit and cached read checks it
    segment_versions: int = _bigint(default=0)  # the sum of its segments' `changed`, which only a loss of rows lowers
    version_parts: bytes = b""  # that sum in parts, which version_sums.py explains
    closed: str = ""  # the id of the erasure that closed it, or empty while it is open


class SegmentRow(Guarded, table=True):
    """One segment of a history. It is read and written as segment_state.Segment, which explains the columns."""

    __tablename__ = "segments"
    # The migration makes it partial in PostgreSQL too. To say so here would import that dialect at every start.
    __table_args__ = (
        Index("ix_segments_shared", "tenant", sqlite_where=text("shared")),
        Index("ix_segments_named", "name", "subject"),
    )
    id: int = _bigint_key()
    tenant: str
    subject: bytes = Field(index=True)
    history: bytes = Field(index=True)
    name: bytes
    retention: str
    terms: str
    also_about: bytes
    shared: bool
    label: bytes
    memory_label: bytes
    events: int
    size: int = _bigint()
    tags: bytes
    corrections: bytes
    first_time: int = _bigint()
    last_time: int = _bigint()
    first_recorded: int = _bigint()
    last_recorded: int = _bigint()
    latest_claim: float = _time()
    source_deadline: int = _bigint()
    memory_deadline: int = _bigint()
    minimum: int = _bigint()
    closed: bool
    source_kept: bool
    memory_kept: bool
    never_retained: bool
    doomed: bool
    erased: str
    restricted: str
    lost: int
    replaced: str
    revision: int
    deletion: str
    folded: bytes = Field(default=b"", index=True)
    others_folded: bytes = b""
    withdrawn: str = "0"
    abandoned: str = "0"
    erased_at: float = _time(default=0.0)
    draws_until: int = _bigint(default=0)
    pool_revision: int = 0
    pool_floor: int = 0


class EventRow(BaseRow, table=True):
    """One sealed event, at its position in a segment."""

    __tablename__ = "events"
    __table_args__ = (UniqueConstraint("segment", "position", name="uq_events_place"),)
    seq: int = _bigint_key()  # the index of its leaf in the log, and so the recorded order
    segment: int = _bigint()
    position: int
    sealed: bytes


class Damage(Guarded, table=True):
    """The events of one segment that did not open at the last drill, repair or verification."""

    __tablename__ = "damage"
    segment: int = _bigint_key()
    positions: str  # a mask in hexadecimal, which is 0 once they have been mended


class Leaves(BaseRow, table=True):
    """A run of consecutive leaves of the log."""

    __tablename__ = "log_leaves"
    start: int = _bigint_key()
    leaves: bytes


class Node(BaseRow, table=True):
    """The hash of one complete subtree of the log."""

    __tablename__ = "log_nodes"
    level: int = Field(primary_key=True)
    position: int = _bigint(primary_key=True)
    hash: bytes


class Act(BaseRow, table=True):
    """One governance act, such as an erasure or a hold, with its details sealed."""

    __tablename__ = "acts"
    seq: int = _bigint_key()
    tenant: str
    action: str
    sealed: bytes


class Tombstone(Guarded, table=True):
    """The keyed hash of a deleted name. What was captured under it before `time` is skipped if it comes again."""

    __tablename__ = "tombstones"
    name: bytes = Field(primary_key=True)
    time: float = _time()


class HoldRow(Guarded, table=True):
    """A legal hold on one history of a subject, or on all of them."""

    __tablename__ = "holds"
    id: str = Field(primary_key=True)
    tenant: str
    subject: bytes
    name: bytes  # empty for all of the subject's histories
    sealed: bytes  # the names and the reason; emptied on release
    created: float = _time()
    released: float = _time(index=True)


class HeldSubject(Guarded, table=True):
    """The holds in force on one subject. The journal is asked for a row by its key, so a deletion reads these."""

    __tablename__ = "held_subjects"

    subject: bytes = Field(primary_key=True)
    holds: dict[str, str] = _json()  # by id, the keyed hash of the history's name; empty for all of their histories


class LinkRow(Guarded, table=True):
    """One of the subjects that are linked as one person. Each has a row, so that the journal can be asked for it."""

    __tablename__ = "links"

    subject: str = Field(primary_key=True)  # a keyed hash, in hexadecimal
    tenant: str = Field(index=True)
    person: list[str] = _json()  # the same of all the person's subjects, this one included
    key: int = _bigint()  # the number of the key that seals its name; 0 if it is erased without the others
    sealed: bytes  # its name, while it has a key
    erasure: str = Field(default="", index=True)  # the id of the person's erasure, while that is deferred


class CondemnedLinkKey(Guarded, table=True):
    """The key of a name that has left a link. The row stays, so that a key that is put back is destroyed again."""

    __tablename__ = "condemned_link_keys"

    id: int = _bigint_key()  # the key's number


class Deletion(Guarded, table=True):
    """One erasure or expiry: what it covers, and its receipt."""

    __tablename__ = "deletions"
    id: str = Field(primary_key=True)
    tenant: str
    version: int = _bigint(index=True)
    statement: StoredStatement = _json()
    segments: DeletionScope = _json()
    receipt: Receipt = _json(default_factory=dict)  # empty until the keys are destroyed and the sinks have been tried
    awaiting: bool = Field(default=False, index=True)  # whether a sink or a copy of the keys has yet to answer


class ErasureRequestRow(Guarded, table=True):
    """An agent's report that a person asked to be forgotten, for the privacy role to act on."""

    __tablename__ = "erasure_requests"
    id: str = Field(primary_key=True)
    tenant: str
    subject: bytes
    name: bytes  # empty for all of the subject's histories
    history: bytes  # of the subject and the name together, for its tombstone
    folded: bytes = b""  # of the subject without case or spaces, to find other spellings
    principal: str
    deleted: float = _time(default=0.0)  # when the user deleted it all in their agent, if they did
    family: bytes = b""  # if they deleted only one family of histories, the keyed hash of its word
    created: float = _time()
    closed: float = _time()  # 0 while it is open
    outcome: str  # the id of a receipt, or "declined"


class SinkRow(Guarded, table=True):
    """A place outside the ledger that may hold a store's items in plain text."""

    __tablename__ = "sinks"
    id: str = Field(primary_key=True)
    tenant: str
    name: str  # in the settings
    kind: str
    place: bytes  # a keyed hash of where it is, so that purging another place cannot count
    store: str
    generation: int | None = None  # the number of the one that its readers see
    published: float = _time()
    space: dict[str, Any] = _json()  # the fields of its vectors' Space; empty if it has none
    published_at: int = _bigint()  # the tenant's epoch then
    purged_through: int = _bigint()  # the epoch at the last purge that was read back
    tried_through: int = _bigint()  # the epoch at the last purge, even if it failed
    classes: list[str] = _json()  # the retention classes of what the last purge left in it
    valid_until: int = _bigint()  # the first deadline of what it holds
    fault: str  # why the last purge failed
    closed: str  # empty while it may hold anything; then "emptied" or "abandoned"
    holds: str = ""  # "adopted" if it is an adopted store's own place, and "restored" if it was given that store's copy
    partly_purged: bool = False  # whether the last purge looked only at what one erasure concerned


class Token(Guarded, table=True):
    """One access token, with its roles. Only a digest of its secret is kept.

    A person who signs in through the identity provider has such a row too. See access/people.py.
    """

    __tablename__ = "tokens"
    id: str = Field(primary_key=True)
    tenant: str
    roles: list[str] = _json()
    subject: bytes
    digest: bytes
    created: float = _time()
    expires: int = _bigint()
    revoked: float = _time()
    all_tenants: bool = False  # whether policy lets it reach into other tenants
    sign_outs: int = 0  # each ends the console sessions that were begun before it
    label: bytes = b""  # sealed; empty if it has none
    issued: float = _time(default=0.0)  # of a person: when the provider issued the token that last changed this row


class AppliedPolicy(Guarded, table=True):
    """One version of the policy, as the files that were applied."""

    __tablename__ = "policies"
    id: int = _bigint_key()
    files: dict[str, str] = _json()


class Disclosure(Guarded, table=True):
    """The last time that one remote model was shown any of a tenant's text."""

    __tablename__ = "disclosures"
    id: str = Field(primary_key=True)
    tenant: str
    model: str
    time: float = _time()


class Memory(BaseRow, table=True):
    """The items that one generation derived from one segment, as one opaque value. Later ones may list it too."""

    __tablename__ = "memory"
    __table_args__ = (Index("ix_memory_of_store", "store", "segment"),)
    generation: int = _bigint(primary_key=True)
    segment: int = _bigint(primary_key=True, index=True)
    store: str
    revision: int
    covers: str
    items: int
    needs_source: bool
    complete: bool
    sealed: bytes
    pool: int | None = None


class Page(BaseRow, table=True):
    """A piece of a manifest or of a store's totals. It is found by its hash, which a guarded row vouches for."""

    __tablename__ = "pages"

    owner: str = Field(primary_key=True)
    digest: str = Field(primary_key=True)
    body: bytes


class StoreRow(Guarded, table=True):
    """One store: its scope, its options and its active generation."""

    __tablename__ = "stores"
    __table_args__ = (UniqueConstraint("tenant", "name", name="uq_stores_name"),)
    id: str = Field(primary_key=True)
    tenant: str
    name: str
    kind: str
    subject: bytes
    options: dict[str, Any] = _json()
    baseline: dict[str, int] = _json()  # by reason, how many events were gone before the store was added
    adopted: str = ""  # the format, if someone else built it
    active: int | None = _bigint(default=None)
    runs: dict[str, float] = _json()  # the id of each run on record, and the time after which it proves nothing
    probes: int = _bigint(default=0)  # the version at which its probes last changed
    created: float = _time()

    @property
    def public_name(self) -> str:
        """The name for receipts and metrics. A store for one subject may be named after them, so it goes by its id."""
        if self.subject:
            return self.id
        return self.name


class Adoption(Guarded, table=True):
    """A store that someone else built: where it is, and how its items were linked when it was last read."""

    __tablename__ = "adoptions"
    store: str = Field(primary_key=True)
    sealed: bytes


class Generation(Guarded, table=True):
    """One build of a store: its recipe, its accepted losses and the list of its items."""

    __tablename__ = "generations"
    __table_args__ = (
        Index("ix_generations_numbered", "store", "number"),
        Index("ix_generations_unpruned", "store", "pruned"),
    )
    id: int = _bigint_key()
    store: str
    number: int | None = None  # given on activation
    fingerprint: str
    recipe: dict[str, Any] = _json()
    losses: dict[str, int] = _json()  # by reason, how many events it and the earlier ones have accepted as lost
    manifest: dict[str, str] = _json()  # the hash of each page of the list of its rows; see manifests.py
    owner: str = ""  # the migration that is testing it or keeping it for a rollback, or else manifests.WAITING
    pruned: bool = False  # whether its items were dropped to make room
    rejected: bool = False  # whether a rollback left it, so that no later one may return to it
    dropped_orphans: bool = False  # whether the orphans of the generations before it were dropped for good
    created: float = _time()


class AcceptedLosses(Guarded, table=True):
    """The losses that do not count against a store, for one page of its subjects. See accepted_losses.py."""

    __tablename__ = "accepted_losses"

    id: str = Field(primary_key=True)  # the store's id, a slash, and the page's number
    store: str
    # By segment: the number of each generation that changed what is accepted, with the events by reason.
    losses: dict[str, list[tuple[int, dict[str, int]]]] = _json()


class KeptTotals(Guarded, table=True):
    """Where a store's running totals are, and which state of the ledger they describe. See kept_totals.py."""

    __tablename__ = "totals"

    store: str = Field(primary_key=True)
    root: str = ""  # the hash of their first page, or empty if they must be counted afresh
    basis: str = ""  # a fingerprint of what they depend on, apart from segments and the generation
    generation: int | None = _bigint(default=None)
    version: int = _bigint(default=0)  # of the ledger
    outdated: list[str] = _json(default_factory=list)  # the subjects whose items have been written since
    items_doubted: bool = False  # whether damage was found that they do not show


class Run(Guarded, table=True):
    """A finished drill or repair."""

    __tablename__ = "runs"
    id: int = _bigint_key()
    store: str = Field(index=True)
    kind: str
    passed: bool
    from_scratch: bool
    recipe: str
    limits: str
    size: int = _bigint()
    finished: float = _time()
    report: dict[str, Any] = _json()


class MonthSpending(Guarded, table=True):
    """What all stores have spent on models in one calendar month, with what runs have claimed ahead."""

    __tablename__ = "month_spending"
    month: str = Field(primary_key=True)  # such as 2026-03, in UTC
    tokens: int = _bigint(default=0)
    usd: float = Field(default=0.0, sa_type=Double)
    refused_tokens: int = _bigint(default=0)  # of the last call for which the budget had no room
    refused_usd: float = Field(default=0.0, sa_type=Double)


class HourSpending(Guarded, table=True):
    """One store's part of that in one hour. It stays when the store is removed."""

    __tablename__ = "hour_spending"
    id: str = Field(primary_key=True)  # the hour, a slash, and the store's id
    hour: int = _bigint(index=True)  # when it began
    tenant: str
    store: str
    name: str  # the store's public one
    tokens: int = _bigint(default=0)
    usd: float = Field(default=0.0, sa_type=Double)
    priced: bool = True  # whether `usd` is all of the cost
    last_charged: float = _time(default=0.0)


class VerdictSpan(Guarded, table=True):
    """A stretch of time in which every look at a store's verdict found one status. It outlives the store."""

    __tablename__ = "verdict_spans"
    __table_args__ = (Index("ix_verdict_spans_of_store", "store", "id"),)
    id: int = _bigint_key()
    tenant: str
    store: str
    status: str
    reasons: list[str] = _json()  # the codes that any of the looks found
    began: float = _time()  # just after its first look
    ended: float = _time()  # just before its last look, and so no later than `began` until it has had two
    log_origin: str  # The log had this origin and this size at `ended`.
    log_size: int = _bigint()


class Migration(Guarded, table=True):
    """One plan to migrate a store, with its runs. A changed plan is a new row, with the next revision."""

    __tablename__ = "migration_plans"
    __table_args__ = (UniqueConstraint("tenant", "name", "revision", name="uq_migration_plans_name"),)
    id: str = Field(primary_key=True)
    tenant: str
    name: str
    revision: int
    store: str = Field(index=True)
    state: str
    plan: dict[str, Any] = _json()
    runs: list[dict[str, Any]] = _json()  # signed reports, oldest first
    work: dict[str, Any] = _json()  # what a later step needs of an earlier one
    created: float = _time()


class JobRow(BaseRow, table=True):
    """One piece of background work on a store, from its request to its result."""

    __tablename__ = "jobs"
    __table_args__ = (Index("ix_jobs_scheduled", "schedule", "created"),)
    id: str = Field(primary_key=True)
    tenant: str
    store: str
    kind: str
    state: str = Field(index=True)
    created: float = _time(index=True)
    request: JobRequest = _json()  # what was asked, and by whom
    digest: bytes = b""
    schedule: str = ""  # the one that started it, if any
    attempts: int = 0
    cancel: bool = False
    progress: dict[str, Any] = _json()
    result: dict[str, Any] = _json()
    store_id: str = ""  # since a later store may be given the same name


class JobAccount(BaseRow, table=True):
    """What all of a job's workers, dead ones included, have spent or reserved."""

    __tablename__ = "job_accounts"
    job: str = Field(primary_key=True)
    started: float = _time()
    tokens: int = _bigint(default=0)
    output_tokens: int = _bigint(default=0)
    model_calls: int = _bigint(default=0)
    usd: float = Field(default=0.0, sa_type=Double)


class Offer(BaseRow, table=True):
    """A repair whose segments any worker may help to build."""

    __tablename__ = "job_offers"
    job: str = Field(primary_key=True)
    generation: int = _bigint()
    base: int | None = _bigint(default=None)  # a generation whose items may be used again
    limits: dict[str, Any] = _json()  # the fields of the repair's Limits
    open: bool = False
    taken_through: int = _bigint(default=-1)  # a segment's id
    seats: int = 0  # how many helpers' locks may be held
    made: dict[str, Any] = _json()  # what all the workers have built so far


class FormAnswer(BaseRow, table=True):
    """What the console has just answered to a form, for a second click on its button."""

    __tablename__ = "form_answers"
    id: bytes = Field(primary_key=True)
    expires: float = _time()
    sealed: bytes  # empty while the form is being carried out


class WaitingPiece(BaseRow, table=True):
    """A sealed part of a live trace that may get more spans. See histories/waiting_traces.py."""

    __tablename__ = "waiting_pieces"
    trace: bytes = Field(primary_key=True)  # a keyed hash
    part: int = Field(primary_key=True)
    tenant: str
    subject: bytes  # empty while it is not known
    folded: bytes  # of the subject without case or spaces, to find other spellings
    history: bytes
    due: float = _time(index=True)
    key_number: int = _bigint()  # of the waiting key that seals its own key
    sealed_key: bytes  # emptied by an erasure, as the next is
    sealed: bytes


class Tick(BaseRow, table=True):
    """The last period in which any replica carried out a periodic task."""

    __tablename__ = "ticks"
    task: str = Field(primary_key=True)
    period: float = _time()


class BackupRecord(BaseRow, table=True):
    """The last backup of the data or of the keys, and whether the schedule's last try failed."""

    __tablename__ = "backups"
    kind: str = Field(primary_key=True)
    made: float | None = _time(default=None)
    file: str | None = None
    failure: str | None = None


class WatchRow(BaseRow, table=True):
    """The last look that one [watch.NAME] took at its files. See ingest/bookmarks.py."""

    __tablename__ = "watches"
    name: str = Field(primary_key=True)
    time: float = _time()
    files: int
    unreadable: int
    failure: str


class WatchedFile(BaseRow, table=True):
    """How far one watched file has been read. ingest/bookmarks.py explains the columns."""

    __tablename__ = "watched_files"
    watch: str = Field(primary_key=True)
    file: bytes = Field(primary_key=True)  # a keyed hash of its path, and of the options that it is read with
    stamp: bytes
    unreadable: bool
    waits: bool
    format: str  # empty unless it is a log that can be read on from `read_to`
    read_to: int = _bigint()
    size: int = _bigint()
    digest: bytes
    last: bytes


class Alert(BaseRow, table=True):
    """One condition that a webhook reports, as the webhook was last told of it."""

    __tablename__ = "alerts"
    id: str = Field(primary_key=True)
    state: AlertState = _json()


def table(model: type[BaseRow]) -> Table:
    """Return the SQLAlchemy table of a row class, for building statements."""
    return BaseRow.metadata.tables[str(model.__tablename__)]


# Every guarded table but that of the removals themselves.
GUARDED: tuple[type[Guarded], ...] = (
    Tenant,
    SegmentRow,
    Tombstone,
    HoldRow,
    HeldSubject,
    LinkRow,
    CondemnedLinkKey,
    Deletion,
    ErasureRequestRow,
    SinkRow,
    Token,
    AppliedPolicy,
    Disclosure,
    StoreRow,
    Adoption,
    Generation,
    AcceptedLosses,
    KeptTotals,
    Run,
    MonthSpending,
    HourSpending,
    VerdictSpan,
    Migration,
    Damage,
)
