"""Commands: repair, drill and recoverable."""

from contextlib import suppress
from typing import Annotated

import typer

from sourcekeep.api.cli import tags
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import StoreName, Subject
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import rebuild_text, store_text, verdict_text
from sourcekeep.errors import Denied, NotFound, UsageError
from sourcekeep.results import Status


@command(app, "repair", "repair notes --dry-run")
def repair(
    call: Invocation,
    name: StoreName,
    subject: Subject = None,
    full: Annotated[bool, typer.Option("--full", help="Build everything again, not only what changed.")] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Estimate tokens, cost and time, and call no model.")
    ] = False,
    accept_loss: Annotated[
        bool, typer.Option("--accept-loss", help="Build from what remains, and record the loss.")
    ] = False,
    drop_orphans: Annotated[
        bool, typer.Option("--drop-orphans", help="Drop the items that outlived their source.")
    ] = False,
    no_activate: Annotated[
        bool, typer.Option("--no-activate", help="Build and check it, and leave it waiting for `store activate`.")
    ] = False,
) -> None:
    """Build a new generation from source, within the store's limits, and switch to it.

    With --subject, only that subject is rebuilt, and everyone else's items stay as they are.
    """
    from sourcekeep.api.operations import rebuilding
    from sourcekeep.repair.engine.watch import Watch
    from sourcekeep.repair.operations.repair_requests import RepairRequest

    request = RepairRequest(
        full=full,
        dry_run=dry_run,
        accept_loss=accept_loss,
        drop_orphans=drop_orphans,
        subject=call.as_owner.hash_subject(subject),
        activate=not no_activate,
    )
    with call.progress(f"Repairing {name}") as report_progress:
        report = rebuilding.repair(call.as_owner, name, request, Watch(report_progress, started=call.started))
    tags.reply_with_names(call, name, vars(report), rebuild_text.repair(report), report.exit_status)


@command(app, "drill", "drill notes --sample 50")
def drill(
    call: Invocation,
    name: StoreName,
    sample: Annotated[
        int | None, typer.Option(min=1, help="Rebuild only this many histories, and estimate the rest. Default: all.")
    ] = None,
) -> None:
    """Rebuild a store into scratch with its real model and limits, grade it, and throw it away."""
    from sourcekeep.api.operations import rebuilding, recall
    from sourcekeep.repair.engine.watch import Watch

    with call.progress(f"Drilling {name}") as report_progress:
        report = rebuilding.drill(call.as_owner, name, sample, Watch(report_progress, started=call.started))

    fidelity = None
    if any(gate.name == "fidelity" for gate in report.gates):
        with suppress(Denied):  # Policy may let this caller drill, and not read items.
            fidelity = recall.show_fidelity(call.as_owner, name)

    text = rebuild_text.drill(report, fidelity)
    tags.reply_with_names(call, name, {**vars(report), "fidelity": fidelity}, text, report.exit_status)


@command(app, "recoverable", "recoverable notes --at 90d")
def recoverable(
    call: Invocation,
    name: Annotated[str | None, typer.Argument(metavar="[STORE]", help="The store's name.")] = None,
    all_stores: Annotated[bool, typer.Option("--all", help="Every store of the tenant. Exits as the worst.")] = False,
    all_tenants: Annotated[bool, typer.Option("--all-tenants", help="With --all: every tenant's stores.")] = False,
    subject: Subject = None,
    generation: Annotated[
        int | None, typer.Option(min=1, max=2**31, help="The generation to ask about. Default: the active one.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(metavar="TIME", help="Forecast for a time, or for a duration from now.")
    ] = None,
    by_subject: Annotated[bool, typer.Option("--by-subject", help="Also list each subject's verdict.")] = False,
    status: Annotated[Status | None, typer.Option(help="With --by-subject: list only these.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**9, help="With --by-subject: list at most this many.")] = 1000,
    cursor: Annotated[str | None, typer.Option(help="With --by-subject: go on from the page before.")] = None,
) -> None:
    """Say whether a store can be rebuilt. Exits 0 if recoverable, 3 if unproven, 4 if unavailable."""
    from sourcekeep.api.operations import verdicts
    from sourcekeep.repair.verdict.by_subject import Wanted
    from sourcekeep.repair.verdict.verdict import EXIT_STATUS

    if all_stores:
        if name or subject or generation or by_subject or status or cursor:
            raise UsageError("--all asks about every store as a whole, and takes no store, subject or generation.")
        _recoverable_all(call, at, all_tenants=all_tenants)
        return
    if name is None or all_tenants:
        raise UsageError("Name one store, or ask about them all.", "sourcekeep recoverable --all [--all-tenants]")
    if by_subject and subject:
        raise UsageError("--by-subject lists every subject, and --subject asks about one.", "give one of the two")
    if not by_subject and (status or cursor):
        raise UsageError("--status and --cursor choose among the subjects of a list.", "add --by-subject")

    if by_subject:
        listed = verdicts.recoverable_by_subject(call.as_owner, name, Wanted(status, cursor, limit), generation, at)
        call.reply(listed, verdict_text.by_subject, EXIT_STATUS[listed.status])
    else:
        verdict = verdicts.recoverable(call.as_owner, name, subject, generation, at)
        call.reply(verdict, verdict_text.verdict, EXIT_STATUS[verdict.status])


def _recoverable_all(call: Invocation, at: str | None, *, all_tenants: bool) -> None:
    from sourcekeep.api.operations import stores, verdicts
    from sourcekeep.repair.verdict.verdict import EXIT_STATUS

    if all_tenants:
        answer = verdicts.recoverable_in_every_tenant(call.service, call.purpose, at)
    else:
        answer = verdicts.recoverable_all(call.as_owner, at)

    if answer.status is not None:
        call.reply(answer, verdict_text.all_stores, EXIT_STATUS[answer.status])
        return

    elsewhere = stores.count_by_tenant(call.service, call.purpose)
    if elsewhere:  # Looking in the wrong tenant must not pass a check.
        raise NotFound(store_text.none_here(call.tenant, elsewhere), "sourcekeep recoverable --all --all-tenants")
    call.reply(answer, verdict_text.all_stores)
