"""Take apart a reply of Open WebUI, which writes thinking and tool calls into the text as <details> elements.

Newer versions also list them under `output`, as items of OpenAI's Responses API.
"""

import html
import re

from sourcekeep.ledger.importers.fields import Json, JsonObject, as_object, one_or_many
from sourcekeep.ledger.importers.json_values import Value, parse_value
from sourcekeep.ledger.importers.messages import blocks
from sourcekeep.ledger.importers.messages.blocks import ToolNames

# A reply that was cut short leaves its last element open.
_ELEMENT = re.compile(
    r'<details type="(?P<kind>reasoning|tool_calls|code_interpreter)"(?P<attributes>(?:\s+\w+="[^"]*+")*+)\s*>'
    r"(?:\s*<summary>[^<]*+</summary>)?(?P<body>.*?)(?:</details>|\Z)"
    r"|\A\s*<think(?:ing)?>(?P<thought>.*?)(?:</think(?:ing)?>|\Z)",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r'(\w+)="([^"]*+)"')


def as_blocks(content: Json) -> list[Json]:
    """Return a message's content as a new list of blocks."""
    if content is None or content == "":
        return []
    return list(one_or_many(content))


def list_blocks(content: Json, output: list[Json]) -> list[Json]:
    """Return the blocks of a reply, with each thought, call and result once."""
    written = _parse(content) if isinstance(content, str) else as_blocks(content)
    if not output:
        return written
    # The words are taken as the person saw them, since a filter or an edit changes only those.
    words = [block for block in written if isinstance(block, str)]
    said = [blocks.text_of(item.get("content")) for item in map(as_object, output) if item.get("type") == "message"]
    if _unspaced(said) == _unspaced(words):  # Then the items show where they stand among the calls.
        words = []
    listed: list[Json] = []
    tools: ToolNames = {}
    for item in map(as_object, output):
        if item.get("type") != "message":
            listed += _blocks_of_item(item, tools)
        elif not words:
            listed.append(blocks.text_of(item.get("content")))
    has_steps = any(isinstance(block, dict) for block in listed)
    if any(isinstance(block, str) for block in written) and not has_steps:
        return written
    return listed + words


def _unspaced(texts: list[str]) -> str:
    return "".join("".join(texts).split())


def _parse(text: str) -> list[Json]:
    parsed: list[Json] = []
    position = 0
    for element in _ELEMENT.finditer(text):
        parsed.append(text[position : element.start()].strip())
        parsed += _blocks_of_element(element)
        position = element.end()
    rest = text[position:]
    parsed.append(rest.strip() if position else rest)
    return [block for block in parsed if block]


def _blocks_of_element(element: re.Match[str]) -> list[JsonObject]:
    body = html.unescape(element["body"] or element["thought"] or "").strip()
    if element["kind"] in (None, "reasoning"):
        return [{"type": "thinking", "thinking": body}]
    attributes = {name: _decode(value) for name, value in _ATTRIBUTE.findall(element["attributes"])}
    if element["kind"] == "code_interpreter":
        return _call("code_interpreter", body, attributes.get("output"))
    # The result was once an attribute, and is now the element's body.
    arguments = attributes.get("arguments") or attributes.get("content")
    result = attributes.get("result") or attributes.get("results") or _unquote(body)
    return _call(attributes.get("name") or "tool", arguments, result)


def _decode(attribute: str) -> str:
    return _unquote(html.unescape(attribute))


def _unquote(text: str) -> str:
    """Return the text that a JSON string spells. Any other text is given back as it is."""
    value = parse_value(text.encode(), "") if text.startswith('"') else None
    if isinstance(value, Value):
        return str(value.data)
    return text


def _blocks_of_item(item: JsonObject, tools: ToolNames) -> list[JsonObject]:
    call_id = str(item.get("call_id"))
    if item.get("type") == "open_webui:code_interpreter":
        return _call("code_interpreter", item.get("code"), item.get("output"))
    if item.get("type") == "function_call_output":
        return [item | {"type": "tool_result", "name": tools.get(call_id)}]
    if item.get("type") == "function_call":
        tools[call_id] = str(item.get("name"))
    return [item]


def _call(name: str, arguments: Json, result: Json) -> list[JsonObject]:
    call = {"type": "tool_call", "name": name, "arguments": arguments}
    if not result:
        return [call]
    return [call, {"type": "tool_result", "name": name, "content": result}]
