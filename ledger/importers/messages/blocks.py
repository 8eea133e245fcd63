"""Turn one message into events, by the rule that all formats share.

Its text and its tool calls are one event. Each tool result in it is another, as is each piece of injected text.
Thinking is never text. Where a message is split, each event's original keeps only its own blocks.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object, first_of, one_or_many, without
from sourcekeep.ledger.importers.json_values import to_json
from sourcekeep.ledger.importers.messages import injected

_TEXTS = ("text", "input_text", "output_text", "refusal", "voice_note", "error_text")
_SILENT = ("thinking", "reasoning", "reasoning_content", "token_budget", "fallback", "cache_point")
_CALLS = ("tool_use", "tool_call", "toolcall", "function_call")
_RESULTS = ("tool_result", "tool_call_response", "tool_return", "function_response", "function_call_output")
_TEXT_KEYS = ("text", "content", "refusal", "value")
_BESIDE_TEXT = ("citations", "annotations", "logprobs")
_ARGUMENT_KEYS = ("arguments", "input", "args")
_RESULT_KEYS = ("content", "response", "result", "output", "text")
_IDENTIFYING = ("id", "uuid", "type", "role", "sender", "created_at", "timestamp", "time")
# Bedrock and Gemini give a block no type, and name its one field for its kind.
_UNTYPED = {
    "text": "text",
    "image": "image",
    "document": "document",
    "reasoningContent": "reasoning",
    "toolUse": "tool_use",
    "functionCall": "tool_use",
    "toolResult": "tool_result",
    "functionResponse": "tool_result",
}

ToolNames = dict[str, str]  # the names of the tools called so far, by call id


@dataclass(slots=True)
class Turn:
    """A message, or a part that was split off one. It becomes one event."""

    role: str
    text: str
    original: Json
    name: str | None = None
    part: int = 0  # 0 for the message itself; otherwise the place of the block that was split off it


def split(
    message: JsonObject, role: str, tools: ToolNames, key: str = "content", calls: Sequence[str] = ()
) -> list[Turn]:
    """Return the turns of a message whose blocks are under `key`. `calls` are the texts of those outside its blocks."""
    authored: list[Json] = []
    split_off: list[Turn] = []
    for part, block in enumerate(_list_blocks(message.get(key), role), 1):
        kept, turn = _divide(block, role, tools)
        authored += kept
        if turn:
            turn.part = part
            split_off.append(turn)

    texts = []
    call_texts = []
    for block in authored:
        kind = block_kind(block)
        if kind.endswith(_CALLS):
            call_texts.append(_block_text(block, tools))
        elif not kind.endswith(_SILENT):
            texts.append(_block_text(block, tools))
    text = join_lines([*texts, *call_texts, *calls])

    if not split_off:
        is_only_thinking = authored and not (text or texts or call_texts)
        if is_only_thinking:
            return []
        return [Turn(role, text, message)]

    if len(split_off) == 1 and not text:
        split_off[0].original = message
        return split_off
    identity = {field: message[field] for field in _IDENTIFYING if field in message}
    for turn in split_off:
        turn.original = identity | {key: [turn.original]}
    if not text.strip():
        return split_off
    main = Turn(role, text, without(message, "text") | {key: authored})
    if role == "assistant":
        return [main, *split_off]
    return [*split_off, main]


def split_in_steps(message: JsonObject, role: str, tools: ToolNames) -> list[Turn]:
    """Return the turns of a reply that holds its tools' results. Words that follow a result begin another turn."""
    content = message.get("content")
    if role != "assistant" or not isinstance(content, list):
        return split(message, role, tools)
    starts = [0]
    has_result = False
    for position, kind in enumerate(map(block_kind, content)):
        if has_result and kind in _TEXTS:
            starts.append(position)
            has_result = False
        has_result = has_result or kind.endswith(_RESULTS)

    identity = {field: message[field] for field in _IDENTIFYING if field in message}
    turns = []
    for start, end in pairwise([*starts, len(content)]):
        envelope = identity if start else message
        for turn in split(envelope | {"content": content[start:end]}, role, tools):
            if start:  # It is numbered for its first block, so that the ids hold as the reply grows.
                turn.part = start + (turn.part or 1)
            turns.append(turn)
    return turns


def text_of(content: Json) -> str:
    """Return all of some content as one text. This is for what is never split, such as a tool's result."""
    blocks = [block for block in _list_blocks(content, "tool") if not block_kind(block).endswith(_SILENT)]
    return join_lines([_block_text(block, {}) for block in blocks])


def result_text(result: Json) -> str:
    """Return a tool's own value as text. An object with a field called 'text' among others is data, and no block."""
    if isinstance(result, dict) and "type" not in result and len(result) > 1:
        return to_json(result).decode()
    return text_of(result)


def join_lines(texts: Sequence[str]) -> str:
    """Return the texts that are not empty, one under the other."""
    return "\n".join(filter(None, texts))


def call_text(call: JsonObject, tools: ToolNames) -> str:
    """Return a tool call as `name(arguments)`, and note its name in `tools` for the result that follows."""
    function = as_object(first_of(call, "function", "custom", "toolUse", "functionCall")) or call
    stated_name = first_of(function, "name", "toolName", "tool_name")
    name = str(stated_name or "tool")
    call_id = first_of(call, "call_id", "id", "toolCallId") or function.get("toolUseId")
    if call_id is not None:
        tools[str(call_id)] = name
    arguments = first_of(function, *_ARGUMENT_KEYS)
    if arguments is None or not stated_name:
        unknown = unknown_fields.data_in(function, "response", "result", "resultDisplay", "output")
        if unknown.keys() - _ARGUMENT_KEYS:
            arguments = unknown
    if not isinstance(arguments, str):
        arguments = to_json(arguments or {}).decode()
    return f"{name}({arguments})"


def result_in(fields: JsonObject, keys: Sequence[str] = _RESULT_KEYS) -> Json:
    """Return a tool's result. If none of its usual keys is there, that is whatever else stands beside the call."""
    if fields.keys().isdisjoint(keys):
        unknown = unknown_fields.data_in(fields, *_ARGUMENT_KEYS)
        return to_json(unknown).decode() if unknown else None
    return first_of(fields, *keys)


def injected_text(text: Json) -> JsonObject:
    """Return a block for text that is not its message's author's. `split` gives it the role 'system'."""
    return {"type": "injected", "text": text}


def attachment(text: Json) -> JsonObject:
    """Return a block for the text of an attached document. `split` gives it the role 'tool'."""
    return {"type": "tool_result", "name": "attachment", "content": text}


def _list_blocks(content: Json, role: str) -> list[Json]:
    """Return content as a list of blocks. Content that is data, and not blocks, becomes one text of JSON."""
    if content in (None, "", [], [None]):
        return []
    if isinstance(content, str):
        return [content]
    blocks = one_or_many(content)
    if role == "tool":
        # A tool's result may be data whose objects happen to have a type.
        if all(map(is_surely_block, blocks)):
            return blocks
    elif any(map(block_kind, blocks)):
        return blocks
    return [to_json(content).decode()]


def is_surely_block(block: Json) -> bool:
    """Return whether a value is a block, and not data that happens to have a type."""
    kind = block_kind(block)
    if not kind:
        return False
    if kind.endswith(_TEXTS) or kind.endswith(_RESULTS):
        return True
    return any(block.get(key) for key in (kind, "source", "image_url"))


def block_kind(block: Json) -> str:
    """Return a block's type in one spelling, or an empty text if it has none."""
    if isinstance(block, str):
        return "text"
    if not isinstance(block, dict):
        return ""
    kind = block.get("type")
    if isinstance(kind, str):
        return kind.strip().lower().replace("-", "_")
    if block.get("thought") is True:
        return "thinking"
    for key in block:
        if key in _UNTYPED:
            return _UNTYPED[key]
    return ""


def _divide(block: Json, role: str, tools: ToolNames) -> tuple[list[Json], Turn | None]:
    """Return what of a block belongs to the message's author, and a turn for what does not."""
    kind = block_kind(block)
    if kind.endswith(_RESULTS):
        return [], _tool_result(block, tools)
    if "injected" in kind:
        text = text_of(first_of(block, "text", "prompt", "content"))
        return [], Turn("system", text, block)
    if role == "user" and kind in _TEXTS:
        typed, added = injected.separate(_block_text(block, tools))
        if added and typed:
            return [_text_block(typed)], Turn("system", added, _text_block(added))
        if added:
            return [], Turn("system", added, block)
    return [block], None


def _tool_result(block: JsonObject, tools: ToolNames) -> Turn:
    result = as_object(first_of(block, "toolResult", "functionResponse")) or block
    call_id = first_of(result, "tool_use_id", "tool_call_id", "toolUseId", "toolCallId", "call_id", "id")
    name = first_of(result, "name", "toolName") or tools.get(str(call_id))
    if not isinstance(name, str):
        name = None
    text = text_of(result_in(result))
    return Turn("tool", text, block, name)


def _text_block(text: str) -> JsonObject:
    return {"type": "text", "text": text}


def _block_text(block: Json, tools: ToolNames) -> str:
    if block is None:
        return ""
    if isinstance(block, str):
        return block
    kind = block_kind(block)
    if not kind:
        return to_json(block).decode()
    if kind.endswith(_CALLS):
        return call_text(block, tools)
    if kind not in _TEXTS:
        return f"[{kind}]"
    text = first_of(block, *_TEXT_KEYS)
    if text is None and block.keys().isdisjoint(_TEXT_KEYS) and unknown_fields.data_in(block, *_BESIDE_TEXT):
        return to_json(block).decode()  # misreads.py lets only a tool's result stay so.
    if isinstance(text, dict):
        text = text.get("value", text or None)
    if text is None:
        return ""
    if isinstance(text, list | dict):
        return to_json(text).decode()
    return str(text)
