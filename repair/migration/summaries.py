"""Show a migration as its users see it: the plan, every run, and where it stands."""

from dataclasses import dataclass
from typing import Any

from sourcekeep.errors import Conflict
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Migration, StoreRow
from sourcekeep.repair.migration import inventory, judging, records, stored
from sourcekeep.repair.migration.inventory import InventoryView
from sourcekeep.repair.migration.outcomes import JudgedOn
from sourcekeep.repair.migration.stored import Plan, PlannedEvidence, PlannedProbes, ThresholdValues
from sourcekeep.repair.migration.thresholds import Thresholds
from sourcekeep.results import Reason

_CUT_SHORT = frozenset({"cancelled", "interrupted"})  # A run that ended for these says nothing of the models.


@dataclass(frozen=True)
class RunRecord:
    """The result of one run, in brief."""

    revision: int
    at: str
    status: str
    passed: bool
    reasons: list[str]  # their codes


@dataclass(frozen=True)
class MigrationView:
    """The latest revision of a migration, with the runs of all its revisions."""

    name: str
    revision: int
    store: str | None  # None once it is removed
    state: str  # `failed` for any run that has not passed, and `passed` even once that is out of date
    status: str  # the state, or else: running, interrupted, inconclusive or out_of_date
    reasons: list[Reason]  # why it is failed, inconclusive, interrupted or out of date
    judged_on: JudgedOn
    fingerprint: str
    log_index: int  # of the commitment to the plan and its probes
    created: str
    old: InventoryView
    new: InventoryView
    differs: list[str]  # the parts of the inventories that do
    evidence: PlannedEvidence
    thresholds: ThresholdValues
    probes: PlannedProbes
    tags: dict[str, int]  # how many probes have each, by its id
    warning: str | None
    runs: list[RunRecord]
    observe_until: str | None
    reversed_for: list[str]  # the breach, if a drill reversed the cutover


def signed_report(ledger: Ledger, permit: Permit, name: str, number: int | None = None) -> dict[str, Any]:
    """Return the report of a run, exactly as it was signed.

    Runs are numbered from 1, across revisions. The default is the last.
    """
    runs = []
    with ledger.read() as tx:
        for row in records.revisions(tx, permit.tenant, name):
            runs += row.runs
    number = number or len(runs)
    if not 1 <= number <= len(runs):
        raise Conflict(f"'{name}' has been run {len(runs)} times.", f"sourcekeep migrate run {name}")
    return runs[number - 1]


def store_of(ledger: Ledger, tenant: str, name: str) -> str | None:
    """Return the name of a migration's store, or None if that was removed."""
    with ledger.read() as tx:
        latest = records.revisions(tx, tenant, name)[-1]
        return _store_name(tx, latest)


def view(tx: Transaction, revisions: list[Migration]) -> MigrationView:
    """Return the view of a migration that has these revisions, oldest first.

    Its status is as the row alone gives it. standing.py finds out whether it is running, or is out of date.
    """
    row = revisions[-1]
    plan = stored.plan_of(row)
    work = stored.work_of(row)
    old = plan["sides"]["old"]
    new = plan["sides"]["new"]
    state = records.state(row, tx.now)
    observe_until = None
    if "observe_until" in work:
        observe_until = iso_second(work["observe_until"])
    return MigrationView(
        name=row.name,
        revision=row.revision,
        store=_store_name(tx, row),
        state=state,
        status=_recorded_status(row, state),
        reasons=_recorded_reasons(row),
        judged_on=stored.judged_on(plan),
        fingerprint=work["fingerprint"],
        log_index=work["log_index"],
        created=iso_second(row.created),
        old=inventory.view(old),
        new=inventory.view(new),
        differs=inventory.differences(old, new),
        evidence=plan["evidence"],
        thresholds=plan["thresholds"],
        probes=plan["probes"],
        tags=plan.get("tags", {}),
        warning=too_few_probes(plan),
        runs=_run_records(revisions),
        observe_until=observe_until,
        reversed_for=work.get("reversed_for", []),
    )


def too_few_probes(plan: Plan) -> str | None:
    """Return a warning if the plan's probes are too few to pass or fail a gate, and otherwise None."""
    thresholds = Thresholds.model_validate(plan["thresholds"])
    return judging.too_few_probes(plan["probes"]["count"], plan["probes"]["histories"], thresholds)


def _recorded_status(row: Migration, state: str) -> str:
    if state != "failed":
        return state
    if stored.is_unfinished(row):
        return "interrupted"
    last_run = stored.runs_of(row)[-1]
    if _CUT_SHORT.intersection(stored.reason_codes(last_run)):
        return "interrupted"
    return last_run["status"]


def _recorded_reasons(row: Migration) -> list[Reason]:
    if row.state != "failed" or stored.is_unfinished(row):
        return []
    last_run = stored.runs_of(row)[-1]
    return [Reason(reason["code"], reason["message"]) for reason in last_run["reasons"]]


def _store_name(tx: Transaction, row: Migration) -> str | None:
    store = guarded.first(tx, StoreRow, StoreRow.id == row.store)
    if store is None:
        return None
    return store.name


def _run_records(revisions: list[Migration]) -> list[RunRecord]:
    run_records = []
    for row in revisions:
        for run in stored.runs_of(row):
            run_record = RunRecord(
                revision=row.revision,
                at=run["time"],
                status=run["status"],
                passed=run["passed"],
                reasons=stored.reason_codes(run),
            )
            run_records.append(run_record)
    return run_records
