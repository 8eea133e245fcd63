"""Commands: policy check, explain, show and apply."""

from functools import partial
from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, History, Subject, Yes
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import deletion_text, policy_text

policy_group = group(app, "policy", "Check, explain and apply the Rego rules and retention classes.")


@command(policy_group, "check", "policy check")
def check_policy(call: Invocation) -> None:
    """Compile and try the policy that `policy apply` would put in force."""
    from sourcekeep.api.operations import policies

    report = policies.check_policy(call.as_owner)
    call.reply(report, policy_text.check)
    if not report.ok:
        call.exit_status = 1


@command(policy_group, "explain", "policy explain --role agent --action events.read")
def explain_policy(
    call: Invocation,
    role: Annotated[
        list[str] | None, typer.Option(help="The role of the imagined caller. Default: each role in turn.")
    ] = None,
    action: Annotated[str | None, typer.Option(help="What it asks to do. Default: each action in turn.")] = None,
    subject: Subject = None,
    history: History = None,
    store: Annotated[str | None, typer.Option(help="The store of the imagined request.")] = None,
    retention: Annotated[
        str | None, typer.Option(metavar="CLASS", help="The retention class of the imagined request.")
    ] = None,
    for_purpose: Annotated[str, typer.Option(help="The purpose of the imagined request.")] = "operations",
) -> None:
    """Show what the policy in force would decide, and why."""
    from sourcekeep.api.operations import policies
    from sourcekeep.api.operations.calls import Names

    names = Names(subject=subject, history=history, store=store, retention=retention)
    explanation = policies.explain(call.as_owner, role, action, for_purpose, names)
    if action:
        call.reply(explanation, policy_text.decisions)
    else:
        call.reply(explanation, policy_text.overview)


@command(policy_group, "show", "policy show access.rego > policy/access.rego")
def show_policy(
    call: Invocation,
    file: Annotated[str | None, typer.Argument(help="The name of one Rego file. Default: every file.")] = None,
) -> None:
    """Print the Rego in force."""
    from sourcekeep.api.operations import policies

    files = policies.rego_in_force(call.as_owner, file)
    if file:
        call.reply({"files": files}, files[file])
    else:
        call.reply({"files": files}, policy_text.rego_files(files))


@command(policy_group, "apply", "policy apply --dry-run")
def apply_policy(call: Invocation, dry_run: DryRun = False, yes: Yes = False) -> None:
    """Put your Rego in force, and move stored deadlines to today's classes, in every tenant."""
    from sourcekeep.api.operations import deadlines

    report = after_preview(
        partial(deadlines.apply_policy, call.as_owner),
        deletion_text.moved_deadlines,
        dry_run=dry_run,
        yes=yes,
        is_harmless=lambda preview: not preview.histories and not preview.policy_changed,
    )
    call.reply(report, deletion_text.moved_deadlines)
