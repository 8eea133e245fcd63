"""Split a message into turns as the release of storage format 1 did, mistakes and all.

That release named a chat for the roles and texts of its turns, and such a name may be all that a deletion has left of
it. So nothing here may be mended: blocks.py is where a message is read rightly. A turn's original is its whole message.
"""

from collections.abc import Sequence

from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    as_list,
    as_object,
    first_of,
    one_or_many,
    role_of,
    with_lower_keys,
)
from sourcekeep.ledger.importers.json_values import parse_embedded, to_json
from sourcekeep.ledger.importers.messages import injected
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn, block_kind, is_surely_block, join_lines

_TEXTS = ("text", "input_text", "output_text", "refusal", "voice_note")
_SILENT = ("thinking", "reasoning", "reasoning_content", "token_budget", "fallback", "cache_point")
_CALLS = ("tool_use", "tool_call", "function_call")
_RESULTS = ("tool_result", "tool_call_response", "tool_return", "function_response", "function_call_output")


def of_openai(message: JsonObject, tools: ToolNames) -> list[Turn]:
    """Return the turns of a message of OpenAI's or Anthropic's, or of an item of the Responses API."""
    kind = "" if "role" in message else str(message.get("type"))
    if kind.endswith("_call"):
        name = message.get("name") or kind.removesuffix("_call")
        arguments = first_of(message, "arguments", "input", "action", "revised_prompt")
        return [Turn("assistant", _call_text({"name": name, "arguments": arguments}), message)]
    if kind.endswith("_output"):
        return [Turn("tool", _text_of(first_of(message, "output", "tools")), message)]

    fields = with_lower_keys(message)
    contents = (value for key, value in message.items() if value and key.strip().lower() in ("content", "parts"))
    content = next(contents, message.get("content"))
    calls = [_text_of(fields.get("refusal")), *_call_texts(fields)]
    return _split(message, role_of(fields.get("role")), content, calls)


def of_langchain(message: JsonObject, tools: ToolNames) -> list[Turn]:
    """Return the turns of a message of LangChain's."""
    kind = message.get("type")
    if kind == "constructor":
        kind = message["id"][-1]
    kind = str(kind).strip().lower().removesuffix("chunk").removesuffix("message")
    if kind == "remove":
        return []
    fields = as_object(message.get("data")) or as_object(message.get("kwargs")) or message
    extra = as_object(fields.get("additional_kwargs"))
    role = role_of(fields.get("role") if kind in ("chat", "generic") else kind)
    if extra.get("lc_source") == "summarization":
        role = "system"

    if parsed := as_list(fields.get("tool_calls")) + as_list(fields.get("invalid_tool_calls")):
        in_blocks = {as_object(block).get("id") for block in as_list(fields.get("content"))} - {None}
        calls = [_call_text(call) for call in parsed if call.get("id") not in in_blocks]
    else:
        calls = _call_texts(extra)
    return _split(message, role, fields.get("content"), calls)


def of_sharegpt(message: JsonObject, tools: ToolNames) -> list[Turn]:
    """Return the turns of any other message that has a speaker and a text."""
    fields = with_lower_keys(message)
    speaker = first_of(fields, "from", "role", "speaker", "sender", "author")
    keys = [key for key in ("value", "text", "content", "utterance", "message") if key in fields]
    if not keys:
        return []
    content = fields[keys[0]]
    if speaker in ("function_call", "tool_call"):
        calls = one_or_many(parse_embedded(content))
        texts = [_call_text(call) if isinstance(call, dict) else _text_of(call) for call in calls]
        return [Turn("assistant", "\n".join(texts), message)]
    if keys[0] == "utterance" and speaker == "SYSTEM":
        speaker = "assistant"
    return _split(message, role_of(speaker), content, calls=())


def _split(message: JsonObject, role: str, content: Json, calls: Sequence[str]) -> list[Turn]:
    """Return a turn for the author's words and calls, and one for each result and each piece of injected text."""
    texts = []
    call_texts = []
    split_off = []
    blocks = _list_blocks(content, role)
    for part, block in enumerate(blocks, 1):
        kind = block_kind(block)
        if kind.endswith(_RESULTS):
            result = as_object(first_of(block, "toolResult", "functionResponse")) or block
            text = _text_of(first_of(result, "content", "response", "result", "output", "text"))
            split_off.append(Turn("tool", text, message, part=part))
        elif "injected" in kind:
            text = _text_of(first_of(block, "text", "prompt", "content"))
            split_off.append(Turn("system", text, message, part=part))
        elif role == "user" and kind in _TEXTS:
            typed, added = injected.separate(_block_text(block), opening_tag=injected.FORMER_OPENING)
            texts.append(typed)
            if added:
                split_off.append(Turn("system", added, message, part=part))
        elif kind.endswith(_CALLS):
            call_texts.append(_block_text(block))
        elif not kind.endswith(_SILENT):
            texts.append(_block_text(block))

    own = Turn(role, join_lines([*texts, *call_texts, *calls]), message)
    if not split_off:
        is_only_thinking = blocks and not (own.text or texts)
        return [] if is_only_thinking else [own]
    if not own.text.strip():
        return split_off
    if role == "assistant":
        return [own, *split_off]
    return [*split_off, own]


def _list_blocks(content: Json, role: str) -> list[Json]:
    if content in (None, "", []):
        return []
    if isinstance(content, str):
        return [content]
    blocks = one_or_many(content)
    are_blocks = all(map(is_surely_block, blocks)) if role == "tool" else any(map(block_kind, blocks))
    if are_blocks:
        return blocks
    return [to_json(content).decode()]


def _text_of(content: Json) -> str:
    spoken = [block for block in _list_blocks(content, "tool") if not block_kind(block).endswith(_SILENT)]
    return join_lines([_block_text(block) for block in spoken])


def _block_text(block: Json) -> str:
    if block is None or isinstance(block, str):
        return block or ""
    kind = block_kind(block)
    if not kind:
        return to_json(block).decode()
    if kind.endswith(_CALLS):
        return _call_text(block)
    if kind not in _TEXTS:
        return f"[{kind}]"
    text = first_of(block, "text", "content", "refusal", "value")
    if isinstance(text, dict):
        text = text.get("value")
    return "" if text is None else str(text)


def _call_texts(fields: JsonObject) -> list[str]:
    calls = list(fields.get("tool_calls") or [])
    if fields.get("function_call"):
        calls.append(fields["function_call"])
    return [_call_text(call) for call in calls]


def _call_text(call: JsonObject) -> str:
    function = as_object(first_of(call, "function", "custom", "toolUse", "functionCall")) or call
    name = first_of(function, "name", "toolName", "tool_name") or "tool"
    arguments = first_of(function, "arguments", "input", "args")
    if not isinstance(arguments, str):
        arguments = to_json(arguments or {}).decode()
    return f"{name}({arguments})"
