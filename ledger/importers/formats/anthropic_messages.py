"""Anthropic's Messages API. Until a tool is used, a file of it looks like OpenAI's, so both read the same blocks."""

from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.messages.message_lists import Dialect

_TELLING_BLOCKS = ("tool_use", "tool_result", "thinking", "redacted_thinking", "server_tool_use", "image", "document")
_DIALECT = Dialect("anthropic", openai_chat.is_message, openai_chat.turns_of)


def recognises(data: Json) -> bool:
    has_system_prompt = "system" in as_object(data)
    return any(has_system_prompt or _has_telling_block(message) for message in _DIALECT.find_messages(data))


def _has_telling_block(message: JsonObject) -> bool:
    content = as_list(message.get("content"))
    return any(as_object(block).get("type") in _TELLING_BLOCKS for block in content)


FORMAT = JsonFormat("anthropic", precedence=100, recognises=recognises, read=_DIALECT.read)
