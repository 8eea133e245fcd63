"""The sessions of Google's Agent Development Kit, and the bare lists of events with which its server answers a run."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import groupby, islice

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    also_about,
    as_list,
    as_object,
    first_of,
    name_of,
    role_of,
    without,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, gemini_content
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.gemini_content import fields_of
from sourcekeep.ledger.importers.messages.records import (
    Entry,
    Ids,
    assign_history,
    draft_records,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_WINDOW_EVENTS = 2000  # how far back a rewind reaches among events that are in no session


def recognises(data: Json) -> bool:
    return any(_is_session(entry) or _is_event(entry) for entry in objects_in(data, "sessions"))


def _is_session(data: JsonObject) -> bool:
    if not isinstance(data.get("events"), list):
        return False
    return fields_of(data).keys() >= {"appName", "userId", "state"} or any(map(_is_event, data["events"]))


def _is_event(data: Json) -> bool:
    if not isinstance(as_object(data).get("author"), str):
        return False
    event = fields_of(data)
    if gemini_content.is_content(event.get("content")):
        return event["author"] == "user" or "invocationId" in event or "actions" in event
    return "invocationId" in event and "actions" in event


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    for are_events, entries in groupby(list_entries(values, "sessions"), lambda entry: _is_event(entry.data)):
        if are_events:
            session = _Session({}, options)
            while window := list(islice(entries, _WINDOW_EVENTS)):
                yield from session.read(window)
        else:
            for entry in entries:
                yield from read_or_skip(entry.where, _read_session, entry, options)


def _read_session(entry: Entry, options: Options) -> Iterator[Record | Skipped]:
    """Read a session's events. In early files, 'event_logs' only repeats them."""
    session = as_object(entry.data)
    if not isinstance(session.get("events"), list):
        raise ValueError("it is not a session with a list of 'events'")
    options.subject_of(session, entry.container, *session["events"][:1])  # Without a subject, it is refused only once.
    events = [
        Entry(f"{entry.where}, event {number}", event, entry.container)
        for number, event in enumerate(session["events"], 1)
    ]
    return _Session(session, options).read(events)


class _Session:
    """Reads the events of one session."""

    def __init__(self, fields: JsonObject, options: Options):
        self._fields = fields
        self._options = options
        self._name = name_of(first_of(fields_of(fields), "id", "sessionId"), "id")
        self._chat_time = options.logged_time(fields_of(fields).get("lastUpdateTime") or None)
        self._seed: Json = None
        self._ids = Ids()
        self._tools: ToolNames = {}

    def read(self, entries: list[Entry]) -> Iterator[Record | Skipped]:
        """Yield the records of events that follow one another."""
        events = [fields_of(entry.data) for entry in entries]
        branches = _find_rewound(events)
        repeated = _find_repeated(events)
        for position, entry in enumerate(entries):
            if position not in repeated:
                yield from read_or_skip(entry.where, self._read_event, entry, branches.get(position))

    def _read_event(self, entry: Entry, branch: str | None) -> Iterable[Record | Skipped]:
        turns = _turns_of(entry.data, self._tools)
        if not turns:
            return []
        time = self._options.logged_time(entry.data.get("timestamp") or None)
        if time is not None:  # The kit's older databases keep no more than microseconds, which they round in this way.
            time = datetime.fromtimestamp(time, UTC).timestamp()
        event_id = name_of(entry.data.get("id"), "id") or self._ids.generate(self._name, time)
        self._seed = self._seed or [event_id, time, turns[0].text]
        drafts = draft_records(
            entry.where, turns, event_id, time=time, format="adk", branch=branch, chat_time=self._chat_time
        )
        scopes = (self._fields, entry.container, entry.data)
        subject = self._options.subject_of(*scopes)
        records = assign_history(drafts, subject, self._name, seed=self._seed, others=also_about(*scopes))
        return map(self._ids.make_distinct, records)


def _find_rewound(events: list[JsonObject]) -> dict[int, str]:
    """Return the branch of each rewound event, by its position. A later rewind may undo an earlier one."""
    starts: dict[str, int] = {}
    for position, event in enumerate(events):
        starts.setdefault(str(event.get("invocationId")), position)

    branches = {}
    position = len(events) - 1
    while position >= 0:
        target = fields_of(events[position].get("actions")).get("rewindBeforeInvocationId")
        start = starts.get(str(target), position) if target else position
        for rewound in range(start, position):
            branches[rewound] = str(events[start].get("id") or target)
        position = min(start, position) - 1
    return branches


def _find_repeated(events: list[JsonObject]) -> set[int]:
    """Return the positions of the streamed pieces that a whole event of the same speaker then repeats."""
    repeated = set()
    completed = set()
    for position in reversed(range(len(events))):
        event = events[position]
        speaker = str(event.get("invocationId")), str(event.get("author"))
        if not event.get("partial"):
            if _has_words(event):
                completed.add(speaker)
        elif speaker in completed:
            repeated.add(position)
    return repeated


def _has_words(event: JsonObject) -> bool:
    parts = as_list(as_object(event.get("content")).get("parts"))
    return bool(parts or event.get("inputTranscription") or event.get("outputTranscription"))


def _turns_of(event: Json, tools: ToolNames) -> list[Turn]:
    fields = fields_of(event)
    author = name_of(fields.get("author"), "author")
    if author is None:
        raise ValueError("it is not an event with an 'author'")
    content = fields.get("content", {})
    if not isinstance(content, dict) or not gemini_content.is_well_formed(content):
        raise ValueError("its 'content' is not an object with 'parts'")

    # Its actions, once called options, may quote other events in a change of state or in a summary.
    others = ("content", "actions", "options", "inputTranscription", "outputTranscription", "errorMessage")
    envelope = without(fields, *others)
    turns = gemini_content.turns_of(content, tools, _role_of(author, content))
    for turn in turns:
        turn.original = envelope | {"content": turn.original}

    beside_content = [
        ("inputTranscription", "user", as_object(fields.get("inputTranscription")).get("text")),
        ("outputTranscription", "assistant", as_object(fields.get("outputTranscription")).get("text")),
        ("errorMessage", "system", fields.get("errorMessage")),
    ]
    part_count = len(gemini_content.list_parts(content.get("parts")))
    for part, (key, role, text) in enumerate(beside_content, part_count + 1):
        if text:
            turns.append(Turn(role, blocks.text_of(text), envelope | {key: fields[key]}, part=part))

    for turn in turns:
        if turn.role == "assistant" and author != "user":
            turn.name = author
    return turns


def _role_of(author: str, content: JsonObject) -> str:
    """Only the author 'user' is the person. What an agent sends in the user's role is a prompt to another agent."""
    is_person = author.lower() == "user"
    stated = role_of(content.get("role") or ("user" if is_person else "model"))
    if stated == "user" and not is_person:
        return "system"
    return stated


FORMAT = JsonFormat("adk", precedence=54, recognises=recognises, read=read)
