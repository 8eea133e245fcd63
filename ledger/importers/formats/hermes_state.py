"""Hermes Agent's database, state.db."""

from collections.abc import Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.format_types import Database, DatabaseFormat, Row
from sourcekeep.ledger.importers.messages import hermes_sessions
from sourcekeep.ledger.importers.messages.records import read_or_skip
from sourcekeep.ledger.importers.messages.user_ids import UserIds
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_SESSION_COLUMNS = {"id", "source", "started_at"}
_MESSAGE_COLUMNS = {"id", "session_id", "role", "content", "tool_calls", "timestamp"}


def recognises(database: Database) -> bool:
    return database.columns("sessions") >= _SESSION_COLUMNS and database.columns("messages") >= _MESSAGE_COLUMNS


def read(database: Database, options: Options) -> Iterator[Record | Skipped]:
    users = UserIds("user_id", options)
    # A parent's messages come before those of a session that was split off it.
    in_order = "SELECT session_id FROM messages GROUP BY session_id ORDER BY min(id)"
    for number, row in enumerate(database.rows(in_order), 1):
        where = f"{database.name}: session {number}"
        yield from read_or_skip(where, _read_session, where, database, row["session_id"], users, options)


def _read_session(
    where: str, database: Database, session_id: str, users: UserIds, options: Options
) -> Iterator[Record | Skipped]:
    session: Row = {"id": session_id}
    for row in database.rows("SELECT * FROM sessions WHERE id = ?", session_id):
        session = row
    session["messages"] = database.rows("SELECT * FROM messages WHERE session_id = ? ORDER BY id", session_id)
    return hermes_sessions.known_by_content(hermes_sessions.read(where, session, users, options))


FORMAT = DatabaseFormat("hermes", recognises=recognises, read=read)
