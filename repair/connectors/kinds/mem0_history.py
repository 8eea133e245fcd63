"""The connector for mem0's history.db, which can only be adopted.

That SQLite file is a log of changes to memories. It names neither their user nor their source.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sourcekeep.ledger.base import files
from sourcekeep.plugins import Connector, Mode, OutsideItem, Place, PlaceError, Readable
from sourcekeep.repair.connectors import payloads

_REQUIRED_COLUMNS = {"memory_id", "event"}
_MEMORY_COLUMNS = ("created_at", "updated_at", "actor_id", "role")


@contextmanager
def connect(place: Place, mode: Mode) -> Iterator[Readable]:
    """Open the database, read-only."""
    if not place.file.is_file():
        raise PlaceError("is not there")
    with closing(files.connect(place.file, "ro")) as db:
        db.row_factory = sqlite3.Row
        yield ChangeLog(db)


class ChangeLog:
    """An open history.db."""

    def __init__(self, db: sqlite3.Connection):
        self._db = db

    def held(self) -> Iterator[OutsideItem]:
        """Yield each memory as its last change left it, unless that change deleted it."""
        columns = {column["name"] for column in self._db.execute("PRAGMA table_info(history)")}
        if not _REQUIRED_COLUMNS.issubset(columns):
            raise PlaceError("is a database without mem0's history table")

        last_changes = {}
        for row in self._db.execute("SELECT * FROM history ORDER BY rowid"):
            change = dict(row)
            last_changes[change["memory_id"]] = change

        for memory_id, change in last_changes.items():
            if change["event"] != "DELETE":
                yield _to_item(memory_id, change)


def _to_item(memory_id: str, change: payloads.Payload) -> OutsideItem:
    """Return the memory as a change left it. What describes the change itself, such as the old text, is left out."""
    payload = {name: change[name] for name in _MEMORY_COLUMNS if change.get(name) is not None}
    payload[payloads.TEXT_FIELD] = change.get("new_memory", change.get("new_value"))
    return payloads.to_item(memory_id, payload)


CONNECTOR = Connector(connect)
