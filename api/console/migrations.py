"""Pages for migrations and their reports."""

from fastapi import Response

from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.http.fields import StoreName
from sourcekeep.api.http.migrations import RunNumber
from sourcekeep.api.operations import migrations

routes = router()


@routes.get("/migrations")
def migrations_page(visit: Visitor) -> Response:
    """List the migrations, with their states."""
    return visit.page("migrations", migrations=migrations.list_migrations(visit))


@routes.get("/migrations/{name}")
def migration_page(visit: Visitor, name: StoreName, run: RunNumber = None) -> Response:
    """Show a migration's plan, and the report of one run. By default that is the last."""
    migration = migrations.show_migration(visit, name)
    report = None
    if migration.runs:
        report = migrations.migration_report(visit, name, run)
    return visit.page("migration", migration=migration, report=report, shown_run=run or len(migration.runs))
