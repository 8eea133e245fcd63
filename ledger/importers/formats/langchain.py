"""LangChain messages: as `messages_to_dict` writes them, as serialised constructors, or dumped flat."""

from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, name_of, role_of
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.message_lists import Dialect

_KINDS = ("human", "ai", "system", "chat", "generic", "function", "tool", "remove")


def recognises(data: Json) -> bool:
    # A bare {"type": "system", "content": ...} is a line of many other logs.
    for message in _DIALECT.find_messages(data):
        if _fields_key(message) or _kind_of(message) in ("human", "ai") or "additional_kwargs" in message:
            return True
    return False


def _kind_of(message: JsonObject) -> str:
    """Return a message's type in one spelling: 'AIMessageChunk' becomes 'ai'."""
    kind = message.get("type")
    if kind == "constructor":
        class_path = as_list(message.get("id")) or [""]
        kind = class_path[-1]
    return str(kind).strip().lower().removesuffix("chunk").removesuffix("message")


def _fields_key(message: JsonObject) -> str | None:
    """Return the key that a message's fields are under, or None if it is flat."""
    for key in ("data", "kwargs"):
        if isinstance(message.get(key), dict):
            return key
    return None


def is_message(data: Json) -> bool:
    """Return whether a value is a message in any of LangChain's three layouts."""
    message = as_object(data)
    key = _fields_key(message)
    fields = message[key] if key else message
    return "content" in fields and _kind_of(message) in _KINDS


def turns_of(message: JsonObject, tools: ToolNames) -> list[Turn]:
    """Return the turns of one message."""
    kind = _kind_of(message)
    if kind == "remove":  # It trims the model's context, and is not an erasure.
        return []
    key = _fields_key(message)
    fields = message[key] if key else message
    turns = blocks.split(fields, _role_of_message(kind, fields), tools, calls=_call_texts(fields, tools))
    for turn in turns:
        if key:
            turn.original = message | {key: turn.original}
        if not turn.part:
            turn.name = name_of(fields.get("name"), "name") or tools.get(str(fields.get("tool_call_id")))
    return turns


def _role_of_message(kind: str, fields: JsonObject) -> str:
    stated = fields.get("role") if kind in ("chat", "generic") else kind
    role = role_of(stated)
    if as_object(fields.get("additional_kwargs")).get("lc_source") == "summarization":
        return "system"
    return role


def _call_texts(fields: JsonObject, tools: ToolNames) -> list[str]:
    parsed_calls = as_list(fields.get("tool_calls")) + as_list(fields.get("invalid_tool_calls"))
    if not parsed_calls:
        return openai_chat.call_texts(as_object(fields.get("additional_kwargs")), tools)
    # A provider's own blocks repeat the parsed calls.
    ids_in_blocks = {_id_of(block) for block in as_list(fields.get("content"))} - {"None"}
    calls = [call for call in parsed_calls if _id_of(call) not in ids_in_blocks]
    return openai_chat.call_texts({"tool_calls": calls}, tools)


def _id_of(data: Json) -> str:
    return str(as_object(data).get("id"))


_DIALECT = Dialect("langchain", is_message, turns_of)
FORMAT = JsonFormat("langchain", precedence=90, recognises=recognises, read=_DIALECT.read)
