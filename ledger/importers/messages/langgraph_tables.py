"""Read the tables of LangGraph's checkpointers, and give their checkpoints one shape.

In SQLite, a checkpoint holds the values of its channels. In PostgreSQL those are in a table of their own.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from sourcekeep.adapters.langgraph_threads import WritePosition
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object
from sourcekeep.ledger.importers.format_types import Database, Row
from sourcekeep.ledger.importers.messages.langgraph_values import decode

_COLUMNS = {"thread_id", "checkpoint_ns", "type", "checkpoint", "metadata"}
_OF_GRAPH = "thread_id = ? AND checkpoint_ns = ?"


def has_checkpoints(database: Database) -> bool:
    """Return whether a checkpointer has made its tables in the database."""
    return database.columns("checkpoints") >= _COLUMNS


@dataclass(frozen=True)
class Checkpoint:
    """The state of a graph after one step."""

    thread: str
    namespace: str  # empty for the outermost graph
    id: str  # A later checkpoint has a greater one.
    parent: str | None
    time: Json
    metadata: JsonObject
    versions: JsonObject  # of each channel that has been written to
    values: JsonObject  # of the channels whose values are in the checkpoint itself


class Tables:
    """The tables of one checkpointer."""

    def __init__(self, database: Database):
        self._database = database
        self._blob_columns = database.columns("checkpoint_blobs")
        self._writes = "checkpoint_writes" if self._blob_columns else "writes"

    def threads(self) -> list[str]:
        """Return the ids of all threads."""
        rows = self._database.rows("SELECT DISTINCT thread_id FROM checkpoints ORDER BY thread_id")
        return [row["thread_id"] for row in rows]

    def checkpoints(self, thread: str) -> Iterator[Checkpoint]:
        """Yield a thread's checkpoints from the oldest, with those of its subgraphs."""
        if self._blob_columns:
            rows = self._database.rows("SELECT * FROM checkpoints WHERE thread_id = ?", thread)
            yield from sorted(map(_to_checkpoint, rows), key=attrgetter("id"))
            return
        # Each of these repeats the whole thread, so they are read one at a time.
        keys = "SELECT checkpoint_ns, checkpoint_id FROM checkpoints WHERE thread_id = ? ORDER BY checkpoint_id"
        one = f"SELECT * FROM checkpoints WHERE {_OF_GRAPH} AND checkpoint_id = ?"
        for key in self._database.rows(keys, thread):
            yield from map(_to_checkpoint, self._database.rows(one, thread, key["checkpoint_ns"], key["checkpoint_id"]))

    def value(self, checkpoint: Checkpoint, channel: str) -> Any:
        """Return a channel's value at a checkpoint, or None if none was saved there."""
        inline = checkpoint.values.get(channel)
        is_elsewhere = inline is None or inline is True  # True marks a snapshot.
        if not self._blob_columns or not is_elsewhere:
            return inline
        query = f"SELECT type, blob FROM checkpoint_blobs WHERE {_OF_GRAPH} AND channel = ?"
        values = [checkpoint.thread, checkpoint.namespace, channel]
        if "version" in self._blob_columns:  # The shallow checkpointer keeps only the latest.
            query += " AND version = ?"
            values.append(str(checkpoint.versions[channel]))
        for row in self._database.rows(query, *values):
            return decode(row["type"], row["blob"])
        return None

    def writes_before(self, checkpoint: Checkpoint, channel: str) -> dict[WritePosition, Any]:
        """Return what was written to a channel in the step that led to a checkpoint."""
        query = f"SELECT * FROM {self._writes} WHERE {_OF_GRAPH} AND checkpoint_id = ? AND channel = ?"
        writes = {}
        for row in self._database.rows(query, checkpoint.thread, checkpoint.namespace, checkpoint.parent, channel):
            position = WritePosition(row.get("task_path") or "", row["task_id"], row["idx"])
            writes[position] = decode(row["type"], row.get("value") or row.get("blob"))
        return writes


def _to_checkpoint(row: Row) -> Checkpoint:
    saved = decode(row["type"], row["checkpoint"])
    return Checkpoint(
        thread=row["thread_id"],
        namespace=row["checkpoint_ns"],
        id=row.get("checkpoint_id") or saved["id"],
        parent=row.get("parent_checkpoint_id"),
        time=saved.get("ts"),
        metadata=as_object(decode("json", row["metadata"])),
        versions=as_object(saved.get("channel_versions")),
        values=as_object(saved.get("channel_values")),
    )
