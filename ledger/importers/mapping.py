"""Read JSON of any shape, by the JMESPath expressions that the user gives with --map.

What they find is restated as ordinary chats, which get their ids and histories as any list of messages does.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import jmespath
from jmespath.exceptions import JMESPathError

from sourcekeep.errors import UsageError
from sourcekeep.ledger.histories.event_records import Record
from sourcekeep.ledger.importers.fields import Json, JsonObject, also_about, as_object, known_role, name_of
from sourcekeep.ledger.importers.json_cutting import WRAPPED
from sourcekeep.ledger.importers.json_values import Value
from sourcekeep.ledger.importers.messages import blocks, chat_times
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.message_lists import Dialect
from sourcekeep.ledger.importers.options import Options
from sourcekeep.results import Skipped

FORMAT_NAME = "mapped"
FIELDS = ("messages", "role", "text", "time", "history", "subject", "id", "name")
_DEFAULTS = {"messages": "@", "role": "role", "text": "not_null(text, content)"}


def check_mapping(mapping: Mapping[str, str]) -> None:
    """Raise UsageError unless each field is known and has a well-formed expression."""
    for field, expression in mapping.items():
        if field not in FIELDS:
            raise UsageError("--map takes FIELD=EXPRESSION.", f"for FIELD, write one of: {', '.join(FIELDS)}")
        try:
            jmespath.compile(expression)
        except JMESPathError:
            raise UsageError(
                f"In --map {field}, '{expression}' is not a JMESPath expression.",
                "write a path such as chats[].turns[], with double quotes around a key that is not a plain word",
            ) from None


def read(values: Iterable[Value], options: Options) -> Iterator[Record | Skipped]:
    """Yield the records that `options.mapping` finds in a file's values."""
    mapper = _Mapper(options)
    dialect = Dialect(FORMAT_NAME, _is_restated_message, mapper.turns_of)
    restated = (chat for value in values for chat in mapper.restate(value))
    return dialect.read(restated, replace(options, subject_field="subject"))


class _Place(NamedTuple):
    """Where in a value an object is."""

    scopes: tuple[JsonObject, ...]  # the objects around it, from the nearest
    list_id: int | None  # the id() of the nearest list around it


class _Source(NamedTuple):
    """A message as the file has it. It is no dict, so that nothing looks for messages inside it."""

    message: JsonObject
    original: JsonObject  # the same, without any messages that are nested in it


class _Mapper:
    """Applies one mapping."""

    def __init__(self, options: Options):
        self._options = options
        self._texts = _DEFAULTS | dict(options.mapping)
        self._expressions = {field: jmespath.compile(text) for field, text in self._texts.items()}

    def restate(self, value: Value) -> Iterator[Value | Skipped]:
        """Yield the chats in a value or, if it holds just one message of a log, that message."""
        try:
            restated = self._chats_in(value)
        except ValueError as error:
            yield Skipped(value.where, str(error))
            return
        for data in restated:
            yield Value(value.where, data, None, value.array)

    def turns_of(self, restated: JsonObject, tools: ToolNames) -> list[Turn]:
        """Return the turns of a restated message. Raises ValueError if it has no role or no text."""
        source: _Source = restated["source"]
        speaker = self._require("role", source.message)
        role = self._role_of(speaker, restated["subject"])
        if "time" in self._expressions and restated["time"] is None and restated["date"] is None:
            raise ValueError(f"{self._finds_nothing('time')}: for undated messages, end the expression with || ''")
        turns = blocks.split({"content": self._require("text", source.message)}, role, tools)
        if len(turns) == 1:
            turns[0].original = source.original

        name = name_of(self._search("name", source.message), "name")
        if not name and isinstance(speaker, str) and not known_role(speaker):
            name = name_of(speaker, "role")
        for turn in turns:
            if not turn.part:
                turn.name = name
        return turns

    def _chats_in(self, value: Value) -> list[JsonObject]:
        messages = self._messages_in(value)
        places = _places_in(value.data)
        outside = _Place((as_object(value.data),), None)  # for an object that the expression itself has made
        message_ids = set(map(id, messages))

        chats: dict[tuple[str, str | None, int | None], JsonObject] = {}
        for message in messages:
            place = places.get(id(message), outside)
            scopes = [scope for scope in place.scopes if id(scope) not in message_ids]
            restated = self._restate_message(message, scopes, message_ids)
            if len(messages) == 1 and place.list_id is None:
                return [restated]

            for scope in place.scopes:  # A reply that is nested in a message is in that message's chat.
                if id(scope) in message_ids:
                    place = places[id(scope)]
            key = (restated["subject"], restated["history"], place.list_id)
            if key not in chats:
                chats[key] = {"subject": restated["subject"], "history": restated["history"], "messages": []}
            chats[key]["messages"].append(restated)
        return list(chats.values())

    def _messages_in(self, value: Value) -> list[JsonObject]:
        """Find the messages. The expression may be written for one record, or for the array that streams them."""
        readings = [value.data, [value.data]]
        if value.array:
            readings.append({key: [value.data] for key in WRAPPED})
        found = None
        for data in readings:
            found = self._search("messages", data)
            if found is not None:
                break
        if found is None:
            raise ValueError(self._finds_nothing("messages"))

        messages = _flatten(found)
        if not all(isinstance(message, dict) for message in messages):
            raise ValueError(f"--map messages={self._texts['messages']} finds values in it that are not JSON objects")
        return messages

    def _restate_message(self, message: JsonObject, scopes: list[JsonObject], message_ids: set[int]) -> JsonObject:
        original = {key: value for key, value in message.items() if not _holds_any(value, message_ids)}
        # A chat and its messages often both have an 'id', so the chat is asked first.
        history = name_of(self._first("history", [*scopes, message]), "history")
        if history is None and "history" in self._expressions:
            raise ValueError(self._finds_nothing("history"))
        time = self._search("time", message)
        return {
            "source": _Source(message, original),
            "subject": self._subject_of(message, scopes),
            "also_about": list(also_about(message, *scopes)),
            "history": history,
            "id": self._search("id", message),
            "time": time,
            "date": None if time else self._chat_time(message, scopes),
        }

    def _chat_time(self, message: JsonObject, scopes: list[JsonObject]) -> float | None:
        if "time" in self._expressions:
            return self._options.time(self._first("time", scopes))
        return chat_times.first_in([message, *scopes[:1]], self._options)

    def _subject_of(self, message: JsonObject, scopes: list[JsonObject]) -> str:
        if "subject" not in self._expressions:
            return self._options.subject_of(*scopes, message)
        subject = name_of(self._first("subject", [*scopes, message]), "subject") or self._options.subject
        if not subject:
            raise ValueError(f"{self._finds_nothing('subject')}, and there is no --subject as a default")
        return subject

    def _role_of(self, speaker: Json, subject: str) -> str:
        spelled = str(speaker).strip().lower()
        if role := self._options.roles.get(spelled) or known_role(speaker):
            return role
        if spelled == subject.lower():
            return "user"
        raise ValueError(
            f"its '{self._texts['role']}' is not user, assistant, system or tool: pass --role SPEAKER=ROLE"
        )

    def _require(self, field: str, message: JsonObject) -> Json:
        found = self._search(field, message)
        if found is None:
            raise ValueError(self._finds_nothing(field))
        return found

    def _first(self, field: str, objects: list[JsonObject]) -> Json:
        """Return what an expression finds in the first of these objects that it is meant for."""
        for data in objects:
            with suppress(ValueError):
                found = self._search(field, data)
                if found not in (None, "null"):  # to_string() spells a missing value.
                    return found
        return None

    def _search(self, field: str, data: Json) -> Json:
        if field not in self._expressions:
            return None
        try:
            return self._expressions[field].search(data)
        except (JMESPathError, TypeError, RecursionError):  # Their messages quote the data.
            raise ValueError(
                f"--map {field}={self._texts[field]} cannot be applied to it: check its functions"
            ) from None

    def _finds_nothing(self, field: str) -> str:
        if field in self._options.mapping:
            return f"--map {field}={self._texts[field]} finds nothing in it"
        return f"it has no '{field}': pass --map {field}=EXPRESSION"


def _is_restated_message(data: Json) -> bool:
    return "source" in as_object(data)


def _flatten(found: Json) -> list[Json]:
    """Return the members of a list, and of the lists in it, without the nulls."""
    flat = []
    waiting = [found]
    while waiting:
        item = waiting.pop()
        if isinstance(item, list):
            waiting += reversed(item)
        elif item is not None:
            flat.append(item)
    return flat


def _places_in(data: Json) -> dict[int, _Place]:
    """Return the place of each object in some data, by its id(). JMESPath gives back these very objects."""
    places = {}
    waiting = [(data, _Place((), None))]
    while waiting:
        item, place = waiting.pop()
        if isinstance(item, list):
            inner = _Place(place.scopes, id(item))
            waiting += [(child, inner) for child in item]
        elif isinstance(item, dict):
            places[id(item)] = place
            inner = _Place((item, *place.scopes), place.list_id)
            waiting += [(child, inner) for child in item.values()]
    return places


def _holds_any(data: Json, object_ids: set[int]) -> bool:
    return isinstance(data, dict | list) and not object_ids.isdisjoint(_places_in(data))
