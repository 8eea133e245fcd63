"""A migration as its users see it: the plan, every run, and where it stands."""

from dataclasses import dataclass
from typing import Any

from sourcekeep.errors import Conflict
from sourcekeep.ledger.base.times import iso_second
from sourcekeep.ledger.core import guarded
from sourcekeep.ledger.core.callers import Permit
from sourcekeep.ledger.core.ledger import Ledger, Transaction
from sourcekeep.ledger.db.tables import Migration, StoreRow
from sourcekeep.repair.migration import intervals, inventory, judging, records
from sourcekeep.repair.migration.thresholds import Thresholds


@dataclass(frozen=True)
class RunRecord:
    revision: int
    at: str
    status: str
    passed: bool
    reasons: list[str]


@dataclass(frozen=True)
class MigrationView:
    name: str
    revision: int
    store: str | None  # None once it is removed
    state: str
    fingerprint: str
    log_index: int  # of the commitment to the plan and its probes
    created: str
    old: dict[str, Any]
    new: dict[str, Any]
    differs: list[str]
    evidence: dict[str, Any]
    thresholds: dict[str, Any]
    probes: dict[str, Any]
    warning: str | None
    runs: list[RunRecord]  # of every revision
    observe_until: str | None
    reversed_for: list[str]  # the breach, if a drill reversed the cutover


def show(ledger: Ledger, permit: Permit, name: str) -> MigrationView:
    with ledger.read() as tx:
        return view(tx, records.revisions(tx, permit.tenant, name))


def list_migrations(ledger: Ledger, permit: Permit) -> list[MigrationView]:
    with ledger.read() as tx:
        names = sorted({row.name for row in records.rows(tx, Migration.tenant == permit.tenant)})
        return [view(tx, records.revisions(tx, permit.tenant, name)) for name in names]


def signed_report(ledger: Ledger, permit: Permit, name: str, number: int | None = None) -> dict[str, Any]:
    """Runs are numbered from 1, across revisions. Default: the last."""
    with ledger.read() as tx:
        runs = [run for row in records.revisions(tx, permit.tenant, name) for run in row.runs]
    if not 1 <= (number or len(runs)) <= len(runs):
        raise Conflict(f"'{name}' has been run {len(runs)} times.", f"sourcekeep migrate run {name}")
    return runs[(number or 0) - 1]


def view(tx: Transaction, revisions: list[Migration]) -> MigrationView:
    row = revisions[-1]
    plan, store = row.plan, guarded.first(tx, StoreRow, StoreRow.id == row.store)
    old, new = plan["sides"]["old"], plan["sides"]["new"]
    return MigrationView(
        row.name,
        row.revision,
        store.name if store else None,
        records.state(row, tx.now),
        row.work["fingerprint"],
        row.work["log_index"],
        iso_second(row.created),
        inventory.shown(old),
        inventory.shown(new),
        inventory.differences(old, new),
        plan["evidence"],
        plan["thresholds"],
        plan["probes"],
        too_little(plan),
        [
            RunRecord(each.revision, run["time"], run["status"], run["passed"], [r["code"] for r in run["reasons"]])
            for each in revisions
            for run in each.runs
        ],
        iso_second(row.work["observe_until"]) if "observe_until" in row.work else None,
        row.work.get("reversed_for", []),
    )


def too_little(plan: dict[str, Any]) -> str | None:
    thresholds, count, histories = (
        Thresholds(**plan["thresholds"]),
        plan["probes"]["count"],
        plan["probes"]["histories"],
    )
    if judging.has_enough_probes(count, histories, thresholds):
        return None
    return (
        f"{count} probes over {histories} histories are too few to settle anything: it takes at least "
        f"{intervals.least_probes(thresholds.max_drop)} over {intervals.LEAST_HISTORIES}."
    )


def store_of(ledger: Ledger, tenant: str, name: str) -> str | None:
    """Return the name of a migration's store, or None if that was removed."""
    with ledger.read() as tx:
        migration = records.revisions(tx, tenant, name)[-1]
        store = guarded.first(tx, StoreRow, StoreRow.id == migration.store)
    return store.name if store else None
