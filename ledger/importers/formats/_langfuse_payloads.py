"""Find the turns in the input or the output of a Langfuse trace or observation.

Langfuse stores whatever the application or its framework has handed it: a text, messages in some provider's form, or a
whole request or response. Any of these may be JSON in a string, once or several times over, or be
what Python prints for it.
"""

from sourcekeep.ledger.importers import python_reprs
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, known_role
from sourcekeep.ledger.importers.formats import langchain, openai_chat
from sourcekeep.ledger.importers.json_values import decode, parse_embedded
from sourcekeep.ledger.importers.messages import blocks, gemini_content
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn

# Where an object keeps what was said, by the role that says it. The first key that is understood is read.
_KEYS = {
    "user": "messages contents new_message user_input user_message question query message prompt input task text"
    " content kwargs args",
    "assistant": "choices candidates generations message messages output answer response reply result completion"
    " final_output text content",
}
_ALTERNATIVES = ("choices", "candidates", "generations")
_MAX_DEPTH = 6


def turns_in(data: Json, role: str, tools: ToolNames, depth: int = 0) -> list[Turn] | None:
    """Return the turns in a decoded payload, or None if it is not understood. `role` is for what names no speaker."""
    if data in (None, "", [], {}):
        return []
    if depth > _MAX_DEPTH:
        return None
    if isinstance(data, str):
        return _turns_in_text(data, role, tools, depth)
    if isinstance(data, list):
        return _turns_in_list(data, role, tools, depth)
    if not isinstance(data, dict):
        return None
    if _is_message(data):
        return _turns_of_message(data, role, tools)
    return _turns_in_wrapper(data, role, tools, depth)


def _turns_in_text(text: str, role: str, tools: ToolNames, depth: int) -> list[Turn] | None:
    if python_reprs.is_data(text):
        return turns_in(python_reprs.parse(text), role, tools, depth + 1) or None
    is_cut_json = text.lstrip().startswith(('[{"', '{"'))
    is_returned_object = role == "assistant" and depth == 0 and python_reprs.is_object(text)
    if is_cut_json or is_returned_object:
        return None
    return blocks.split({"content": text}, role, tools)


def _is_message(data: Json) -> bool:
    if isinstance(data, list):
        return len(data) == 2 and known_role(data[0]) is not None
    fields = as_object(data)
    is_call = fields.keys() >= {"toolName", "toolCallId"} or bool(first_of(fields, "tool_calls", "toolCalls"))
    is_item = openai_chat.is_item(fields) and "call_id" in fields
    is_chat = openai_chat.is_message(fields) or langchain.is_message(fields) or gemini_content.is_content(fields)
    return is_chat or is_call or is_item


def _turns_in_list(items: list[Json], role: str, tools: ToolNames, depth: int) -> list[Turn] | None:
    if all("role" not in as_object(item) and _is_block(item) for item in items):
        return blocks.split({"content": items}, role, tools)
    if not any(map(_is_message, items)):
        return turns_in(decode(items[0]), role, tools, depth + 1) if len(items) == 1 else None
    turns = []
    for item in items:
        if _is_message(item) or openai_chat.is_item(as_object(item)):
            turns += _turns_of_message(item, role, tools)
        else:
            turns.append(Turn("system", blocks.text_of(item), item))
    return turns


def _is_block(item: Json) -> bool:
    return as_object(item).get("type") in ("text", "input_text", "image", "image_url", "tool_use", "thinking")


def _turns_of_message(message: Json, role: str, tools: ToolNames) -> list[Turn]:
    if isinstance(message, list):
        message = {"role": message[0], "content": message[1]}
    if gemini_content.is_content(message):
        return gemini_content.turns_of(message, tools, known_role(message.get("role")) or role)
    if langchain.is_message(message):
        return langchain.turns_of(message, tools)
    if openai_chat.is_item(message):
        return openai_chat.turns_of(message, tools)
    if "toolName" in message and "role" not in message:
        return [Turn("assistant", blocks.call_text(message, tools), message)]

    content = as_object(message.get("content"))
    if message.get("role") == "tool" and (content.get("type") == "function" or "input_schema" in content):
        return []  # LangChain's handler lists the tools' definitions among the messages.
    if _are_calls(message.get("content")):  # Koog logs a model's calls as the content of a tool's message.
        message = message | {"role": "assistant", "content": None, "tool_calls": message["content"]}
    stated = message.get("role", role)
    if isinstance(stated, list | dict):
        raise ValueError("the 'role' of a message in it is not a name")
    fields = {"role": known_role(stated) or ("tool" if "tool_call_id" in message else "system")}
    calls = first_of(message, "tool_calls", "toolCalls") or as_object(message.get("additional_kwargs")).get(
        "tool_calls"
    )
    if calls:
        return openai_chat.turns_of(message | fields | {"tool_calls": as_list(parse_embedded(calls))}, tools)
    return openai_chat.turns_of(message | fields, tools)


def _are_calls(content: Json) -> bool:
    functions = [as_object(as_object(item).get("function")) for item in as_list(content)]
    return bool(functions) and all(function.keys() >= {"name", "arguments"} for function in functions)


def _turns_in_wrapper(wrapper: JsonObject, role: str, tools: ToolNames, depth: int) -> list[Turn] | None:
    for key in _KEYS[role].split():
        value = decode(wrapper.get(key))
        if key in _ALTERNATIVES:
            value = as_list(value)[:1]
        if turns := turns_in(value, role, tools, depth + 1):
            return _system_prompt(wrapper) + turns if role == "user" else turns
    is_empty = all(value in (None, "", [], {}) for value in wrapper.values())
    return [] if is_empty else None


def _system_prompt(request: JsonObject) -> list[Turn]:
    fields = gemini_content.fields_of(request) | gemini_content.fields_of(request.get("config"))
    if prompt := fields.get("systemInstruction"):
        return [Turn("system", gemini_content.text_of(prompt), {"system": prompt})]
    if prompt := first_of(fields, "system", "instructions"):
        return [Turn("system", blocks.text_of(prompt), {"system": prompt})]
    return []


def result_text(output: Json) -> str:
    """Return a tool's decoded output as text. LangChain wraps it in a message."""
    if langchain.is_message(output):
        return blocks.join_lines([turn.text for turn in langchain.turns_of(output, {})])
    return blocks.result_text(output)
