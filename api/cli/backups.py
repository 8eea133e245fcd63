"""Commands: backup, restore, move, and keys rotate, backup and restore."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from sourcekeep.api.cli import inputs
from sourcekeep.api.cli.invocation import DryRun, Invocation, Yes, app, command, group
from sourcekeep.api.presenters import rendering
from sourcekeep.errors import UsageError

if TYPE_CHECKING:
    from sourcekeep.ledger.admin.backups import RestoreReport
    from sourcekeep.ledger.admin.saved_settings import RestoredSettings

File = Annotated[Path, typer.Argument(metavar="FILE")]
WithoutJournal = Annotated[
    bool, typer.Option("--without-journal", help="Go on though no journal survives. It is logged.")
]
PassphraseFile = Annotated[Path | None, typer.Option(help="Default: SOURCEKEEP_PASSPHRASE, or a prompt.")]


@command(app, "backup", "backup ledger.backup")
def backup(call: Invocation, file: File) -> None:
    """Copy the ledger and its settings, while it is in use. The copy holds no keys and no secrets."""
    from sourcekeep.api.operations import backups

    report = backups.back_up(call.as_owner, file)
    call.reply(
        report, rendering.block(f"Wrote {report.file}.", "It opens only with the keys: sourcekeep keys backup FILE")
    )


@command(app, "restore", "restore ledger.backup --yes")
def restore(
    call: Invocation, file: File, dry_run: DryRun = False, yes: Yes = False, without_journal: WithoutJournal = False
) -> None:
    """Put a backup in place, and replay every later erasure, hold and revocation."""
    from sourcekeep.api.operations import backups
    from sourcekeep.api.settings.wiring import Place

    act = partial(backups.restore, Place.from_environment(), call.caller, file, without_journal=without_journal)
    call.reply(call.after_preview(act, _restored, dry_run=dry_run, yes=yes), _restored)


def _restored(report: "RestoreReport") -> str:
    return rendering.block(
        "This would replace the ledger with the backup." if report.dry_run else "Restored.",
        report.lost
        and f"LOST: {rendering.count(report.lost, 'event')} that the backup lacks. Import them again if you can.",
        report.replayed
        and "Replayed from the journal: " + ", ".join(f"{n:,} {name}" for name, n in report.replayed.items()) + ".",
        report.without_journal
        and "No journal vouches for it: repeat by hand the erasures, holds and revocations made since.",
        *_settings_lines(report.settings, dry_run=report.dry_run),
        report.previous and f"The replaced database is {report.previous}.",
        not report.dry_run and "Next: sourcekeep verify",
    )


def _settings_lines(settings: "RestoredSettings", *, dry_run: bool) -> list[str]:
    verb = "would go" if dry_run else "went"
    lines = {
        "restored": [f"The backup's settings {verb} into {settings.file}."],
        "set_aside": [
            f"Your settings differ from the backup's, and stay in force. The backup's {verb} to {settings.file}."
        ],
        "absent": ["The backup holds no settings. Put sourcekeep.toml back, if stores used its models or classes."],
        "kept": [],
    }[settings.outcome]
    if settings.left_out:
        lines.append(f"Set these again if you need them, since they were left out: {', '.join(settings.left_out)}.")
    return lines


@command(app, "move", "move")
def move(call: Invocation) -> None:
    """Move the ledger to the PostgreSQL, and its keys to the Vault, that the settings now name. Stop `serve` first."""
    from sourcekeep.api.operations import backups
    from sourcekeep.api.settings.wiring import Place

    moved = backups.move(Place.from_environment(), call.caller)
    text = rendering.block(
        "Moved.",
        moved.backup
        and f"PostgreSQL holds the same log, of {moved.log_size:,} entries. A backup is in {moved.backup}.",
        moved.keys and f"Vault holds the journal and {rendering.count(moved.keys, 'key')}; their files are removed.",
        "Next: sourcekeep verify",
    )
    call.reply(moved, text)


keys = group(app, "keys", "Rotate, back up and restore the keys.")


@command(keys, "rotate", "keys rotate")
def rotate(call: Invocation) -> None:
    """Replace the root key, while the ledger is in use. If interrupted, run it again."""
    from sourcekeep.api.operations import backups

    report = backups.rotate_keys(call.as_owner)
    call.reply(
        report,
        rendering.block(
            f"Wrapped {rendering.count(report.rewrapped, 'key')} under a new root key.",
            "Next: sourcekeep keys backup FILE",
        ),
    )


@command(keys, "backup", "keys backup keys.backup")
def backup_keys(call: Invocation, file: File, passphrase_file: PassphraseFile = None) -> None:
    """Write the keys and the journal under a passphrase, replacing an earlier backup in that file."""
    from sourcekeep.api.operations import backups

    report = backups.back_up_keys(call.as_owner, file, _passphrase(passphrase_file, new=True))
    advice = "Destroy older key backups: they still hold the keys of what has been erased since."
    call.reply(report, rendering.block(f"Wrote {rendering.count(report.keys, 'key')} to {report.file}.", advice))


@command(keys, "restore", "keys restore keys.backup")
def restore_keys(
    call: Invocation,
    file: File,
    passphrase_file: PassphraseFile = None,
    without_journal: WithoutJournal = False,
    yes: Annotated[bool, typer.Option("--yes", hidden=True)] = False,  # it only adds, so it never asks
) -> None:
    """Merge a key backup in, and replay every later erasure. No key is removed otherwise."""
    from sourcekeep.api.operations import backups
    from sourcekeep.api.settings.wiring import Place

    passphrase = _passphrase(passphrase_file, new=False)
    report = backups.restore_keys(
        Place.from_environment(), call.caller, file, passphrase, without_journal=without_journal
    )
    call.reply(
        report,
        rendering.block(
            f"Added {rendering.count(report.keys, 'key')}.",
            report.events_without_keys
            and f"LOST: the keys of {rendering.count(report.events_without_keys, 'event')}, which the backup lacks. "
            "Restore a newer key backup, or else import those events again.",
            *(
                f"Delete the damaged copy {path} once `verify` passes. Until then, no erasure is complete."
                for path in report.set_aside
            ),
            f"Next: {report.next_step or 'sourcekeep verify'}",
        ),
    )


@command(keys, "accept-loss", "keys accept-loss --dry-run")
def accept_lost_keys(call: Invocation, dry_run: DryRun = False, yes: Yes = False) -> None:
    """Go on with keys that are older than the ledger, when the newer ones are lost for good."""
    from sourcekeep.api.operations import backups
    from sourcekeep.ledger.admin import key_backups

    def text(report: key_backups.LostKeys) -> str:
        verb = "This would give" if report.dry_run else "Gave"
        return f"{verb} up the keys of {rendering.count(report.events, 'event')}."

    if not dry_run and not yes:
        call.confirm(text(backups.accept_lost_keys(call.as_owner, dry_run=True)))
    call.reply(backups.accept_lost_keys(call.as_owner, dry_run=dry_run), text)


def _passphrase(file: Path | None, *, new: bool) -> bytes:
    """Its bytes as they are, less the end of a file's line. To decode them would make different ones the same."""
    from sourcekeep.api.settings import settings

    if file is not None:
        return inputs.existing(file).read_bytes().rstrip(b"\r\n")
    if passphrase := settings.passphrase():
        return passphrase
    if not sys.stdin or not sys.stdin.isatty():
        raise UsageError("A passphrase is needed.", "set SOURCEKEEP_PASSPHRASE, or pass --passphrase-file")
    return os.fsencode(typer.prompt("Passphrase", hide_input=True, confirmation_prompt=new, err=True))
