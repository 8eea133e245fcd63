"""Read who said what from a chat message or a Responses item. Only the role user or human is the person."""

import json
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from sourcekeep.capture.capture import Capture

_ROLES = {
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "ai", "model"), "assistant"),
    **dict.fromkeys(("tool", "function"), "tool"),
}
_CALLS = ("function_call", "custom_tool_call", "tool_use")
_UNSPOKEN = ("reasoning", "compaction", "item_reference", "mcp_list_tools", "image_generation_call")


class Turn(NamedTuple):
    role: str
    text: str
    name: str | None = None


def role_of(name: object) -> str:
    return _ROLES.get(str(name).lower(), "system")


def record(capture: Capture, message: Any, subject: str, history: str, id: str | None = None) -> list[str]:
    """Gives the ids of the events: one for each speaker in the message."""
    ids = (
        capture.record(
            turn.text,
            subject=subject,
            history=history,
            role=turn.role,
            name=turn.name,
            id=f"{id}#{number}" if id and number else id,
        )
        for number, turn in enumerate(spoken(message))
    )
    return list(filter(None, ids))


def spoken(message: Any) -> list[Turn]:
    """The turns that are recorded."""
    return [turn for turn in turns(message) if turn.text.strip()]


def turns(message: Any) -> Iterator[Turn]:
    if isinstance(message, str):
        message = {"role": "user", "content": message}
    elif not isinstance(message, Mapping):
        message = message.model_dump()
    if message.get("role"):
        yield from _spoken(message)
    elif message.get("type") in _CALLS:
        yield Turn("assistant", _call(message))
    elif "output" in message:
        output = message["output"]
        yield Turn("tool", _text(output) if _is_content(output) else _json(output), message.get("name"))
    elif message.get("type") not in _UNSPOKEN:
        yield Turn("tool", _json(message))  # a hosted tool's call, with its results


def _spoken(message: Mapping[str, Any]) -> Iterator[Turn]:
    content = message.get("content")
    blocks = [each for each in _listed(content) if isinstance(each, Mapping)]
    # Anthropic's format returns tools' results inside the user's message.
    for block in blocks:
        if str(block.get("type")).endswith("tool_result"):
            yield Turn("tool", _text(block.get("content")))
    calls = message.get("tool_calls") or [block for block in blocks if block.get("type") in _CALLS]
    said = [_text(content) or message.get("refusal") or "", *map(_call, calls)]
    yield Turn(role_of(message["role"]), "\n".join(filter(None, said)), message.get("name"))


def _text(content: Any) -> str:
    """Images, audio, files and reasoning are left out."""
    return "\n".join(filter(None, map(_block_text, _listed(content))))


def _block_text(block: Any) -> str:
    if not isinstance(block, Mapping):
        return "" if block is None else str(block)
    if block.get("type") in (None, "text", "input_text", "output_text", "refusal"):
        return str(block.get("text") or block.get("refusal") or ("" if "type" in block else _json(block)))
    return ""


def _call(call: Mapping[str, Any]) -> str:
    call = call.get("function") or call
    arguments = next((call[key] for key in ("arguments", "args", "input") if key in call), "")
    return f"{call.get('name')}({arguments if isinstance(arguments, str) else _json(arguments)})"


def _is_content(output: Any) -> bool:
    return not isinstance(output, Mapping) or output.get("type") == "computer_screenshot"


def _listed(content: Any) -> list[Any]:
    return list(content) if isinstance(content, list | tuple) else [content]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
