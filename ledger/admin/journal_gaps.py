"""What the restores of data and of keys share when the journal may lack entries."""

from sourcekeep.errors import OutOfStep

# It is set in the key store while the journal has only what a backup of the keys held.
PARTIAL_JOURNAL_MARK = "journal_partial"


def no_journal(mirror: str | None = None) -> OutOfStep:
    """Return the error that refuses a restore. `mirror` is where the backup kept one, if the settings name none."""
    recover = "put the journal or its mirror back"
    if mirror:
        recover = f"set journal.mirror in sourcekeep.toml (it was {mirror}), and run 'sourcekeep keys restore' again"
    return OutOfStep(
        "No journal survives, so erasures, holds and revocations made since the backups cannot be replayed.",
        f"{recover}; or add --without-journal, which is logged, and repeat those by hand",
    )
