"""Read a span's messages, in any of the conventions, as OpenAI would write them."""

import io
from dataclasses import dataclass, field

from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, one_or_many, without
from sourcekeep.ledger.importers.json_values import Value, parse_embedded, read_values
from sourcekeep.ledger.importers.messages.otel_spans import Span, SpanEvent

_INPUT_KEYS = ("gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages", "ai.prompt.messages")
_OUTPUT_KEYS = ("gen_ai.output.messages", "gen_ai.completion", "llm.output_messages", "ai.response.text")
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_PREFIXES = ("message", "message_content", "tool_call")  # OpenInference puts these before each field.
_BLOCK_KEYS = frozenset({"type", "text", "toolUse", "toolResult"})
_STARTS_OF_MESSAGES = ("[{", "[\n", '{"messages"')


@dataclass
class SpanMessages:
    """What a model was given and what it answered, in one span."""

    inputs: list[JsonObject] = field(default_factory=list)
    outputs: list[JsonObject] = field(default_factory=list)
    cut: bool = False  # a length limit cut their JSON


def messages_of(span: Span) -> SpanMessages:
    """Return a span's messages. Those in its attributes take the place of those in its events."""
    messages = SpanMessages()
    attributes = span.attributes
    for event in span.events:
        if event.name in _EVENT_ROLES:
            messages.inputs.append(_to_openai(_body_of(event), _EVENT_ROLES[event.name]))
        elif event.name == "gen_ai.choice":
            messages.outputs.append(_read_choice(_body_of(event)))
        else:
            attributes = event.fields | attributes

    inputs, inputs_cut = _read_attribute(attributes, _INPUT_KEYS, default_role="user")
    outputs, outputs_cut = _read_attribute(attributes, _OUTPUT_KEYS, default_role="assistant")
    messages.inputs = inputs or messages.inputs
    messages.outputs = outputs or messages.outputs
    messages.cut = inputs_cut or outputs_cut
    if instructions := attributes.get("gen_ai.system_instructions"):
        messages.inputs.insert(0, {"role": "system", "content": parse_embedded(instructions)})
    return messages


def _body_of(event: SpanEvent) -> JsonObject:
    content = parse_embedded(event.fields.get("gen_ai.event.content"))
    return as_object(content) or event.fields


def _read_choice(body: JsonObject) -> JsonObject:
    message = parse_embedded(body.get("message", body))
    return _to_openai(as_object(message) or {"content": message}, "assistant")


def _read_attribute(attributes: JsonObject, keys: tuple[str, ...], default_role: str) -> tuple[list[JsonObject], bool]:
    """Return the messages under the first of these keys that has any, and whether some were cut short."""
    cut = False
    for key in keys:
        value = _unflatten(attributes, key) or parse_embedded(attributes.get(key))
        if isinstance(value, str) and value.lstrip().startswith(_STARTS_OF_MESSAGES):
            cut = True
            value = _whole_members(value)
        value = as_object(value).get("messages", value)
        if value:
            return [_to_openai(message, default_role) for message in one_or_many(value)], cut
    return [], cut


def _whole_members(text: str) -> list[Json]:
    """Return the members of a JSON array that stand before the place where it was cut."""
    values = read_values(io.BytesIO(text.encode()), "")
    return [value.data for value in values if isinstance(value, Value)]


def _unflatten(attributes: JsonObject, list_key: str) -> list[Json]:
    """Rebuild the list that was flattened into keys such as gen_ai.prompt.0.role."""
    prefix = f"{list_key}."
    tree: JsonObject = {}
    for key, value in attributes.items():
        if not key.startswith(prefix):
            continue
        steps = key.removeprefix(prefix).split(".")
        path = [step for step in steps if step not in _PREFIXES] or [""]
        node = tree
        for step in path[:-1]:
            node[step] = as_object(node.get(step))
            node = node[step]
        node[path[-1]] = value
    numbered = {key: value for key, value in tree.items() if key.isdecimal()}
    return as_list(_restore_lists(numbered))


def _restore_lists(node: Json) -> Json:
    """Turn each object whose keys are all numbers into a list."""
    if not isinstance(node, dict):
        return node
    if all(map(str.isdecimal, node)):
        keys = sorted(node, key=lambda digits: (len(digits), digits))
        return [_restore_lists(node[key]) for key in keys]
    return {key: _restore_lists(value) for key, value in node.items()}


def _to_openai(logged: Json, default_role: str) -> JsonObject:
    if not isinstance(logged, dict):
        logged = {"content": logged}
    message = as_object(logged.get("message")) or {"role": default_role} | logged

    content = first_of(message, "parts", "content", "contents")
    # Blocks are often logged as their JSON, in which a tool's result would pass for the person's words.
    parsed = as_list(parse_embedded(content))
    if parsed and all(as_object(block).keys() & _BLOCK_KEYS for block in parsed):
        content = parsed
    role = message.get("role")
    if role == "tool-call":
        role = "assistant"

    converted = without(message, "parts", "contents") | {"role": role, "content": content}
    if "tool_calls" in message:
        converted["tool_calls"] = as_list(parse_embedded(message["tool_calls"]))
    return converted
