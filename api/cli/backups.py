"""Commands on the ledger's database: backup, restore and move."""

from functools import partial

from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, FileOrUrl, WithoutJournal, Yes
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import admin_text
from sourcekeep.ledger.base import storage


@command(app, "backup", "backup ledger.backup")
def backup(call: Invocation, file: FileOrUrl) -> None:
    """Copy the ledger and its settings, while it is in use. The copy holds no keys and no secrets."""
    from sourcekeep.api.operations import backups

    report = backups.back_up(call.as_owner, storage.parse(file))
    call.reply(report, admin_text.backed_up)


@command(app, "restore", "restore ledger.backup --yes")
def restore(
    call: Invocation,
    file: FileOrUrl,
    dry_run: DryRun = False,
    yes: Yes = False,
    without_journal: WithoutJournal = False,
) -> None:
    """Put a backup in place, and replay every later erasure, hold and revocation."""
    from sourcekeep.api.operations import backups

    act = partial(backups.restore, call.place, call.caller, storage.parse(file), without_journal=without_journal)
    report = after_preview(act, admin_text.restored, dry_run=dry_run, yes=yes)
    call.reply(report, admin_text.restored)


@command(app, "move", "move")
def move(call: Invocation) -> None:
    """Move the ledger to the PostgreSQL, and its keys to the Vault, that the settings now name. Stop `serve` first."""
    from sourcekeep.api.operations import backups

    report = backups.move(call.place, call.caller)
    call.reply(report, admin_text.moved)
