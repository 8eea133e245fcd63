"""What became of a ledger's files and keys when they were made, backed up, restored or moved."""

from typing import TYPE_CHECKING

from sourcekeep.api.presenters import rehearsal_text
from sourcekeep.api.presenters.layout import block, count

if TYPE_CHECKING:
    from sourcekeep.api.settings.wiring import Initialised
    from sourcekeep.ledger.admin.backups import BackupReport
    from sourcekeep.ledger.admin.key_backups import KeyBackupReport
    from sourcekeep.ledger.admin.key_restoring import KeyRestoreReport, LostKeys
    from sourcekeep.ledger.admin.key_rotation import Rotation
    from sourcekeep.ledger.admin.moving import Moved
    from sourcekeep.ledger.admin.restoring import RestoreReport
    from sourcekeep.ledger.admin.root_wrapping import Rewrapped
    from sourcekeep.ledger.admin.saved_settings import RestoredSettings


def initialised(report: "Initialised") -> str:
    """Say where the ledger, its keys and its settings are."""
    headline = f"There is a ledger in {report.home} already; nothing was changed"
    if report.created:
        headline = f"Made a ledger in {report.home}"
    return block(
        headline,
        f"Keys: {report.keys} (without them nothing can be read: sourcekeep keys backup FILE)",
        f"Root key: {report.root_key}",
        f"Settings: {report.settings}",
        "Next: sourcekeep ingest FILE --subject NAME",
    )


def backed_up(report: "BackupReport") -> str:
    """Say where the backup is, and that the keys are not in it."""
    return block(f"Wrote {report.file}.", "It opens only with the keys: sourcekeep keys backup FILE")


def restored(report: "RestoreReport") -> str:
    """Say what a restore loses, what it replays, and what becomes of the settings."""
    age = rehearsal_text.age(report.backup_age_seconds)
    lines = [f"The backup is {age} old, and lacks {count(report.events_missing, 'event')} that the ledger had."]
    if report.lost:
        lines.append(f"LOST: {count(report.lost, 'event')} in all. Import them again if you can.")
    if report.rotated_keys_lost:
        lines.append(
            "LOST: the keys of a rotation, and what they sealed of the journal, the audit trail, "
            "the names and reasons of holds, and the records of adopted stores."
        )
    if report.replayed:
        replayed = ", ".join(f"{number:,} {kind}" for kind, number in report.replayed.items())
        lines.append(f"Replayed from the journal: {replayed}.")
    if report.without_journal:
        lines.append("No journal vouches for it: repeat by hand the erasures, holds and revocations made since.")
    lines += _restored_settings(report.settings, dry_run=report.dry_run)
    if report.previous:
        lines.append(f"The replaced database is {report.previous}.")

    if report.dry_run:
        return block("This would replace the ledger with the backup.", *lines)
    return block(f"Restored, in {report.seconds:,.1f} s.", *lines, "Next: sourcekeep verify")


def moved(report: "Moved") -> str:
    """Say what PostgreSQL and Vault hold after a move."""
    lines = []
    if report.backup:
        lines.append(f"PostgreSQL holds the same log, of {report.log_size:,} entries. A backup is in {report.backup}.")
    if report.keys:
        lines.append(f"Vault holds the journal and {count(report.keys, 'key')}; their files are removed.")
    return block("Moved.", *lines, "Next: sourcekeep verify")


def keys_rotated(report: "Rotation") -> str:
    """Say what was renewed, and whether a backup has the new keys."""
    lines = [f"Renewed the record and signing keys. Verifier key: {report.verifier_key}"]
    if report.pinned_keys:
        lines.append("Renewed the keys of capture and of exports. Recipients of exports must pin the new key.")
    if report.key_backup:
        lines.append(f"The key backup {report.key_backup} has the new keys.")
    else:
        lines.append("The journal, new holds and the audit trail now need keys that no backup has.")
        lines.append("Next: sourcekeep keys backup FILE")
    return block(f"Wrapped {count(report.rewrapped, 'key')} under a new root key.", *lines)


def root_key_wrapped(report: "Rewrapped") -> str:
    """Say how the root key is held now, what running processes need, and whether a backup has the new key."""
    lines = [f"The root key is new too, and wraps {count(report.rewrapped, 'key')}. The old one is destroyed."]
    if report.wrapping == "passphrase":
        lines.append("Servers and workers need the passphrase in SOURCEKEEP_ROOT_PASSPHRASE.")
        lines.append("To change it, run this again with another in SOURCEKEEP_NEW_ROOT_PASSPHRASE.")
    if report.key_backup:
        lines.append(f"The key backup {report.key_backup} has the new root key.")
    else:
        lines.append("Next: sourcekeep keys backup FILE")
    return block(f"The root key is now {report.root_key}.", *lines)


def keys_backed_up(report: "KeyBackupReport") -> str:
    """Say where the keys were written, and why older backups must go."""
    return block(
        f"Wrote {count(report.keys, 'key')} to {report.file}.",
        "Destroy older key backups: they still hold the keys of what has been erased since.",
    )


def keys_restored(report: "KeyRestoreReport") -> str:
    """Say how many keys came back, which did not, and what is left to do."""
    lines = [f"The root key is {report.root_key}."]
    if report.events_without_keys:
        lines.append(
            f"LOST: the keys of {count(report.events_without_keys, 'event')}, which the backup lacks. "
            "Restore a newer key backup, or else import those events again."
        )
    for path in report.set_aside:
        lines.append(f"Delete the damaged copy {path} once `verify` passes. Until then, no erasure is complete.")
    next_step = report.next_step or "sourcekeep verify"
    return block(f"Added {count(report.keys, 'key')}.", *lines, f"Next: {next_step}")


def keys_given_up(report: "LostKeys") -> str:
    """Say how many events lose their keys for good."""
    verb = "This would give up" if report.dry_run else "Gave up"
    return f"{verb} the keys of {count(report.events, 'event')}."


def _restored_settings(settings: "RestoredSettings", *, dry_run: bool) -> list[str]:
    verb = "would go" if dry_run else "went"
    lines = []
    if settings.outcome == "restored":
        lines.append(f"The backup's settings {verb} into {settings.file}.")
    elif settings.outcome == "set_aside":
        lines.append(
            f"Your settings differ from the backup's, and stay in force. The backup's {verb} to {settings.file}."
        )
    elif settings.outcome == "absent":
        lines.append("The backup holds no settings. Put sourcekeep.toml back, if stores used its models or classes.")
    if settings.left_out:
        lines.append(f"Set these again if you need them, since they were left out: {', '.join(settings.left_out)}.")
    return lines
