"""Commands: policy check, explain, show and apply."""

from functools import partial
from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import DryRun, History, Invocation, Subject, Yes, app, command, group
from sourcekeep.api.presenters import rendering

policy = group(app, "policy", "Check, explain and apply the Rego rules and retention classes.")


@command(policy, "check", "policy check")
def check(call: Invocation) -> None:
    """Compile and try the policy that `policy apply` would put in force."""
    from sourcekeep.api.operations import policies

    found = policies.check_policy(call.as_owner)
    headline = (
        f"The policy works, on the {found.engine} engine" if found.ok else "The policy is broken, and cannot be applied"
    )
    pending = found.ok and found.pending and "It is not yet in force. Next: sourcekeep policy apply"
    call.reply(
        found, rendering.block(headline, *found.problems, f"In force: {found.in_force}", pending), 0 if found.ok else 1
    )


@command(policy, "explain", "policy explain --role agent --action events.read")
def explain(
    call: Invocation,
    role: Annotated[list[str] | None, typer.Option(help="Default: each role in turn.")] = None,
    action: Annotated[str | None, typer.Option(help="Default: each action in turn.")] = None,
    subject: Subject = None,
    history: History = None,
    store: Annotated[str | None, typer.Option(help="The store of the imagined request.")] = None,
    retention: Annotated[str | None, typer.Option(metavar="CLASS", help="Its retention class.")] = None,
    for_purpose: Annotated[str, typer.Option(help="The purpose of the imagined request.")] = "operations",
) -> None:
    """Show what the policy in force would decide, and why."""
    from sourcekeep.api.operations import policies
    from sourcekeep.api.operations.calls import Names

    names = Names(subject=subject, history=history, store=store, retention=retention)
    found = policies.explain(call.as_owner, role, action, for_purpose, names)
    rows = [
        (each.action, "+".join(each.roles), "allow" if each.allow else "deny", "; ".join(each.reasons))
        for each in found.decisions
        if action or each.allow
    ]
    classes = [(name, *terms.values()) for name, terms in found.classes.items()]
    text = rendering.table(["ACTION", "ROLE", "DECISION", "WHY"], rows, "Nothing is allowed.")
    call.reply(
        found,
        text
        if action
        else f"{text}\n\n{rendering.table(['CLASS', 'SOURCE', 'MEMORY', 'MINIMUM', 'CLOCK'], classes, '')}",
    )


@command(policy, "show", "policy show access.rego > policy/access.rego")
def show(call: Invocation, file: Annotated[str | None, typer.Argument(help="Default: every file.")] = None) -> None:
    """Print the Rego in force."""
    from sourcekeep.api.operations import policies

    files = policies.rego_in_force(call.as_owner, file)
    call.reply({"files": files}, "\n".join(text if file else f"# ---- {name}\n{text}" for name, text in files.items()))


@command(policy, "apply", "policy apply --dry-run")
def apply(call: Invocation, dry_run: DryRun = False, yes: Yes = False) -> None:
    """Put your Rego in force, and move stored deadlines to today's classes, in every tenant."""
    from sourcekeep.api.operations import deadlines

    moved = call.after_preview(
        partial(deadlines.apply_policy, call.as_owner),
        rendering.moved,
        dry_run=dry_run,
        yes=yes,
        harmless=lambda preview: not preview.histories and not preview.policy_changed,
    )
    call.reply(moved, rendering.moved)
