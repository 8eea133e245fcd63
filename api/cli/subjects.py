"""Commands: subjects, subjects link and subjects unlink."""

from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import subject_text
from sourcekeep.errors import IntegrityFailure

subjects_group = group(app, "subjects", "Find people, and link the subjects that are one person.")


@command(subjects_group, None, "subjects --search lovelace")
def list_subjects(
    call: Invocation,
    search: Annotated[str | None, typer.Option(metavar="TEXT", help="Any part of a name, in any case.")] = None,
    limit: Annotated[int, typer.Option(min=1, help="The most people on one page.")] = 100,
    cursor: Annotated[str | None, typer.Option(help="Go on from the page that gave this.")] = None,
) -> None:
    """Find people, and link the subjects that are one person."""
    from sourcekeep.api.operations import subjects

    page = subjects.list_subjects(call.as_owner, search, cursor=cursor, limit=limit)
    call.reply(page, subject_text.subject_table)
    if page.unreadable:
        call.exit_status = IntegrityFailure.exit_status


@command(subjects_group, "link", "subjects link ada ada@example.org C-1815")
def link_subjects(
    call: Invocation, names: Annotated[list[str], typer.Argument(metavar="SUBJECT...", help="Two or more.")]
) -> None:
    """Link subjects as one person, so that finding, holding, exporting and erasing cover them all."""
    from sourcekeep.api.operations import subjects

    call.reply(subjects.link_subjects(call.as_owner, names), subject_text.linked)


@command(subjects_group, "unlink", "subjects unlink C-1815")
def unlink_subject(
    call: Invocation,
    subject: Annotated[str, typer.Argument(metavar="SUBJECT", help="The one to take out of its link.")],
    despite_holds: Annotated[
        bool, typer.Option("--despite-holds", help="Unlink although a hold then stops covering one side.")
    ] = False,
) -> None:
    """Take a subject out of its person. The others stay linked to each other."""
    from sourcekeep.api.operations import subjects

    call.reply(subjects.unlink_subject(call.as_owner, subject, despite_holds=despite_holds), subject_text.unlinked)
