"""Pages that show migrations and their reports, and that run them, cut them over and roll them back."""

from fastapi import Response

from sourcekeep.api.console.responses import download_json, redirect
from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visit, Visitor
from sourcekeep.api.http.fields import StoreName
from sourcekeep.api.http.migrations import RunNumber
from sourcekeep.api.jobs import job_operations
from sourcekeep.api.operations import migrations
from sourcekeep.errors import PreviewChanged
from sourcekeep.repair.migration.stored import BEFORE_CUTOVER
from sourcekeep.repair.migration.summaries import MigrationView
from sourcekeep.results import Job

routes = router()


@routes.get("/migrations")
def migrations_page(visit: Visitor) -> Response:
    """List the migrations, and where each stands."""
    return visit.page("migrations", migrations=migrations.list_migrations(visit))


@routes.get("/migrations/{name}")
def migration_page(visit: Visitor, name: StoreName, run: RunNumber = None) -> Response:
    """Show where a migration stands, what can be done next, and the report of one run. By default that is the last."""
    # The jobs are read first. Otherwise one could end in between, and the page would still say that it runs.
    jobs = []
    if visit.may("jobs"):
        jobs = [job for job in job_operations.list_jobs(visit, visit.jobs) if job.migration == name]
    migration = migrations.show_migration(visit, name)
    report = None
    if migration.runs:
        report = migrations.migration_report(visit, name, run)

    return visit.page(
        "migration",
        migration=migration,
        before_cutover=migration.state in BEFORE_CUTOVER,
        job=_job_to_show(migration, jobs),
        report=report,
        shown_run=run or len(migration.runs),
    )


@routes.get("/migrations/{name}/signed")
def download_report(visit: Visitor, name: StoreName, run: RunNumber = None) -> Response:
    """Give the report of a run as it was signed."""
    return download_json(migrations.migration_report(visit, name, run), "migration-report.json")


@routes.post("/migrations/{name}/run")
def run_migration(visit: Visitor, name: StoreName, revision: int | None = None) -> Response:
    """Start a run in the background."""
    return _start(visit, name, revision, "migration.run")


@routes.post("/migrations/{name}/cutover")
def cut_over(visit: Visitor, name: StoreName, revision: int | None = None) -> Response:
    """Start the cutover in the background."""
    return _start(visit, name, revision, "migration.cutover")


@routes.post("/migrations/{name}/rollback")
def roll_back_migration(visit: Visitor, name: StoreName, revision: int | None = None) -> Response:
    """Start taking the cutover back, in the background."""
    return _start(visit, name, revision, "migration.rollback", at_once=visit.is_ticked("at_once"))


@routes.post("/migrations/{name}/close")
def close_migration(visit: Visitor, name: StoreName, state: str = "", revision: int | None = None) -> Response:
    """Give up a plan, or end its window early: whichever of the two the page offered in that `state`."""
    visit.authorize("migrate")
    if _as_shown(visit, name, revision).state != state:
        raise _changed(name)
    migrations.close_migration(visit, name)
    return redirect(f"/migrations/{name}")


def _start(visit: Visit, name: str, revision: int | None, operation: str, **arguments: object) -> Response:
    store = migrations.store_of_migration(visit, name)
    _as_shown(visit, name, revision)
    job_operations.start_job(visit, visit.jobs, operation, store, name=name, **arguments)
    return redirect(f"/migrations/{name}")


def _as_shown(visit: Visit, name: str, revision: int | None) -> MigrationView:
    """Return a migration. Raise if it has been planned again since the page showed this revision."""
    migration = migrations.show_migration(visit, name)
    if migration.revision != revision:
        raise _changed(name)
    return migration


def _changed(name: str) -> PreviewChanged:
    return PreviewChanged(f"'{name}' has changed since it was shown, so nothing was done.", "open its page again")


def _job_to_show(migration: MigrationView, newest_first: list[Job]) -> Job | None:
    """Return the migration's last job if it is open, or if it failed and nothing else on the page says so."""
    if not newest_first:
        return None
    job = newest_first[0]
    if not job.done:
        return job

    has_report = bool(job.result and job.result.get("report"))
    if job.state == "succeeded" or has_report:
        return None
    last_change = max([migration.created, *(run.at for run in migration.runs)])
    states = ("observing",) if job.operation == "migration.rollback" else BEFORE_CUTOVER
    if job.created < last_change or migration.state not in states:  # The migration has moved on since.
        return None
    return job
