"""Routes for migrations. A run, a cutover and a rollback take time, so each is started as a job."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from sourcekeep import results
from sourcekeep.api.http.accepted import start_job
from sourcekeep.api.http.authentication import Authenticated
from sourcekeep.api.http.fields import Body, Name, Slug, StoreName
from sourcekeep.api.http.guard import router
from sourcekeep.api.http.stores import NewProbe, parse_probes
from sourcekeep.api.operations import migrations
from sourcekeep.api.presenters import pages
from sourcekeep.repair.migration import plans
from sourcekeep.repair.migration.summaries import MigrationView
from sourcekeep.repair.migration.thresholds import Thresholds

routes = router("migrations")
RunNumber = Annotated[int | None, Query(ge=1, le=2**31, description="Default: the last.")]


class NewPlan(Thresholds, Body):
    """A change of models to be tested, with its thresholds. Without `probes`, the store's own are used.

    A change of embedder alone, with no reader given, is judged on retrieval. Otherwise the old reader is by default
    the store's own, and the new reader the old one.
    """

    name: Slug
    store: Slug
    old_reader: Name | None = None
    new_reader: Name | None = None
    new_writer: Name | None = None
    new_embedder: Name | None = None
    new_pipeline: Name | None = None
    probes: Annotated[list[NewProbe], Field(max_length=100_000, fail_fast=True)] | None = None


class Rollback(Body):
    """With `at_once`, the old store is not first caught up with new events."""

    at_once: bool = False


@dataclass(frozen=True)
class MigrationList:
    """The migrations of the stores that the caller may see."""

    migrations: list[MigrationView]


@dataclass(frozen=True)
class Closed:
    """The state in which closing left a migration."""

    migration: str
    state: str


@routes.post("/migrations", status_code=201)
def plan_migration(call: Authenticated, body: NewPlan) -> plans.Planned:
    """Record both sides, the probes and the thresholds, and commit to them in the log."""
    thresholds = Thresholds(**body.model_dump(include=set(Thresholds.model_fields)))
    probes = None
    if body.probes is not None:
        probes = parse_probes(body.probes)
    request = plans.PlanRequest(
        store=body.store,
        old_reader=body.old_reader,
        new_reader=body.new_reader,
        new_writer=body.new_writer,
        new_embedder=body.new_embedder,
        new_pipeline=body.new_pipeline,
        probes=probes,
        thresholds=thresholds,
    )
    return migrations.plan_migration(call, body.name, request)


@routes.get("/migrations")
def list_migrations(call: Authenticated) -> MigrationList:
    """List the migrations, each at its latest revision."""
    return MigrationList(migrations.list_migrations(call))


@routes.get("/migrations/{name}")
def show_migration(call: Authenticated, name: StoreName) -> MigrationView:
    """Show a plan, with every run of it and of its earlier revisions. `status` says where it stands now."""
    return migrations.show_migration(call, name)


@routes.post("/migrations/{name}/runs", status_code=202)
def run_migration(call: Authenticated, name: StoreName, response: Response) -> results.Job:
    """Start a job that builds the new store beside the old, and tests both readers on both. Nothing is switched."""
    return _start(call, name, response, "migration.run")


@routes.post("/migrations/{name}/cutover", status_code=202)
def cut_over(call: Authenticated, name: StoreName, response: Response) -> results.Job:
    """Start a job that switches to the new side, if the last run passed and nothing has changed since."""
    return _start(call, name, response, "migration.cutover")


@routes.post("/migrations/{name}/rollback", status_code=202)
def roll_back_migration(
    call: Authenticated, name: StoreName, response: Response, body: Rollback | None = None
) -> results.Job:
    """Start a job that takes a cutover back, within its window."""
    options = body or Rollback()
    return _start(call, name, response, "migration.rollback", at_once=options.at_once)


@routes.get("/migrations/{name}/report")
def migration_report(call: Authenticated, name: StoreName, run: RunNumber = None) -> dict[str, Any]:
    """Return the signed report of a run. Runs are numbered from 1, across revisions."""
    return migrations.migration_report(call, name, run)


@routes.get("/migrations/{name}/report.html", response_class=HTMLResponse)
def migration_page(call: Authenticated, name: StoreName, run: RunNumber = None) -> str:
    """Return the report of a run as a page that loads nothing."""
    return pages.migration_report(migrations.migration_report(call, name, run))


@routes.delete("/migrations/{name}")
def close_migration(call: Authenticated, name: StoreName) -> Closed:
    """Give up a plan, or end its window early. Its runs stay on record."""
    state = migrations.close_migration(call, name)
    return Closed(migration=name, state=state)


def _start(call: Authenticated, name: str, response: Response, operation: str, **arguments: object) -> results.Job:
    store = migrations.store_of_migration(call, name)
    return start_job(call, response, operation, store, name=name, **arguments)
