"""Find out which ledger a database holds, without opening it or needing its keys."""

import sqlite3
from contextlib import closing
from pathlib import Path

from sourcekeep.ledger.base import files
from sourcekeep.ledger.core.config import Config
from sourcekeep.ledger.core.locating import stored_id


def in_file(path: Path) -> str | None:
    """Return the id of the ledger in a SQLite file, or None if there is none that can be read."""
    try:
        with closing(files.connect(path, "ro")) as db:
            row = db.execute("SELECT ledger FROM state").fetchone()
    except sqlite3.Error:
        return None
    if row is None:
        return None
    return str(row[0])


def in_use(config: Config) -> str | None:
    """Return the id of the ledger in the database that the settings name, or None if it has none."""
    if config.database_url:
        return stored_id(config)
    return in_file(config.database)
