"""Find LangChain messages in what LangGraph saves, and tell them apart."""

from collections.abc import Container, Iterator, Mapping
from contextlib import suppress
from typing import Any

from sourcekeep.adapters.messages import Json
from sourcekeep.adapters.recent import digest

Message = Any  # LangChain's BaseMessage, or the importer's plain copy of one
MessageKey = str | bytes  # a message's id or, if it has none, a digest

_MESSAGE_FIELDS = ("type", "content", "additional_kwargs")


def find_messages(value: Any) -> Iterator[Message]:
    """Yield the messages in a list, a write, a snapshot or a transcript. A RemoveMessage is not one."""
    if all(hasattr(value, field) for field in _MESSAGE_FIELDS):
        if value.type != "remove":
            yield value
    elif shorthand := _as_shorthand(value):
        from langchain_core.messages import convert_to_messages

        with suppress(ValueError):  # It only looked like a message.
            yield from convert_to_messages([shorthand])
    else:
        for part in _parts_of(value):
            yield from find_messages(part)


def by_key(value: Any, taken: Container[MessageKey] = ()) -> dict[MessageKey, Message]:
    """Return the messages in `value`, in order, by their ids.

    A reducer other than add_messages gives no ids. There a message is known by its content, and by how often that has
    come before, in `value` or among the keys that are `taken`.
    """
    keyed: dict[MessageKey, Message] = {}
    for message in find_messages(value):
        if message.id:
            keyed[message.id] = message
            continue
        key = content_digest(message)
        while key in keyed or key in taken:
            key = digest(key)
        keyed[key] = message
    return keyed


def content_digest(message: Message) -> bytes:
    """Return a hash of all that is recorded of a message, apart from its id."""
    return digest(as_chat_message(message))


def as_chat_message(message: Message) -> Json:
    """Return a message in the form that messages.py reads."""
    role = getattr(message, "role", None) or message.type.removesuffix("MessageChunk")
    if role.lower() == "human" and "lc_source" in message.additional_kwargs:
        role = "system"  # LangChain wrote it in the person's place, as it does with a middleware's summary.
    return {
        "role": role,
        "content": message.content,
        "name": message.name,
        "tool_calls": getattr(message, "tool_calls", None),
    }


def _as_shorthand(value: Any) -> Any:
    """Return the value if it looks like `(role, text)` or `{"content": ...}`, and otherwise None."""
    if isinstance(value, Mapping) and "content" in value:
        return value
    is_pair = type(value) in (tuple, list) and len(value) == 2
    if is_pair and all(isinstance(part, str) for part in value):
        return tuple(value)
    return None


def _parts_of(value: Any) -> list[Any]:
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, list | tuple):
        return list(value)
    if entries := getattr(value, "entries", None):  # a transcript
        return [entries]
    if hasattr(value, "value"):  # a snapshot, or an Overwrite
        return [value.value]
    return []
