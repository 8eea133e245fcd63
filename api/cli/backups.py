"""Commands on the ledger's database: backup, rehearse, restore and move."""

from functools import partial
from typing import Annotated

import typer

from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.invocation import Invocation, after_preview
from sourcekeep.api.cli.options import DryRun, FileOrUrl, PassphraseFile, WithoutJournal, Yes
from sourcekeep.api.cli.registry import app, command
from sourcekeep.api.presenters import admin_text, rehearsal_text
from sourcekeep.ledger.base import storage

_WHERE = "a path, or s3://BUCKET/KEY. Default: the last one on record."


@command(app, "backup", "backup ledger.backup")
def backup(call: Invocation, file: FileOrUrl) -> None:
    """Copy the ledger and its settings, while it is in use. The copy holds no keys and no secrets."""
    from sourcekeep.api.operations import backups

    report = backups.back_up(call.as_owner, storage.parse(file))
    call.reply(report, admin_text.backed_up)


@command(app, "rehearse", "rehearse --backup ledger.backup --key-backup keys.backup")
def rehearse(
    call: Invocation,
    backup: Annotated[str | None, typer.Option(metavar="FILE", help=f"The backup of the data: {_WHERE}")] = None,
    key_backup: Annotated[str | None, typer.Option(metavar="FILE", help=f"The backup of the keys: {_WHERE}")] = None,
    passphrase_file: PassphraseFile = None,
    sample: Annotated[int, typer.Option(min=0, help="Histories to rebuild in each store; 0 drills nothing.")] = 10,
    without_journal: Annotated[
        bool, typer.Option("--without-journal", help="Use remote models though later erasures cannot be known.")
    ] = False,
) -> None:
    """Restore the backups into scratch, verify them and drill a sample. The ledger need not exist."""
    from sourcekeep.api.operations import rehearsals

    request = rehearsals.Request(
        passphrase=inputs.read_passphrase(passphrase_file, is_new=False),
        backup=None if backup is None else storage.parse(backup),
        key_backup=None if key_backup is None else storage.parse(key_backup),
        sample=sample,
        without_journal=without_journal,
    )
    report = rehearsals.rehearse(call.place, call.caller, request)
    call.reply(report, rehearsal_text.rehearsed, report.exit_status)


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
