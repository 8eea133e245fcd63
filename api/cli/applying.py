"""The command that applies the settings' stores and policy."""

from functools import partial
from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, Yes
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import apply_text
from sourcekeep.errors import UsageError


@command(app, "apply", "apply --dry-run")
def apply(
    call: Invocation,
    dry_run: DryRun = False,
    check: Annotated[
        bool, typer.Option("--check", help="Change nothing, and exit 1 if anything would change.")
    ] = False,
    yes: Yes = False,
) -> None:
    """Make the stores and the policy of every tenant as the settings declare them."""
    from sourcekeep.api.operations import applying

    if call.tenant != "default":
        raise UsageError("apply acts in every tenant that the settings name, so it takes no --tenant.")

    report = after_preview(
        partial(applying.apply, call.as_owner),
        apply_text.plan,
        dry_run=dry_run or check,
        yes=yes,
        is_harmless=lambda preview: not preview.changes,
    )
    call.reply(report, apply_text.plan)
    if check and report.changes:
        call.exit_status = 1
