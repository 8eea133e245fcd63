"""Find lists of messages, bare, under any wrapper or one a line, for the formats that differ only in the message."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    also_about,
    as_list,
    as_object,
    first_of,
    name_of,
    subjects_of,
    with_lower_keys,
)
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, chat_times
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.chats import Chat, SameNamedLists
from sourcekeep.ledger.importers.messages.records import Ids, draft_records, read_or_skip
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

_HISTORY_KEYS = ("history", "conversation_id", "session_id", "thread_id", "chat_id", "conversationId", "sessionId")
_TIME_KEYS = ("time", "timestamp", "created_at", "createdAt")
_WRAPPER_DEPTH = 6
_MAX_ID_LENGTH = 200


@dataclass(frozen=True)
class MessageList:
    """A list of messages, and the objects that it was found in."""

    messages: list[Json]
    wrapper: JsonObject  # the object around the list, if it holds no other
    scopes: list[JsonObject]  # all the objects around it, from the nearest


@dataclass(frozen=True)
class Dialect:
    """A format of message lists, defined by how it recognises one message and splits it into turns."""

    format: str
    is_message: Callable[[Json], bool]
    turns_of: Callable[[JsonObject, ToolNames], list[Turn]]

    def read(self, values: Iterable[Value | Skipped], options: Options) -> Iterator[Record | Skipped]:
        """Yield the records of one file. A skip among the values is passed on."""
        file = _FileReader(self, options)
        for value in values:
            if isinstance(value, Skipped):
                yield value
                continue
            is_item_of_log = file.loose_chats and "type" in as_object(value.data)
            if is_item_of_log or self.is_message(value.data):
                yield from read_or_skip(value.where, file.read_loose_message, value)
                continue
            message_lists = list(self._find_lists(value.data, scopes=[]))
            if not message_lists and not _is_empty_chat(value.data):
                yield Skipped(value.where, f"it holds no list of messages in the format '{self.format}'")
            for message_list in message_lists:
                yield from file.read_list(value.where, message_list)
        for chat in file.loose_chats.values():
            yield from chat.flush()

    def find_messages(self, data: Json) -> Iterator[JsonObject]:
        """Yield this dialect's messages from anywhere in a value, for the format to recognise."""
        if self.is_message(data):
            yield data
            return
        for message_list in self._find_lists(data, scopes=[]):
            yield from filter(self.is_message, message_list.messages)

    def _find_lists(
        self, data: Json, scopes: list[JsonObject], is_only_list: bool = False, depth: int = 0
    ) -> Iterator[MessageList]:
        if self._is_message_list(data):
            wrapper = scopes[0] if is_only_list else {}
            yield MessageList(data, wrapper, scopes)
        elif depth >= _WRAPPER_DEPTH:
            return
        elif isinstance(data, list):
            for child in data:
                yield from self._find_lists(child, scopes, depth=depth + 1)
        elif isinstance(data, dict):
            list_count = sum(map(self._is_message_list, data.values()))
            for child in data.values():
                yield from self._find_lists(child, [data, *scopes], is_only_list=list_count == 1, depth=depth + 1)

    def _is_message_list(self, data: Json) -> bool:
        return isinstance(data, list) and any(map(self.is_message, data))


class _FileReader:
    """Reads the messages of one file, and remembers what tells its chats apart."""

    def __init__(self, dialect: Dialect, options: Options):
        self._dialect = dialect
        self._options = options
        self._repeats: Counter[str] = Counter()
        self._same_named = SameNamedLists()
        self._ids = Ids()
        self._tools: ToolNames = {}
        # The chats of the messages outside any list: by subject, name and, if there is no name, the file's array.
        self.loose_chats: dict[tuple[str, str | None, int], Chat] = {}

    def read_loose_message(self, value: Value) -> Iterator[Record | Skipped]:
        """Read a message outside any list. It joins the others that name the same subject and conversation."""
        fields = with_lower_keys(value.data)
        subject = self._options.subject_of(fields)
        name = _history_name(fields, _HISTORY_KEYS)
        array = 0 if name else value.array
        key = (subject, name, array)
        if key not in self.loose_chats:
            self.loose_chats[key] = Chat(subject, name, self._repeats)

        # In a named chat, its own id or time still tells a message apart when the log goes on in another file.
        stated_id = None
        time = None
        if name:
            stated_id = _stated_id(fields)
            if not stated_id:
                time = self._options.time(first_of(fields, *_TIME_KEYS))
        message_id = stated_id or self._ids.generate(key, time)

        records = self._read_message(value.where, value.data, message_id, self._tools)
        for record in self.loose_chats[key].add(records):
            if stated_id:
                self._ids.make_distinct(record)
            yield record

    def read_list(self, where: str, message_list: MessageList) -> Iterator[Record | Skipped]:
        """Read a list of messages as one chat."""
        try:
            subject, others = self._subjects_of(message_list)
            wrapper = with_lower_keys(message_list.wrapper)
            name = _history_name(wrapper, (*_HISTORY_KEYS, "id", "dialogue_id"))
        except ValueError as error:
            yield Skipped(where, str(error), events=len(message_list.messages))
            return

        messages = message_list.messages
        response = _logged_response(message_list)
        if self._dialect.is_message(response):
            messages = [*messages, response]
        by_id, positional_ids = _assign_ids(messages, use_stated_ids=bool(name))

        chat_time = chat_times.first_in(_chat_objects(message_list), self._options)
        records: list[Record] = []
        for record in self._read_messages(where, message_list.wrapper, by_id):
            if isinstance(record, Skipped):
                yield record
            else:
                record.also_about = others + record.also_about
                record.chat_time = record.chat_time or chat_time
                records.append(record)
        if name:
            self._same_named.tell_apart(subject, name, records, positional_ids)
        chat = Chat(subject, name, self._repeats)
        yield from chat.add(records)
        yield from chat.flush()

    def _subjects_of(self, message_list: MessageList) -> tuple[str, tuple[str, ...]]:
        """Return a chat's subject, and those whom it is also about.

        Where only the messages name subjects, the chat is the first one's.
        """
        named = filter(None, map(self._options.named_in, message_list.messages))
        in_messages = tuple(dict.fromkeys(named))
        subject = self._options.named_in(*message_list.scopes)
        if not subject:
            subject = in_messages[0] if in_messages else self._options.subject_of()
        return subject, also_about(*message_list.scopes) + in_messages

    def _read_messages(self, where: str, wrapper: JsonObject, by_id: dict[str, Json]) -> Iterator[Record | Skipped]:
        tools: ToolNames = {}
        yield from read_or_skip(where, self._read_system_prompt, where, wrapper)
        for number, (message_id, message) in enumerate(by_id.items(), 1):
            place = f"{where}, message {number}"
            yield from read_or_skip(place, self._read_message, place, message, message_id, tools)

    def _read_system_prompt(self, where: str, wrapper: JsonObject) -> Iterator[Record]:
        if text := blocks.text_of(wrapper.get("system")):
            turn = Turn("system", text, {"system": wrapper["system"]})
            yield from draft_records(where, [turn], "system", time=None, format=self._dialect.format)

    def _read_message(self, where: str, message: Json, message_id: str, tools: ToolNames) -> list[Record]:
        if not isinstance(message, dict):
            raise ValueError("the message is not a JSON object")
        fields = with_lower_keys(message)
        time = self._options.time(first_of(fields, *_TIME_KEYS))
        turns = self._dialect.turns_of(message, tools)
        records = list(draft_records(where, turns, message_id, time=time, format=self._dialect.format))
        # A date under a less usual name only stands in for the time, so it cannot clash with an earlier import's.
        stand_in = chat_times.first_in([message], self._options) if time is None else None
        for record in records:
            record.also_about = subjects_of(fields.get("also_about"))
            record.chat_time = stand_in
        return records


def _history_name(fields: JsonObject, keys: Iterable[str]) -> str | None:
    """Return the name under the first of these keys that is there. 'history' may hold the messages instead."""
    for key in keys:
        value = fields.get(key)
        holds_messages = key == "history" and isinstance(value, list | dict)
        if value is not None and not holds_messages:
            return name_of(value, key)
    return None


def _chat_objects(message_list: MessageList) -> list[JsonObject]:
    """Return the objects that hold this chat and no other. The date of a whole export or account is no chat's."""
    if not any(value is message_list.messages for value in message_list.wrapper.values()):
        return []
    objects = [message_list.wrapper]
    for scope in message_list.scopes[1:]:
        siblings = [value for value in scope.values() if isinstance(value, dict) and value.keys() == objects[-1].keys()]
        if len(siblings) != 1 or siblings[0] is not objects[-1]:
            break
        objects.append(scope)
    return objects


def _is_empty_chat(data: Json) -> bool:
    fields = as_object(data)
    return [] in (data, fields.get("messages"), fields.get("conversations"))


def _assign_ids(messages: list[Json], *, use_stated_ids: bool) -> tuple[dict[str, Json], set[str]]:
    """Return the messages by id, and the ids that are only positions in the list.

    No message changes the id of an earlier one, or an erased one could return.
    """
    by_id: dict[str, Json] = {}
    positional_ids = set()
    for number, message in enumerate(messages, 1):
        stated_id = _stated_id(as_object(message)) if use_stated_ids else None
        if stated_id and stated_id not in by_id:
            by_id[stated_id] = message
            continue
        message_id = str(number)
        while message_id in by_id:
            message_id += "+"
        by_id[message_id] = message
        positional_ids.add(message_id)
    return by_id, positional_ids


def _stated_id(message: JsonObject) -> str | None:
    """Return the id that a message gives itself, if that is a whole number or a short text."""
    fields = as_object(first_of(message, "data", "kwargs")) or message
    value = first_of(fields, "id", "message_id")
    is_short_text = isinstance(value, str) and len(value) < _MAX_ID_LENGTH
    if is_short_text or type(value) is int:
        return name_of(value, "id")
    return None


def _logged_response(message_list: MessageList) -> Json:
    """Return the response that a logged request has beside it, or None."""
    if not message_list.wrapper:
        return None
    for scope in message_list.scopes[:2]:
        response = as_object(scope.get("response"))
        if choices := as_list((response or scope).get("choices")):
            return as_object(choices[0]).get("message")
        if "role" in response:
            return response
    return None
