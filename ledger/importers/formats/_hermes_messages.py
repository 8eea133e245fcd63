"""Turn the messages of Hermes Agent into events. They are OpenAI's, with notes of its own in the person's role."""

import re

from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import JsonObject, without
from sourcekeep.ledger.importers.formats import openai_chat
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn

BOOKKEEPING = "session_meta"  # the role of an entry that lists the tools

_NOT_TYPED = (
    "[IMPORTANT: Background process",
    "[IMPORTANT: You are running as a scheduled",
    "[IMPORTANT: MCP servers",
    "[IMPORTANT: The user has invoked",
    "[SYSTEM: ",
    "[System: ",
    "[ASYNC DELEGATION",
    "[Your active task list was preserved",
    "[Planning state preserved",
    "Review the conversation above and update the skill library",
    "Review the conversation above and consider saving to memory",
    "You've reached the maximum number of tool-calling iterations",
)
# These may stand before the person's words, in the same message.
_NOTE = re.compile(
    r"""\s*(?:
        \[(?:CONTEXT\ COMPACTION|CONTEXT\ SUMMARY\]|PRIOR\ CONTEXT).*?(?:---\ END\ OF\ CONTEXT\ SUMMARY[^\n]*|\Z)
        | \[(?:System\ note:|Note:\ model\ was|Replying\ to:|The\ user\ sent\ an\ image).*?(?:\](?=\n\n)|\Z)
    )""",
    re.VERBOSE | re.DOTALL,
)
_SKILL_REQUEST = re.compile(r"The user has provided the following instruction alongside the skill invocation: ")
_UNTYPED_KINDS = ("hidden", "internal_notification", "async_delegation_complete", "model_switch", "auto_continue")


def turns_of(message: JsonObject, tools: ToolNames) -> list[Turn]:
    """Return the turns of one message. What Hermes has put in the person's place is the system's."""
    if message.get("role") == BOOKKEEPING:
        return []
    if message.get("role") == "assistant":
        unknown_fields.require_no_marks(message, "content", "function_call", marks=["function"], expected="tool_calls")
    turns = []
    for turn in openai_chat.turns_of(message, tools):
        if turn.role in ("user", "assistant") and not turn.part:
            turns += _separate(turn)
        else:
            turns.append(turn)
    return turns


def _separate(turn: Turn) -> list[Turn]:
    text = turn.text
    end_of_notes = 0
    while note := _NOTE.match(text, end_of_notes):
        end_of_notes = note.end()
    is_flagged = turn.original.get("display_kind") in _UNTYPED_KINDS
    if turn.role == "user" and (is_flagged or text[end_of_notes:].lstrip().startswith(_NOT_TYPED)):
        request = _SKILL_REQUEST.search(text)
        end_of_notes = request.end() if request else len(text)
    if not end_of_notes:
        return [turn]

    added = text[:end_of_notes].strip()
    typed = text[end_of_notes:].strip()
    if not typed:
        return [Turn("system", text, turn.original)]
    envelope = without(turn.original, "content", "api_content")
    identity = {key: envelope[key] for key in ("id", "role", "timestamp") if key in envelope}
    return [
        Turn("system", added, identity | {"content": added}, part=1),
        Turn(turn.role, typed, envelope | {"content": typed}, turn.name),
    ]
