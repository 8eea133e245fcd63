"""Read a span's messages, in any of the conventions, as OpenAI or Gemini would write them."""

from sourcekeep.ledger.importers import json_leaves
from sourcekeep.ledger.importers.fields import Json, JsonObject, as_list, as_object, first_of, one_or_many, without
from sourcekeep.ledger.importers.json_values import parse_embedded, to_json
from sourcekeep.ledger.importers.messages import gemini_content, otel_adk, otel_frameworks
from sourcekeep.ledger.importers.messages.otel_spans import Span, SpanEvent, SpanMessages, whole_members

_INPUT_KEYS = ("gen_ai.input.messages", "gen_ai.prompt", "llm.input_messages", "ai.prompt.messages")
_OUTPUT_KEYS = ("gen_ai.output.messages", "gen_ai.completion", "llm.output_messages", "ai.response.text")
_EVENT_ROLES = {f"gen_ai.{role}.message": role for role in ("system", "user", "assistant", "tool")}
_PREFIXES = ("message", "message_content", "tool_call")  # OpenInference puts these before each field.
_BLOCK_KEYS = frozenset({"type", "text", "toolUse", "toolResult"})
_STARTS_OF_MESSAGES = ("[{", "[\n", '{"messages"')
_ELIDED = "<elided>"  # Google's tracers log this where they may not log content.
_WITHHELD = (_ELIDED, "__REDACTED__", "")  # The second is OpenInference's.
_TEXT_KEYS = ("content", "text", "input.value", "output.value")
# A tool that the provider runs has its payload under the part's type. Any other tool has it under these keys.
_SERVER_PARTS = {"server_tool_call": "arguments", "server_tool_call_response": "response"}


def messages_of(span: Span) -> SpanMessages:
    """Return a span's messages. Those in its attributes take the place of those in its events."""
    messages = _standard_messages(span)
    if messages.inputs or messages.outputs or messages.cut:
        return messages
    return otel_adk.messages_of(span.attributes)


def may_have_any(span: Span) -> bool:
    """Return whether a span seems to hold a message anywhere, even under a name that we do not know."""
    logged = json_leaves.with_json_parsed([span.attributes, *(event.fields for event in span.events)])
    for leaf in json_leaves.leaves(logged):
        key = json_leaves.last_key(leaf.path)
        if key.endswith("role") or (key in _TEXT_KEYS and leaf.value not in _WITHHELD):
            return True
    return False


def _standard_messages(span: Span) -> SpanMessages:
    """Return the messages that a span has by the conventions that many tracers share."""
    messages = SpanMessages()
    attributes = otel_frameworks.mended(span.attributes)
    for event in span.events:
        if event.fields.get("content") == _ELIDED:
            continue
        if event.name in _EVENT_ROLES:
            messages.inputs.append(_to_message(_body_of(event), _EVENT_ROLES[event.name]))
        elif event.name == "gen_ai.choice":
            messages.outputs.append(_read_choice(_body_of(event)))
        else:
            attributes = event.fields | attributes

    inputs, inputs_cut = _read_attribute(attributes, _INPUT_KEYS, default_role="user")
    outputs, outputs_cut = _read_attribute(attributes, _OUTPUT_KEYS, default_role="assistant")
    messages.inputs = inputs or messages.inputs
    messages.outputs = outputs or messages.outputs
    messages.cut = inputs_cut or outputs_cut
    if messages.inputs and not any(map(_says_something, messages.outputs)):
        messages.moved_reply = _attribute_with_reply(attributes)
    if instructions := attributes.get("gen_ai.system_instructions"):
        messages.inputs.insert(0, {"role": "system", "content": parse_embedded(instructions)})
    return messages


def _says_something(message: JsonObject) -> bool:
    return bool(message.get("content") or message.get("parts") or message.get("tool_calls"))


def _attribute_with_reply(attributes: JsonObject) -> str | None:
    """Return the attribute that has the very form of 'gen_ai.output.messages': only replies, each in parts.

    Sentences alone show nothing, since a span has them in its tools, its errors and its copies of the request too.
    """
    for key, logged in attributes.items():
        value = json_leaves.unwrapped(logged)
        if isinstance(value, str) and '"parts"' in value:
            value = parse_embedded(value)
        if key not in _INPUT_KEYS and as_list(value) and all(map(_is_standard_reply, value)):
            return key
    return None


def _is_standard_reply(message: Json) -> bool:
    fields = as_object(message)
    parts = map(as_object, as_list(fields.get("parts")))
    return fields.get("role") == "assistant" and any(part.get("content") or part.get("name") for part in parts)


def _body_of(event: SpanEvent) -> JsonObject:
    content = parse_embedded(event.fields.get("gen_ai.event.content"))
    return as_object(content) or event.fields


def _read_choice(body: JsonObject) -> JsonObject:
    message = parse_embedded(body.get("message", body))
    return _to_message(as_object(message) or {"content": message}, "assistant")


def _read_attribute(attributes: JsonObject, keys: tuple[str, ...], default_role: str) -> tuple[list[JsonObject], bool]:
    """Return the messages under the first of these keys that has any, and whether some were cut short."""
    cut = False
    for key in keys:
        value = _unflatten(attributes, key) or parse_embedded(attributes.get(key))
        if isinstance(value, str) and value.lstrip().startswith(_STARTS_OF_MESSAGES):
            cut = True
            value = whole_members(value)
        value = as_object(value).get("messages", value)
        if value:
            return [_to_message(message, default_role) for message in one_or_many(value)], cut
    return [], cut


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


def _to_message(logged: Json, default_role: str) -> JsonObject:
    if not isinstance(logged, dict):
        logged = {"content": logged}
    message = as_object(logged.get("message")) or {"role": default_role} | logged

    content = first_of(message, "parts", "content", "contents")
    if gemini_content.is_content(content):  # Its role counts, since Google logs replies as the user's messages too.
        return as_object(content) | {"role": content.get("role") or message.get("role")}
    # Blocks are often logged as their JSON, in which a tool's result would pass for the person's words.
    parsed = as_list(parse_embedded(content))
    if parsed and all(as_object(block).keys() & _BLOCK_KEYS for block in parsed):
        content = _with_ordinary_tools(parsed)
    role = message.get("role")
    if role == "tool-call":
        role = "assistant"

    converted = without(message, "parts", "contents") | {"role": role, "content": content}
    if "tool_calls" in message:
        converted["tool_calls"] = as_list(parse_embedded(message["tool_calls"]))
    return converted


def _with_ordinary_tools(blocks: list[JsonObject]) -> list[JsonObject]:
    """Return blocks in which the calls and results of tools that the provider ran have the shape of any other's."""
    names: dict[str, Json] = {}  # by the call's id
    converted = []
    for block in blocks:
        kind = str(block.get("type"))
        payload = block.get(kind)
        if kind not in _SERVER_PARTS or payload is None:
            converted.append(block)
            continue
        if not isinstance(payload, str):  # It has a type of its own, by which it could be taken for a block.
            payload = to_json(payload).decode()
        ordinary = without(block, kind) | {_SERVER_PARTS[kind]: payload}
        call_id = str(block.get("id"))
        if "name" in block:
            names[call_id] = block["name"]
        elif call_id in names:
            ordinary["name"] = names[call_id]
        converted.append(ordinary)
    return converted
