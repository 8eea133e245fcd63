"""Operations on migrations. Each is named by its migration, so policy is then asked about its store too."""

from typing import Any

from sourcekeep.api.operations import probes
from sourcekeep.api.operations.calls import Permitted, operation
from sourcekeep.repair.engine.watch import Watch
from sourcekeep.repair.migration import closing, cutover, plans, records, rollback, running, standing, summaries
from sourcekeep.repair.migration.plans import Planned, PlanRequest
from sourcekeep.repair.migration.reports import MigrationReport
from sourcekeep.repair.migration.summaries import MigrationView


@operation("migrate")
def plan_migration(call: Permitted, name: str, request: PlanRequest) -> Planned:
    """Record both sides, the probes and the thresholds, and commit to them in the log."""
    call.authorize("migrate", store=request.store)
    probes.authorize_guesses(call, request.store, request.probes or [])
    return plans.plan(call.runtime, call.permit, name, request)


@operation("migrate")
def store_of_migration(call: Permitted, name: str) -> str:
    """Return the name of the store that a job for this migration would work on."""
    _authorize_store(call, name)
    return records.load(call.runtime, call.tenant, name).store.name


@operation("migrate")
def run_migration(call: Permitted, name: str, watch: Watch | None = None) -> MigrationReport:
    """Build the new store beside the old, and put the probes to both readers on both. Nothing is switched."""
    _authorize_store(call, name)
    return running.run_plan(call.runtime, call.permit, name, watch)


@operation("migrate")
def cut_over(call: Permitted, name: str, watch: Watch | None = None) -> MigrationReport:
    """Switch the store, its recipe and its reader, if the last run passed and nothing has changed since."""
    _authorize_store(call, name)
    return cutover.cut_over(call.runtime, call.permit, name, watch)


@operation("migrate")
def roll_back_migration(
    call: Permitted, name: str, watch: Watch | None = None, *, at_once: bool = False
) -> MigrationReport:
    """Take a cutover back. With `at_once`, do not first catch the old store up with new events."""
    _authorize_store(call, name)
    record = records.load(call.runtime, call.tenant, name)
    return rollback.roll_back(record, call.permit, watch, at_once=at_once)


@operation("migrate")
def close_migration(call: Permitted, name: str) -> str:
    """Give up a plan, or end its window early, and return its state."""
    _authorize_store(call, name)
    return closing.close(call.ledger, call.permit, name)


@operation("stores.read")
def show_migration(call: Permitted, name: str) -> MigrationView:
    """Return a plan, with every run of it and of its earlier revisions."""
    _authorize_store(call, name)
    return standing.show(call.runtime, call.tenant, name)


@operation("stores.read")
def list_migrations(call: Permitted) -> list[MigrationView]:
    """Return the migrations of the stores that the caller may see."""
    views = standing.list_migrations(call.runtime, call.tenant)
    return [view for view in views if call.may_use_store("stores.read", view.store)]


@operation("stores.read")
def migration_report(call: Permitted, name: str, run: int | None = None) -> dict[str, Any]:
    """Return the signed report of a run. Runs are numbered from 1, and the default is the last."""
    _authorize_store(call, name)
    return summaries.signed_report(call.ledger, call.permit, name, run)


def _authorize_store(call: Permitted, migration: str) -> None:
    store = summaries.store_of(call.ledger, call.tenant, migration)
    call.authorize(call.permit.action, store=store)
