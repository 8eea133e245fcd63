"""Codex CLI's rollouts. One message may be logged in up to three streams, and is recorded once.

One stream holds what the model was shown, where the harness's additions look like the person's words. The other two
hold what the person saw. So a prompt counts as typed once one of those two announces it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, name_of
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.codex_threads import TURN_ENDS, TURN_STARTS, Lineage, Standing, Thread
from sourcekeep.ledger.importers.messages.records import (
    Ids,
    assign_history,
    draft_records,
    drop_empty,
    list_entries,
    objects_in,
    read_or_skip,
)
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_LINE_TYPES = ("session_meta", "response_item", "event_msg", "turn_context", "compacted")
_ROLES = {"user_message": "user", "agent_message": "assistant", "UserMessage": "user", "AgentMessage": "assistant"}
_MESSAGE_TYPES = ("message", "item_completed", *_ROLES)
_TURN_BOUNDARIES = (*TURN_STARTS, *TURN_ENDS)
_MODEL_STREAM = "response_item"
_RECENT_MESSAGES = 50
# The field in which each kind of event or item has what it says.
_EVENT_FIELDS = {
    "user_message": "message",
    "agent_message": "message",
    "UserMessage": "content",
    "AgentMessage": "content",
}
_ITEM_FIELDS = {
    "message": "content",
    "function_call": "arguments",
    "function_call_output": "output",
    "custom_tool_call": "input",
    "custom_tool_call_output": "output",
}


def recognises(data: Json) -> bool:
    return any(map(_is_rollout_line, objects_in(data)))


def _is_rollout_line(line: JsonObject) -> bool:
    if line.get("type") in _LINE_TYPES and "payload" in line:
        return True
    is_early_rollout = "session" in line and "items" in line
    return is_early_rollout or line.get("record_type") == "state" or _is_early_header(line)


def _is_early_header(line: JsonObject) -> bool:
    return {"id", "timestamp"} <= line.keys() <= {"id", "timestamp", "instructions", "git"}


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    rollout = _Rollout(options)
    for where, line in _list_lines(values):
        yield from read_or_skip(where, rollout.add, where, line)
    yield from rollout.finish()


def _list_lines(values: Iterable[Value]) -> Iterator[tuple[str, Json]]:
    """Yield each line with its place. Early rollouts were one object, and later ones were lines of bare items."""
    for where, line, _ in list_entries(values):
        fields = as_object(line)
        if "items" in fields:
            yield where, {"type": "session_meta", "payload": fields.get("session")}
            for number, item in enumerate(as_list(fields["items"]), 1):
                yield f"{where}, item {number}", item
        elif _is_early_header(fields):
            yield where, {"type": "session_meta", "payload": line}
        else:
            yield where, line


@dataclass(eq=False)
class _Message:
    """Something that was said, and the streams in which it has been seen so far."""

    role: str
    text: str
    streams: set[str]
    record: Record
    standing: Standing
    is_prompt: bool = False


class _Rollout:
    """Reads the lines of one rollout in order, and drops each message's copies."""

    def __init__(self, options: Options):
        self._options = options
        self._ids = Ids()
        self._tools: ToolNames = {}
        self._header: JsonObject = {}
        self._project: str | None = None  # by project, the folder in the session's first header
        self._seed: Json = None
        self._began: float | None = None
        self._lineage = Lineage({})
        self._thread = Thread()
        self._recent: list[_Message] = []  # since the last prompt
        self._waiting: list[_Message] = []  # the model's input, until it is known whether the person typed it
        self._announced = False  # whether this turn's prompt was logged as typed

    @property
    def _session(self) -> JsonObject:
        return as_object(self._header.get("payload"))

    def add(self, where: str, line: Json) -> Iterator[Record]:
        """Take in one line, and yield the records that no later line can change."""
        payload = as_object(line.get("payload", line))
        if line.get("type") == "session_meta" or payload.get("type") in _TURN_BOUNDARIES:
            yield from self._next_turn(line, payload)
        time = self._options.logged_time(line.get("timestamp")) if self._lineage.ancestors else None
        self._lineage.follow(line, payload, time)

        if payload.get("type") == "thread_rolled_back":
            yield from self._roll_back(where, payload.get("num_turns"))
        else:
            yield from self._join_thread(self._read_messages(where, line, payload))

    def _join_thread(self, messages: Iterable[_Message]) -> Iterator[Record]:
        for message in messages:
            self._lineage.give_origin(message.record, message.standing)
            yield from self._thread.add(message.record, is_prompt=message.is_prompt)

    def _roll_back(self, where: str, turns: Json) -> Iterator[Record]:
        if not isinstance(turns, int):
            raise ValueError("it is a rollback that does not say how many turns it undoes")
        yield from self._join_thread(self._settle())
        self._recent = []
        if not self._thread.roll_back(turns):
            self._options.warn(f"{where} rolls back further than can be followed, so some undone turns stay in view.")

    def _read_messages(self, where: str, line: JsonObject, payload: JsonObject) -> Iterator[_Message]:
        """Yield the messages that a line settles."""
        stream, turns = _turns_of(line, payload, self._tools)
        if not turns:
            return

        time = self._options.logged_time(line.get("timestamp"))
        self._seed = self._seed or [time, turns[0].text]
        session_id = name_of(first_of(self._session, "id", "session_id"), "id")
        message_id = self._ids.generate(session_id, time)
        named = self._options.named_in(line, self._header, self._session)
        subject = self._project or named or self._options.subject_of()
        drafts = draft_records(where, turns, message_id, time=time, format="codex", chat_time=self._began)

        may_have_copies = payload.get("type") in _MESSAGE_TYPES
        for record in assign_history(drafts, subject, session_id, seed=self._seed):
            if isinstance(record, Record):
                if named != subject:
                    record.former_subject = named
                message = _Message(record.role, record.text.strip(), {stream}, record, self._lineage.standing)
                earlier_copy = self._match_or_remember(message, stream) if may_have_copies else None
                yield from self._record_once(message, stream, earlier_copy)

    def finish(self) -> Iterator[Record]:
        """Yield what still waits at the end of the file."""
        # In a log that announces its prompts, the line that tells what the last input was is yet to be written.
        can_wait = bool(self._waiting) and self._options.will_read_again()
        if not self._announced and not can_wait:
            yield from self._join_thread(self._settle())
        yield from self._thread.release()

    def _settle(self) -> list[_Message]:
        """Return the waiting input. It is the person's only where the turn has no prompt that was announced."""
        waiting = self._waiting
        self._waiting = []
        return [self._with_role(message, typed=not self._announced) for message in waiting]

    def _next_turn(self, line: JsonObject, payload: JsonObject) -> Iterator[Record]:
        if payload.get("type") not in TURN_STARTS:
            yield from self._join_thread(self._settle())
        self._announced = False

        # A fork repeats its ancestors' headers after its own.
        if line.get("type") != "session_meta" or payload.get("id") in self._lineage.ancestors:
            return
        is_same_session = bool(self._header) and payload.get("id") == self._session.get("id")
        self._header = line
        self._recent = []
        if not is_same_session:
            yield from self._thread.release()
            self._thread = Thread()
            self._lineage = Lineage(payload)
            self._project = self._options.named_in(line, payload) if self._options.by_project else None
            self._began = self._options.logged_time(payload.get("timestamp") or line.get("timestamp"))

    def _match_or_remember(self, message: _Message, stream: str) -> _Message | None:
        """Return the message's copy from another stream. If there is none, remember it for those to come."""
        for earlier in reversed(self._recent):
            if _is_copy(earlier, message, stream):
                earlier.streams.add(stream)
                return earlier
        self._recent = [*self._recent[-_RECENT_MESSAGES:], message]
        return None

    def _record_once(self, message: _Message, stream: str, earlier_copy: _Message | None) -> Iterator[_Message]:
        if message.role == "user" and stream != _MODEL_STREAM:
            yield from self._announce(message, earlier_copy)
            return
        if earlier_copy:
            return
        if message.role == "user":
            self._waiting.append(message)
            return
        if message.role != "system":
            yield from self._settle()
            self._forget_recent("user")
        yield message

    def _announce(self, prompt: _Message, earlier_copy: _Message | None) -> Iterator[_Message]:
        """Record a prompt that the person typed. The rest of the waiting input was the harness's."""
        is_recorded = earlier_copy is not None and earlier_copy not in self._waiting
        self._waiting = [message for message in self._waiting if message is not earlier_copy]
        self._announced = True
        yield from self._settle()
        if not is_recorded:
            if earlier_copy and earlier_copy.text == prompt.text:
                # The first copy is the one that an import of the log, cut just after it, has recorded.
                prompt = earlier_copy
            yield self._with_role(prompt, typed=True)
        self._forget_recent("assistant")

    def _forget_recent(self, role: str) -> None:
        self._recent = [message for message in self._recent if message.role != role]

    def _with_role(self, message: _Message, *, typed: bool) -> _Message:
        is_sub_agent = "subagent" in as_object(self._session.get("source"))
        if typed and not is_sub_agent:
            message.record.role = "user"
        else:
            message.record.role = "system"
        message.is_prompt = typed
        return message


def _is_copy(earlier: _Message, message: _Message, stream: str) -> bool:
    if earlier.role != message.role or stream in earlier.streams:
        return False
    # The model's copy of a message may have more around it, such as an image's tag or a citation.
    if stream == _MODEL_STREAM:
        return earlier.text in message.text
    return message.text in earlier.text


def _turns_of(line: JsonObject, payload: JsonObject, tools: ToolNames) -> tuple[str, list[Turn]]:
    """Return the stream that a line belongs to, and its turns."""
    is_event = line.get("type") == "event_msg"
    kind = payload.get("type")
    item = as_object(payload.get("item"))
    if is_event and kind in _ROLES:
        stream = "event"
        role = _ROLES[kind]
        if payload.get("kind") in ("user_instructions", "environment_context"):
            role = "system"
        _require_words(payload, _EVENT_FIELDS)
        turns = blocks.split(payload, role, tools, key="message")
    elif is_event and kind == "item_completed" and item.get("type") in _ROLES:
        stream = "item"
        _require_words(item, _EVENT_FIELDS)
        turns = blocks.split(item, _ROLES[item["type"]], tools)
        for turn in turns:
            turn.original = payload | {"item": turn.original}
    elif line.get("type") == _MODEL_STREAM or "payload" not in line:
        stream = _MODEL_STREAM
        turns = _turns_of_model_item(payload, tools)
    else:
        return "", []
    if "payload" in line:
        for turn in turns:
            turn.original = line | {"payload": turn.original}
    return stream, drop_empty(turns)


def _turns_of_model_item(item: JsonObject, tools: ToolNames) -> list[Turn]:
    if item.get("type") == "agent_message":  # from one agent to another
        return blocks.split(item, "system", tools)
    _require_words(item, _ITEM_FIELDS)
    if item.get("type") == "message":
        unknown_fields.require_field(item, expected="role")
    if not (openai_chat.is_message(item) or openai_chat.is_item(item)):
        return []
    turns = openai_chat.turns_of(item, tools)
    for turn in turns:
        # The harness wraps whatever it adds in a tag, and each version has new ones.
        if turn.role == "user" and _is_wrapped_in_tag(turn.text.strip()):
            turn.role = "system"
    return turns


def _require_words(item: JsonObject, field_by_kind: dict[str, str]) -> None:
    """Raise ValueError if an event or an item has what it says under another name than its kind should."""
    if field := field_by_kind.get(str(item.get("type"))):
        unknown_fields.require_field(item, expected=field)


def _is_wrapped_in_tag(text: str) -> bool:
    if not text.startswith("<"):
        return False
    opening = text[1:].partition(">")[0]
    tag = opening.partition(" ")[0]
    return text.endswith(f"</{tag}>")


FORMAT = JsonFormat("codex", precedence=60, recognises=recognises, read=read)
