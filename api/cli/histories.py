"""Commands: histories and histories set."""

from functools import partial
from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, History, Subject, Yes
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import deletion_text, history_text

histories_group = group(app, "histories", "List histories, with their classes, counts, deadlines and holds.")


@command(histories_group, None, "histories --subject alice")
def list_histories(call: Invocation, subject: Subject = None, history: History = None) -> None:
    """List histories, with their classes, counts, deadlines and holds."""
    from sourcekeep.api.operations import histories

    page = histories.list_histories(call.as_owner, subject, history)
    call.reply(page, history_text.history_table)


@command(histories_group, "set", "histories set --subject alice --retention support")
def set_retention(
    call: Invocation,
    retention: Annotated[str, typer.Option(help="The new class.")],
    subject: Subject = None,
    history: History = None,
    dry_run: DryRun = False,
    yes: Yes = False,
) -> None:
    """Move histories to another retention class, after showing what that destroys."""
    from sourcekeep.api.operations import deadlines

    report = after_preview(
        partial(deadlines.set_retention, call.as_owner, subject, history, retention),
        deletion_text.moved_deadlines,
        dry_run=dry_run,
        yes=yes,
        is_harmless=lambda preview: not preview.histories,
    )
    call.reply(report, deletion_text.moved_deadlines)
