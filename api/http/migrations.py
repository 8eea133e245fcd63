"""Routes for migrations."""

from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Query, Response
from fastapi.responses import HTMLResponse
from pydantic import Field

from sourcekeep import results
from sourcekeep.api.http.guard import Authenticated, Body, Name, Slug, StoreName, router
from sourcekeep.api.http.rebuilding import start_job
from sourcekeep.api.http.stores import NewProbe, probes_of
from sourcekeep.api.operations import migrations
from sourcekeep.api.presenters import pages
from sourcekeep.repair.migration import plans
from sourcekeep.repair.migration.summaries import MigrationView
from sourcekeep.repair.migration.thresholds import Thresholds

routes = router("migrations")
RunNumber = Annotated[int | None, Query(ge=1, le=2**31, description="Default: the last.")]


class NewPlan(Thresholds, Body):
    name: Slug
    store: Slug
    old_reader: Name
    new_reader: Name
    new_writer: Name | None = None
    new_embedder: Name | None = None
    probes: Annotated[list[NewProbe], Field(max_length=100_000, fail_fast=True)] | None = None


class Rollback(Body):
    at_once: bool = False


@dataclass(frozen=True)
class MigrationList:
    migrations: list[MigrationView]


@dataclass(frozen=True)
class Closed:
    migration: str
    state: str


@routes.post("/migrations", status_code=201)
def plan_migration(call: Authenticated, body: NewPlan) -> plans.Planned:
    thresholds = Thresholds(**body.model_dump(include=set(Thresholds.model_fields)))
    models = body.old_reader, body.new_reader, body.new_writer, body.new_embedder
    probes = None if body.probes is None else probes_of(body.probes)
    return migrations.plan_migration(call, body.name, plans.PlanRequest(body.store, *models, probes, thresholds))


@routes.get("/migrations")
def list_migrations(call: Authenticated) -> MigrationList:
    return MigrationList(migrations.list_migrations(call))


@routes.get("/migrations/{name}")
def show_migration(call: Authenticated, name: StoreName) -> MigrationView:
    return migrations.show_migration(call, name)


@routes.post("/migrations/{name}/runs", status_code=202)
def run_migration(call: Authenticated, name: StoreName, response: Response) -> results.Job:
    return _start(call, name, response, "migration.run")


@routes.post("/migrations/{name}/cutover", status_code=202)
def cut_over(call: Authenticated, name: StoreName, response: Response) -> results.Job:
    return _start(call, name, response, "migration.cutover")


@routes.post("/migrations/{name}/rollback", status_code=202)
def roll_back_migration(
    call: Authenticated, name: StoreName, response: Response, body: Rollback | None = None
) -> results.Job:
    return _start(call, name, response, "migration.rollback", at_once=bool(body and body.at_once))


@routes.get("/migrations/{name}/report")
def migration_report(call: Authenticated, name: StoreName, run: RunNumber = None) -> dict[str, Any]:
    return migrations.migration_report(call, name, run)


@routes.get("/migrations/{name}/report.html", response_class=HTMLResponse)
def migration_page(call: Authenticated, name: StoreName, run: RunNumber = None) -> str:
    return pages.migration_report(migrations.migration_report(call, name, run))


@routes.delete("/migrations/{name}")
def close_migration(call: Authenticated, name: StoreName) -> Closed:
    return Closed(name, migrations.close_migration(call, name))


def _start(call: Authenticated, name: str, response: Response, operation: str, **arguments: object) -> results.Job:
    store = migrations.store_of_migration(call, name)
    return start_job(call, response, operation, store, name=name, **arguments)
