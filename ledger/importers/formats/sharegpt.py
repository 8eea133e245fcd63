"""ShareGPT: lists of `from` and `value`, or of the other names that its users give those two."""

from sourcekeep.ledger.importers.fields import (
    Json,
    JsonObject,
    as_object,
    first_of,
    known_role,
    one_or_many,
    with_lower_keys,
)
from sourcekeep.ledger.importers.format_types import JsonFormat
from sourcekeep.ledger.importers.json_values import parse_embedded
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn
from sourcekeep.ledger.importers.messages.message_lists import Dialect

_SPEAKER_KEYS = ("from", "role", "speaker", "sender", "author")
_TEXT_KEYS = ("value", "text", "content", "utterance", "message")
_CALLERS = ("function_call", "tool_call")


def recognises(data: Json) -> bool:
    return any(map(role_of_speaker, _DIALECT.find_messages(data)))


def role_of_speaker(data: Json) -> str | None:
    """Return the role that a message's speaker stands for, or None if it has no known speaker."""
    speaker = first_of(with_lower_keys(as_object(data)), *_SPEAKER_KEYS)
    if speaker in _CALLERS:
        return "assistant"
    return known_role(speaker)


def is_message(data: Json) -> bool:
    """Return whether a value is an object with a speaker and a text."""
    fields = with_lower_keys(as_object(data))
    if "from" in fields and "value" in fields:
        return True
    has_text = any(key in fields for key in _TEXT_KEYS)
    return has_text and role_of_speaker(data) is not None


def _turns_of(message: JsonObject, tools: ToolNames) -> list[Turn]:
    speaker = first_of(with_lower_keys(message), *_SPEAKER_KEYS)
    key = _text_key(message)
    if speaker in _CALLERS:
        calls = one_or_many(parse_embedded(message[key]))
        text = "\n".join(_call_text(call, tools) for call in calls)
        return [Turn("assistant", text, message)]
    if key == "utterance" and speaker == "SYSTEM":  # In Schema-Guided Dialogue, SYSTEM is the assistant.
        speaker = "assistant"
    role = known_role(speaker)
    if role is None:
        raise ValueError("its speaker is not user, assistant, system or tool: read the file with --map and --role")
    return blocks.split(message, role, tools, key)


def _text_key(message: JsonObject) -> str:
    for wanted in _TEXT_KEYS:
        for key in message:
            if key.strip().lower() == wanted:
                return key
    raise ValueError("it has no text")


def _call_text(call: Json, tools: ToolNames) -> str:
    if isinstance(call, dict):
        return blocks.call_text(call, tools)
    return blocks.text_of(call)


_DIALECT = Dialect("sharegpt", is_message, _turns_of)
FORMAT = JsonFormat("sharegpt", precedence=130, recognises=recognises, read=_DIALECT.read)
