"""Turn a UI message of the Vercel AI SDK into events.

One such message holds all the steps of a reply, and a tool's part holds both the call and its result. Each step is an
event, by the rule of `blocks.py`, and is followed by its results.
"""

from sourcekeep.ledger.importers import json_leaves, unknown_fields
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, role_of, without
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import ToolNames, Turn

_STEP_START = "step-start"
_RESULT_KEYS = ("output", "result", "errorText")
_ANSWERED = ("output-available", "output-error", "result")  # the states of a call that has its result
_REPEATING_KEYS = ("parts", "content", "toolInvocations", "reasoning")  # Version 4 repeats its parts in the last three.
_IDENTIFYING = ("id", "role", "createdAt")

_NumberedPart = tuple[int, Json]


def has_own_parts(message: JsonObject) -> bool:
    """Return whether a message has parts that only this SDK writes. One that is all text reads as any other does."""
    if as_list(message.get("toolInvocations")):
        return True
    parts = map(as_object, as_list(message.get("parts")))
    return any(part.get("type") == _STEP_START or _invocation_in(part) or _is_data(part) for part in parts)


def turns_of(message: JsonObject, tools: ToolNames) -> list[Turn]:
    """Return the turns of a message. Each is numbered for its part, so that the ids hold as the message grows."""
    role = role_of(message.get("role"))
    identity = {key: message[key] for key in _IDENTIFYING if key in message}
    turns: list[Turn] = []
    for step in _steps_of(_parts_of(message)):
        envelope = identity if turns else without(message, *_REPEATING_KEYS)
        authored = [_without_result(part) for _, part in step if not _is_data(as_object(part))]
        texts = [turn.text for turn in blocks.split({"content": list(map(_to_block, authored))}, "assistant", tools)]
        if text := blocks.join_lines(texts):
            first_number, _ = step[0]
            turns.append(Turn(role, text, envelope | {"parts": authored}, part=first_number if turns else 0))
        for number, part in step:
            if result := _result_of(as_object(part), identity):
                result.part = number
                turns.append(result)
    return turns


def _parts_of(message: JsonObject) -> list[Json]:
    if parts := as_list(message.get("parts")):
        return parts
    calls = [{"type": "tool-invocation", "toolInvocation": call} for call in as_list(message.get("toolInvocations"))]
    return [{"type": "text", "text": blocks.text_of(message.get("content"))}, *calls]


def _steps_of(parts: list[Json]) -> list[list[_NumberedPart]]:
    steps: list[list[_NumberedPart]] = [[]]
    for number, part in enumerate(parts, 1):
        if as_object(part).get("type") == _STEP_START:
            steps.append([])
        steps[-1].append((number, part))
    return steps


def _is_data(part: JsonObject) -> bool:
    """Return whether a part is the application's own data, which it shows beside the reply."""
    return str(part.get("type")).startswith("data-") and "data" in part


def _invocation_in(part: JsonObject) -> JsonObject:
    """Return the fields of a tool's part, with the tool's name among them. There are none for any other part."""
    kind = str(part.get("type"))
    if kind == "tool-invocation" and "toolInvocation" in part:
        return as_object(part["toolInvocation"])
    if kind == "dynamic-tool":
        return part
    # The messages that are sent to a model have the parts 'tool-call' and 'tool-result', which have no state.
    if kind.startswith("tool-") and "state" in part:
        return part | {"toolName": kind.removeprefix("tool-")}
    return {}


def _without_result(part: Json) -> Json:
    invocation = _invocation_in(as_object(part))
    if not invocation:
        return part
    if "toolInvocation" in part:
        return part | {"toolInvocation": without(invocation, *_RESULT_KEYS)}
    return without(part, *_RESULT_KEYS, "approval")


def _to_block(part: Json) -> Json:
    fields = as_object(part)
    if invocation := _invocation_in(fields):
        arguments = first_of(invocation, "input", "args", "rawInput")
        if arguments is None:
            arguments = unknown_fields.data_in(invocation)
        return {"type": "tool_call", "toolName": invocation.get("toolName"), "input": arguments}
    kind = str(fields.get("type"))
    if kind == "tool-invocation":
        unknown_fields.require_field(fields, expected="toolInvocation")
    if kind == _STEP_START or kind.startswith("source"):  # A citation stays in the original record.
        return ""
    return part


def _result_of(part: JsonObject, identity: JsonObject) -> Turn | None:
    if _is_data(part):
        return Turn("tool", blocks.result_text(part["data"]), identity | {"parts": [part]}, part["type"])
    invocation = _invocation_in(part)
    result = first_of(invocation, *_RESULT_KEYS)
    if not json_leaves.labels_of(without(invocation, "input", "args")).isdisjoint(_ANSWERED):
        result = blocks.result_in(without(invocation, "rawInput"), _RESULT_KEYS)
    if invocation.get("state") == "output-denied":
        result = blocks.join_lines(["[denied]", blocks.text_of(as_object(invocation.get("approval")).get("reason"))])
    if result is None or invocation.get("preliminary"):
        return None
    own_fields = without(invocation, "input", "args", "rawInput")
    return Turn("tool", blocks.result_text(result), identity | {"parts": [own_fields]}, str(invocation.get("toolName")))
