"""Commands: hold add, release and list."""

from typing import Annotated

import typer

from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import Exact, History, Id, RequiredSubject, Subject
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import deletion_text, subject_text

hold_group = group(app, "hold", "Legal holds, which block erasure and expiry.")


@command(hold_group, "add", "hold add --subject alice --reason 'Case 2026-114'")
def add_hold(
    call: Invocation,
    subject: RequiredSubject,
    reason: Annotated[str, typer.Option(help="Why the data must be kept, such as a case number.")],
    history: History = None,
    exact: Exact = False,
) -> None:
    """Hold a subject's data, or one history. It also covers what is recorded later."""
    from sourcekeep.api.operations import holds

    hold = holds.add_hold(call.as_owner, subject, history, reason, exact=exact)
    call.reply(hold, subject_text.new_hold)


@command(hold_group, "release", "hold release ho_4kq7m2x9wtab")
def release_hold(call: Invocation, hold_id: Id) -> None:
    """Release a hold, and finish the deferred erasures that only it blocked."""
    from sourcekeep.api.operations import holds

    report = holds.release_hold(call.as_owner, hold_id)
    call.reply(report, deletion_text.released_hold)
    if report.incomplete:
        call.exit_status = 1


@command(hold_group, "list", "hold list")
def list_holds(call: Invocation, subject: Subject = None) -> None:
    """List the holds in force."""
    from sourcekeep.api.operations import holds

    in_force = holds.list_holds(call.as_owner, subject)
    call.reply({"holds": in_force}, deletion_text.hold_table(in_force))
