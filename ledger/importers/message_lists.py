"""Find lists of messages, bare, under any wrapper or one a line, for the formats that differ only in the message."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from sourcekeep.ledger.histories.events import Record, Skip
from sourcekeep.ledger.importers import blocks
from sourcekeep.ledger.importers.chats import Chat, Retellings
from sourcekeep.ledger.importers.fields import also_about, first_of, folded, list_of, name_of, object_of, subjects_of
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.options import Options
from sourcekeep.ledger.importers.records import Ids, attempt, drafts

_HISTORY_KEYS = ("history", "conversation_id", "session_id", "thread_id", "chat_id", "conversationId", "sessionId")
_TIME_KEYS = ("time", "timestamp", "created_at", "createdAt")
_WRAPPER_DEPTH = 6


@dataclass(frozen=True)
class Found:
    messages: list[Any]
    wrapper: dict[str, Any]  # the object around the list, if it holds no other
    scopes: list[dict[str, Any]]  # all the objects around it, from the nearest


@dataclass(frozen=True)
class Dialect:
    format: str
    is_message: Callable[[Any], bool]
    turns_of: Callable[[dict[str, Any], blocks.Tools], list[blocks.Turn]]

    def lists(
        self, data: Any, scopes: Iterable[dict[str, Any]] = (), alone: bool = False, depth: int = 0
    ) -> Iterator[Found]:
        if self._is_list(data):
            around = list(scopes)
            yield Found(data, around[0] if alone else {}, around)
        elif isinstance(data, list | dict) and depth < _WRAPPER_DEPTH:
            children = list(data.values()) if isinstance(data, dict) else data
            only = isinstance(data, dict) and sum(map(self._is_list, children)) == 1
            for child in children:
                yield from self.lists(child, [data, *scopes] if isinstance(data, dict) else scopes, only, depth + 1)

    def messages(self, data: Any) -> Iterator[dict[str, Any]]:
        """For telling the format."""
        found = [data] if self.is_message(data) else (each for chat in self.lists(data) for each in chat.messages)
        return filter(self.is_message, found)

    def read(self, values: Iterable[Value], options: Options) -> Iterator[Record | Skip]:
        file = _File(self, options)
        for value in values:
            if self.is_message(value.data) or (file.loose and "type" in object_of(value.data)):
                yield from attempt(value.where, file.add_loose, value)
                continue
            found = list(self.lists(value.data))
            if (
                not found
                and value.data != []
                and [] not in map(object_of(value.data).get, ("messages", "conversations"))
            ):
                yield Skip(value.where, f"it holds no list of messages in the format '{self.format}'")
            for each in found:
                yield from file.add_list(value.where, each)
        for chat in file.loose.values():
            yield from chat.close()

    def _is_list(self, data: Any) -> bool:
        return isinstance(data, list) and any(map(self.is_message, data))


@dataclass
class _File:
    dialect: Dialect
    options: Options
    loose: dict[tuple[str, str | None, int], Chat] = field(default_factory=dict)
    repeats: Counter[str] = field(default_factory=Counter)
    retellings: Retellings = field(default_factory=Retellings)
    ids: Ids = field(default_factory=Ids)
    tools: blocks.Tools = field(default_factory=dict)

    def add_loose(self, value: Value) -> Iterator[Record | Skip]:
        """A message outside any list joins the others that name the same subject and conversation."""
        message = folded(value.data)
        subject, name = self.options.subject_of(message), name_of(first_of(message, *_HISTORY_KEYS), "history")
        key = subject, name, 0 if name else value.array
        if key not in self.loose:
            self.loose[key] = Chat(subject, name, self.repeats)
        # In a named chat, its own id or time still tells a message apart when the log goes on in another file.
        own = _own_id(message) if name else None
        message_id = own or self.ids.counted(key, self.options.time(first_of(message, *_TIME_KEYS)) if name else None)
        for record in self.loose[key].add(self._message(value.where, value.data, message_id, self.tools)):
            yield self.ids.distinct(record) if own else record

    def add_list(self, where: str, found: Found) -> Iterator[Record | Skip]:
        try:
            subject, others = self._subjects(found)
            name = name_of(first_of(folded(found.wrapper), *_HISTORY_KEYS, "id", "dialogue_id"), "id")
        except ValueError as error:
            yield Skip(where, str(error), events=len(found.messages))
            return
        records: list[Record] = []
        messages = [*found.messages, *filter(self.dialect.is_message, _replies(found))]
        ids, places = _ids(messages, bool(name))
        for record in self._list(where, found.wrapper, zip(ids, messages, strict=True)):
            if isinstance(record, Skip):
                yield record
            else:
                record.also_about = (*others, *record.also_about)
                records.append(record)
        if name:
            self.retellings.tell_apart(subject, name, records, places)
        chat = Chat(subject, name, self.repeats)
        yield from chat.add(records)
        yield from chat.close()

    def _subjects(self, found: Found) -> tuple[str, tuple[str, ...]]:
        """Where only the messages name subjects, the chat is the first one's, and also about the others."""
        named = list(dict.fromkeys(filter(None, map(self.options.named_in, found.messages))))
        subject = self.options.named_in(*found.scopes) or next(iter(named), None) or self.options.subject_of()
        return subject, (*also_about(*found.scopes), *named)

    def _list(
        self, where: str, wrapper: dict[str, Any], messages: Iterable[tuple[str, Any]]
    ) -> Iterator[Record | Skip]:
        tools = blocks.Tools()
        yield from attempt(where, self._instructions, where, wrapper)
        for number, (message_id, message) in enumerate(messages, 1):
            place = f"{where}, message {number}"
            yield from attempt(place, self._message, place, message, message_id, tools)

    def _instructions(self, where: str, wrapper: dict[str, Any]) -> Iterator[Record]:
        if text := blocks.text_of(wrapper.get("system")):
            turn = blocks.Turn("system", text, {"system": wrapper["system"]})
            yield from drafts(where, [turn], "system", None, self.dialect.format)

    def _message(self, where: str, message: Any, message_id: str, tools: blocks.Tools) -> list[Record]:
        if not isinstance(message, dict):
            raise ValueError("the message is not a JSON object")
        fields = folded(message)
        time = self.options.time(first_of(fields, *_TIME_KEYS))
        records = list(drafts(where, self.dialect.turns_of(message, tools), message_id, time, self.dialect.format))
        for record in records:
            record.also_about = subjects_of(fields.get("also_about"))
        return records


def _ids(messages: list[Any], named: bool) -> tuple[list[str], set[str]]:
    """The ids, and those that are only places. A later message changes none, or an erased one could return."""
    ids: dict[str, bool] = {}
    for number, message in enumerate(messages, 1):
        own = _own_id(object_of(message)) if named else None
        chosen = own if own and own not in ids else str(number)
        while chosen in ids:
            chosen += "+"
        ids[chosen] = chosen != own
    return list(ids), {each for each, is_place in ids.items() if is_place}


def _own_id(message: dict[str, Any]) -> str | None:
    own = first_of(object_of(first_of(message, "data", "kwargs")) or message, "id", "message_id")
    return name_of(own, "id") if type(own) is int or (isinstance(own, str) and len(own) < 200) else None


def _replies(found: Found) -> Iterator[Any]:
    """A logged request may have its response beside it."""
    for scope in found.scopes[:2] if found.wrapper else ():
        response = object_of(scope.get("response")) or scope
        choices = [object_of(choice).get("message") for choice in list_of(response.get("choices"))]
        if choices or (response is not scope and "role" in response):
            yield choices[0] if choices else response
            return
