"""Hermes Agent's JSON: a session's log, a gateway's lines, and the lines of `hermes sessions export`.

Its system prompt is left out, since Hermes compiles it from its memory files. `hermes_state.py` reads its database.
"""

import re
from collections.abc import Iterable, Iterator

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, as_object
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import _hermes_sessions
from sourcekeep.ledger.importers.formats._hermes_messages import BOOKKEEPING
from sourcekeep.ledger.importers.json_values import Value, to_json
from sourcekeep.ledger.importers.messages import repeats
from sourcekeep.ledger.importers.messages.records import read_or_skip
from sourcekeep.ledger.importers.messages.user_ids import UserIds
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_MAX_LOG_BYTES = 64 << 20
_NAME_OF_FILE = re.compile(r"(\d{8}_\d{6}_[0-9a-f]+)\.jsonl(?:\.gz)?:\d+$")


def recognises(data: Json) -> bool:
    return _is_session(data) or as_object(data).get("role") == BOOKKEEPING


def _is_session(data: Json) -> bool:
    keys = as_object(data).keys()
    is_log = keys >= {"session_id", "session_start", "messages"} and bool(keys & {"platform", "base_url"})
    is_export = keys >= {"id", "source", "started_at", "messages"} and bool(keys & {"end_reason", "parent_session_id"})
    return is_log or is_export


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    users = UserIds("user_id", options)
    lines = []
    size = 0
    for value in values:
        if "role" in as_object(value.data):
            lines.append(value)
            size += len(value.raw or to_json(value.data))
            if size > _MAX_LOG_BYTES:
                yield Skipped(lines[0].where, f"a gateway's log is read whole, up to {_MAX_LOG_BYTES >> 20} MiB")
                return
        else:
            yield from read_or_skip(value.where, _read_session, value, users, options)
    if lines:
        yield from read_or_skip(lines[0].where, _read_lines, lines, users, options)


def _read_session(value: Value, users: UserIds, options: Options) -> list[Record | Skipped]:
    records = _hermes_sessions.read(value.where, value.data, users, options)
    if "session_start" in value.data:  # A log is written anew when a turn is undone.
        return repeats.as_whole_chat(records)
    return records


def _read_lines(lines: list[Value], users: UserIds, options: Options) -> Iterator[Record | Skipped]:
    """Read a gateway's log. Only the file's name says which session it is."""
    first = lines[0]
    messages = [line.data for line in lines]
    session = first.data | {"id": None, "messages": messages, "session_start": first.data.get("timestamp")}
    if named := _NAME_OF_FILE.search(first.where):
        session["id"] = named[1]
    return _hermes_sessions.known_by_content(_hermes_sessions.read(first.where, session, users, options))


FORMAT = JsonFormat("hermes", precedence=84, recognises=recognises, read=read)
