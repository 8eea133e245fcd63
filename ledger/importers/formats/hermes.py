"""Hermes Agent's JSON: a session's log, a gateway's lines, and the lines of `hermes sessions export`.

Its system prompt is left out, since Hermes compiles it from its memory files. `hermes_state.py` reads its database.
"""

from collections.abc import Iterable, Iterator
from itertools import chain

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, as_object
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import hermes_messages, hermes_sessions
from sourcekeep.ledger.importers.messages.hermes_messages import BOOKKEEPING
from sourcekeep.ledger.importers.messages.message_lists import Dialect
from sourcekeep.ledger.importers.messages.records import read_or_skip
from sourcekeep.ledger.importers.messages.user_ids import UserIds
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped


def recognises(data: Json) -> bool:
    return _is_session(data) or as_object(data).get("role") == BOOKKEEPING


def _is_session(data: Json) -> bool:
    keys = as_object(data).keys()
    is_log = keys >= {"session_id", "session_start", "messages"} and bool(keys & {"platform", "base_url"})
    is_export = keys >= {"id", "source", "started_at", "messages"} and bool(keys & {"end_reason", "parent_session_id"})
    return is_log or is_export


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    said = (value for value in values if as_object(value.data).get("role") != BOOKKEEPING)
    first = next(said, None)
    if first is None:
        return
    if "messages" not in as_object(first.data):
        yield from _LINES.read(chain([first], said), options)
        return
    users = UserIds("user_id", options)
    for value in chain([first], said):
        yield from read_or_skip(value.where, hermes_sessions.read, value.where, value.data, users, options)


_LINES = Dialect("hermes", openai_chat.is_message, hermes_messages.turns_of)
FORMAT = JsonFormat("hermes", precedence=84, recognises=recognises, read=read)
