"""Put a restored database in the place of the ledger's own, and keep the one that it replaces."""

from contextlib import suppress
from pathlib import Path

from sourcekeep.errors import IntegrityFailure
from sourcekeep.ledger.admin import copies
from sourcekeep.ledger.base import files
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.locating import stored_id
from sourcekeep.ledger.keys.sealing import new_id


def install(config: Config, draft: Path, *, in_place: bool) -> Path | None:
    """Make the draft the ledger's database, and return where in the home the replaced one is kept, if it is.

    It is written through the database, so that a running server follows. The caller keeps writers out.
    """
    previous = config.home / f"{new_id('replaced')}.db"
    if config.database_url:
        if not in_place and stored_id(config):
            with files.replacing(previous) as scratch:
                copies.from_ledger(config, scratch, "DELETE")
        copies.to_postgresql(draft, config.database_url)
    elif in_place:
        copies.between_files(draft, config.database, "WAL")
    else:
        _replace_file(config, draft, previous)

    if previous.exists():
        return previous
    return None


def _replace_file(config: Config, draft: Path, previous: Path) -> None:
    live = config.database
    if live.exists():
        with suppress(IntegrityFailure):
            with files.replacing(previous) as scratch:
                copies.between_files(live, scratch, "DELETE")
            copies.between_files(draft, live, "WAL")
            return
        live.replace(previous)  # It is too damaged for SQLite to read.
    for side_file in config.home.glob("ledger.db-*"):
        side_file.unlink()
    with files.replacing(live) as scratch:
        copies.between_files(draft, scratch, "WAL")
