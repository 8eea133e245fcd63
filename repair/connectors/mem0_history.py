"""mem0's history.db: a log of changes to memories, which names neither their user nor their source."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sourcekeep.ledger.base import files
from sourcekeep.ledger.core.sinks import Held
from sourcekeep.repair.connectors import payloads
from sourcekeep.repair.connectors.locations import Failure, Location, Mode


@contextmanager
def connect(location: Location, mode: Mode) -> Iterator["History"]:
    if not location.file.is_file():
        raise Failure("is not there")
    with closing(files.connect(location.file, "ro")) as db:
        db.row_factory = sqlite3.Row
        yield History(db)


class History:
    def __init__(self, db: sqlite3.Connection):
        self._db = db

    def held(self) -> Iterator[Held]:
        if not {"memory_id", "event"} <= {row["name"] for row in self._db.execute("PRAGMA table_info(history)")}:
            raise Failure("is a database without mem0's history table")
        memories = {}
        for row in map(dict, self._db.execute("SELECT * FROM history ORDER BY rowid")):
            text = row.get("new_memory", row.get("new_value"))
            memories[row["memory_id"]] = None if row["event"] == "DELETE" else {**row, "data": text}
        return (payloads.read(memory_id, row) for memory_id, row in memories.items() if row)
