"""The databases in which Google's Agent Development Kit keeps its sessions, such as `.adk/session.db`.

Newer ones hold each event as JSON. Older ones have a column for each field, and pickle the actions, which are not read.
"""

from collections.abc import Iterator
from dataclasses import replace

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json
from sourcekeep.ledger.importers.format_types import Database, DatabaseFormat, Row
from sourcekeep.ledger.importers.formats import adk
from sourcekeep.ledger.importers.json_values import Value, parse_embedded
from sourcekeep.ledger.importers.messages.records import read_or_skip
from sourcekeep.ledger.importers.messages.user_ids import UserIds
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_EVENT_COLUMNS = {"id", "app_name", "user_id", "session_id", "invocation_id", "timestamp"}
_PLAIN_COLUMNS = ("id", "invocation_id", "author", "partial", "error_message")
_JSON_COLUMNS = ("content", "input_transcription", "output_transcription")
_SESSIONS = "SELECT app_name, user_id, session_id FROM events GROUP BY 1, 2, 3 ORDER BY min(timestamp)"
_EVENTS = "SELECT * FROM events WHERE app_name = ? AND user_id = ? AND session_id = ? ORDER BY timestamp"


def recognises(database: Database) -> bool:
    columns = database.columns("events")
    return columns >= _EVENT_COLUMNS and ("event_data" in columns or columns >= {"author", "content"})


def read(database: Database, options: Options) -> Iterator[Record | Skipped]:
    users = UserIds("user_id", options)
    for number, session in enumerate(database.rows(_SESSIONS), 1):
        where = f"{database.name}: session {number}"
        yield from read_or_skip(where, _read_session, where, database, session, users, options)


def _read_session(
    where: str, database: Database, session: Row, users: UserIds, options: Options
) -> Iterator[Record | Skipped]:
    subject = users.subject_of(session["user_id"], session)
    rows = database.rows(_EVENTS, session["app_name"], session["user_id"], session["session_id"])
    as_json = Value(where, session | {"events": list(map(_event_in, rows))}, None)
    return adk.read([as_json], replace(options, subject=subject))


def _event_in(row: Row) -> Json:
    if "event_data" in row:
        return parse_embedded(row["event_data"])
    event = {column: row.get(column) for column in _PLAIN_COLUMNS}
    # SQLite has the text 'null' where an event lacks a field.
    event |= {column: parse_embedded(row.get(column)) for column in _JSON_COLUMNS if row.get(column) != "null"}
    return event | {"timestamp": str(row["timestamp"])}


FORMAT = DatabaseFormat("adk", recognises=recognises, read=read)
