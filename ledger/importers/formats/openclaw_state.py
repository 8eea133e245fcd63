"""OpenClaw's database, openclaw-agent.sqlite. Each row is a line of a session's log, which `openclaw.py` reads."""

from collections.abc import Iterator

import zstandard

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import json_reading
from sourcekeep.ledger.importers.format_types import Database, DatabaseFormat, Row
from sourcekeep.ledger.importers.formats import openclaw
from sourcekeep.ledger.importers.json_cutting import MAX_VALUE_BYTES
from sourcekeep.ledger.importers.json_values import Value, parse_value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_COLUMNS = {"session_id", "seq", "event_json", "created_at"}
_ROWS_AFTER = "SELECT * FROM transcript_events WHERE session_id = ? AND seq > ? ORDER BY seq LIMIT 100"
_ARCHIVES = ("session_transcript_archives", "session_transcript_cold_archives")


def recognises(database: Database) -> bool:
    return database.columns("transcript_events") >= _COLUMNS


def read(database: Database, options: Options) -> Iterator[Record | Skipped]:
    """Yield the records of each session, from the oldest on, and a skip for the archives that are not read."""
    in_order = "SELECT session_id FROM transcript_events GROUP BY session_id ORDER BY min(created_at), session_id"
    for number, row in enumerate(database.rows(in_order), 1):
        where = f"{database.name}: session {number}"
        yield from json_reading.run(openclaw.read, _lines_of(database, row["session_id"], where), where, options)

    for table in filter(database.columns, _ARCHIVES):
        if database.rows(f"SELECT 1 FROM {table} LIMIT 1"):
            yield Skipped(database.name, f"the sessions that OpenClaw has archived in '{table}' are not read")


def _lines_of(database: Database, session_id: str, where: str) -> Iterator[Value | Skipped]:
    """Yield a session's lines, a few rows at a time. A header comes first, in case its own is no longer there."""
    yield Value(where, {"type": "session", "id": session_id}, None)
    last = -1
    while rows := database.rows(_ROWS_AFTER, session_id, last):
        for row in rows:
            yield _parse(row, f"{where}, row {row['seq']}")
        last = rows[-1]["seq"]


def _parse(row: Row, where: str) -> Value | Skipped:
    """Return the line in a row. A long one is compressed."""
    if isinstance(row["event_json"], str):
        return parse_value(row["event_json"].encode(), where)
    try:
        line = zstandard.ZstdDecompressor().stream_reader(row.get("event_zstd") or b"").read(MAX_VALUE_BYTES)
    except (zstandard.ZstdError, TypeError):
        return Skipped(where, "it is compressed, and is damaged")
    if len(line) == MAX_VALUE_BYTES:
        return Skipped(where, f"it is over {MAX_VALUE_BYTES >> 20} MiB")
    return parse_value(line, where)


FORMAT = DatabaseFormat("openclaw", recognises=recognises, read=read)
