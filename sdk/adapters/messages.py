"""Read who said what from a chat message or a Responses item. Only the role user or human is the person."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sourcekeep.capture.capture import Capture

Json = Mapping[str, Any]  # a message or a part of one, as another library shaped it

_ROLES = {
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "model": "assistant",
    "tool": "tool",
    "function": "tool",
}
_CALL_TYPES = ("function_call", "custom_tool_call", "tool_use")
_TEXT_TYPES = (None, "text", "input_text", "output_text", "refusal")
_UNSPOKEN_TYPES = ("reasoning", "compaction", "item_reference", "mcp_list_tools", "image_generation_call")


class Turn(NamedTuple):
    """What one speaker said in a message. It becomes one event."""

    role: str
    text: str
    name: str | None = None


def role_of(name: object) -> str:
    """Return our role for another library's. An unknown one is `system`."""
    return _ROLES.get(str(name).lower(), "system")


def record(capture: Capture, message: Any, *, subject: str, history: str, message_id: str | None = None) -> list[str]:
    """Record an event for each speaker in the message, and return the ids of those that reached the spool.

    With a `message_id`, the first event has that id, and the others have it with `#1`, `#2` and so on.
    """
    event_ids = []
    for number, turn in enumerate(turns_with_text(message)):
        turn_id = message_id
        if message_id and number > 0:
            turn_id = f"{message_id}#{number}"
        event_id = capture.record(
            turn.text,
            subject=subject,
            history=history,
            role=turn.role,
            name=turn.name,
            id=turn_id,
        )
        if event_id:
            event_ids.append(event_id)
    return event_ids


def amendment_turns(message: Any) -> list[tuple[str, str, str | None]]:
    """Return the turns that `record` records, as the plain tuples that an amendment needs to be written as JSON."""
    return [(turn.role, turn.text, turn.name) for turn in turns_with_text(message)]


def turns(message: Any) -> Iterator[Turn]:
    """Yield the turns of a message, which is a string, a mapping or a pydantic model. Some may have no text."""
    if isinstance(message, str):
        message = {"role": "user", "content": message}
    elif not isinstance(message, Mapping):
        message = message.model_dump()

    if message.get("role"):
        yield from _chat_turns(message)
    elif message.get("type") in _CALL_TYPES:
        yield Turn("assistant", _call_text(message))
    elif "output" in message:
        yield Turn("tool", _output_text(message["output"]), message.get("name"))
    elif message.get("type") not in _UNSPOKEN_TYPES:
        yield Turn("tool", _to_json(message))  # This is a hosted tool's call, with its results.


def turns_with_text(message: Any) -> list[Turn]:
    """Return the turns of a message that become events."""
    return [turn for turn in turns(message) if turn.text.strip()]


def _chat_turns(message: Json) -> Iterator[Turn]:
    content = message.get("content")
    blocks = [block for block in _as_list(content) if isinstance(block, Mapping)]

    # Anthropic's format returns tools' results inside the user's message.
    for block in blocks:
        if str(block.get("type")).endswith("tool_result"):
            yield Turn("tool", _content_text(block.get("content")))

    calls = message.get("tool_calls")
    if not calls:
        calls = [block for block in blocks if block.get("type") in _CALL_TYPES]
    lines = [_call_text(call) for call in calls]
    if text := _content_text(content) or message.get("refusal"):
        lines.insert(0, text)
    yield Turn(role_of(message["role"]), "\n".join(lines), message.get("name"))


def _content_text(content: Any) -> str:
    """Return the text of one block or a list of them. Images, audio, files and reasoning are left out."""
    texts = [_block_text(block) for block in _as_list(content)]
    return "\n".join(text for text in texts if text)


def _block_text(block: Any) -> str:
    if block is None:
        return ""
    if not isinstance(block, Mapping):
        return str(block)
    if block.get("type") not in _TEXT_TYPES:
        return ""
    if text := block.get("text") or block.get("refusal"):
        return str(text)
    if "type" in block:
        return ""
    return _to_json(block)  # It is no content block, but data such as a tool's result.


def _call_text(call: Json) -> str:
    """Return a tool call as `name(arguments)`."""
    function = call.get("function") or call
    return f"{function.get('name')}({_arguments_text(function)})"


def _arguments_text(function: Json) -> str:
    for key in ("arguments", "args", "input"):
        if key not in function:
            continue
        arguments = function[key]
        if isinstance(arguments, str):
            return arguments
        return _to_json(arguments)
    return ""


def _output_text(output: Any) -> str:
    """Return a tool's output as text. A mapping is data, unless it is a screenshot."""
    if isinstance(output, Mapping) and output.get("type") != "computer_screenshot":
        return _to_json(output)
    return _content_text(output)


def _as_list(content: Any) -> list[Any]:
    if isinstance(content, list | tuple):
        return list(content)
    return [content]


def _to_json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
