"""Read one session of Hermes Agent, from its log, from its database or from an export of that."""

from collections import Counter
from collections.abc import Iterable, Iterator
from hashlib import sha256

from sourcekeep.ledger.histories.event_records import Origin, Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, as_object, first_of, name_of
from sourcekeep.ledger.importers.json_values import parse_embedded
from sourcekeep.ledger.importers.messages import hermes_messages
from sourcekeep.ledger.importers.messages.blocks import ToolNames
from sourcekeep.ledger.importers.messages.records import (
    assign_history,
    draft_records,
    drop_empty,
    first_content,
    read_or_skip,
)
from sourcekeep.ledger.importers.messages.user_ids import UserIds
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_UNATTENDED_SOURCES = ("cron", "subagent", "tool")
_COPIED_FIELDS = ("role", "content", "tool_calls", "tool_call_id", "timestamp")
_SECONDS_TO_COPY = 1  # Older releases date a copied message by when they copied it.
_KNOWN_BY_CONTENT = "hermes-state"  # Within one history, only events of two formats are compared by their text.
_JSON_CONTENT = "\0json:"


def read(where: str, session: JsonObject, users: UserIds, options: Options) -> list[Record | Skipped]:
    """Return the records of a session, which has its list of 'messages'."""
    if not isinstance(session.get("messages"), list):
        raise ValueError("it has no list of 'messages'")
    began = options.logged_time(first_of(session, "session_start", "started_at"))
    config = as_object(parse_embedded(session.get("model_config")))
    is_unattended = first_of(session, "source", "platform") in _UNATTENDED_SOURCES or "_delegate_from" in config
    tools: ToolNames = {}

    def read_message(place: str, number: int, row: Json, branch: str | None) -> Iterator[Record]:
        message = _decoded(row)
        turns = drop_empty(hermes_messages.turns_of(message, tools))
        for turn in turns:
            if is_unattended and turn.role == "user":  # A schedule or another agent gave the prompt.
                turn.role = "system"
        message_id = name_of(message.get("id"), "id") or str(number)
        time = options.logged_time(message.get("timestamp"))
        return draft_records(place, turns, message_id, time=time, format="hermes", branch=branch, chat_time=began)

    records: list[Record | Skipped] = []
    for number, row, branch in _without_copies(session["messages"]):
        place = f"{where}, message {number}"
        records += read_or_skip(place, read_message, place, number, row, branch)
    if not records:
        return []

    subject = users.subject_of(session.get("user_id"), session)
    name = name_of(first_of(session, "session_id", "id"), "session_id")
    parent = None if is_unattended else name_of(session.get("parent_session_id"), "parent_session_id")
    if name:
        _note_other_copies(records, name, parent, began)
    return list(assign_history(records, subject, name, seed=first_content(records), others=also_about(session)))


def known_by_content(records: Iterable[Record | Skipped]) -> Iterator[Record | Skipped]:
    """Name a session's records for their words, and for how often it has had those.

    This is for what Hermes writes as it runs. To retry or undo a turn, it writes all again, with new ids and times.
    """
    counts: Counter[str] = Counter()
    for record in records:
        if isinstance(record, Record):
            digest = sha256(f"{record.role} {record.text}".encode()).hexdigest()
            counts[digest] += 1
            record.id = f"message-{digest}-{counts[digest]}"
            record.recurs = True
            record.format = _KNOWN_BY_CONTENT
        yield record


def _note_other_copies(records: list[Record | Skipped], name: str, parent: str | None, began: float | None) -> None:
    """Hermes may keep a session both in its database and in a log. A fork begins with its parent's turns."""
    in_own_history = Origin(histories=(name,))
    for record in records:
        if not isinstance(record, Record):
            continue
        record.origin = in_own_history
        if parent and began and record.time and record.time <= began + _SECONDS_TO_COPY:
            record.origin = Origin(histories=(name, parent))


def _without_copies(rows: list[Json]) -> Iterator[tuple[int, Json, str | None]]:
    """Yield each message once, with its place and its branch.

    Compaction makes rows inactive, and copies those that it keeps. Any other inactive row has been rewound.
    """
    inactive: dict[str, int] = {}  # the places of the messages that may yet be copied
    firsts: dict[int, Json] = {}
    live = set()
    for number, row in enumerate(rows, 1):
        fields = as_object(row)
        identity = str(fields.get("message_uid") or [fields.get(key) for key in _COPIED_FIELDS])
        place = inactive.pop(identity, number)
        firsts.setdefault(place, row)
        if fields.get("active") == 0:
            inactive[identity] = place
        if fields.get("active") != 0 or fields.get("compacted"):
            live.add(place)

    branch = None
    for place, row in firsts.items():
        if place in live:
            branch = None
        elif branch is None:
            branch = str(row.get("id", place))
        yield place, row, branch


def _decoded(row: Json) -> JsonObject:
    """Return a row without its empty and its binary columns, and with the JSON in the others parsed."""
    if not isinstance(row, dict):
        raise ValueError("the message is not a JSON object")
    message = {key: value for key, value in row.items() if value is not None and not isinstance(value, bytes)}
    content = row.get("content")
    if isinstance(content, bytes):
        content = content.decode(errors="replace")
    if isinstance(content, str) and content.startswith(_JSON_CONTENT):
        content = parse_embedded(content.removeprefix(_JSON_CONTENT))
    message["content"] = content
    if "tool_calls" in message:
        message["tool_calls"] = parse_embedded(message["tool_calls"])
    return message
