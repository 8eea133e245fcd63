"""OpenAI chat messages with tool calls, and the items of the Responses API."""

from sourcekeep.ledger.importers.fields import Json, JsonObject, first_of, name_of, role_of, with_lower_keys
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.messages import blocks, ui_parts
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.message_lists import Dialect

_MESSAGE_KEYS = ("content", "parts", "tool_calls", "function_call", "refusal")


def recognises(data: Json) -> bool:
    return any(_DIALECT.find_messages(data))


def is_message(data: Json) -> bool:
    """Return whether a value is an object with a role and something said."""
    if not isinstance(data, dict):
        return False
    if "role" not in data:
        data = with_lower_keys(data)
    return "role" in data and any(key in data for key in _MESSAGE_KEYS)


def is_item(data: JsonObject) -> bool:
    """Return whether an object is a call, a result or reasoning, which the Responses API lists beside messages."""
    return "role" not in data and str(data.get("type")).endswith(("_call", "_output", "reasoning"))


def turns_of(message: JsonObject, tools: ToolNames) -> list[Turn]:
    """Return the turns of a message, or of an item of the Responses API."""
    if is_item(message):
        return _turns_of_item(message, tools)
    if ui_parts.has_own_parts(message):
        return ui_parts.turns_of(message, tools)
    fields = with_lower_keys(message)
    if "role" not in fields:
        raise ValueError("it is among messages, but does not say who speaks")
    role = role_of(fields["role"])
    name = name_of(fields.get("name"), "name")
    refusal = blocks.text_of(fields.get("refusal"))
    calls = call_texts(fields, tools)
    turns = blocks.split(message, role, tools, key=_content_key(message), calls=[refusal, *calls])
    for turn in turns:
        if not turn.part:
            turn.name = name or tools.get(str(fields.get("tool_call_id")))
    return turns


def call_texts(message: JsonObject, tools: ToolNames) -> list[str]:
    """Return the text of each call in a message's 'tool_calls' and 'function_call'."""
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list):
        raise ValueError("'tool_calls' must be a list")
    if function_call := message.get("function_call"):
        calls = [*calls, function_call]
    if not all(isinstance(call, dict) for call in calls):
        raise ValueError("a tool call is not a JSON object")
    return [blocks.call_text(call, tools) for call in calls]


def _content_key(message: JsonObject) -> str:
    for key, value in message.items():
        if value and key.strip().lower() in ("content", "parts"):
            return key
    return "content"


def _turns_of_item(item: JsonObject, tools: ToolNames) -> list[Turn]:
    kind = item["type"]
    if kind.endswith("_call"):
        call = {
            "id": item.get("call_id"),
            "name": item.get("name") or kind.removesuffix("_call"),
            "arguments": first_of(item, "arguments", "input", "action", "revised_prompt"),
        }
        return [Turn("assistant", blocks.call_text(call, tools), item)]
    if kind.endswith("_output"):
        text = blocks.text_of(first_of(item, "output", "tools"))
        name = tools.get(str(item.get("call_id")))
        return [Turn("tool", text, item, name)]
    return []


_DIALECT = Dialect("openai", is_message, turns_of)
FORMAT = JsonFormat("openai", precedence=110, recognises=recognises, read=_DIALECT.read)
