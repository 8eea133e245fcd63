"""Command: spending."""

from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import spending_text


@command(app, "spending", "spending --since 7d --all-tenants")
def show_spending(
    call: Invocation,
    since: Annotated[
        str | None,
        typer.Option(metavar="TIME", help="Count from this time, or this long ago. Default: the start of the month."),
    ] = None,
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="Every tenant's stores.")] = False,
) -> None:
    """Show what each store has spent on models, and how the month's budget stands."""
    from sourcekeep.api.operations import spending

    call.reply(spending.show_spending(call.as_owner, since, all_tenants=all_tenants), spending_text.spending)
