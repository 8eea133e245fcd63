"""What a migration's row holds: its state, and the JSON of its plan, its runs and its work in progress.

A migration is `planned`, and each run leaves it `passed` or `failed`. The cutover makes it `observing`, and from there
it becomes `complete` or `rolled_back`. Before a cutover, a new revision or `migrate close` makes it `closed`.
The state `failed` stands for any run that has not passed. What users are told is the finer status of standing.py.
"""

from typing import Any, NotRequired, cast

from typing_extensions import TypedDict  # before Python 3.12, pydantic refuses the one in typing

from sourcekeep.ledger.db.tables import Migration
from sourcekeep.repair.migration.inventory import Inventory, SpacePart, differences
from sourcekeep.repair.migration.outcomes import JudgedOn, SavedOutcome, SideName

BEFORE_CUTOVER = ("planned", "passed", "failed")

ThresholdValues = dict[str, int | float | str | None]  # the fields of a Thresholds
SideOptions = dict[str, str]  # the store options that name a side's models, as far as the plan concerns them


class PlannedEvidence(TypedDict):
    """The store's verdict when the plan was made, with its counts of source events."""

    required: int
    retained: int
    status: str


class PlannedProbes(TypedDict):
    """The probes that were sealed with the plan."""

    count: int
    histories: int
    commitment: str  # a hash of their seals


class Plan(TypedDict):
    """All that is declared before any result. The log holds its hash."""

    options: dict[SideName, SideOptions]
    sides: dict[SideName, Inventory]
    thresholds: ThresholdValues
    evidence: PlannedEvidence
    probes: PlannedProbes
    tags: NotRequired[dict[str, int]]  # how many of the probes have each, by its id
    old_is_adopted: NotRequired[bool]  # The old side is an adopted store's own items, and no generation.


class SignedReason(TypedDict):
    """A reason in a signed report. Its next step is not signed."""

    code: str
    message: str


class SignedRun(TypedDict):
    """The keys of a run's signed report that later steps read. reports.statement() writes these and the others."""

    time: str
    status: str
    passed: bool
    reasons: list[SignedReason]
    forward: dict[str, Any] | None  # the fields of a Direction
    backward: dict[str, Any] | None
    comparisons: NotRequired[list[dict[str, Any]]]  # the fields of each Comparison
    tags: NotRequired[list[dict[str, Any]]]  # the fields of each TagResult
    gates: list[dict[str, Any]]  # the fields of each Gate
    probes_left_out: NotRequired[int]


class Work(TypedDict, total=False):
    """What each step of a migration leaves for the later ones."""

    # The plan:
    fingerprint: str  # its hash
    log_index: int  # of the commitment to it and its probes
    probe_homes: list[int]  # the ids of the segments in which its probes were sealed
    # The last run:
    unfinished: bool  # from its start until its report is saved
    outcomes: list[SavedOutcome]  # of the probes that it counted, until the migration ends
    last_event: int | None  # the sequence number of the newest event that they were put to
    tested: int | None  # the id of the new side's generation
    rebuild: dict[str, Any]  # the fields of the Spend that built that generation
    # The cutover:
    spaces: dict[SideName, SpacePart | None]  # as its last attempt since the run measured them
    old_generation: int | None  # its id; None for an adopted store's own items
    old_reader: str | None
    cut_over: float
    observe_until: float
    # The rollback:
    reversed_for: list[str]  # the codes of the breach, if a drill caused it


def plan_of(row: Migration) -> Plan:
    """Return the row's `plan` column with its type."""
    return cast(Plan, row.plan)


def runs_of(row: Migration) -> list[SignedRun]:
    """Return the signed reports of this revision's runs, oldest first."""
    return cast(list[SignedRun], row.runs)


def work_of(row: Migration) -> Work:
    """Return the row's `work` column with its type."""
    return cast(Work, row.work)


def judged_on(plan: Plan) -> JudgedOn:
    """Return what the plan's two sides are compared on."""
    if "reader" not in plan["options"]["new"]:
        return "retrieval"
    if set(differences(plan["sides"]["old"], plan["sides"]["new"])) <= {"reader"}:
        return "readers"
    return "directions"


def is_unfinished(row: Migration) -> bool:
    """Return whether a run has begun and left no report: it is still going on, or was interrupted."""
    if row.state != "failed":
        return False
    runs = runs_of(row)
    # Storage format 1 has no mark, but there the state may disagree with the last report.
    return work_of(row).get("unfinished", not runs or runs[-1]["passed"])


def reason_codes(run: SignedRun) -> list[str]:
    """Return the codes of the reasons why a run did not pass."""
    return [reason["code"] for reason in run["reasons"]]
