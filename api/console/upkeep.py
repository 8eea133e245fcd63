"""Pages for what runs unattended: the spending on models, the backups, and the watched folders."""

from typing import Literal

from fastapi import Response

from sourcekeep.api.console.routing import router
from sourcekeep.api.console.visits import Visitor
from sourcekeep.api.health import upkeep
from sourcekeep.api.operations import spending

routes = router()


@routes.get("/spending")
def spending_page(visit: Visitor, since: Literal["7d", "30d", "365d"] | None = None) -> Response:
    """Show how the month's budget stands, and what each store has spent in this month or in the last days."""
    return visit.page("spending", spending=spending.show_spending(visit, since), since=since)


@routes.get("/upkeep")
def upkeep_page(visit: Visitor) -> Response:
    """Show the state of the backups, of their rehearsals, and of the watched folders."""
    return visit.page("upkeep", upkeep=upkeep.observe(visit))
