"""Turn the messages of a Gemini CLI session into events.

A message is written again whenever it changes, and gains its tool calls late. So that an import of the growing file
never contradicts an earlier one, each call and each result is an event of its own. A result is written both under its
call and as a message from the user, and is recorded once.
"""

from typing import NamedTuple

from sourcekeep.ledger.importers import unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, known_role, name_of, without
from sourcekeep.ledger.importers.messages import blocks, gemini_content, gemini_injected
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn

_NUDGE = "Please continue."  # The program sends this when it finds that the model stopped too soon.
_RESULT_AS_TEXT = "[Function Response: "  # how early versions wrote a result


class Call(NamedTuple):
    """A tool call, and its result if it has one yet."""

    request: Turn
    result: Turn | None


class Splitter:
    """Splits the messages of one session, and remembers the calls and results that it has seen."""

    def __init__(self, *, is_sub_agent: bool):
        self._is_sub_agent = is_sub_agent
        self._tools: ToolNames = {}
        self._call_texts: set[int] = set()  # as hashes
        self._answered: set[str] = set()  # the ids of the calls that were listed with their results
        self._loose_results: set[int] = set()  # hashes of the results that were recorded from messages

    def turns_of(self, message: JsonObject) -> list[Turn]:
        """Return the turns of a message's content, less the calls and results that were seen before."""
        parts = gemini_content.list_parts(message.get("content"))
        has_results = any("functionResponse" in as_object(part) for part in parts)
        content = {"parts": self._without_repeats(parts)}
        role = self._role_of(message, parts, has_results=has_results)
        if role == "user":
            typed = gemini_content.text_of(message.get("displayContent"))
            turns = gemini_content.turns_of_prompt(content, typed, self._tools)
        else:
            turns = gemini_content.turns_of(content, self._tools, role)

        envelope = without(message, "content", "displayContent", "toolCalls")
        for turn in turns:
            turn.original = envelope | {"content": turn.original["parts"]}
        return turns

    def calls_of(self, message: JsonObject) -> list[Call]:
        """Return the calls that are listed beside a message's content."""
        envelope = {key: message[key] for key in ("id", "timestamp", "type", "model") if key in message}
        calls = []
        for call in as_list(message.get("toolCalls")):
            text = blocks.call_text(call, self._tools)
            self._call_texts.add(hash(text))
            request = Turn("assistant", text, envelope | {"toolCalls": [without(call, "result", "resultDisplay")]})
            result = self._result_of(call)
            if result:
                result.original = envelope | {"toolCalls": [result.original]}
            calls.append(Call(request, result))
        return calls

    def _result_of(self, call: JsonObject) -> Turn | None:
        call_id = call.get("id")
        parts = gemini_content.list_parts(call.get("result"))
        # The program may write the results of all the calls of a turn under each of them.
        own_parts = [part for part in parts if _answered_call(part) in (None, call_id)] or parts
        if not own_parts:
            unknown_fields.require_no_words(call, "args", "resultDisplay", "confirmationDetails", expected="result")
            self._answered.discard(str(call_id))
            return None
        if _hash_result(call_id, own_parts[0]) in self._loose_results:
            return None
        self._answered.add(str(call_id))
        original = {key: call[key] for key in ("id", "name", "status") if key in call} | {"result": own_parts}
        return Turn("tool", gemini_content.text_of(own_parts), original, name_of(call.get("name"), "name"))

    def _without_repeats(self, parts: list[Json]) -> list[Json]:
        """Leave out the calls and results that are known, and the files that were sent along with such a result."""
        new_parts = []
        follows_repeat = False
        for part in parts:
            fields = as_object(part)
            if "functionCall" in fields:
                call_hash = hash(blocks.call_text(fields, self._tools))
                is_repeat = call_hash in self._call_texts
                self._call_texts.add(call_hash)
            elif "functionResponse" in fields:
                call_id = _answered_call(part)
                result_hash = _hash_result(call_id, part)
                is_repeat = call_id in self._answered or result_hash in self._loose_results
                follows_repeat = is_repeat and gemini_content.announces_files(part)
                if not is_repeat:
                    self._loose_results.add(result_hash)
            else:
                is_repeat = follows_repeat
            if not is_repeat:
                new_parts.append(part)
        return new_parts

    def _role_of(self, message: JsonObject, parts: list[Json], *, has_results: bool) -> str:
        if message.get("type") == "qwen":  # Early versions of Qwen Code wrote the same files.
            return "assistant"
        role = known_role(message.get("type"))
        if role != "user":
            return role or "system"
        text = gemini_content.text_of(parts)
        if text.startswith(_RESULT_AS_TEXT):
            return "tool"
        if self._is_sub_agent or text == _NUDGE:
            return "system"
        if has_results and not gemini_injected.is_interjection(text):
            return "system"
        return "user"


def hash_words(turns: list[Turn]) -> int | None:
    """Return a hash of what the person or the model said in a message, whatever its spacing and its calls, or None."""
    for turn in turns:
        if turn.role in ("user", "assistant"):
            parts = [part for part in turn.original["content"] if "functionCall" not in as_object(part)]
            words = "".join(gemini_content.text_of(parts).split())
            return hash((turn.role, words)) if words else None
    return None


def _answered_call(part: Json) -> Json:
    """Return the id of the call that a part is the result of, or None."""
    return as_object(as_object(part).get("functionResponse")).get("id")


def _hash_result(call_id: Json, part: Json) -> int:
    return hash((str(call_id), gemini_content.text_of([part])))
