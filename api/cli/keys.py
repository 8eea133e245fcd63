"""Commands: keys rotate, wrap, backup, restore and accept-loss."""

from typing import Annotated

import typer

from sourcekeep.api.cli import inputs, terminal
from sourcekeep.api.cli.invocation import Invocation
from sourcekeep.api.cli.options import (
    DryRun,
    FileOrUrl,
    PassphraseFile,
    WithoutJournal,
    Yes,
)
from sourcekeep.api.cli.registry import app, command, group
from sourcekeep.api.presenters import (
    admin_text,
)
from sourcekeep.ledger.base import storage
from sourcekeep.ledger.keys.wrapping import Wrapping

keys_group = group(app, "keys", "Rotate, wrap, back up and restore the keys.")


@command(keys_group, "rotate", "keys rotate")
def rotate_keys(
    call: Invocation,
    pinned_keys: Annotated[
        bool, typer.Option("--pinned-keys", help="Also renew the keys of capture and of exports.")
    ] = False,
) -> None:
    """Renew the root, record and signing keys, while the ledger is in use. If interrupted, run it again."""
    from sourcekeep.api.operations import backups

    report = backups.rotate_keys(call.as_owner, pinned=pinned_keys)
    call.reply(report, admin_text.keys_rotated)


@command(keys_group, "wrap", "keys wrap kms:alias/sourcekeep")
def wrap_root_key(
    call: Invocation,
    how: Annotated[str, typer.Argument(metavar="HOW", help="The word passphrase, kms:KEY, or none for a plain file.")],
) -> None:
    """Wrap the root key by a passphrase or by AWS KMS, or change that. If interrupted, run it again.

    The passphrase comes from SOURCEKEEP_ROOT_PASSPHRASE or a prompt, and one that replaces it from
    SOURCEKEEP_NEW_ROOT_PASSPHRASE.
    """
    from sourcekeep.api.operations import backups

    wrapping = Wrapping.parse(how)
    report = backups.wrap_root_key(call.as_owner, wrapping)
    call.reply(report, admin_text.root_key_wrapped)


@command(keys_group, "backup", "keys backup keys.backup")
def back_up_keys(call: Invocation, file: FileOrUrl, passphrase_file: PassphraseFile = None) -> None:
    """Write the keys and the journal under a passphrase, replacing an earlier backup in that file."""
    from sourcekeep.api.operations import backups

    owner = call.as_owner  # Nobody should type a passphrase for a ledger that does not open.
    passphrase = inputs.read_passphrase(passphrase_file, is_new=True)
    report = backups.back_up_keys(owner, storage.parse(file), passphrase)
    call.reply(report, admin_text.keys_backed_up)


@command(keys_group, "restore", "keys restore keys.backup")
def restore_keys(
    call: Invocation,
    file: FileOrUrl,
    passphrase_file: PassphraseFile = None,
    without_journal: WithoutJournal = False,
    wrap: Annotated[
        str | None,
        typer.Option(metavar="HOW", help="For a lost root key: passphrase, kms:KEY or none. Default: as it was."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", hidden=True)] = False,  # It only adds, so it never asks.
) -> None:
    """Merge a key backup in, and replay every later erasure. No key is removed otherwise."""
    from sourcekeep.api.operations import backups

    wrapping = None if wrap is None else Wrapping.parse(wrap)
    passphrase = inputs.read_passphrase(passphrase_file, is_new=False)
    report = backups.restore_keys(
        call.place, call.caller, storage.parse(file), passphrase, without_journal=without_journal, wrapping=wrapping
    )
    call.reply(report, admin_text.keys_restored)


@command(keys_group, "accept-loss", "keys accept-loss --dry-run")
def accept_lost_keys(call: Invocation, dry_run: DryRun = False, yes: Yes = False) -> None:
    """Go on with keys that are older than the ledger, when the newer ones are lost for good."""
    from sourcekeep.api.operations import backups

    if not dry_run and not yes:
        preview = backups.accept_lost_keys(call.as_owner, dry_run=True)
        terminal.confirm(admin_text.keys_given_up(preview))
    report = backups.accept_lost_keys(call.as_owner, dry_run=dry_run)
    call.reply(report, admin_text.keys_given_up)
