"""Find and purge the history.db that mem0 keeps beside its memories.

Its table `history` logs each change to a memory, with the old and the new text, but does not say whose memory it is.
Its table `messages` has the last ten raw messages of each user, agent or run.
"""

import json
import sqlite3
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote

from sourcekeep.adapters import mem0_store
from sourcekeep.plugins import Mode, OutsideItem, Place, PlaceError
from sourcekeep.repair.connectors import payloads, sqlite_files

_FILE_NAME = "history.db"
_TEXT_COLUMNS = ("old_memory", "new_memory", "prev_value", "new_value")  # older releases use the last two


@dataclass
class ChangeLog:
    """What the table `history` holds about one memory."""

    texts: set[str] = field(default_factory=set)
    ends_in_deletion: bool = False


def find(place: Place, mode: Mode) -> list["HistoryDb"]:
    """Return the file that the setting `history_db` names or, without it, those inside and beside a local folder."""
    if "history_db" not in place.settings:
        if place.path is None:
            return []
        nearby = [place.path / _FILE_NAME, place.path.parent / _FILE_NAME]
        return [HistoryDb(path) for path in nearby if _is_history_db(path)]

    path = place.settings["history_db"]
    if path is None:
        return []
    if _is_history_db(path):
        return [HistoryDb(path)]
    if mode == "purge":
        raise PlaceError(f"has no history.db of mem0's at {path}", "mount it, or change the setting history_db")
    return []


class HistoryDb:
    """One history.db. It is opened for each use, since mem0 may be writing to it."""

    def __init__(self, path: Path):
        self._path = path

    def change_logs(self) -> dict[str, ChangeLog]:
        """Return the log of each memory, by the memory's id."""
        logs: dict[str, ChangeLog] = {}
        with sqlite_files.open_file(self._path, write=False) as db:
            for row in db.execute("SELECT * FROM history WHERE memory_id IS NOT NULL ORDER BY rowid"):
                change = dict(row)
                log = logs.setdefault(change["memory_id"], ChangeLog())
                log.texts.update(change[name] for name in _TEXT_COLUMNS if change.get(name))
                log.ends_in_deletion = change["event"] == "DELETE"
        return logs

    def messages(self) -> list[OutsideItem]:
        """Return each raw message as an item without text."""
        with sqlite_files.open_file(self._path, write=False) as db:
            if not sqlite_files.columns(db, "messages"):
                return []
            return [_to_item(row) for row in db.execute("SELECT id, session_scope, created_at FROM messages")]

    def remove(self, memory_ids: Collection[str], message_ids: Collection[str]) -> None:
        """Delete these memories' logs and these messages, and leave none of their bytes in the file."""
        with sqlite_files.open_file(self._path, write=True) as db:
            with sqlite_files.transaction(db):
                _delete(db, "history", "memory_id", memory_ids)
                _delete(db, "messages", "id", message_ids)
            sqlite_files.compact(db)


def _is_history_db(path: Path) -> bool:
    return sqlite_files.has_columns(path, "history", {"memory_id", "event"})


def _delete(db: sqlite3.Connection, table: str, column: str, values: Collection[str]) -> None:
    # mem0 has no index on memory_id, so one statement for each value would scan the table each time.
    if values:
        statement = f"DELETE FROM {table} WHERE {column} IN (SELECT value FROM json_each(?))"
        db.execute(statement, [json.dumps(list(values))])


def _to_item(message: sqlite3.Row) -> OutsideItem:
    time = payloads.read_time(message["created_at"])
    scope = _parse_scope(message["session_scope"] or "")
    if not scope:
        return OutsideItem(message["id"], "", time=time)
    subject, history = mem0_store.place_of(scope)
    return OutsideItem(message["id"], "", subject=subject, history=history, time=time)


def _parse_scope(text: str) -> dict[str, str]:
    """Return the ids in a text such as `agent_id=helper&user_id=ada`, with the user's first."""
    ids = {}
    for part in text.split("&"):
        name, _, value = part.partition("=")
        ids[name] = unquote(value)
    return {name: ids[name] for name in mem0_store.SCOPE_KEYS if ids.get(name)}
